"""After a failed start: another host, a bounded number of times, and never at the cost of data."""

from collections.abc import Iterator

from moorage.domain.errors import Conflict, NoCapacity, Undecided
from moorage.domain.ids import InstanceId
from moorage.domain.instances import MAX_START_ATTEMPTS
from moorage.domain.volumes import is_shared
from moorage.messages.events import (
    Event,
    StartAbandoned,
)
from moorage.scheduler.decisions.placing_again import place_again
from moorage.state.cell import Cell


def try_elsewhere(cell: Cell, id: InstanceId) -> Iterator[Event]:
    instance = cell.instances.get(id)
    if instance is None or not instance.awaits_a_host:
        return
    if len(instance.failures) >= MAX_START_ATTEMPTS:
        yield StartAbandoned(id, f"{MAX_START_ATTEMPTS} places were tried")
        return
    volumes = {disk: cell.volumes[disk.volume] for disk in instance.disks}
    blank = [volume for disk, volume in volumes.items() if disk.owned and instance.pristine]
    kept = [volume for volume in volumes.values() if volume not in blank]
    tied = [volume for volume in kept if not (is_shared(volume.pool) and volume.is_at_rest)]
    tried = frozenset(failure.host for failure in instance.failures if not failure.card)
    try:
        yield from place_again(
            cell, instance, remade=blank, host=tied[0].host if tied else None, tried=tried
        )
    except (NoCapacity, Undecided, Conflict):
        why = f"its disk {tied[0].name} cannot leave {tied[0].host}" if tied else None
        yield StartAbandoned(id, why or "no other host can take it")
