"""A hypervisor with nothing behind it, which refuses whatever libvirt and QEMU would refuse."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from moorage.agent.domains import Domain, DomainDisk, DomainSpec, PciDevices
from moorage.agent.errors import DiskLocked, HostError, HostShuttingDown, NotNow
from moorage.agent.ports import Capabilities, ConsoleStream
from moorage.domain.guests.consoles import ConsoleKind
from moorage.domain.guests.pauses import PauseCause
from moorage.domain.ids import InstanceId, VgpuId, derive_uuid
from moorage.simulation.hardware.consoles import SimConsoles
from moorage.simulation.hardware.domains import (
    SimDomain,
    SimDomains,
    SimGuestAgent,
    require_ports,
    require_supported,
)
from moorage.simulation.hardware.locks import ImageLocks

_MAX_CONSOLE_CHARS = 16 * 1024
_WRITE_FAILS_IN_S = 0.02

Stall = Literal["hangs", "qemu-hangs", "busy"]
"""A hung QEMU can still have its power cut, which ends the stall."""


class SimLibvirtd:
    def __init__(
        self,
        state: SimDomains,
        capabilities: Capabilities,
        *,
        has_vgpu: Callable[[str], bool],
        require_attachable: Callable[[PciDevices], None],
        has_file: Callable[[str], bool],
        locks: ImageLocks,
        saved: Callable[[], None],
    ) -> None:
        self._state = state
        self._capabilities = capabilities
        self._has_vgpu = has_vgpu
        self._require_attachable = require_attachable
        self._has_file = has_file
        self.consoles = SimConsoles()
        self.locks = locks
        locks.open_files = self._open_files
        self._saved = saved
        self._out_of_room: set[str] = set()
        self._watchers: list[Callable[[str | None], None]] = []
        self._reachable = True
        self._is_shutting_down = False
        self._start_refusal: str | None = None
        self._migrating: set[InstanceId] = set()
        self._stalls: dict[str | None, Stall] = {}
        self._unstalled = asyncio.Event()

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        self._watchers.append(changed)
        self.locks.come_back()
        try:
            if self._reachable:
                changed(None)
            await asyncio.Event().wait()
        finally:
            self._watchers.remove(changed)

    async def capabilities(self) -> Capabilities:
        await self._call()
        if self._is_shutting_down:
            raise HostShuttingDown
        if not self._state.reboots:
            return self._capabilities
        boot_id = derive_uuid(self._capabilities.boot_id, f"boot/{self._state.reboots}")
        return replace(self._capabilities, boot_id=boot_id)

    async def domains(self) -> list[Domain]:
        await self._call()
        return self._views()

    async def domain(self, id: InstanceId) -> Domain | None:
        await self._call()
        domain = self._state.own.get(id)
        return domain.view() if domain else self._state.foreign.get(id)

    async def define(self, spec: DomainSpec) -> None:
        await self._change(spec.id, spec.name)
        domain = self._state.own.get(spec.id)
        if domain and domain.active:
            raise HostError(f"cannot redefine {spec.name} while it is active")
        require_supported(spec, self._capabilities)
        require_ports(spec)
        self._state.own.setdefault(spec.id, SimDomain(spec)).definition = spec
        self._changed(spec.id)

    async def start(self, id: InstanceId) -> None:
        await self._change(id)
        domain = self._defined(id)
        if domain.active:
            return
        spec = domain.definition
        try:
            self._require_startable(spec)
            self._require_unlocked(spec.disks)
        except HostError:
            # libvirt now remembers the failed start, and no longer a crash before it.
            domain.state = "off"
            self._saved()
            raise
        domain.state = "running"
        domain.live_disks = {disk.slot: disk for disk in spec.disks}
        domain.unplugging, domain.guest_agent = [], None
        domain.starts += 1
        greeting = f"Booting {spec.name} on simulated hardware\r\n{spec.name} login: \r\n"
        if len(domain.console) > _MAX_CONSOLE_CHARS:
            domain.console = ""
        domain.console += greeting
        self._write_soon(domain)
        self._changed(id)

    async def retry_writes(self, id: InstanceId) -> None:
        await self._change(id)
        if (domain := self._state.own.get(id)) and domain.view().pause == "disk-full":
            self._resume(domain)

    async def ask_to_stop(self, id: InstanceId) -> None:
        await self._change(id)
        if (domain := self._state.own.get(id)) and domain.state == "running":
            self._enter(domain, "off")

    async def cut_power(self, id: InstanceId) -> None:
        await self._change(id, interrupts=True)
        if (domain := self._state.own.get(id)) and domain.active:
            self._enter(domain, "crashed")
            if self._stalls.get(domain.spec.name) == "qemu-hangs":
                self.unstall()

    async def undefine(self, id: InstanceId) -> None:
        await self._change(id)
        if domain := self._state.own.get(id):
            if domain.active:
                raise HostError(f"cannot undefine {domain.definition.name} while it is active")
            del self._state.own[id]
            self._changed(id)

    async def plug_disk(self, id: InstanceId, disk: DomainDisk) -> None:
        await self._change(id)
        domain = self._active(id)
        held = domain.live_disks.get(disk.slot)
        if held and held.serial == disk.serial:
            return
        require_ports(replace(domain.definition, disks=(*domain.live_disks.values(), disk)))
        self._require_free_file(disk.source.path)
        self._require_unlocked([disk])
        domain.live_disks[disk.slot] = disk
        self._changed(id)

    async def unplug_disk(self, id: InstanceId, slot: int) -> None:
        await self._change(id)
        domain = self._state.own.get(id)
        if domain and domain.active and slot in domain.live_disks:
            domain.unplugging = sorted({*domain.unplugging, slot})
            self._finish_unplugging(domain)

    async def grow_disk(self, id: InstanceId, slot: int, size_mib: int) -> None:
        await self._change(id)
        if slot not in self._active(id).live_disks:
            raise HostError(f"slot {slot} holds no disk")

    async def change_medium(self, id: InstanceId, drive: int, path: str | None) -> None:
        await self._change(id)
        domain = self._active(id)
        media = list(domain.definition.media)
        if drive >= len(media):
            raise HostError(f"{domain.definition.name} has no such drive")
        self._require_media([path])
        media[drive] = path
        domain.definition = replace(domain.definition, media=tuple(media))
        self._changed(id)

    async def addresses(self, id: InstanceId) -> dict[str, list[str]]:
        agent = await self._guest_agent(id)
        if agent and agent.is_frozen:
            raise HostError("the guest's agent answers nothing else while it is frozen")
        return agent.addresses if agent else {}

    async def freeze(self, id: InstanceId) -> bool:
        if agent := await self._guest_agent(id):
            agent.is_frozen = True
            self._saved()
        return agent is not None

    async def thaw(self, id: InstanceId) -> None:
        if agent := await self._guest_agent(id):
            agent.is_frozen = False
            self._saved()
        elif (domain := self._state.own.get(id)) and domain.active:
            raise NotNow("the guest's agent is away")

    async def boot_of(self, id: InstanceId) -> tuple[int, dict[int, DomainDisk]]:
        """How often the active domain has started, and its disks."""
        await self._call()
        domain = self._state.own.get(id)
        if domain is None or not domain.active:
            raise NotNow("the guest is not active")
        return domain.starts, domain.live_disks

    async def console(self, id: InstanceId, offset: int, limit: int) -> tuple[bytes, int]:
        # The log is a file, which can be read while the daemon is down.
        domain = self._state.own.get(id)
        log = domain.console.encode() if domain else b""
        start = offset if offset <= len(log) else 0
        data = log[start : start + limit]
        return data, start + len(data)

    async def open_console(self, id: InstanceId, kind: ConsoleKind) -> ConsoleStream:
        # QEMU itself hands out the screen, so that waits for whatever holds the domain.
        await (self._change(id) if kind == "vnc" else self._call())
        domain = self._active(id)
        return self.consoles.open(domain, kind, lambda: self._enter(domain, "off"))

    @contextlib.contextmanager
    def migrating(self, id: InstanceId) -> Iterator[Callable[["SimLibvirtd", DomainSpec], None]]:
        """Hold the domain's job lock, and give a function that hands the guest over at a stroke."""
        starts = self._defined(id).starts

        def hand_over(target: SimLibvirtd, spec: DomainSpec) -> None:
            domain = self._defined(id)
            if (domain.state, domain.starts) != ("running", starts):
                raise HostError("the guest went down on its way")
            if not (self._reachable and target._reachable):
                raise HostError("the connection to libvirtd was lost")
            require_supported(spec, target._capabilities)
            target._require_startable(spec)
            disks = {disk.slot: disk for disk in spec.disks}
            domain.state, domain.left_after = "off", starts
            target._state.own[id] = SimDomain(spec, "running", disks)
            self._changed(id)
            target._changed(id)

        self._migrating.add(id)
        try:
            yield hand_over
        finally:
            self._migrating.discard(id)

    def unstall(self) -> None:
        self._stalls.clear()
        self._unstalled.set()
        self._unstalled = asyncio.Event()

    def attached_pci(self) -> dict[str, str]:
        """The name of the active domain that has each PCI device."""
        return {at: each.name for each in self._views() if each.active for at in each.pci}

    def users_of_devices(self) -> dict[str, str]:
        """The id of the active domain that has each mdev and PCI device."""
        active = (each for each in self._views() if each.active)
        return {device: each.id for each in active for device in (*each.vgpus, *each.pci)}

    async def _call(self) -> None:
        # A real call lets other tasks run, so a caller's races must be able to show here too.
        await asyncio.sleep(0)
        if not self._reachable:
            raise NotNow("libvirtd cannot be reached")

    async def _guest_agent(self, id: InstanceId) -> SimGuestAgent | None:
        await self._call()
        domain = self._state.own.get(id)
        if not (domain and domain.active and domain.guest_agent):
            return None
        if domain.state == "paused":
            raise NotNow(f"{domain.definition.name} is not running")
        return domain.guest_agent

    async def _change(self, id: InstanceId, name: str = "", *, interrupts: bool = False) -> None:
        await self._call()
        name = name or (self._state.own[id].spec.name if id in self._state.own else "")
        stall = self._stalls.get(name) or self._stalls.get(None)
        if stall == "busy" or (id in self._migrating and not interrupts):
            raise NotNow(f"cannot acquire the state change lock of {name}: it is migrating")
        if stall == "hangs" or (stall == "qemu-hangs" and not interrupts):
            await self._unstalled.wait()

    def _views(self) -> list[Domain]:
        return [*(each.view() for each in self._state.own.values()), *self._state.foreign.values()]

    def _defined(self, id: InstanceId) -> SimDomain:
        if id not in self._state.own:
            raise HostError(f"no domain is defined for {id}")
        return self._state.own[id]

    def _active(self, id: InstanceId) -> SimDomain:
        domain = self._defined(id)
        if not domain.active:
            raise NotNow(f"{domain.definition.name} is not active")
        return domain

    def _require_startable(self, spec: DomainSpec) -> None:
        if self._start_refusal is not None:
            raise HostError(self._start_refusal)
        for vgpu in spec.vgpus:
            if isinstance(vgpu, PciDevices):
                self._require_free_pci(vgpu)
            else:
                self._require_free_vgpu(vgpu)
        for disk in spec.disks:
            self._require_free_file(disk.source.path)
        self._require_media(spec.media)

    def _require_media(self, paths: Iterable[str | None]) -> None:
        for path in filter(None, paths):
            self._require_file(path)

    def _require_file(self, path: str) -> None:
        if not self._has_file(path):
            raise HostError(f"Cannot access storage file '{path}': No such file or directory")

    def _require_free_vgpu(self, vgpu: VgpuId) -> None:
        if not self._has_vgpu(vgpu):
            raise HostError(f"device not found: mediated device '{vgpu}' not found")
        for other in self._views():
            if other.active and vgpu in other.vgpus:
                raise HostError(f"mediated device {vgpu} is in use by domain {other.name}")

    def _require_free_pci(self, pci: PciDevices) -> None:
        self._require_attachable(pci)
        for address, user in self.attached_pci().items():
            if address in pci.addresses:
                raise HostError(f"PCI device {address} is in use by driver QEMU, domain {user}")

    def _require_free_file(self, path: str) -> None:
        self._require_file(path)
        if path in self._open_files():
            raise DiskLocked(path)

    def _require_unlocked(self, disks: Iterable[DomainDisk]) -> None:
        """Not for a migration, whose source hands its locks over."""
        for disk in disks:
            if self.locks.is_held_elsewhere(disk.source.path):
                raise DiskLocked(disk.source.path)

    def require_closed(self, path: str) -> None:
        """qemu-img reads no disk that a guest can write."""
        if path in self._open_files() or self.locks.is_held_elsewhere(path):
            raise DiskLocked(path)

    def _open_files(self) -> Iterator[str]:
        for domain in self._state.own.values():
            if domain.active:
                yield from (disk.source.path for disk in domain.live_disks.values())

    def _pause(self, domain: SimDomain, cause: PauseCause) -> None:
        domain.pause = cause
        self._enter(domain, "paused")

    def _resume(self, domain: SimDomain) -> None:
        domain.state = "running"
        self._write_soon(domain)
        self._finish_unplugging(domain)

    def _write_soon(self, domain: SimDomain) -> None:
        if domain.definition.name in self._out_of_room:
            asyncio.get_running_loop().call_later(_WRITE_FAILS_IN_S, self._write, domain)

    def _write(self, domain: SimDomain) -> None:
        if domain.state == "running" and domain.definition.name in self._out_of_room:
            self._pause(domain, "disk-full")

    def _enter(self, domain: SimDomain, state: Literal["paused", "off", "crashed"]) -> None:
        domain.state = state
        self._changed(domain.definition.id)

    def _finish_unplugging(self, domain: SimDomain) -> None:
        if domain.state == "running":
            while domain.unplugging:
                del domain.live_disks[domain.unplugging.pop()]
        self._changed(domain.definition.id)

    def _changed(self, id: str | None) -> None:
        self._saved()
        self.consoles.look(is_daemon_up=self._reachable)
        if self._reachable:
            for changed in list(self._watchers):
                changed(id)
