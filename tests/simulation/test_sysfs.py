import errno
from functools import partial

import pytest

from moorage.agent.domains import PciDevices
from moorage.agent.errors import HostError
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS
from moorage.simulation.hardware.cards import numbered
from tests.agent.gpus.contract import CardContract, PositionedContract, VgpuContract
from tests.agent.gpus.mdev_contract import MdevContract
from tests.agent.gpus.rig import PARTITIONS, Rig, card, gpus_of, simulated, wanted

CARD, FUNCTION, SIBLING = "0000:3b:00.0", "0000:3b:00.4", "0000:3b:00.5"


async def rig_of(sim):
    def reboot():
        sim.reboot()
        # The operator's own boot script does this.
        for each in sim.host.gpus.cards:
            sim.driver.partition(each.id, each.partitions)

    rig = Rig(sim.machine, partial(gpus_of, sim), reboot, lambda: list(sim.inspect().partitions))
    await rig.start()
    await rig.discover()
    return rig


class TestPlainMdev(MdevContract):
    @pytest.fixture(params=[["T4", "A40"], ["locking"], ["mixing", "mixing"]], ids="+".join)
    async def rig(self, request):
        return await rig_of(simulated(*request.param))


class TestVirtualFunctions(VgpuContract):
    @pytest.fixture(
        params=[
            pytest.param([card("locking", "sriov-mdev"), card("mixing", "sriov-mdev")], id="mdev"),
            pytest.param([card("T4", "vendor-vfio"), "T4"], id="vendor-vfio"),
            pytest.param([card("A100", "sriov-mdev", partitions=PARTITIONS)], id="mig-mdev"),
            pytest.param([card("A100", "vendor-vfio", partitions=PARTITIONS)], id="mig-vfio"),
        ]
    )
    async def rig(self, request):
        return await rig_of(simulated(*request.param))


class TestHandedOver(PositionedContract):
    @pytest.fixture(
        params=[
            pytest.param(card("A100", "sriov-mdev", mig="managed"), id="mig-mdev"),
            pytest.param(card("H100", "vendor-vfio", mig="managed"), id="mig-vfio"),
            pytest.param(card("A10", "sriov-mdev", mixed_sizes=True), id="mixed-mdev"),
            pytest.param(card("L4", "vendor-vfio", mixed_sizes=True), id="mixed-vfio"),
        ]
    )
    async def rig(self, request):
        return await rig_of(simulated(request.param))


class TestWholeCards(CardContract):
    @pytest.fixture
    async def rig(self):
        return await rig_of(simulated(card("A40", "passthrough"), card("H200", "passthrough")))


@pytest.mark.parametrize("kind", ["mdev", "sriov-mdev", "vendor-vfio"])
@pytest.mark.parametrize("name", BUILT_IN_CARDS)
async def test_a_built_in_card_is_the_same_model_in_every_mode(name, kind):
    rig = await rig_of(simulated(card(name, kind)))

    assert await rig.cards() == [(CARD, numbered(BUILT_IN_CARDS[name]))]


@pytest.mark.parametrize("kind", ["mdev", "sriov-mdev", "vendor-vfio"])
async def test_the_first_vgpu_locks_the_size_and_not_the_type(kind):
    rig = await rig_of(simulated(card("T4", kind)))
    small, large = [wanted(CARD, "T4-4Q"), wanted(CARD, "T4-4C")], wanted(CARD, "T4-8Q")
    await rig.claim(*small)

    with pytest.raises(HostError, match="locked to another size"):
        await rig.claim(large)

    await rig.release(*small)
    await rig.claim(large)
    assert [each.profile for each in (await rig.held()).values()] == ["T4-8Q"]


async def test_a_functions_list_shrinks_and_then_empties():
    sysfs = (await rig_of(simulated(card("L40S", "vendor-vfio")))).sysfs

    def listed(function):
        text = sysfs.read(f"bus/pci/devices/{function}/nvidia/creatable_vgpu_types")
        return [line.split()[-1] for line in text.splitlines()[1:]]

    def set_type(function, number):
        sysfs.write(f"bus/pci/devices/{function}/nvidia/current_vgpu_type", number)

    assert len(listed(FUNCTION)) == 30
    set_type(FUNCTION, "1155")
    assert (listed(FUNCTION), listed(SIBLING)) == ([], ["L40S-24Q", "L40S-24C", "L40S-24A"])
    with pytest.raises(OSError) as refusal:
        set_type(SIBLING, "1150")
    assert refusal.value.errno == errno.EINVAL
    set_type(SIBLING, "1165")
    assert listed("0000:3b:00.6") == []


async def test_a_reboot_forgets_vgpus_functions_and_partitions():
    sim = simulated(card("A100", "sriov-mdev", partitions=PARTITIONS))
    rig = await rig_of(sim)
    await rig.claim(wanted(CARD, "A100-3-20C"))

    sim.reboot()

    assert (sim.sysfs.inspect(), sim.sysfs.entries("bus/pci/devices")) == ([], [CARD])
    ((seen, _),) = (await rig.discover()).cards
    assert "MIG has no partitions" in seen.problem


@pytest.mark.parametrize(
    ("addresses", "managed", "complaint"),
    [
        ([FUNCTION], True, "take it from its driver"),
        ([FUNCTION], False, "no vGPU type"),
        (["0000:3c:00.0", "0000:3c:00.1"], False, "must be bound to vfio-pci"),
        (["0000:3c:00.0"], True, "not viable"),
        (["0000:3d:00.0"], True, "not found"),
    ],
)
async def test_a_pci_device_that_is_wrongly_attached_is_refused(addresses, managed, complaint):
    sim = simulated(card("L40S", "vendor-vfio"), card("A40", "passthrough"))
    await rig_of(sim)

    with pytest.raises(HostError, match=complaint):
        sim.driver.require_attachable(PciDevices(tuple(addresses), managed))


async def test_a_card_that_libvirt_could_not_attach_is_refused():
    sim = simulated(card("L40S", "vendor-vfio"), card("A40", "passthrough"))
    (function,) = await (await rig_of(sim)).claim(wanted(CARD, "L40S-4Q"))
    sim.driver.bind("0000:3c:00.0", "nvidia")

    sim.driver.require_attachable(function, "9.7.0")
    with pytest.raises(HostError, match="must be bound to vfio-pci"):
        sim.driver.require_attachable(function, "9.0.0")
    with pytest.raises(HostError, match="from nvidia would wait"):
        sim.driver.require_attachable(PciDevices(("0000:3c:00.0", "0000:3c:00.1"), managed=True))


def test_a_dead_t4_keeps_its_ids_and_its_advertised_functions():
    sim, folder = simulated("T4"), f"bus/pci/devices/{CARD}"
    assert sim.sysfs.peek(f"{folder}/config", 2) == b"\xde\x10"

    sim.driver.fail(CARD)

    assert sim.sysfs.peek(f"{folder}/config", 2) == b"\xff\xff"
    cached = [sim.sysfs.read(f"{folder}/{name}") for name in ("vendor", "sriov_totalvfs")]
    assert cached == ["0x10de\n", "16\n"]
