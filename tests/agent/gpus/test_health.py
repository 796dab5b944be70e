"""Faults that a card's driver does not show when it is read."""

import errno

import pytest

from moorage.agent.errors import HostError
from moorage.agent.gpus import refusals
from moorage.agent.gpus.kind import CardNotReady
from moorage.agent.gpus.memory import BLANK
from tests.agent.gpus.rig import Rig, card, simulated, wanted
from tests.agent.gpus.trees import a10
from tests.harness import cards_of, vm

CARD, FUNCTION, SIBLING = "0000:3b:00.0", "0000:3b:00.4", "0000:3c:00.0"
ONES = b"\xff" * 64
WHOLE = {"passthrough": [{"address": CARD}]}


async def rig_of(sim):
    rig = await Rig(sim.machine, lambda sysfs, fuse: sim.gpus, sim.reboot).start()
    await rig.discover()
    return rig


def problems(found):
    return [each.problem for each, _ in found.cards]


@pytest.mark.parametrize("kind", ["mdev", "sriov-mdev", "vendor-vfio"])
async def test_a_card_that_refuses_rests_longer_each_time_and_recovers(kind, monkeypatch):
    def set_clock(now_s):
        monkeypatch.setattr(refusals, "monotonic", lambda: now_s)

    sim = simulated(card("A10", kind), card("A10", kind))
    rig, old, new = await rig_of(sim), wanted(CARD, "A10-4Q"), wanted(CARD, "A10-4Q")
    await rig.claim(old)
    sim.driver.fail(CARD, "refuses")

    for refused_at, rested_at in ((0, 60), (60, 180)):
        set_clock(refused_at)
        with pytest.raises(CardNotReady, match="refused to make a A10-4Q vGPU: Input/output"):
            await rig.claim(new)
        set_clock(rested_at - 1)
        await rig.claim(old)
        assert list(map(bool, problems(await rig.discover()))) == [True, False]

    sim.driver.heal(CARD)
    with pytest.raises(CardNotReady):
        await rig.claim(new)
    set_clock(180)
    assert problems(await rig.discover()) == ["", ""]
    await rig.claim(new)


async def test_new_instances_avoid_a_card_that_refused(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"])
    machine.driver.fail(CARD, "refuses")

    await cell.client.create_instances(vm("first", gpu="T4-4Q"), wait=False)

    await cell.host_reaches("gpu-1", lambda host: "refused" in host.cards[0].problem)
    (second,) = (await cell.client.create_instances(vm("second", gpu="T4-4Q"))).instances
    assert cards_of(second) == {SIBLING}


async def test_room_that_a_stranger_took_meanwhile_is_no_fault_of_the_card():
    sim = simulated(card("A10", "vendor-vfio"))
    await rig_of(sim)
    device = sim.gpus.choose(wanted(CARD, "A10-4Q"), BLANK, ())
    sim.sysfs.write("bus/pci/devices/0000:3b:00.5/nvidia/current_vgpu_type", "597")

    with pytest.raises(HostError, match="no room"):
        sim.gpus.create(device, BLANK)

    assert problems(sim.gpus.discover()) == [""]


@pytest.mark.parametrize("kind", ["mdev", "sriov-mdev", "vendor-vfio", "passthrough"])
def test_a_card_whose_config_reads_all_ones_has_fallen_off(tree, kind):
    tree.gpu(CARD)
    if kind == "mdev":
        tree.parent(CARD, a10())
    elif kind == "sriov-mdev":
        tree.parent(FUNCTION, a10(), physfn=CARD)
    elif kind == "vendor-vfio":
        tree.function(FUNCTION, CARD, listed={1150: "L40S-4Q"})
    gpus = tree.gpus(**WHOLE) if kind == "passthrough" else tree.gpus()
    (tree.device(FUNCTION) / "config").write_bytes(ONES)
    config = tree.device(CARD) / "config"
    assert problems(gpus.discover()) == [""]
    config.write_bytes(b"\xde\x10\x35\x22")
    assert problems(gpus.discover()) == [""]

    config.write_bytes(ONES)

    assert "fallen off the bus" in problems(gpus.discover())[0]


@pytest.mark.parametrize(
    ("files", "status", "is_lost"),
    [
        ({"power_state": "D3cold"}, "suspended", False),
        ({"power_state": "D3cold"}, "error", True),
        ({"driver": "vfio-pci", "enable": 1}, "active", False),
        ({"driver": "vfio-pci", "enable": 0}, "suspended", True),
        ({"physfn": SIBLING}, "active", False),
    ],
    ids=["asleep", "never woke", "in a guest", "idle", "a function"],
)
def test_all_ones_prove_nothing_of_some_whole_cards(tree, files, status, is_lost):
    tree.gpu(CARD, **files)
    folder = tree.device(CARD)
    (folder / "config").write_bytes(ONES)
    (folder / "power").mkdir()
    (folder / "power/runtime_status").write_text(status)

    assert bool(problems(tree.discover(**WHOLE))[0]) == is_lost


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOENT])
@pytest.mark.parametrize("kind", ["sriov-mdev", "vendor-vfio"])
@pytest.mark.parametrize("deleted", ["meanwhile", "afterwards"])
async def test_a_function_that_hides_its_card_leaks_nothing(monkeypatch, kind, code, deleted):
    sim = simulated(card("A10", kind), card("A10", kind))
    rig, vgpu, resolve = await rig_of(sim), wanted(CARD, "A10-4Q"), sim.sysfs.resolve
    await rig.claim(vgpu)

    def resolve_others(path):
        if path.endswith(f"{FUNCTION}/physfn"):
            raise OSError(code, "unreadable")
        return resolve(path)

    monkeypatch.setattr(sim.sysfs, "resolve", resolve_others)
    first, second = problems(await rig.discover())
    assert (FUNCTION in first, second) == (True, "")
    if deleted == "meanwhile":
        await rig.release(vgpu)
    monkeypatch.undo()
    if deleted == "afterwards":
        await rig.release(vgpu)

    assert problems(await rig.discover()) == ["", ""]
    assert sim.sysfs.inspect() == []
