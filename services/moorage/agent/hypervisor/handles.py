"""Finding libvirt's domains, and reading their state. Everything here blocks."""

import contextlib
from collections.abc import Iterator

import libvirt
from msgspec.structs import replace

from moorage.agent.domains import Domain
from moorage.agent.errors import HostError, NotNow
from moorage.agent.hypervisor import descriptions
from moorage.agent.hypervisor.endings import Endings, Reason
from moorage.domain.guests.pauses import PauseCause
from moorage.domain.ids import InstanceId

_REASONS: dict[int, Reason] = {
    libvirt.VIR_DOMAIN_SHUTOFF_UNKNOWN: "forgotten",
    libvirt.VIR_DOMAIN_SHUTOFF_SHUTDOWN: "shutdown",
    libvirt.VIR_DOMAIN_SHUTOFF_CRASHED: "crashed",
    libvirt.VIR_DOMAIN_SHUTOFF_DESTROYED: "crashed",
    libvirt.VIR_DOMAIN_SHUTOFF_DAEMON: "crashed",
    libvirt.VIR_DOMAIN_SHUTOFF_MIGRATED: "migrated",
}
_PAUSES: dict[int, PauseCause | None] = {
    # By default, QEMU passes every other I/O error on to the guest.
    libvirt.VIR_DOMAIN_PAUSED_IOERROR: "disk-full",
    libvirt.VIR_DOMAIN_PAUSED_USER: "operator",
    libvirt.VIR_DOMAIN_PAUSED_SAVE: "operator",
    libvirt.VIR_DOMAIN_PAUSED_DUMP: "operator",
    libvirt.VIR_DOMAIN_PAUSED_SNAPSHOT: "operator",
    libvirt.VIR_DOMAIN_PAUSED_FROM_SNAPSHOT: "operator",
    libvirt.VIR_DOMAIN_PAUSED_MIGRATION: "migration",
    libvirt.VIR_DOMAIN_PAUSED_STARTING_UP: None,
    libvirt.VIR_DOMAIN_PAUSED_SHUTTING_DOWN: None,
}


def describe(handle: libvirt.virDomain, endings: Endings) -> Domain | None:
    """None if it was undefined meanwhile."""
    with _unless(libvirt.VIR_ERR_NO_DOMAIN):
        # The XML is the live one or the stored one, according to the state at that moment.
        for _ in range(5):
            before = handle.state()
            xml = handle.XMLDesc()
            if handle.state() == before:
                state = _state(handle, endings, *before)
                why = _REASONS.get(before[1], "other")
                return replace(
                    descriptions.read_domain(xml, state),
                    pause=pause_cause(*before),
                    migrated=state == "off" and endings.has_migrated(handle.name(), why),
                )
        raise NotNow(f"{handle.name()} keeps changing its state")
    return None


def pause_cause(state: int, reason: int) -> PauseCause | None:
    match state:
        case libvirt.VIR_DOMAIN_PAUSED:
            return _PAUSES.get(reason, "error")
        case libvirt.VIR_DOMAIN_PMSUSPENDED:
            return "sleep"
        case libvirt.VIR_DOMAIN_CRASHED:
            return "error"
    return None


def _state(
    handle: libvirt.virDomain, endings: Endings, state: int, reason: int
) -> descriptions.DomainState:
    match state:
        case libvirt.VIR_DOMAIN_SHUTOFF:
            why = _REASONS.get(reason, "other")
            has_crashed = endings.has_crashed(handle.UUIDString(), handle.name(), why)
            return "crashed" if has_crashed else "off"
        # In every other state QEMU is there, and holds the guest's disks and devices.
        case libvirt.VIR_DOMAIN_PAUSED | libvirt.VIR_DOMAIN_PMSUSPENDED:
            return "paused"
        case libvirt.VIR_DOMAIN_CRASHED:
            return "paused"
    return "running"


def find(connection: libvirt.virConnect, id: InstanceId) -> libvirt.virDomain | None:
    with _unless(libvirt.VIR_ERR_NO_DOMAIN):
        return connection.lookupByUUIDString(id)
    return None


def is_name_taken(connection: libvirt.virConnect, name: str, *, but_for: InstanceId) -> bool:
    with _unless(libvirt.VIR_ERR_NO_DOMAIN):
        return bool(connection.lookupByName(name).UUIDString() != but_for)
    return False


def defined(connection: libvirt.virConnect, id: InstanceId) -> libvirt.virDomain:
    handle = find(connection, id)
    if handle is None:
        raise HostError(f"no domain is defined for {id}")
    return handle


def is_active(handle: libvirt.virDomain | None) -> bool:
    return handle is not None and bool(handle.isActive())


def disks(handle: libvirt.virDomain) -> dict[int, str]:
    return descriptions.read_domain(handle.XMLDesc(), "running").disks


@contextlib.contextmanager
def _unless(code: int) -> Iterator[None]:
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() != code:
            raise


def unless_not_running() -> contextlib.AbstractContextManager[None]:
    return _unless(libvirt.VIR_ERR_OPERATION_INVALID)


@contextlib.contextmanager
def while_active(handle: libvirt.virDomain) -> Iterator[None]:
    """A guest may power off at any moment, which is no fault of the disk's."""
    try:
        if handle.isActive():
            yield
            return
    except libvirt.libvirtError:
        if handle.isActive():
            raise
    raise NotNow(f"{handle.name()} is not active")
