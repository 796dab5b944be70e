"""Reserving room for a gang, and evicting the borrowers that hold it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from moorage.domain.instances import Claim, Instance
from moorage.domain.lifecycle import ClaimRole
from moorage.domain.queueing import Ground
from moorage.messages import events as e
from moorage.planning.batch import plan
from moorage.planning.clearing import Occupant, in_the_way
from moorage.planning.fits import Fit, NoFit
from moorage.planning.trial import Trial
from moorage.scheduler.decisions.released import Alike, like_with_like
from moorage.state.borrowing import debts, held_since, in_eviction_order, safe_until
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.draft import drafting, try_events
from moorage.state.holdings import holdings_of
from moorage.state.queue import Gang
from moorage.state.shares import Account, Amount, shares_of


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
    with drafting(cell):
        for batch in like_with_like(cell, gang.members):
            choice = _anyone(cell) if ground == "age" else _borrowers(cell, gang, ground, context)
            count = len(batch.members)
            going = in_the_way(cell, batch.need, count, context.policy, *choice, name=batch.name)
            if going is None:
                return None
            going = _smallest_first(cell, going)
            try_events(cell, _released(going), context)
            if not isinstance(answer := batch.plan(cell, context), Fit):
                return None
            places = zip(batch.members, answer.placements, strict=True)
            made = [e.RoomReserved(each.id, at.host, ground, at.gpus) for each, at in places]
            reservations += try_events(cell, made, context)
            hosts = {each.host for each in made}
            evictions += (
                e.InstanceEvicted(instance.id, instance.name, instance.spec.project, claim.host)
                for instance, claim in going
                if ground == "clearing" and claim.role is ClaimRole.ACTIVE and claim.host in hosts
            )
    return evictions + reservations


def still_stands(cell: Cell, gang: Gang, context: Context) -> bool:
    """Whether the gang would get the places that it reserved, once what it waits for has gone.

    Call this within a draft that has ended the gang's reservations.
    """
    places = [each.reservation for each in gang.members]
    hosts = {place.host for place in places if place}
    if not all(place and place.host in cell.hosts for place in places):
        return False
    batches = like_with_like(cell, gang.members)
    if gang.ground != "clearing":
        return all(_is_still_best(cell, batch, context) for batch in batches)
    with drafting(cell):
        there = (Occupant(*each) for host in sorted(hosts) for each in cell.claims_on(host))
        try_events(cell, _released([each for each in there if _is_leaving(*each)]), context)
        answers = ((batch.plan(cell, context), len(batch.members)) for batch in batches)
        return all(isinstance(answer, Fit) and answer.kept == count for answer, count in answers)


def _is_still_best(cell: Cell, batch: Alike, context: Context) -> bool:
    """Its places can be used, and no other has come free that could replace one that has not."""
    trial, count = Trial(cell, batch.need, context.policy), len(batch.members)
    for place in batch.reserved:
        host = cell.hosts[place.host]
        healthy = {card.id for card, _ in host.inventory.cards if not card.problem}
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
                    if _is_leaving(instance, claim)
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


def _anyone(cell: Cell) -> _Choice:
    """Those that are likely to end soonest come first. What has not run long seldom runs on for
    long, and what has neither a lease nor agreed to be evicted may stay for good."""

    def staying_power(occupant: Occupant) -> tuple[bool, bool, float, str]:
        instance = occupant.instance
        may_stay = not (instance.spec.preemptible or instance.has_lease)
        return not _is_leaving(*occupant), may_stay, -held_since(instance).timestamp(), instance.id

    hosts = (host.name for host in cell.hosts.values())
    everyone = (Occupant(*each) for host in hosts for each in cell.claims_on(host))
    return _Choice(sorted(everyone, key=lambda each: (*staying_power(each), each.claim.epoch)))


def _can_be_evicted(instance: Instance, claim: Claim) -> bool:
    is_settled = len(instance.claims) == 1 and instance.move is None
    return is_settled and not (claim.status.holdup or claim.status.tpm_missing)


def _is_leaving(instance: Instance, claim: Claim) -> bool:
    """A guest that is stuck, or was given a grace period of its own, may take any time."""
    is_prompt = not claim.status.holdup and (instance.order.force or not instance.order.grace_s)
    return claim.role is ClaimRole.ENDED and is_prompt


def _released(occupants: Iterable[Occupant]) -> Iterator[e.Event]:
    return (e.ClaimReleased(instance.id, claim.epoch) for instance, claim in occupants)
