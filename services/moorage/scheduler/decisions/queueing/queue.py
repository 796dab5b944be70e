"""Letting the queue go on: starting what fits, making room, taking cards back, and reserving room.

One decision is one step of one gang, since each step changes whose turn it is.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime

from moorage.domain.errors import MoorageError
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.queueing import PATIENCE, Ground
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import InstanceId
from moorage.messages import events as e
from moorage.messages.codec import encode, require_sendable
from moorage.planning.fits import NoFit
from moorage.planning.ranking_cache import ranking
from moorage.planning.scoring import policy_for, rank
from moorage.scheduler.decisions.moving.advice import Refusal, advised
from moorage.scheduler.decisions.moving.making_room import left_alone_until
from moorage.scheduler.decisions.placing.changed_hosts import require_disks, retry_failed_disks
from moorage.scheduler.decisions.placing.released import like_with_like, place_released
from moorage.scheduler.decisions.queueing.displacing import reserving_by_age, unreserve
from moorage.scheduler.decisions.queueing.reserving import (
    awaited_until,
    awaits_a_mover,
    reserve,
    reserve_by_moving,
    still_stands,
)
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, rehearse, try_events
from moorage.state.deciding.tables import Reconciler
from moorage.state.sharing.borrowing import debts, safe_until
from moorage.state.sharing.holdings import holdings_of
from moorage.state.sharing.queue import Gang, in_turn, queue_of
from moorage.state.sharing.quotas import excess_of, is_within_share, within_quota
from moorage.state.sharing.shares import shares_of

_WHOLE_QUEUE = "queue"
_SPARE_BYTES = 2048


def go_on(cell: Cell, key: str, context: Context) -> Iterator[e.Event]:
    hopeful = list(_hopeful(cell, _firsts(cell), context))
    too_large: set[Hashable] = set()
    for first in in_turn(cell, hopeful, context.now):
        if first.needs in too_large and not _may_reserve(cell, first, context):
            continue
        for gang in list(queue_of(cell).lines[first.line]):
            try:
                events = next_step(cell, gang, context)
            except MoorageError:  # A trouble of its own holds up nobody else. `queue` shows it.
                if events := _give_up(gang):
                    yield from events
                    return
                continue
            if events:
                yield from events
                return
            if not excess_of(cell, gang.ask(cell)):
                too_large.add(gang.needs)
            break


def wait_or_refuse(
    cell: Cell, id: InstanceId, refusal: Refusal | None, context: Context
) -> Iterator[e.Event]:
    """The first step of a gang that a command has just queued. With a `refusal`, the command did
    not ask to wait, so it stands only if its room is being freed at once."""
    gang = queue_of(cell).gangs[id]
    events = next_step(cell, gang, context) if any(_hopeful(cell, [gang], context)) else []
    grounds = {each.ground for each in events if isinstance(each, e.RoomReserved)}
    if refusal and (not events or grounds - {"clearing", "moves"}):
        if grounds:
            refusal.message += (
                "\n  borrowers hold its cards, and have yet to have their minimum run; "
                "an instance that is created with --queue waits for that"
            )
        raise refused(cell, refusal, gang.members, context, has_asked=gang.may_make_room)
    yield from events


def refused(
    cell: Cell, refusal: Refusal, released: Sequence[Instance], context: Context, *, has_asked: bool
) -> Refusal:
    batch, *others = like_with_like(cell, released)
    if others:
        return refusal
    count = len(batch.members)
    return advised(cell, refusal, batch.need, count, context, name=batch.name, has_asked=has_asked)


def may_reclaim(cell: Cell, gang: Gang) -> bool:
    if not cell.projects_with_shares:
        return False
    ask = gang.ask(cell)
    return not shares_of(cell).given.keys().isdisjoint(ask.cards) and is_within_share(cell, ask)


def next_step(cell: Cell, gang: Gang, context: Context) -> list[e.Event]:
    """If it gets nowhere otherwise, it may have what lower priorities of its project reserved."""
    outranked = [each for each in reserving_by_age(cell) if _outranks(gang, each)]
    is_kept = False
    for giving_way in ([], outranked) if outranked else ([],):
        ended = unreserve([gang, *giving_way])
        with drafting(cell):
            try_events(cell, ended, context)
            events = _step(cell, gang, context)
        if events:
            # Or the writer would refuse it, and this gang would hold up the whole queue.
            require_sendable(len(encode([ended, events])) + _SPARE_BYTES, "the record of its start")
            return [*ended, *events]
        is_kept |= events is not None
    return [] if is_kept else _give_up(gang)


def _give_up(gang: Gang) -> list[e.Event]:
    """One that never agreed to wait stays in the queue only while room is being made for it."""
    may_wait = any(m.spec.queue or (m.waiting and m.waiting.was_evicted) for m in gang.members)
    if gang.plans and not may_wait:
        return [*unreserve([gang]), *(e.WaitAbandoned(each.id) for each in gang.members)]
    return unreserve([gang])


def _step(cell: Cell, gang: Gang, context: Context) -> list[e.Event] | None:
    """On the cell without its reservation. No events mean that it keeps that, and None that it
    has no right to any."""
    for member in gang.members:
        require_disks(cell, member, "start")
    if excess_of(cell, gang.ask(cell)):
        return None
    if gang.ground == "moves" and awaits_a_mover(cell, gang):
        return []
    if not isinstance(placed := place_released(cell, gang.members, context), NoFit):
        start = within_quota(cell, gang.project, _started(cell, gang, placed))
        return list(rehearse(cell, start, context))
    stands = gang.ground if gang.ground and still_stands(cell, gang, context) else None
    for ground in _grounds(cell, gang, stands, context):
        if ground == stands:
            return []
        if events := _reserve(cell, gang, ground, context):
            return [] if events == _as_reserved(gang) else events
    return None


def _grounds(cell: Cell, gang: Gang, stands: Ground | None, context: Context) -> Iterator[Ground]:
    """Moving comes before evicting. Once either has begun, the gang keeps that room in any case."""
    if stands == "moves" or (gang.may_make_room and stands != "clearing"):
        yield "moves"
    if stands == "clearing" or may_reclaim(cell, gang):
        yield from ("clearing", "share")
    if _is_owed_a_turn(cell, gang, context.now):
        yield "age"


def _reserve(cell: Cell, gang: Gang, ground: Ground, context: Context) -> list[e.Event] | None:
    """A share comes before what a borrower has reserved by waiting long."""
    if ground == "moves":
        return reserve_by_moving(cell, gang, context)
    weaker = (
        []
        if ground == "age"
        else [g for g in reserving_by_age(cell) if _would_borrow(cell, g, gang)]
    )
    with drafting(cell):
        try_events(cell, unreserve(weaker), context)
        events = reserve(cell, gang, ground, context)
    if events is None:
        return None
    hosts = {each.host for each in events if isinstance(each, e.RoomReserved)}
    displaced = [g for g in weaker if any(each.host in hosts for each in _as_reserved(g))]
    return [*unreserve(displaced), *events]


def _started(cell: Cell, gang: Gang, placed: Sequence[e.Event]) -> Iterator[e.Event]:
    yield from placed
    for member in gang.members:
        yield from retry_failed_disks(cell, member)
        yield e.PowerOrdered(member.id, member.name, "start")


def _hopeful(cell: Cell, gangs: Iterable[Gang], context: Context) -> Iterator[Gang]:
    """A quick look, which in a full fleet spares most gangs the planner."""
    has_room = _room_finder(cell, context)
    return (gang for gang in gangs if has_room(gang) or _may_reserve(cell, gang, context))


def _room_finder(cell: Cell, context: Context) -> Callable[[Gang], bool]:
    """Whether some host has room for one of a gang, whatever its rules and its quota."""
    known: dict[tuple[str, Shape], bool] = {}

    def has_room(gang: Gang) -> bool:
        spec = gang.members[0].spec
        policy, shape = kind = policy_for(spec, context.policy), spec.shape
        if kind not in known:
            known[kind] = any(ranking(cell, rank, policy, cell.demand.mix, shape))
        return known[kind]

    return has_room


def _firsts(cell: Cell) -> list[Gang]:
    return [line[0] for line in queue_of(cell).lines.values()]


def _may_reserve(cell: Cell, gang: Gang, context: Context) -> bool:
    if gang.ground or gang.plans or gang.may_make_room:
        return True
    if any(_outranks(gang, each) for each in queue_of(cell).reserving):
        return True
    return may_reclaim(cell, gang) or _is_owed_a_turn(cell, gang, context.now)


def _is_owed_a_turn(cell: Cell, gang: Gang, now: datetime) -> bool:
    """One gang of a project at a time, or a long queue would soon have reserved the fleet."""
    return gang.is_overdue(now) and not any(
        each.id != gang.id and each.project == gang.project and each.ground == "age"
        for each in queue_of(cell).reserving
    )


def _outranks(gang: Gang, other: Gang) -> bool:
    return gang.project == other.project and gang.priority > other.priority


def _would_borrow(cell: Cell, gang: Gang, taker: Gang) -> bool:
    ask = gang.ask(cell)
    may_give_way = gang.ground == "age" and gang.id != taker.id and not _outranks(gang, taker)
    return may_give_way and not (ask.is_firm or is_within_share(cell, ask))


def _as_reserved(gang: Gang) -> list[e.RoomReserved]:
    return [
        e.RoomReserved(each.id, place.host, place.ground, place.gpus)
        for each in gang.members
        if (place := each.reservation)
    ]


def _due(cell: Cell, key: str) -> Iterator[datetime]:
    """When a gang becomes overdue or gives up on a guest, and when an instance that one may be
    waiting for can be evicted or moved."""
    wanted: set[str] = set()
    for first in _firsts(cell):
        yield first.since + PATIENCE
        if first.ground == "age":
            for host in {each.host for each in _as_reserved(first)}:
                yield from (awaited_until(first, each) for each, _ in cell.claims_on(host))
        if first.ground == "share" or may_reclaim(cell, first):
            wanted.update(first.ask(cell).cards)
    if any(first.may_make_room and first.ground != "moves" for first in _firsts(cell)):
        placed = (each for each in cell.instances.values() if each.claims)
        movable = (each for each in placed if each.spec.may_restart or not each.spec.shape.gpus)
        yield from (left_alone_until(cell, each) for each in movable)
    for account in debts(cell, wanted):
        yield from (
            safe_until(cell, cell.instances[id]) for id in holdings_of(cell).evictable(account)
        )


QUEUE = Reconciler(
    "queue",
    pending=lambda cell: [_WHOLE_QUEUE] if cell.instances_waiting else [],
    decide=go_on,
    cause=lambda cell, key: None,
    version=lambda cell: cell.last_opening,
    due=_due,
    is_promising=lambda cell, context: any(map(_room_finder(cell, context), _firsts(cell))),
)
