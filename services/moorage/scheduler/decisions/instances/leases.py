"""Leases, which end in a stop and never in a deletion."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from moorage.domain.errors import Conflict
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.moves import Move
from moorage.domain.ids import InstanceId
from moorage.domain.limits import require_duration
from moorage.domain.reasons import Cancelled
from moorage.messages import events as e
from moorage.messages.commands import UpdateInstances
from moorage.scheduler.decisions.instances.power import require_releasable
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler


def new_lease(instance: Instance, command: UpdateInstances, now: datetime) -> e.LeaseChanged:
    lease_s, ends = command.lease_s, instance.lease_ends
    if command.add_lease_s:
        if instance.spec.lease_s is None:
            raise Conflict(f"{instance.name} has no lease to add to; give it one, with no plus")
        left_s = max((ends - now).total_seconds(), 0) if ends else instance.spec.lease_s
        require_duration(lease_s := left_s + command.add_lease_s, "the sum of the leases")
    if lease_s and (ends or instance.ran_in_epoch):
        return e.LeaseChanged(instance.id, instance.name, lease_s, now + timedelta(seconds=lease_s))
    return e.LeaseChanged(instance.id, instance.name, lease_s)


def expire(cell: Cell, id: InstanceId, context: Context) -> Iterator[e.Event]:
    """An instance whose TPM's keys would go with its claim keeps that."""
    instance = cell.instances.get(id)
    if not (instance and instance.has_lease) or instance.deleting:
        return
    if all(ends > context.now for ends in _end(cell, id)):
        return
    if move := instance.move:
        if move.is_switched or move.is_in_flight:
            yield from _hurry(instance, move)
            return
        yield e.MoveAbandoned(id, Cancelled())
    yield e.LeaseEnded(id)
    yield e.PowerOrdered(id, instance.name, "stop")
    if claim := instance.claim:
        try:
            require_releasable(cell, instance, claim)
        except Conflict:
            return
        yield e.ClaimEnded(id, claim.epoch)


def _hurry(instance: Instance, move: Move) -> Iterator[e.Event]:
    """Only its hosts can end this move. If it hangs on its QEMU, that takes a cut of the power."""
    order, is_hung = instance.order, bool(instance.claim and instance.claim.status.holdup)
    if move.is_in_flight and not move.cancelled:
        yield e.MoveCancelled(instance.id, instance.name)
    is_stopping = order.action == "stop" and (order.force or not is_hung)
    if (move.is_switched or is_hung) and not is_stopping:
        yield e.PowerOrdered(instance.id, instance.name, "stop", force=is_hung)


def _end(cell: Cell, id: InstanceId) -> list[datetime]:
    ends = cell.instances[id].lease_ends
    return [ends] if ends else []


def _version(cell: Cell) -> int:
    """A resume counts, since a lease may have run out during the pause."""
    return max([cell.last_lease_change, *cell.former_ledgers.values()])


LEASES = Reconciler(
    "leases",
    pending=lambda cell: cell.instances_leased,
    decide=expire,
    cause=lambda cell, id: None,
    version=_version,
    due=_end,
)
