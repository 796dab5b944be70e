"""Cards that read well, and on which guests would yet fail to start."""

import pytest

from moorage.agent.config import AgentConfig
from moorage.agent.errors import HostError
from moorage.agent.gpus import preview
from moorage.agent.gpus.kind import CardNotReady
from moorage.agent.gpus.nvidia.nvml import CardFacts, Partition, PartitionProfile, TypeFacts
from moorage.agent.gpus.sysfs import RealSysfs
from moorage.client import NoCapacity
from moorage.domain.errors import Invalid
from moorage.domain.gpus.positions import Run
from tests.agent.gpus.rig import Rig, card, simulated, wanted
from tests.agent.gpus.trees import Says, a10, fits, nvidia
from tests.harness import vm

CARD, FUNCTION, OTHER = "0000:3b:00.0", "0000:3b:00.4", "0000:3c:00.0"
BLACKWELL = "RTX Pro 6000 Blackwell DC"


async def rig_of(sim):
    return await Rig(sim.machine, lambda sysfs, fuse: sim.gpus, sim.reboot).start()


def problems(found):
    return [each.problem for each, _ in found.cards]


@pytest.mark.parametrize("bound", [CARD, OTHER], ids=["the card", "its companion"])
def test_a_whole_card_that_nvidias_driver_has_is_skipped_with_the_cure(tree, bound):
    listed = [{"address": CARD, "companions": [OTHER]}]
    tree.gpu(CARD, group=[CARD, OTHER], driver="vfio-pci")
    tree.gpu(OTHER, driver="vfio-pci")
    assert list(tree.models(passthrough=listed)) == [CARD]

    tree.gpu(bound, driver="nvidia")

    found = tree.discover(passthrough=listed)
    assert found.cards == []
    assert f"`driverctl set-override {bound} vfio-pci`" in found.skipped[CARD]


async def test_a_whole_card_that_goes_back_to_nvidia_stays_its_guests(cell):
    machine = await cell.add_host("gpu-1", gpus=[card("A40", "passthrough")])
    await cell.client.create_instances(vm("web", gpu="A40"))
    await cell.client.stop_instances("web")
    machine.driver.bind(CARD, "nvidia")

    await cell.client.start_instances("web", wait=False)

    web = await cell.instance_reaches("web", lambda web: "driverctl" in web.detail)
    host = await cell.host_reaches("gpu-1", lambda host: host.cards[0].problem)
    assert (web.state, [each.instance for each in host.cards[0].vgpus]) == ("pending", ["web"])
    await cell.stop_agent("gpu-1")
    machine.driver.bind(CARD, "vfio-pci")
    await cell.start_agent("gpu-1")
    assert (await cell.reaches("web", "running")).failures == ()


@pytest.mark.parametrize(
    ("version", "is_offered"),
    [("9.0.0", False), ("9.6.0", False), ("9.7.0", True), ("10.0.0", True)],
)
async def test_vendor_vfio_cards_are_skipped_on_a_libvirt_that_cannot_attach_them(
    version, is_offered
):
    sim = simulated(card("T4", "vendor-vfio"), "T4", attributes={"libvirt.version": version})

    found = await (await rig_of(sim)).discover()

    assert [each.id for each, _ in found.cards] == [CARD] * is_offered + [OTHER]
    assert (f"libvirt {version} cannot attach" in found.skipped.get(CARD, "")) != is_offered


def test_discover_and_the_doctor_skip_them_too(tree, monkeypatch):
    monkeypatch.setattr(preview, "libvirt_version", lambda config: "9.0.0")
    tree.function(FUNCTION, CARD, listed={1150: "L40S-4Q"})

    found = preview.preview_cards(AgentConfig(name="gpu-1"), RealSysfs(tree.root), None)

    assert "upgrade libvirt to 9.7" in found.skipped[CARD]


@pytest.mark.parametrize("kind", ["mdev", "vendor-vfio"])
@pytest.mark.parametrize("partitions", [1, 4, None], ids=["one", "four", "no NVML"])
def test_shared_partitions_are_offered_only_whole(tree, kind, partitions):
    names = {1550 + gib: (f"{BLACKWELL}-1-{gib}Q", gib) for gib in (2, 3, 4, 6, 8, 12, 24)}
    types = {f"nvidia-{id}": nvidia(name, gib << 10, 4, 1) for id, (name, gib) in names.items()}
    for function in (f"0000:3b:00.{number}" for number in range(4, 8)):
        if kind == "mdev":
            tree.parent(function, types, physfn=CARD)
        else:
            tree.function(function, CARD, listed={id: name for id, (name, _) in names.items()})
    tree.gpu(CARD, driver="nvidia")
    facts = CardFacts(
        {
            f"nvidia-{id}": TypeFacts(name, gib << 10, 96 // gib, 47, 24 // gib)
            for id, (name, gib) in names.items()
        },
        is_mig=True,
        partition_profiles={47: PartitionProfile("1g.24gb+gfx", Run(3, (0, 3, 6, 9)), 4)},
        partitions=tuple(Partition(n + 1, 47, 3 * n) for n in range(partitions or 0)),
    )

    found = tree.discover(nvml=Says(facts if partitions else None))

    if partitions is None:
        assert found.cards == []
        assert "several vGPUs share each of its MIG partitions" in found.skipped[CARD]
        return
    assert fits(found.cards[0][1]) == {f"{BLACKWELL}-1-24Q": partitions}
    assert "several of it share a partition" in found.skipped[f"{CARD} {BLACKWELL}-1-12Q"]
    ((_, managed),) = tree.discover(nvml=Says(facts), managed_mig=[CARD]).cards
    assert [(p.name, p.starts) for p in managed.profiles] == [(f"{BLACKWELL}-1-24Q", (0, 3, 6, 9))]


def test_the_same_board_is_offered_time_sliced(tree):
    types = {
        "nvidia-1": nvidia(f"{BLACKWELL}-1-24Q", 24576, 4, 0),
        "nvidia-2": nvidia(f"{BLACKWELL}-96Q", 98304, 1, 1),
    }
    tree.parent(FUNCTION, types, physfn=CARD)

    assert fits(tree.models()[CARD]) == {f"{BLACKWELL}-96Q": 1}


def test_compute_types_that_may_share_one_partition_are_not_added_up(tree):
    listed = {gib: f"{BLACKWELL}-1-{gib}C" for gib in (8, 12, 24)}
    for function in "4567":
        tree.function(f"0000:3b:00.{function}", CARD, listed=listed)

    assert fits(tree.models()[CARD]) == {f"{BLACKWELL}-1-24C": 1}


def test_a_fleet_file_cannot_plan_on_shared_partitions():
    with pytest.raises(Invalid, match="shares its partition"):
        simulated(card("DC", "vendor-vfio", partitions=["DC-1-24Q"]))


@pytest.mark.parametrize("kind", ["mdev", "sriov-mdev", "vendor-vfio"])
async def test_a_card_in_mixed_size_mode_shows_that_and_still_serves_its_claims(kind):
    sim = simulated(card("A10", kind), card("A10", kind))
    rig = await rig_of(sim)
    await rig.discover()

    sim.driver.mix_sizes(CARD)

    mixed, equal = problems(await rig.discover())
    assert (f"`nvidia-smi vgpu -i {CARD} -shm 0`" in mixed, equal) == (True, "")
    await rig.claim(wanted(CARD, "A10-8Q"), wanted(CARD, "A10-8Q"))
    with pytest.raises(HostError, match="no room") as refusal:
        await rig.claim(wanted(CARD, "A10-8Q"))
    assert not isinstance(refusal.value, CardNotReady)


async def test_a_card_in_mixed_size_mode_is_never_oversold(cell):
    machine = await cell.add_host("gpu-1", gpus=["A10"])
    await cell.stop_agent("gpu-1")
    machine.driver.mix_sizes(CARD)
    await cell.start_agent("gpu-1")

    with pytest.raises(NoCapacity):
        await cell.client.create_instances(vm("desk", count=6, gpu="A10-4Q"))


@pytest.mark.parametrize(("of_another_size", "is_mixed"), [(0, False), (8, True)])
def test_without_nvml_the_mode_shows_once_the_card_is_in_use(tree, of_another_size, is_mixed):
    tree.parent(CARD, a10())
    assert problems(tree.discover()) == [""]

    tree.parent(CARD, {"nvidia-590": {"available_instances": of_another_size}})
    tree.mdev(CARD, "nvidia-596")

    assert ("mixed-size" in problems(tree.discover())[0]) == is_mixed
