"""What follows once no host holds an instance any more."""

from collections.abc import Iterator

from moorage.domain.ids import InstanceId
from moorage.messages.events import DiskDetached, Event, InstanceRemoved, VolumeDeletionOrdered
from moorage.planning.storage import ensure_keeper
from moorage.state.cell import Cell


def finalize(cell: Cell, id: InstanceId) -> Iterator[Event]:
    """Let go of its disks; a deleted instance goes when the last of its own has gone."""
    instance = cell.instances[id]
    if instance.claims:
        return
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        if disk.detaching or (instance.deleting and not disk.owned):
            yield DiskDetached(id, volume.id)
        elif instance.deleting:
            yield from ensure_keeper(cell, volume)
            if not volume.deleting:
                yield VolumeDeletionOrdered(volume.id)
            # The tombstone waits for a fenced host; the instance need not.
            if cell.hosts[cell.volumes[volume.id].host].state == "fenced":
                yield DiskDetached(id, volume.id)
    if instance.deleting and not cell.instances[id].disks:
        yield InstanceRemoved(id)
