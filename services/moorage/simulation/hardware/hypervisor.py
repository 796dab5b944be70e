"""What happens to a simulated hypervisor from outside, and what an operator sees of it."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.agent.domains import Domain, DomainSpec
from moorage.agent.ports import Capabilities
from moorage.domain.guests.pauses import PauseCause
from moorage.domain.ids import VgpuId, derive_uuid
from moorage.simulation.hardware.domains import (
    SimDomain,
    SimGuestAgent,
)
from moorage.simulation.hardware.libvirtd import SimLibvirtd, Stall


class SimHypervisor(SimLibvirtd):
    """Instances are named here, not given by id."""

    def is_frozen(self, name: str) -> bool:
        agent = self._named(name).guest_agent
        return agent is not None and agent.is_frozen

    def start_guest_agent(self, name: str, addresses: dict[str, list[str]] | None = None) -> None:
        self._named(name, "running").guest_agent = SimGuestAgent(addresses or {})

    def guest_powers_off(self, name: str) -> None:
        self._enter(self._named(name, "running"), "off")

    def guest_crashes(self, name: str) -> None:
        self._enter(self._named(name, "running", "paused"), "crashed")

    def pause(self, name: str, cause: PauseCause = "operator") -> None:
        self._pause(self._named(name, "running"), cause)

    def resume(self, name: str) -> None:
        self._resume(self._named(name, "paused"))

    def fill_disk(self, name: str) -> None:
        """Have the guest's writes find no room, also after a restart, until `make_room`."""
        self._out_of_room.add(name)
        for domain in self._state.own.values():
            self._write(domain)

    def make_room(self) -> None:
        """This resumes no guest."""
        self._out_of_room.clear()

    def paused_by(self, cause: PauseCause) -> list[str]:
        return [each.name for each in self._views() if each.pause == cause]

    def shut_down_guests(self) -> None:
        """As libvirt-guests does, before a clean reboot."""
        self._is_shutting_down = True
        for domain in self._state.own.values():
            if domain.state == "running":
                self._enter(domain, "off")

    def reboot_host(self) -> None:
        self._is_shutting_down = False
        self.locks.lose_power()
        for domain in self._state.own.values():
            if domain.active:
                domain.state = "crashed"
        for id, foreign in self._state.foreign.items():
            self._state.foreign[id] = replace(foreign, state="off")
        self._state.reboots += 1
        self._migrating.clear()
        self._stalls.clear()
        self._changed(None)

    def refit(self, capabilities: Capabilities) -> None:
        self._capabilities = capabilities

    def set_reachable(self, reachable: bool) -> None:
        self._reachable = reachable
        self._changed(None)

    def add_foreign_domain(
        self,
        name: str,
        vcpus: int,
        memory_mib: int,
        vgpus: Iterable[str] = (),
        pci: Iterable[str] = (),
    ) -> None:
        id = derive_uuid(name, "foreign-domain")
        self._state.foreign[id] = Domain(
            id=id,
            name=name,
            state="running",
            vcpus=vcpus,
            memory_mib=memory_mib,
            vgpus=tuple(map(VgpuId, vgpus)),
            pci=tuple(pci),
        )
        self._changed(id)

    def remove_foreign_domain(self, name: str) -> None:
        self._changed(self._state.foreign.pop(derive_uuid(name, "foreign-domain")).id)

    def refuse_starts(self, message: str | None) -> None:
        self._start_refusal = message

    def stall(self, name: str | None = None, how: Stall = "hangs") -> None:
        """Hold up the calls that change one domain, or any. Hung ones take effect at `unstall`."""
        self._stalls[name] = how

    @property
    def is_stalled(self) -> bool:
        return bool(self._stalls)

    def starts(self, name: str) -> int:
        """How often the domain has started since it was first defined; 0 if there is none."""
        return sum(each.starts for each in self._state.own.values() if each.spec.name == name)

    def spec(self, name: str) -> DomainSpec:
        """The live domain, with its hot-plugged disks, or else its definition."""
        return self._named(name).spec

    def inspect(self) -> list[tuple[str, str]]:
        """The name and state of every domain, foreign ones too."""
        return sorted(
            (each.name, each.state if each.active else "stopped") for each in self._views()
        )

    def _named(self, name: str, *states: str) -> SimDomain:
        for domain in self._state.own.values():
            if domain.definition.name == name and (not states or domain.state in states):
                return domain
        raise LookupError(f"no domain named {name} is {' or '.join(states) or 'defined'}")
