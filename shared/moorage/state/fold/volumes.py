"""What events do to volumes."""

from typing import assert_never

from msgspec.structs import replace

from moorage.domain.storage.volumes import MAX_PLACEMENTS, Attempt, Volume, VolumeStatus
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold import disks
from moorage.state.fold.stamp import Stamp


def place(cell: Cell, event: e.VolumePlaced, stamp: Stamp) -> None:
    volume = Volume(
        id=event.volume,
        name=event.name,
        project=event.project,
        pool=event.pool,
        host=event.host,
        size_mib=event.size_mib,
        parameters=event.parameters,
        rules=event.rules,
        file_id=event.file_id,
        request_id=stamp.request_id,
        generation=stamp.seq,
    )
    cell.volumes.put(volume.id, volume)


def apply(cell: Cell, event: e.VolumeEvent, stamp: Stamp) -> None:
    volume = cell.volumes[event.volume]
    untroubled = VolumeStatus(volume.status.stored)
    match event:
        case e.VolumeObserved(status=status):
            volume = replace(volume, status=status)
        case e.VolumeRetried(host=host, pool=pool):
            last = Attempt(volume.host, volume.pool, volume.status)
            attempts = (*volume.attempts, last)[-MAX_PLACEMENTS:]
            volume = replace(
                volume, host=host, pool=pool, attempts=attempts, status=untroubled, abandoned=False
            )
        case e.VolumeAbandoned():
            volume = replace(volume, abandoned=True)
        case e.VolumeHandedOver(host=host):
            # Only a host that has tried to make it removes what is left of it.
            status = untroubled if volume.status.leftover else volume.status
            volume = replace(volume, host=host, status=status)
        case e.VolumeResized(size_mib=size_mib):
            volume = replace(
                volume, size_mib=size_mib, status=untroubled, request_id=stamp.request_id
            )
        case e.VolumeResizeFailed():
            volume = replace(volume, size_mib=(volume.status.stored or volume).size_mib)
        case e.VolumeDeletionOrdered():
            holder = cell.holder(volume.id)
            cause = holder.request_id if holder else stamp.request_id
            volume = replace(volume, deleting=True, status=untroubled, request_id=cause)
        case e.VolumeRemoved():
            if holder := cell.holder(volume.id):
                disks.apply(cell, e.DiskDetached(holder.id, volume.id), stamp)
            cell.volumes.put(volume.id, None)
            if volume.is_snapshot:
                cell.snapshots.put(volume.id, None)
            return
        case _:
            assert_never(event)
    cell.volumes.put(volume.id, replace(volume, generation=stamp.seq))
