"""Adding up what projects hold, over time.

No live cell has a meter, so no command pays for one. A meter folds the past on a cell of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from moorage.domain.fleet.hosts import Host
from moorage.domain.gpus.cards import Amount, profile_key
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ClaimRole
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.projects import Project
from moorage.messages.records import Record
from moorage.state.cell import Cell
from moorage.state.fold import fold
from moorage.state.history.moments import Moment
from moorage.state.sharing.shares import Account, cards_of, shares_of


class Consumer(NamedTuple):
    """All that usage can be grouped by."""

    project: str
    created: int
    """The project's first record, which tells it from a deleted namesake."""
    model: str
    """Empty for volumes, and for instances with no GPU."""
    labels: tuple[tuple[str, str], ...]


class Used(NamedTuple):
    """Each is an amount times the seconds for which it was held."""

    cards: float = 0
    borrowed_cards: float = 0
    """Part of `cards`."""
    vcpus: float = 0
    memory_mib: float = 0
    storage_mib: float = 0

    def plus(self, other: "Used", times: float = 1) -> "Used":
        return Used(*(own + times * more for own, more in zip(self, other, strict=True)))


class Reading(Struct, frozen=True):
    """All that was used up to one moment. A base checkpoint stores it, so its format only grows."""

    totals: tuple[tuple[Consumer, Used], ...] = ()
    began: datetime | None = None
    """The time of the cell's first record. None if the totals do not go back so far."""


class _Holding(NamedTuple):
    consumer: Consumer
    a_second: Used
    cards: Amount = 0
    account: Account | None = None
    """Set if any project has a share of the model."""
    is_evictable: bool = False


class _Loan:
    """What one account holds past its share, which its evictable cards bear in equal parts."""

    def __init__(self) -> None:
        self.held: Amount = 0
        self.evictable: Amount = 0
        self.borrowed_s = 0.0
        """How long a card would have counted as borrowed that had always been evictable here."""

    def run(self, share: Amount, seconds: float) -> None:
        if self.evictable and self.held > share:
            self.borrowed_s += seconds * min((self.held - share) / self.evictable, 1)


class _Open(NamedTuple):
    """A holding, with the meter's clock and its loan's as they were when it began."""

    holding: _Holding
    clock_s: float
    borrowed_s: float


_Row = InstanceId | VolumeId


class Meter:
    """A record costs only as much as the rows that it changes."""

    def __init__(self, moment: Moment, reading: Reading) -> None:
        self.moment = moment
        self._cell = cell = moment.cell
        self._began = reading.began
        self._totals = defaultdict(Used, reading.totals)
        self._clock_s = 0.0
        self._loans = defaultdict[Account, _Loan](_Loan)
        self._open: dict[_Row, list[_Open]] = {}
        self._stale: set[_Row] = {instance.id for instance in cell.instances.values()}
        self._stale.update(volume.id for volume in cell.volumes.values())
        cell.instances.observe(self._instance_changed)
        cell.volumes.observe(lambda id, old, new: self._stale.add(id))
        cell.hosts.observe(self._host_changed)
        cell.projects.observe(self._project_changed)

    def take(self, record: Record) -> None:
        self._run_until(record.time)
        fold(self._cell, record, remembering=False)
        self.moment.date(record)
        if record.seq == 1:
            self._began = record.time

    def read(self, at: datetime | None = None) -> Reading:
        """As of the last record. With `at`, as of that later time."""
        self._run_until(None)
        clock_s, loans = self._clock_s, deepcopy(self._loans)
        self._run_until(at)
        totals = self._totals.copy()
        for each in (each for of_row in self._open.values() for each in of_row):
            totals[each.holding.consumer] = self._total_with(each, totals)
        self._clock_s, self._loans = clock_s, loans  # The next record may be of an earlier time.
        return Reading(tuple(totals.items()), self._began)

    def _run_until(self, time: datetime | None) -> None:
        """Time that goes back, as between the writers of format 1, is not counted twice."""
        while self._stale:
            self._renew(self._stale.pop())
        if time and (latest := self.moment.latest) and time > latest:
            seconds = (time - latest).total_seconds()
            self._clock_s += seconds
            for account, loan in self._loans.items():
                if loan.evictable:
                    loan.run(shares_of(self._cell).of(account), seconds)

    def _renew(self, id: _Row) -> None:
        holdings, before = list(_holdings(self._cell, id)), self._open.get(id, [])
        if holdings == [each.holding for each in before]:
            return
        for each in self._open.pop(id, ()):
            self._totals[each.holding.consumer] = self._total_with(each, self._totals)
            self._lend(each.holding, -1)
        for holding in holdings:
            self._lend(holding, 1)
            begun = _Open(holding, self._clock_s, self._borrowed_s(holding))
            self._open.setdefault(id, []).append(begun)

    def _total_with(self, each: _Open, totals: defaultdict[Consumer, Used]) -> Used:
        holding = each.holding
        borrowed = Used(borrowed_cards=holding.a_second.cards)
        total = totals[holding.consumer].plus(holding.a_second, self._clock_s - each.clock_s)
        return total.plus(borrowed, self._borrowed_s(holding) - each.borrowed_s)

    def _borrowed_s(self, holding: _Holding) -> float:
        account = holding.account
        return self._loans[account].borrowed_s if account and holding.is_evictable else 0

    def _lend(self, holding: _Holding, sign: int) -> None:
        if holding.account:
            loan = self._loans[holding.account]
            loan.held += sign * holding.cards
            loan.evictable += sign * holding.cards * holding.is_evictable

    def _instance_changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        self._stale.add(id)
        self._stale.update(disk.volume for each in (old, new) if each for disk in each.disks)

    def _host_changed(self, name: HostName, old: Host | None, new: Host | None) -> None:
        self._stale.update(self._cell.instances_on[name])

    def _project_changed(self, name: str, old: Project | None, new: Project | None) -> None:
        """A model's first share gives every project's cards of that model an account."""
        if (old.share if old else {}) != (new.share if new else {}):
            self._stale.update(self._open)
        elif old is None:  # A restore may have found its rows first.
            self._stale.update(self._cell.instances_in[name], self._cell.volumes_in[name])


def _holdings(cell: Cell, id: _Row) -> Iterator[_Holding]:
    if volume := cell.volumes.get(VolumeId(id)):
        if volume.claimed_mib and not volume.deleting:
            consumer = _consumer(cell, volume.project, "", cell.holder(volume.id))
            yield _Holding(consumer, Used(storage_mib=volume.claimed_mib))
    elif (instance := cell.instances.get(InstanceId(id))) and (claim := _counted(cell, instance)):
        yield from _of_claim(cell, instance, claim)


def _counted(cell: Cell, instance: Instance) -> Claim | None:
    """One claim, so that a move counts once: the one that may run, or else one that is ending."""
    ending = (each for each in reversed(instance.claims) if each.role is ClaimRole.ENDED)
    claim = instance.claim or next(ending, None)
    host = cell.hosts.get(claim.host) if claim else None
    return claim if host and host.state != "fenced" else None


def _of_claim(cell: Cell, instance: Instance, claim: Claim) -> Iterator[_Holding]:
    """With cards of several models, its vCPUs and memory are divided as its cards are."""
    project, cards = instance.spec.project, cards_of(cell, claim)
    whole = Used(vcpus=claim.shape.vcpus, memory_mib=claim.shape.memory_mib)
    if not cards:
        yield _Holding(_consumer(cell, project, "", instance), whole)
    shares = shares_of(cell) if cell.projects_with_shares else None
    for model, amount in sorted(cards.items()):
        names = (each.name for each in cell.hosts_with.terms() if profile_key(each.name) == model)
        yield _Holding(
            _consumer(cell, project, min(names, default=model), instance),
            Used(cards=float(amount)).plus(whole, float(amount / sum(cards.values()))),
            amount,
            shares.account(project, model) if shares and model in shares.given else None,
            instance.is_evictable,
        )


def _consumer(cell: Cell, name: str, model: str, instance: Instance | None) -> Consumer:
    project, labels = cell.projects.get(name), instance.spec.labels if instance else {}
    return Consumer(name, project.created if project else 0, model, tuple(sorted(labels.items())))
