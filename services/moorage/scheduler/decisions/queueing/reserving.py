"""Reserving room for a gang, and moving or evicting those that hold it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, get_args

from moorage.domain.gpus.cards import Amount
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import TOMBSTONES, ClaimRole, Phase
from moorage.domain.guests.queueing import LONGEST_WAIT_FOR_A_GUEST, Ground
from moorage.domain.ids import HostName
from moorage.domain.reasons import Cancelled
from moorage.messages import events as e
from moorage.planning.batch import plan
from moorage.planning.clearing import Occupant, in_the_way
from moorage.planning.fits import Fit, NoFit
from moorage.planning.making_room.search import Search
from moorage.planning.trial import Trial
from moorage.scheduler.decisions.moving.making_room import as_if_gone, find_room, make_way, may_move
from moorage.scheduler.decisions.placing.released import Alike, like_with_like
from moorage.scheduler.decisions.placing.steering import steered
from moorage.scheduler.decisions.queueing.displacing import unreserve
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events
from moorage.state.groups import group_key, place_of
from moorage.state.sharing.borrowing import debts, held_since, in_eviction_order, safe_until
from moorage.state.sharing.holdings import holdings_of
from moorage.state.sharing.queue import Gang, queue_of
from moorage.state.sharing.shares import Account, shares_of


class _Choice(NamedTuple):
    """Who may be asked to make room."""

    candidates: Iterable[Occupant]
    may_go: Callable[[Sequence[Occupant]], bool] = lambda occupants: True


def reserve(cell: Cell, gang: Gang, ground: Ground, context: Context) -> list[e.Event] | None:
    """Reservations for all of the gang, after the evictions that a clearing takes; or None.

    Nothing is evicted unless the planner has placed the whole gang on the cell without it.
    """
    evictions: list[e.Event] = []
    reservations: list[e.Event] = []
    closed = _reserved_on_better_ground(cell, ground)
    with drafting(cell):
        for batch in (batches := like_with_like(cell, gang.members)):
            batch.need = replace(batch.need, tried=closed | _reserved_by_its_group(cell, batch))
            if ground == "age":
                choice = _anyone(cell, gang, context.now)
            else:
                choice = _borrowers(cell, gang, ground, context)
            count = len(batch.members)
            need = steered(cell, batch.need, count)
            going = in_the_way(cell, need, count, context.policy, *choice, name=batch.name)
            if going is None:
                return None
            going = _smallest_first(cell, going)
            try_events(cell, _released(going), context)
            if not isinstance(answer := batch.plan(cell, context), Fit):
                return None
            places = zip(batch.members, answer.placements, strict=True)
            made = [e.RoomReserved(each.id, at.host, ground, at.gpus) for each, at in places]
            reservations += made
            if batch is not batches[-1]:
                batch.try_placing(cell, answer, context)
            hosts = {each.host for each in made}
            for instance, claim in going if ground == "clearing" else ():
                if claim.role is ClaimRole.ACTIVE and claim.host in hosts:
                    evictions += _evict(instance, claim)
    return evictions + reservations


def reserve_by_moving(cell: Cell, gang: Gang, context: Context) -> list[e.Event] | None:
    """The moves, and then reservations for all of the gang; or None. Instances of several kinds
    get their room one kind after another."""
    events: list[e.Event] = []
    willing = partial(may_move, cell, context.now, gang.plans)
    with drafting(cell):
        for batch in like_with_like(cell, gang.members):
            need = replace(batch.need, tried=_reserved_by_its_group(cell, batch))
            search, count = Search(cell, context.policy, willing), len(batch.members)
            if not (found := find_room(search, need, count, context, name=batch.name)):
                return None
            places = zip(batch.members, found.placements, strict=True)
            made = [e.RoomReserved(each.id, at.host, "moves", at.gpus) for each, at in places]
            events += try_events(cell, [*make_way(search, found.moves), *made], context)
        planned = queue_of(cell).gangs[gang.id]
        try_events(cell, unreserve([planned]), context)
        return events if still_stands(cell, planned, context) else None


def _reserved_on_better_ground(cell: Cell, ground: Ground) -> frozenset[HostName]:
    """A reservation counts beside the guests that it waits for. On one of these hosts it would
    thus stand in the way of the gang that came first."""
    better = get_args(Ground)[: get_args(Ground).index(ground)]
    gangs = (gang for gang in queue_of(cell).reserving if gang.ground in better)
    return frozenset(each.reservation.host for g in gangs for each in g.members if each.reservation)


def _reserved_by_its_group(cell: Cell, batch: Alike) -> frozenset[HostName]:
    """The planner keeps a group's claims apart, and knows nothing of its reservations."""
    spec = batch.need.spec
    if not (group := spec.group):
        return frozenset()
    key = group_key(cell, group, spec.rules.spread_by)
    places = (cell.instances[id].reservation for id in cell.instances_in_group[group])
    hosts = (cell.hosts.get(place.host) for place in places if place)
    taken = {place_of(host, key) for host in hosts if host}
    return frozenset(host.name for host in cell.hosts.values() if place_of(host, key) in taken)


def _evict(instance: Instance, claim: Claim) -> Iterator[e.Event]:
    if instance.move:
        yield e.MoveAbandoned(instance.id, Cancelled())
    yield e.InstanceEvicted(instance.id, instance.name, instance.spec.project, claim.host)


def still_stands(cell: Cell, gang: Gang, context: Context) -> bool:
    """Whether the gang would get the places that it reserved, once what it waits for has gone.

    Call this within a draft that has ended the gang's reservations.
    """
    places = [each.reservation for each in gang.members]
    hosts = {place.host for place in places if place}
    if not all(place and place.host in cell.hosts for place in places):
        return False
    batches = like_with_like(cell, gang.members)
    there = [Occupant(*each) for host in sorted(hosts) for each in cell.claims_on(host)]
    if gang.ground == "clearing":
        return _fits_without(
            cell, batches, _released(o for o in there if _is_ending_soon(*o)), context
        )
    if gang.ground == "moves":
        if any(_is_coming_back(cell, gang, each.instance) for each in there):
            return True
        groups = sorted({each.spec.group for each in gang.members if each.spec.group})
        return _fits_without(cell, batches, list(as_if_gone(cell, hosts, groups)), context)
    if not all(_is_still_best(cell, batch, context) for batch in batches):
        return False
    if gang.ground == "share":  # It waits for nothing but the end of a minimum run.
        borrowers = cell.derived(_Candidates).of(debts(cell, gang.ask(cell).cards))
        return any(
            safe and safe > context.now and each.claim.host in hosts for safe, each in borrowers
        )
    awaited = [each for each in there if _is_awaited(gang, each, context.now)]
    return len(awaited) == len(there) or _fits_without(cell, batches, _released(awaited), context)


def awaits_a_mover(cell: Cell, gang: Gang) -> bool:
    """One that changes cards gives up its old ones first, and needs them back if the new fail."""
    hosts = {each.reservation.host for each in gang.members if each.reservation}
    ids = {id for host in hosts for id in cell.instances_on[host]}
    return any(
        mover.made_way_in in gang.plans[-1:] and not mover.move and _is_starting_over(cell, mover)
        for mover in map(cell.instances.__getitem__, ids.union(cell.instances_awaiting_a_host))
    )


def _is_starting_over(cell: Cell, instance: Instance) -> bool:
    """An agent waits only a little for a new guest's card, and then fails the start."""
    unsure = (c for c in instance.claims if c.status.state == "pending" or c.role in TOMBSTONES)
    return instance.awaits_a_host or any(
        cell.is_prompt(each)
        and not each.status.tpm_missing
        and not (each.status.is_waiting and each.status.has_run)
        for each in unsure
    )


def _is_coming_back(cell: Cell, gang: Gang, instance: Instance) -> bool:
    """Its move for the gang has failed, and once it has settled it may try another host."""
    has_failed = (
        instance.made_way_in in gang.plans[-1:] and instance.failed_moves and not instance.move
    )
    if not (has_failed and gang.may_make_room and instance.claim):
        return False
    prompt = [
        each for each in instance.claims if cell.is_prompt(each) and not each.status.is_waiting
    ]
    return instance.claim in prompt and (len(prompt) > 1 or instance.phase is Phase.REBOOTING)


def awaited_until(gang: Gang, instance: Instance) -> datetime:
    return max(gang.since, held_since(instance)) + LONGEST_WAIT_FOR_A_GUEST


def _is_awaited(gang: Gang, occupant: Occupant, now: datetime) -> bool:
    return now < awaited_until(gang, occupant.instance) or _is_ending_soon(*occupant)


def _fits_without(
    cell: Cell, batches: Sequence[Alike], gone: Iterable[e.Event], context: Context
) -> bool:
    """In the very places that the batches have reserved."""
    with drafting(cell):
        try_events(cell, gone, context)
        for batch in batches:
            answer = batch.plan(cell, context)
            if not (isinstance(answer, Fit) and answer.kept == len(batch.members)):
                return False
            if batch is not batches[-1]:
                batch.try_placing(cell, answer, context)
        return True


def _is_still_best(cell: Cell, batch: Alike, context: Context) -> bool:
    """Its places can be used, and no other has come free that could replace one that has not."""
    trial, count = Trial(cell, batch.need, context.policy), len(batch.members)
    for place in batch.reserved:
        host = cell.hosts[place.host]
        healthy = {card.id for card, _ in host.offered.cards if not card.problem}
        if not (trial.is_open(host) and healthy.issuperset(gpu.card for gpu in place.gpus)):
            return False
    if count == 1:
        return True
    free = plan(cell, batch.need, context.policy, name=batch.name, count=count)
    return isinstance(free, NoFit) or len(free.placements) <= sum(map(trial.retake, batch.reserved))


def _borrowers(cell: Cell, gang: Gang, ground: Ground, context: Context) -> _Choice:
    """Those that are leaving anyway, and then the instances of projects past their share."""
    owed = debts(cell, gang.ask(cell).cards)
    candidates = (
        occupant
        for safe, occupant in cell.derived(_Candidates).of(owed)
        if ground == "share" or safe is None or safe <= context.now
    )
    return _Choice(candidates, lambda some: _are_borrowing(cell, some, owed))


class _Candidates:
    """They are put in order once for all the gangs that look for room in one state of the cell."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._version: object = None
        self._found: list[tuple[datetime | None, Occupant]] = []

    def of(self, owed: dict[Account, Amount]) -> list[tuple[datetime | None, Occupant]]:
        """Each with the end of its minimum run."""
        cell, holdings = self._cell, holdings_of(self._cell)
        if self._version != (version := (holdings.version, cell.projects.changes, set(owed))):
            leaving = (cell.instances[id] for id in sorted(holdings.leaving))
            self._version, self._found = (
                version,
                [
                    (None, Occupant(instance, claim))
                    for instance in leaving
                    for claim in instance.claims
                    if _is_ending_soon(instance, claim)
                ],
            )
            self._found += (
                (safe_until(cell, instance), Occupant(instance, claim))
                for instance in in_eviction_order(cell, owed)
                if (claim := instance.claim) and _can_be_evicted(instance, claim)
            )
        return self._found


def _are_borrowing(cell: Cell, some: Sequence[Occupant], owed: dict[Account, Amount]) -> bool:
    """Whether each one's project is still past its share when those before it have gone."""
    shares, holdings, left = shares_of(cell), holdings_of(cell), dict(owed)
    for instance, claim in _smallest_first(cell, some):
        if claim.role is ClaimRole.ACTIVE:
            held = holdings.staying(instance.id)
            accounts = [shares.account(instance.spec.project, model) for model in held]
            if not any(left.get(account, 0) > 0 for account in accounts):
                return False
            for account in accounts:
                left[account] = left.get(account, 0) - held[account.model]
    return True


def _smallest_first(cell: Cell, some: Sequence[Occupant]) -> list[Occupant]:
    holdings = holdings_of(cell)
    return sorted(some, key=lambda each: sum(holdings.staying(each.instance.id).values()))


def _anyone(cell: Cell, gang: Gang, now: datetime) -> _Choice:
    """Those that are likely to end soonest come first. What has not run long seldom runs on for
    long, and what has neither a lease nor agreed to be evicted may stay for good."""

    def staying_power(occupant: Occupant) -> tuple[bool, bool, float, str]:
        instance = occupant.instance
        may_stay = not (instance.spec.preemptible or instance.has_lease)
        return (
            not _is_ending_soon(*occupant),
            may_stay,
            -held_since(instance).timestamp(),
            instance.id,
        )

    hosts = (host.name for host in cell.hosts.values())
    everyone = (Occupant(*each) for host in hosts for each in cell.claims_on(host))
    own = {each.id for each in gang.members}  # A draft may have placed some of them.
    others = (each for each in everyone if each.instance.id not in own)
    awaited = (each for each in others if _is_awaited(gang, each, now))
    return _Choice(sorted(awaited, key=lambda each: (*staying_power(each), each.claim.epoch)))


def _can_be_evicted(instance: Instance, claim: Claim) -> bool:
    """A move is given up for it. One that is switched must first show that its copy is good, and
    no other can begin until its source has cleaned up."""
    is_switched = instance.move and instance.move.is_switched
    return not (is_switched or claim.status.holdup or claim.status.tpm_missing)


def _is_ending_soon(instance: Instance, claim: Claim) -> bool:
    """A guest that is stuck, or was given a grace period of its own, may take any time."""
    is_quick = not claim.status.holdup and (instance.order.force or not instance.order.grace_s)
    return claim.role is ClaimRole.ENDED and is_quick


def _released(occupants: Iterable[Occupant]) -> Iterator[e.Event]:
    return (e.ClaimReleased(instance.id, claim.epoch) for instance, claim in occupants)
