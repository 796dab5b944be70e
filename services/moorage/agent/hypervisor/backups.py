"""QEMU's copies of a running guest's disks. Everything here blocks."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import libvirt

from moorage.agent.errors import HostError, NotNow
from moorage.agent.hypervisor import handles
from moorage.agent.hypervisor.definition import disk_target
from moorage.domain.ids import InstanceId, VolumeId

_GONE = "the guest went down while its disks were being copied"


def begin(connection: libvirt.virConnect, id: InstanceId, targets: Mapping[int, Path]) -> None:
    """`targets` has a file for each slot, which libvirt makes."""
    disks = SubElement(backup := Element("domainbackup", mode="push"), "disks")
    for slot, path in targets.items():
        disk = SubElement(disks, "disk", name=disk_target(slot), backup="yes", type="file")
        SubElement(disk, "target", file=str(path))
        SubElement(disk, "driver", type="qcow2")
    handle = handles.defined(connection, id)
    with handles.while_active(handle):
        handle.backupBegin(tostring(backup, encoding="unicode"), None)


def copied_bytes(connection: libvirt.virConnect, id: InstanceId) -> int | None:
    """None once the copy is whole. A job that has ended may have failed, so that is looked up."""
    if (handle := handles.find(connection, id)) is None:
        raise NotNow(_GONE)
    with handles.while_active(handle):
        if _is_backup(job := handle.jobStats()):
            return int(job.get("disk_processed", 0))
        job = handle.jobStats(
            libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED | libvirt.VIR_DOMAIN_JOB_STATS_KEEP_COMPLETED
        )
    if _is_backup(job) and job["type"] == libvirt.VIR_DOMAIN_JOB_COMPLETED:
        return None
    if _is_backup(job) and job["type"] == libvirt.VIR_DOMAIN_JOB_FAILED:
        raise HostError(f"QEMU could not copy the disks: {job.get('errmsg', 'see its log')}")
    raise NotNow(_GONE)


def abort(connection: libvirt.virConnect, id: InstanceId, volume: VolumeId) -> None:
    """Only the backup into that volume. Raises `NotNow` until QEMU has let go of its files."""
    handle = handles.find(connection, id)
    if handle is None or not handle.isActive() or not _is_backup(handle.jobStats()):
        return
    with contextlib.suppress(libvirt.libvirtError):  # It may end at any moment.
        if volume not in handle.backupGetXMLDesc():
            return
        handle.abortJob()
    if handle.isActive() and _is_backup(handle.jobStats()):
        raise NotNow("QEMU is still giving up its copy of the disks")


def _is_backup(job: Mapping[str, object]) -> bool:
    return bool(job.get("operation") == libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP)
