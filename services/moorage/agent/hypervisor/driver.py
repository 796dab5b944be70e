"""The hypervisor of a real host. Its state is libvirtd's, so either may restart at any time.

A call that asks QEMU for something lasts as long as QEMU hangs. Such calls have lanes of their own,
so that a hung guest can still be looked at, and its power cut, which is what ends them. No
call that changes a domain has a time limit: one with a GPU can take minutes to start.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import libvirt
from msgspec.structs import replace

from moorage.agent.domains import Domain, DomainDisk, DomainSpec
from moorage.agent.errors import HostError, HostShuttingDown
from moorage.agent.hypervisor import (
    apparmor,
    consoles,
    definition,
    downloads,
    guest_agent,
    handles,
    host,
    migration,
    target_paths,
)
from moorage.agent.hypervisor.connection import connected, prepare_library
from moorage.agent.hypervisor.endings import Endings
from moorage.agent.hypervisor.events import Subscription
from moorage.agent.hypervisor.files import ConsoleLogs, TpmLinks, is_host_shutting_down, tpm_folder
from moorage.agent.hypervisor.lanes import Lanes
from moorage.agent.hypervisor.settings import LibvirtSettings
from moorage.agent.ports import Capabilities, ConsoleStream
from moorage.domain.guests.consoles import ConsoleKind
from moorage.domain.guests.transfers import TargetPaths
from moorage.domain.ids import InstanceId

T = TypeVar("T")

_QUICK_S = 20.0

_KEEP_GUEST_FILES = libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM | libvirt.VIR_DOMAIN_UNDEFINE_KEEP_TPM
# An operator's snapshot or managed save would otherwise keep a domain from ever going.
_DROP_SAVED_STATE = (
    libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    | libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | libvirt.VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
)


class LibvirtHypervisor:
    def __init__(
        self, settings: LibvirtSettings, state_dir: Path, networks: Mapping[str, str]
    ) -> None:
        prepare_library()
        self.address = settings.address or ""
        self._settings = settings
        self._bridges = dict(networks)
        self._consoles = ConsoleLogs(state_dir.absolute() / "consoles")
        self._tpms = TpmLinks(Path(settings.swtpm_dir))
        self._lanes = Lanes()
        self._endings = Endings(Path(settings.log_dir))
        self._plugging: dict[InstanceId, DomainDisk] = {}

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        await Subscription(self._settings.uri, changed, self._endings.signalled).follow()

    async def capabilities(self) -> Capabilities:
        def read_capabilities(connection: libvirt.virConnect) -> Capabilities:
            if is_host_shutting_down(Path(self._settings.swtpm_dir).parent):
                raise HostShuttingDown
            found = host.read_capabilities(connection, self._settings.domain_type, self._bridges)
            return replace(found, address=self.address)

        return await self.ask("reading the host's capabilities", read_capabilities)

    async def domains(self) -> list[Domain]:
        def look(connection: libvirt.virConnect) -> list[Domain]:
            found = (handles.describe(each, self._endings) for each in connection.listAllDomains())
            return [domain for domain in found if domain is not None]

        return await self.ask("listing domains", look)

    async def domain(self, id: InstanceId) -> Domain | None:
        def look(connection: libvirt.virConnect) -> Domain | None:
            # A plug whose caller gave up may yet land, so its disk counts as held.
            disk = self._plugging.get(id)
            handle = handles.find(connection, id)
            domain = None if handle is None else handles.describe(handle, self._endings)
            if domain and domain.active and disk:
                return replace(domain, disks={disk.slot: disk.serial} | domain.disks)
            return domain

        # It waits for a start or a definition whose caller gave up, which may yet land.
        return await self.ask(f"domain {id}", look)

    async def define(self, spec: DomainSpec) -> None:
        def define(connection: libvirt.virConnect) -> None:
            handle = handles.find(connection, spec.id)
            if handles.is_active(handle):
                raise HostError(f"cannot redefine {spec.name} while it is active")
            downloads.drop_pool(connection, spec.id)
            is_taken = handles.is_name_taken(
                connection, definition.domain_name(spec), but_for=spec.id
            )
            name = definition.domain_name(spec, whole_id=is_taken)
            xml = definition.domain_xml(spec, self._site(connection, spec.id), name)
            # libvirt refuses a definition that gives a known UUID another name.
            if handle is not None and handle.name() != name:
                handle.rename(name)
            handle = connection.defineXMLFlags(xml, libvirt.VIR_DOMAIN_DEFINE_VALIDATE)
            # A host that comes back must not start a guest that has since moved away.
            handle.setAutostart(False)
            if spec.platform.tpm:
                self._tpms.ensure(spec.id, Path(spec.files.folder))
                _admit_tpm(connection, spec)

        await self.change(f"domain {spec.id}", define)

    async def start(self, id: InstanceId) -> None:
        def start(connection: libvirt.virConnect) -> None:
            handle = handles.defined(connection, id)
            if not handle.isActive():
                self._endings.signalled.discard(id)
                handle.create()

        await self.change(f"domain {id}", start)

    async def retry_writes(self, id: InstanceId) -> None:
        def resume(connection: libvirt.virConnect) -> None:
            handle = handles.find(connection, id)
            if handle is not None and handles.pause_cause(*handle.state()) == "disk-full":
                with handles.unless_not_running():
                    handle.resume()

        # As with the power button, a hung guest must not keep its caller from cutting the power.
        await self.ask(f"resuming {id}", resume)

    async def ask_to_stop(self, id: InstanceId) -> None:
        def press(connection: libvirt.virConnect) -> None:
            if (handle := handles.find(connection, id)) is not None:
                with handles.unless_not_running():
                    handle.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)

        # A hung guest must not keep its caller from cutting the power.
        await self.ask(f"the power button of {id}", press)

    async def cut_power(self, id: InstanceId) -> None:
        def cut(connection: libvirt.virConnect) -> None:
            if (handle := handles.find(connection, id)) is not None:
                with handles.unless_not_running():
                    handle.destroy()

        await self.change(f"cutting the power of {id}", cut)

    async def undefine(self, id: InstanceId) -> None:
        def undefine(connection: libvirt.virConnect) -> None:
            handle = handles.find(connection, id)
            if handles.is_active(handle):
                raise HostError(f"cannot undefine {id} while it is active")
            # These go first: once the domain is gone, nobody would come back for them.
            downloads.drop_pool(connection, id)
            self._tpms.remove(id)
            apparmor.forget(id)
            self._consoles.remove(id)
            if handle is not None:
                handle.undefineFlags(_KEEP_GUEST_FILES | _DROP_SAVED_STATE)

        await self.change(f"domain {id}", undefine)

    async def plug_disk(self, id: InstanceId, disk: DomainDisk) -> None:
        def plug(connection: libvirt.virConnect) -> None:
            handle = handles.defined(connection, id)
            with handles.while_active(handle):
                held = handles.disks(handle).get(disk.slot)
                if held is None:
                    xml = definition.disk_xml(disk)
                    self._plugging[id] = disk
                    try:
                        handle.attachDeviceFlags(xml, libvirt.VIR_DOMAIN_AFFECT_LIVE)
                    finally:
                        del self._plugging[id]
                elif held != disk.serial:
                    raise HostError(f"slot {disk.slot} holds another disk")

        await self.change(f"the disks of {id}", plug)

    async def unplug_disk(self, id: InstanceId, slot: int) -> None:
        def unplug(connection: libvirt.virConnect) -> None:
            handle = handles.find(connection, id)
            if handle is None:
                return
            try:
                # Unlike a detach by XML, this does not wait for the guest.
                alias = f"{definition.DISK_ALIAS_PREFIX}{slot}"
                handle.detachDeviceAlias(alias, libvirt.VIR_DOMAIN_AFFECT_LIVE)
            except libvirt.libvirtError as error:
                pending = "already in the process of unplug" in str(error)
                if not pending and handle.isActive() and slot in handles.disks(handle):
                    raise

        await self.change(f"the disks of {id}", unplug)

    async def grow_disk(self, id: InstanceId, slot: int, size_mib: int) -> None:
        def grow(connection: libvirt.virConnect) -> None:
            handle = handles.defined(connection, id)
            with handles.while_active(handle):
                if slot not in handles.disks(handle):
                    raise HostError(f"slot {slot} holds no disk")
                target, size_bytes = definition.disk_target(slot), size_mib * 2**20
                # QEMU would shrink a disk just as readily.
                if handle.blockInfo(target)[0] <= size_bytes:
                    handle.blockResize(target, size_bytes, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)

        await self.change(f"the disks of {id}", grow)

    async def change_medium(self, id: InstanceId, drive: int, path: str | None) -> None:
        def change(connection: libvirt.virConnect) -> None:
            handle = handles.defined(connection, id)
            with handles.while_active(handle):
                flags = libvirt.VIR_DOMAIN_AFFECT_LIVE | libvirt.VIR_DOMAIN_DEVICE_MODIFY_FORCE
                handle.updateDeviceFlags(definition.drive_xml(drive, path), flags)

        await self.change(f"the disks of {id}", change)

    async def addresses(self, id: InstanceId) -> dict[str, list[str]]:
        return await self.ask(f"the guest agent of {id}", partial(guest_agent.addresses, id=id))

    async def freeze(self, id: InstanceId) -> bool:
        return await self.ask(f"the guest agent of {id}", partial(guest_agent.freeze, id=id))

    async def thaw(self, id: InstanceId) -> None:
        await self.ask(f"the guest agent of {id}", partial(guest_agent.thaw, id=id))

    async def console(self, id: InstanceId, offset: int, limit: int) -> tuple[bytes, int]:
        with _os_errors():
            return await self._lanes.ask(
                f"reading the console of {id}",
                lambda: self._consoles.read(id, offset, limit),
                limit_s=_QUICK_S,
            )

    async def open_console(self, id: InstanceId, kind: ConsoleKind) -> ConsoleStream:
        return await consoles.open_console(partial(self.ask, f"a console of {id}"), id, kind)

    async def target_paths(self, spec: DomainSpec) -> TargetPaths:
        def prepare(connection: libvirt.virConnect) -> TargetPaths:
            if spec.platform.tpm:
                self._tpms.ensure_for_arrival(spec.id, Path(spec.files.folder))
                _admit_tpm(connection, spec)
            return target_paths.paths_for(spec, self._site(connection, spec.id))

        return await self.change(f"domain {spec.id}", prepare)

    async def send(self, id: InstanceId, address: str, paths: TargetPaths) -> None:
        def send(connection: libvirt.virConnect) -> None:
            migration.send(connection, id, address, paths, unsafe=self._settings.unsafe_migration)

        await self.change(f"sending {id}", send)

    async def sent(self, id: InstanceId) -> migration.Sent:
        return await self.ask(f"the job of {id}", partial(migration.sent, id=id))

    async def abort_sending(self, id: InstanceId) -> None:
        await self.ask(f"aborting the job of {id}", partial(migration.abort, id=id))

    async def is_migrating(self, id: InstanceId) -> bool:
        return self._lanes.is_taken(f"sending {id}") or await self.ask(
            f"the job of {id}", partial(migration.is_under_way, id=id)
        )

    def _site(self, connection: libvirt.virConnect, id: InstanceId) -> definition.Site:
        log = self._consoles.prepare(id)
        return host.site(connection, self._settings.domain_type, self._bridges, log)

    async def ask(self, lane: str, call: Callable[[libvirt.virConnect], T]) -> T:
        with _os_errors():
            work = partial(connected, self._settings.uri, call)
            return await self._lanes.ask(lane, work, limit_s=_QUICK_S)

    async def change(self, lane: str, call: Callable[[libvirt.virConnect], T]) -> T:
        with _os_errors():
            work = partial(connected, self._settings.uri, call)
            return await self._lanes.change(lane, work, turn_s=_QUICK_S)


def _admit_tpm(connection: libvirt.virConnect, spec: DomainSpec) -> None:
    if apparmor.confines_guests(connection):
        apparmor.admit_tpm(spec.id, tpm_folder(Path(spec.files.folder)))


@contextlib.contextmanager
def _os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HostError(str(error)) from error
