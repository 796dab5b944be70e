"""A disk remembers the platform that it was booted with. No event says so: it follows from the
instances that had the disk, and so is known of every ledger's volumes."""

from msgspec.structs import replace

from moorage.domain.guests.instances import Instance
from moorage.domain.guests.slots import Disk
from moorage.domain.storage.volumes import BootPlatform
from moorage.state.cell import Cell


def mark_at_creation(cell: Cell, instance: Instance) -> None:
    if boot := next((disk for disk in instance.disks if disk.boot), None):
        _mark(cell, boot, instance)
    elif len(instance.disks) == 1 and instance.spec.platform.of_boot_disk != BootPlatform():
        # Someone chose this platform for what is on its only disk.
        first = instance.disks[0]
        if cell.volumes[first.volume].booted_as is None:
            _mark(cell, first, instance)


def mark_if_unknown(cell: Cell, instance: Instance) -> None:
    """A disk that is lent to another instance, as to rescue it, stays what it was."""
    for disk in instance.disks:
        if disk.boot and cell.volumes[disk.volume].booted_as is None:
            _mark(cell, disk, instance)


def _mark(cell: Cell, disk: Disk, instance: Instance) -> None:
    volume = replace(cell.volumes[disk.volume], booted_as=instance.spec.platform.of_boot_disk)
    cell.volumes.put(volume.id, volume)
