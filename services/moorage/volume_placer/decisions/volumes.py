"""Creating, growing and deleting volumes, and what follows when a host fails to."""

from collections.abc import Iterator

from moorage.domain.errors import Busy, Conflict, Invalid, NoCapacity, NotFound
from moorage.domain.ids import HostName, VolumeId, derive_uuid
from moorage.domain.sizes import show_mib
from moorage.domain.volumes import MAX_PLACEMENTS, Volume, VolumeRules, is_shared
from moorage.messages import events as e
from moorage.messages.commands import CreateVolume, DeleteVolume, ResizeVolume
from moorage.planning.storage import choose_pool, ensure_keeper, require_room
from moorage.state.cell import Cell


def create(cell: Cell, command: CreateVolume, seed: str) -> Iterator[e.Event]:
    named_host = None if command.host is None else HostName(command.host)
    rules = VolumeRules(command.storage, command.node_pool, named_host, command.constraints)
    host, pool = choose_pool(
        cell, command.name, command.size_mib, rules, has_parameters=bool(command.parameters)
    )
    id = VolumeId(derive_uuid(seed, "volume"))
    yield e.VolumePlaced(id, command.name, host, pool, command.size_mib, rules, command.parameters)


def resize(cell: Cell, command: ResizeVolume) -> Iterator[e.Event]:
    volume = cell.volume(command.volume)
    if command.size_mib < volume.size_mib:
        raise Invalid(
            f"volume {volume.name} has {show_mib(volume.size_mib)}, and shrinking it to "
            f"{show_mib(command.size_mib)} would lose data; a volume can only grow"
        )
    if volume.state in ("pending", "resizing"):
        raise Busy(f"volume {volume.name} is still {volume.state}")
    if volume.state != "ready":
        raise Conflict(f"volume {volume.name} is {volume.state}")
    if holder := cell.holder(volume.id):
        holder.require_unmoving()
    if command.size_mib > volume.size_mib:
        require_room(cell, volume, command.size_mib)
    yield from ensure_keeper(cell, volume)
    yield e.VolumeResized(volume.id, command.size_mib)


def delete(cell: Cell, command: DeleteVolume) -> Iterator[e.Event]:
    volume = cell.volume(command.volume)
    if holder := cell.holder(volume.id):
        raise Conflict(f"volume {volume.name} is attached to {holder.name}; detach it first")
    if volume.stranger is not None:
        raise Conflict(f"guest {volume.stranger} has volume {volume.name}; shut that down first")
    yield from ensure_keeper(cell, volume)
    yield e.VolumeDeletionOrdered(volume.id)


def is_troubled(volume: Volume) -> bool:
    """Whether its host has failed to create or grow it, and nothing has been decided since."""
    if volume.creation_failed:
        # While one host cleans up in a shared pool, it could remove what another one makes.
        return not volume.abandoned and not (volume.status.leftover and is_shared(volume.pool))
    return volume.state == "resizing" and bool(volume.status.problem)


def follow_up(cell: Cell, id: VolumeId) -> Iterator[e.Event]:
    volume = cell.volumes.get(id)
    if volume is None or not is_troubled(volume):
        return
    if volume.creation_failed:
        yield _elsewhere(cell, volume) or e.VolumeAbandoned(id)
    else:
        yield e.VolumeResizeFailed(id)


def _elsewhere(cell: Cell, volume: Volume) -> e.Event | None:
    tried = [volume.host, *(attempt.host for attempt in volume.attempts)]
    if cell.holder(volume.id) or len(tried) >= MAX_PLACEMENTS:
        return None
    try:
        host, pool = choose_pool(
            cell,
            volume.name,
            volume.size_mib,
            volume.rules,
            has_parameters=bool(volume.parameters),
            moving=volume.id,
            tried=tried,
        )
    except (NoCapacity, NotFound):
        return None
    return e.VolumeRetried(volume.id, host, pool)
