"""Creating, growing and deleting volumes, and what follows when a host fails to."""

from collections.abc import Iterator

from moorage.domain.errors import Busy, Conflict, Invalid
from moorage.domain.ids import HostName, VolumeId, derive_uuid
from moorage.domain.limits import require_size
from moorage.domain.projects import file_mark, full_name
from moorage.domain.reasons import Cause
from moorage.domain.sizes import show_mib
from moorage.domain.storage.volumes import MAX_PLACEMENTS, Volume, VolumeRules
from moorage.messages import events as e
from moorage.messages.commands import CreateVolume, DeleteVolume, ResizeVolume
from moorage.planning.constraints.slips import require_no_slip
from moorage.planning.storage import NoPoolFit, PoolFit, choose_pool, ensure_keeper, require_room
from moorage.state.cell import Cell
from moorage.state.copies import require_let_go
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler
from moorage.state.mismatches import require_present
from moorage.state.sharing.quotas import Ask, require_quota


def create(cell: Cell, command: CreateVolume, context: Context) -> Iterator[e.Event]:
    project = cell.project(command.project).name
    if not context.was_accepted:
        require_no_slip(cell, command.constraints)
    mark = file_mark(command.file_id, by_member=bool(context.member))
    if mark:  # Volumes may share a name, so two runs of one file would make two.
        namesakes = (
            cell.volumes[id] for id in cell.volumes_named[full_name(project, command.name)]
        )
        if any(each.file_id == mark and not each.deleting for each in namesakes):
            raise Conflict(f"this file has made a volume named {command.name} meanwhile")
    require_quota(cell, Ask(project, {"storage_mib": command.size_mib}, {}, is_firm=True))
    named_host = None if command.host is None else HostName(command.host)
    rules = VolumeRules(command.storage, command.node_pool, named_host, command.constraints)
    answer = choose_pool(
        cell,
        command.name,
        command.size_mib,
        rules,
        project=project,
        has_parameters=bool(command.parameters),
    )
    if isinstance(answer, NoPoolFit):
        raise answer.refusal(command.name, command.size_mib)
    host, pool = answer
    id = VolumeId(derive_uuid(context.seed, "volume"))
    yield e.VolumePlaced(
        id,
        command.name,
        host,
        pool,
        command.size_mib,
        rules,
        command.parameters,
        project,
        mark,
    )


def resize(cell: Cell, command: ResizeVolume, context: Context) -> Iterator[e.Event]:
    volume = cell.volume(command.volume, command.project)
    size_mib = command.size_mib
    if command.add:
        size_mib += volume.size_mib
        require_size(size_mib, "the sum of the sizes")
    if size_mib < volume.size_mib:
        raise Invalid(
            f"volume {volume.name} has {show_mib(volume.size_mib)}, and shrinking it to "
            f"{show_mib(size_mib)} would lose data; a volume can only grow"
        )
    if volume.state in ("pending", "resizing"):
        raise Busy(f"volume {volume.name} is still {volume.state}")
    if volume.state != "ready":
        raise Conflict(f"volume {volume.name} is {volume.state}")
    require_present(cell, volume)
    if holder := cell.holder(volume.id):
        holder.require_disks_at_rest()
    if size_mib > volume.size_mib:
        require_room(cell, volume, size_mib)
    yield from ensure_keeper(cell, volume)
    if volume.pool not in cell.hosts[keeper := cell.volumes[volume.id].host].pools:
        raise Conflict(
            f"{keeper} no longer has the pool of volume {volume.name}; move its instance"
        )
    yield e.VolumeResized(volume.id, size_mib)


def delete(cell: Cell, command: DeleteVolume, context: Context) -> Iterator[e.Event]:
    volume = cell.volume(command.volume, command.project)
    if holder := cell.holder(volume.id):
        raise Conflict(f"volume {volume.name} is attached to {holder.name}; detach it first")
    if volume.stranger is not None:
        raise Conflict(f"guest {volume.stranger} has volume {volume.name}; shut that down first")
    require_let_go(cell, volume)
    yield from ensure_keeper(cell, volume)
    yield e.VolumeDeletionOrdered(volume.id)


def recover(cell: Cell, id: VolumeId, context: Context) -> Iterator[e.Event]:
    volume = cell.volumes.get(id)
    if volume is None or not volume.is_troubled:
        return
    if volume.creation_failed:
        yield _elsewhere(cell, volume) or e.VolumeAbandoned(id)
    else:
        yield e.VolumeResizeFailed(id)


def _elsewhere(cell: Cell, volume: Volume) -> e.Event | None:
    tried = [volume.host, *(attempt.host for attempt in volume.attempts)]
    if (
        cell.holder(volume.id)
        or not volume.is_listed
        or volume.rules.host
        or len(tried) >= MAX_PLACEMENTS
    ):
        return None
    answer = choose_pool(
        cell,
        volume.name,
        volume.size_mib,
        volume.rules,
        project=volume.project,
        has_parameters=bool(volume.parameters),
        moving=volume.id,
        tried=tried,
    )
    return e.VolumeRetried(volume.id, *answer) if isinstance(answer, PoolFit) else None


def _cause(cell: Cell, id: VolumeId) -> Cause | None:
    volume = cell.volumes.get(id)
    return Cause("failed-volume", volume.host, volume.request_id) if volume else None


FAILED_VOLUMES = Reconciler("failed-volumes", lambda cell: cell.volumes_troubled, recover, _cause)
