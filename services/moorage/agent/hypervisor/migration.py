"""Sending a running domain to another host. Everything here blocks."""

import contextlib
from typing import NamedTuple

import libvirt

from moorage.agent.errors import HostError
from moorage.agent.hypervisor import handles
from moorage.agent.hypervisor.target_paths import fitted_xml
from moorage.domain.guests.transfers import TargetPaths
from moorage.domain.ids import InstanceId

_FLAGS = (
    libvirt.VIR_MIGRATE_LIVE
    # The daemons see it through by themselves, whatever becomes of the agent.
    | libvirt.VIR_MIGRATE_PEER2PEER
    # The guest's memory goes over their own connection: no other port, and never in the clear
    # unless that is.
    | libvirt.VIR_MIGRATE_TUNNELLED
    | libvirt.VIR_MIGRATE_PERSIST_DEST
    | libvirt.VIR_MIGRATE_AUTO_CONVERGE
    | libvirt.VIR_MIGRATE_ABORT_ON_ERROR
)
_MIGRATIONS = (
    libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_IN,
    libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT,
)


class Sent(NamedTuple):
    bytes: int = 0
    memory_bytes: int = 0


def send(
    connection: libvirt.virConnect,
    id: InstanceId,
    address: str,
    paths: TargetPaths,
    *,
    unsafe: bool,
) -> None:
    handle = handles.defined(connection, id)
    xml = fitted_xml(handle.XMLDesc(libvirt.VIR_DOMAIN_XML_MIGRATABLE), paths)
    parameters = {
        libvirt.VIR_MIGRATE_PARAM_DEST_XML: xml,
        libvirt.VIR_MIGRATE_PARAM_PERSIST_XML: xml,
    }
    try:
        handle.migrateToURI3(address, parameters, _FLAGS | libvirt.VIR_MIGRATE_UNSAFE * unsafe)
    except libvirt.libvirtError as error:
        if error.get_error_code() != libvirt.VIR_ERR_MIGRATE_UNSAFE:
            raise
        raise HostError(
            "libvirt does not know the pool's file system to be a shared one; if it is, "
            "and is coherent between hosts, set libvirt.unsafe_migration"
        ) from error


def sent(connection: libvirt.virConnect, id: InstanceId) -> Sent:
    job = handles.defined(connection, id).jobStats()
    return Sent(job.get("data_processed", 0), job.get("memory_total", 0))


def abort(connection: libvirt.virConnect, id: InstanceId) -> None:
    """It may not have begun, or be past recall."""
    with contextlib.suppress(libvirt.libvirtError):
        handles.defined(connection, id).abortJob()


def is_under_way(connection: libvirt.virConnect, id: InstanceId) -> bool:
    handle = handles.find(connection, id)
    if handle is None:
        return False
    try:
        if not handle.isActive():
            # One that is arriving has no definition yet, and at first no QEMU either.
            return not handle.isPersistent()
        # Not its state: one whose migration was cut short can stay "paused for migration".
        return handle.jobStats().get("operation") in _MIGRATIONS
    except libvirt.libvirtError as error:
        match error.get_error_code():
            case libvirt.VIR_ERR_OPERATION_UNSUPPORTED:
                return True  # Only the sender has statistics.
            case libvirt.VIR_ERR_NO_DOMAIN | libvirt.VIR_ERR_OPERATION_INVALID:
                return False
        raise
