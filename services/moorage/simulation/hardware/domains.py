"""A simulated host's domains as they are kept, and the definitions that libvirt would refuse."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.domains import Domain, DomainDisk, DomainSpec, PciDevices
from moorage.agent.errors import HostError
from moorage.agent.ports import Capabilities
from moorage.domain.guests.pauses import PauseCause


class SimGuestAgent(Struct):
    addresses: dict[str, list[str]] = {}
    is_frozen: bool = False


class SimDomain(Struct):
    definition: DomainSpec
    state: Literal["running", "paused", "off", "crashed"] = "off"
    live_disks: dict[int, DomainDisk] = {}
    unplugging: list[int] = []
    """The slots whose removal the guest has not yet agreed to."""
    starts: int = 0
    console: str = ""
    pause: PauseCause = "operator"
    """Of its last pause."""
    left_after: int | None = None
    """How often it had started when it last migrated away."""
    guest_agent: SimGuestAgent | None = None
    """It goes with each start, like a program that nobody has enabled."""

    @property
    def active(self) -> bool:
        return self.state in ("running", "paused")

    @property
    def spec(self) -> DomainSpec:
        if not self.active:
            return self.definition
        return replace(self.definition, disks=tuple(self.live_disks.values()))

    def view(self) -> Domain:
        spec = self.spec
        return Domain(
            id=spec.id,
            name=spec.name,
            state=self.state,
            pause=self.pause if self.state == "paused" else None,
            migrated=self.state == "off" and self.left_after == self.starts,
            vcpus=spec.vcpus,
            memory_mib=spec.memory_mib,
            disks={disk.slot: disk.serial for disk in spec.disks},
            media=tuple((path or "").rpartition("/")[2] for path in spec.media),
            vgpus=tuple(each for each in spec.vgpus if isinstance(each, str)),
            pci=tuple(
                at for each in spec.vgpus if isinstance(each, PciDevices) for at in each.addresses
            ),
        )


class SimDomains(Struct):
    """All that outlives the agent. Whoever makes a `SimHypervisor` stores it."""

    own: dict[str, SimDomain] = {}
    foreign: dict[str, Domain] = {}
    reboots: int = 0


def require_supported(spec: DomainSpec, has: Capabilities) -> None:
    for kind, wanted, offered in (
        ("machine type", [spec.machine], has.machines),
        ("feature", spec.platform.features, has.features),
        ("network", [nic.network for nic in spec.nics], has.networks),
    ):
        for name in wanted:
            if name not in offered:
                raise HostError(f"this host has no {kind} {name}")


def require_ports(spec: DomainSpec) -> None:
    topology = spec.platform.topology
    slots = [disk.slot for disk in spec.disks]
    for slot in slots:
        if slots.count(slot) > 1:
            raise HostError(f"slot {slot} holds another disk")
        if not 0 <= slot < topology.disks:
            raise HostError(f"{spec.name} has no slot {slot}")
    if len(spec.nics) > topology.nics or len(spec.vgpus) > topology.gpus:
        raise HostError(f"{spec.name} has more NICs or vGPUs than ports for them")
    if sum(disk.boot for disk in spec.disks) > 1:
        raise HostError(f"{spec.name} has more than one boot disk")
