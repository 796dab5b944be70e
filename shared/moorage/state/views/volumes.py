"""A volume, as users see it."""

from moorage.domain.errors import shortened
from moorage.domain.limits import MAX_DETAIL_CHARS
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.messages.views import VolumeView
from moorage.state import mismatches
from moorage.state.cell import Cell
from moorage.state.views.instances import disk_view, holdup_of


def volume_view(cell: Cell, volume: Volume) -> VolumeView:
    holder = cell.holder(volume.id)
    disk = holder and holder.disk(volume.id)
    as_disk = disk_view(cell, holder, disk) if holder and disk else None
    problems = [f"{volume.host}: {volume.status.problem}"] if volume.status.problem else []
    missing = mismatches.why_missing(cell, volume)
    holdup = None
    if volume.status.holdup:
        problems.append(f"{volume.host}: {volume.status.holdup.cause}")
        holdup = volume.status.holdup
    if volume.state in ("pending", "failed"):
        problems[:0] = (f"{each.host}: {each.status.problem}" for each in volume.attempts)
    elif volume.stranger is not None:
        problems = [f"guest {volume.stranger}, which is unknown to the ledger, has it"]
    elif holder and holder.claim and as_disk and as_disk.state != "attached":
        waiting = "the guest has not let go of it yet" * (as_disk.state == "detaching")
        problems = [holder.claim.status.refusals.get(as_disk.slot, waiting)]
        if holdup := holdup_of(holder):
            problems = [holdup.cause]
    elif missing:
        problems = [f"{missing}; bring that back, or delete the volume"]
    return VolumeView(
        id=volume.id,
        name=volume.name,
        state="missing" if missing else volume.state,
        detail=shortened("; ".join(problems), MAX_DETAIL_CHARS),
        holdup=holdup.kind if holdup else None,
        host=volume.host,
        storage=cell.pools[volume.pool].name,
        shared=is_shared(volume.pool),
        size_mib=volume.size_mib,
        format=volume.status.stored.format if volume.status.stored else None,
        image=volume.image.name if volume.image else None,
        instance=holder.name if holder else None,
        disk=as_disk,
        parameters=volume.parameters,
        project=volume.project,
        file_id=volume.file_id,
    )
