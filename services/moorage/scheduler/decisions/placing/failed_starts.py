"""After a failed start: another host, a bounded number of times, and never at the cost of data."""

from collections.abc import Iterator
from functools import partial

from moorage.domain.guests.instances import MAX_START_ATTEMPTS
from moorage.domain.ids import InstanceId
from moorage.domain.reasons import Cause, NamedHost, NoOtherHost, TiedDisk, TooManyAttempts
from moorage.domain.storage.volumes import is_shared
from moorage.messages.events import Event, StartAbandoned
from moorage.planning.fits import Fit
from moorage.scheduler.decisions.placing.placing_again import (
    namesake_in_the_way,
    place_again,
    plan_again,
    required_host,
)
from moorage.scheduler.decisions.queueing.displacing import displacing
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler


def try_elsewhere(cell: Cell, id: InstanceId, context: Context) -> Iterator[Event]:
    instance = cell.instances.get(id)
    if instance is None or not instance.awaits_a_host:
        return
    if len(instance.failures) >= MAX_START_ATTEMPTS:
        yield StartAbandoned(id, TooManyAttempts(MAX_START_ATTEMPTS))
        return
    volumes = {disk: cell.volumes[disk.volume] for disk in instance.disks}
    blank = [volume for disk, volume in volumes.items() if disk.owned and instance.pristine]
    kept = [volume for volume in volumes.values() if volume not in blank]
    tied = next((v for v in kept if not (is_shared(v.pool) and v.is_at_rest)), None)
    tried = frozenset(failure.host for failure in instance.failures if not failure.card)
    named = required_host(cell, instance)
    host = tied.host if tied else named
    anew = partial(plan_again, cell, instance, context, remade=blank, host=host, tried=tried)
    match displacing(cell, anew, context):
        case making_way, Fit([placement]) if not namesake_in_the_way(cell, blank, placement):
            yield from making_way
            yield from place_again(instance, placement, blank)
        case _ if tied:
            yield StartAbandoned(id, TiedDisk(tied.name, tied.host))
        case _:
            yield StartAbandoned(id, NamedHost(named) if named else NoOtherHost())


def _cause(cell: Cell, id: InstanceId) -> Cause | None:
    if (instance := cell.instances.get(id)) is None:
        return None
    host = instance.failures[-1].host if instance.failures else None
    return Cause("failed-start", host, instance.request_id)


FAILED_STARTS = Reconciler(
    "failed-starts", lambda cell: cell.instances_awaiting_a_host, try_elsewhere, _cause
)
