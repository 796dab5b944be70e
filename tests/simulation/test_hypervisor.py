import uuid

import msgspec
import pytest

from moorage.agent.domains import DiskSource, DomainDisk
from moorage.agent.errors import HostError
from moorage.agent.ports import Capabilities
from moorage.simulation.hardware.domains import SimDomains
from moorage.simulation.hardware.hypervisor import SimHypervisor
from moorage.simulation.hardware.locks import ImageLocks
from tests.agent.hypervisor.console_contract import ConsoleContract
from tests.agent.hypervisor.contract import HypervisorContract, started, state_of
from tests.agent.hypervisor.specs import domain_spec

CAPABILITIES = Capabilities(
    cpus=8,
    memory_mib=16384,
    machines=("pc-q35-7.2",),
    features=("uefi", "bios", "secure-boot", "tpm"),
    networks=("lab",),
    attributes={},
    boot_id="first",
)


class SimRig:
    spec = staticmethod(domain_spec)

    def __init__(self, beside=None):
        self.files, self.fleet = (beside.files, beside.fleet) if beside else (set(), [])
        self.vgpus = set()
        self.stored = b"{}"
        self.restart()

    def restart(self):
        """Begin again from what was last saved, as a new process would."""
        state = msgspec.json.decode(self.stored, type=SimDomains)
        self.hypervisor = SimHypervisor(
            state,
            CAPABILITIES,
            has_vgpu=self.vgpus.__contains__,
            require_attachable=lambda pci: None,
            has_file=self.files.__contains__,
            locks=ImageLocks(self.fleet, {"pool": 90}),
            saved=lambda: setattr(self, "stored", msgspec.json.encode(state)),
        )
        return self.hypervisor

    def disk(self, slot, boot=False):
        serial = uuid.uuid4().hex[:20]
        self.files.add(f"/pool/{serial}")
        return DomainDisk(DiskSource(f"/pool/{serial}", "raw"), slot, serial, boot)

    def boot_disk(self):
        return self.disk(0, boot=True)

    def spec_on_a_full_disk(self, name):
        self.hypervisor.fill_disk(name)
        return self.spec(name, disks=(self.boot_disk(),))

    def make_room(self):
        self.hypervisor.make_room()

    async def booted(self, spec):
        assert self.hypervisor.starts(spec.name) > 0

    def pause(self, spec):
        self.hypervisor.pause(spec.name)

    def resume(self, spec):
        self.hypervisor.resume(spec.name)

    def kill(self, spec):
        self.hypervisor.guest_crashes(spec.name)

    def shut_down_guests(self):
        self.hypervisor.shut_down_guests()

    def reboot_host(self):
        self.hypervisor.reboot_host()

    def add_foreign_domain(self, name, vcpus, memory_mib):
        self.hypervisor.add_foreign_domain(name, vcpus, memory_mib)

    def stop_daemon(self):
        self.hypervisor.set_reachable(False)

    def start_daemon(self):
        self.hypervisor.set_reachable(True)


@pytest.fixture
def rig():
    return SimRig()


@pytest.fixture
def hypervisor(rig):
    return rig.hypervisor


@pytest.fixture
def neighbour(rig):
    return SimRig(beside=rig).hypervisor


class TestContract(HypervisorContract, ConsoleContract):
    pass


async def test_a_vgpu_serves_one_active_domain(hypervisor, rig):
    rig.vgpus.update(["ours", "theirs"])
    hypervisor.add_foreign_domain("stranger", 1, 256, vgpus=["theirs"])
    first = await started(hypervisor, rig.spec("first", vgpus=("ours",)))
    second = rig.spec("second", vgpus=("ours",))

    with pytest.raises(HostError, match="in use by domain first"):
        await started(hypervisor, second)
    with pytest.raises(HostError, match="in use by domain stranger"):
        await started(hypervisor, rig.spec("third", vgpus=("theirs",)))

    await hypervisor.cut_power(first.id)
    await hypervisor.start(second.id)
    assert await state_of(hypervisor, second) == "running"


async def test_guests_are_as_they_were_in_a_new_process(hypervisor, rig):
    spec = await started(hypervisor, rig.spec("web"))
    disk = rig.disk(2)
    await hypervisor.plug_disk(spec.id, disk)
    hypervisor.pause("web")
    await hypervisor.unplug_disk(spec.id, 2)

    hypervisor = rig.restart()

    assert hypervisor.inspect() == [("web", "paused")]
    assert (hypervisor.starts("web"), hypervisor.spec("web").disks) == (1, (disk,))
    hypervisor.resume("web")
    assert hypervisor.spec("web").disks == ()


async def test_a_reboot_ends_every_guest_and_changes_the_boot_id(hypervisor, rig):
    await started(hypervisor, rig.spec("web"))
    hypervisor.add_foreign_domain("stranger", 1, 256)

    hypervisor.reboot_host()

    assert hypervisor.inspect() == [("stranger", "stopped"), ("web", "stopped")]
    assert (await rig.restart().capabilities()).boot_id != CAPABILITIES.boot_id


async def test_starts_are_refused_for_as_long_as_a_test_says(hypervisor, rig):
    spec = rig.spec("web")
    hypervisor.refuse_starts("out of memory")
    with pytest.raises(HostError, match="out of memory"):
        await started(hypervisor, spec)

    hypervisor.refuse_starts(None)
    await hypervisor.start(spec.id)
    hypervisor.guest_powers_off("web")

    assert (hypervisor.starts("web"), await state_of(hypervisor, spec)) == (1, "off")
