"""What a host is told of a volume, and of what it is to make it from."""

from msgspec.structs import replace

from moorage.domain.projects import name_on_host
from moorage.domain.storage.volumes import Origin, Volume
from moorage.messages.reports import DesiredOrigin, DesiredVolume
from moorage.state.cell import Cell


def desired_volume(cell: Cell, volume: Volume) -> DesiredVolume:
    holder = cell.holder(volume.id)
    desired = DesiredVolume(
        id=volume.id,
        name=name_on_host(volume.full_name),
        pool=volume.pool,
        size_mib=volume.size_mib,
        image=volume.image,
        parameters=volume.parameters,
        instance=holder.id if holder else None,
        deleting=volume.deleting,
        status=volume.status,
        request_id=volume.request_id,
        generation=volume.generation,
        own_serial=volume.own_serial,
        set_aside_by=volume.set_aside_by,
        snapshot=cell.snapshots.get(volume.id),
    )
    if volume.status.stored or volume.deleting:
        return desired
    if snapshot := desired.snapshot:
        sources = [cell.volumes.get(disk.volume) for disk in snapshot.disks]
        if volume.host != snapshot.host or not all(sources):
            return desired
        return replace(desired, sources=tuple(desired_volume(cell, v) for v in sources if v))
    captured = volume.image and volume.image.volume
    origin = volume.origin or (Origin(captured, 0) if captured else None)
    return replace(
        desired,
        origin=_whereabouts(cell, origin, volume) if origin else None,
        is_restored=volume.origin is not None,
        renews_guest_files=volume.renews_guest_files,
    )


def _whereabouts(cell: Cell, origin: Origin, copy: Volume) -> DesiredOrigin | None:
    source = cell.volumes.get(origin.snapshot)
    if not (source and source.status.stored and source.status.stored.contents) or source.deleting:
        return None
    is_in_reach = source.pool in cell.hosts[copy.host].pools
    return DesiredOrigin(
        snapshot=source.id,
        index=origin.index,
        pool=source.pool,
        contents=source.status.stored.contents,
        peer="" if is_in_reach else cell.hosts[source.host].inventory.address or source.host,
    )
