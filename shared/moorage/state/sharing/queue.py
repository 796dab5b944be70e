"""The instances that wait, and their order.

A gang is the instances that start together. A line is the gangs of one project that ask for the
same, oldest first. If the first of a line finds no room then none does, so the work of a look at
the queue grows with the kinds of request, and not with their number.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from moorage.domain.guests.instances import Instance
from moorage.domain.guests.queueing import MAX_PLANS, PATIENCE, Ground
from moorage.domain.ids import InstanceId
from moorage.domain.names import natural_order
from moorage.state.cell import Cell
from moorage.state.sharing.holdings import holdings_of
from moorage.state.sharing.quotas import Ask, is_within_share, to_start
from moorage.state.sharing.shares import shares_of

_CLEARING, _ENTITLED, _OVERDUE, _BORROWING = range(4)


@dataclass(eq=False)
class Gang:
    id: InstanceId
    members: Sequence[Instance]
    since: datetime
    needs: Hashable
    """Equal for gangs that fit the same room."""
    _ask: tuple[object, Ask] | None = field(default=None, init=False)

    @cached_property
    def project(self) -> str:
        return self.members[0].spec.project

    @cached_property
    def priority(self) -> int:
        return max(each.spec.priority for each in self.members)

    @cached_property
    def ground(self) -> Ground | None:
        """Of its reservation, if it has one."""
        return next((each.reservation.ground for each in self.members if each.reservation), None)

    @cached_property
    def plans(self) -> tuple[int, ...]:
        return max((each.waiting.plans for each in self.members if each.waiting), key=len)

    @cached_property
    def may_make_room(self) -> bool:
        has_asked = (m.spec.make_room or (m.waiting and m.waiting.make_room) for m in self.members)
        return any(has_asked) and len(self.plans) < MAX_PLANS

    @cached_property
    def line(self) -> Hashable:
        is_firm = not all(each.is_evictable for each in self.members)
        alone = self.id if self.ground or self.plans else None
        return self.project, self.priority, is_firm, self.may_make_room, self.needs, alone

    @cached_property
    def age(self) -> tuple[Any, ...]:
        """The oldest sorts first."""
        first = self.members[0]
        return self.since, first.created_at, natural_order(first.name), self.id

    def ask(self, cell: Cell) -> Ask:
        if self._ask is None or self._ask[0] != cell.hosts.changes or shares_of(cell).has_choices:
            self._ask = cell.hosts.changes, to_start(cell, self.members)
        return self._ask[1]

    def is_overdue(self, now: datetime) -> bool:
        return now >= self.since + PATIENCE


class Queue:
    def __init__(self, cell: Cell) -> None:
        self.gangs: dict[InstanceId, Gang] = {}
        self.lines: dict[Hashable, list[Gang]] = {}
        self.reserving: set[Gang] = set()
        self._cell = cell
        self._members: defaultdict[InstanceId, set[InstanceId]] = defaultdict(set)
        self._stale: set[InstanceId] = set()
        for id in cell.instances_waiting:
            self._changed(id, None, cell.instances[id])
        cell.instances.observe(self._changed)

    def catch_up(self) -> None:
        stale, self._stale = self._stale, set()
        for id in stale:
            if old := self.gangs.pop(id, None):
                self.reserving.discard(old)
                line = self.lines[old.line]
                del line[bisect.bisect_left(line, old.age, key=_age)]
                if not line:
                    del self.lines[old.line]
            if id in self._members:
                self.gangs[id] = new = _gang(self._cell, id, self._members[id])
                bisect.insort(self.lines.setdefault(new.line, []), new, key=_age)
                if new.ground:
                    self.reserving.add(new)

    def _changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if old and old.waiting:
            gang = old.waiting.gang
            self._members[gang].remove(id)
            self._stale.add(gang)
            if not self._members[gang]:
                del self._members[gang]
                if gang not in self.gangs:
                    self._stale.remove(gang)
        if new and new.waiting:
            self._members[new.waiting.gang].add(id)
            self._stale.add(new.waiting.gang)


def queue_of(cell: Cell) -> Queue:
    """Ask again after the cell has changed."""
    queue = cell.derived(Queue)
    queue.catch_up()
    return queue


def in_turn(cell: Cell, gangs: Sequence[Gang], now: datetime) -> list[Gang]:
    """A gang is never behind one of its project that has a lower priority: it takes that turn."""
    by_project = defaultdict(list)
    for gang in gangs:
        by_project[gang.project].append((gang.priority, _rank(cell, gang, now), gang))

    def turns() -> Iterator[tuple[Any, int, Any, Gang]]:
        for own in by_project.values():
            best_below = (_BORROWING + 1,)
            for priority, equals in groupby(sorted(own, key=itemgetter(0, 1)), itemgetter(0)):
                ranked = [
                    (min(rank, best_below), -priority, rank, gang) for _, rank, gang in equals
                ]
                yield from ranked
                best_below = ranked[0][0]

    return [gang for *_, gang in sorted(turns(), key=itemgetter(0, 1, 2))]


def _rank(cell: Cell, gang: Gang, now: datetime) -> tuple[Any, ...]:
    if gang.ground in ("clearing", "moves", "share"):
        return _CLEARING, gang.age
    ask = gang.ask(cell)
    if ask.is_firm or is_within_share(cell, ask):
        return _ENTITLED, _saturation(cell, ask), gang.age
    if gang.is_overdue(now):
        return _OVERDUE, gang.age
    return _BORROWING, sum(ask.cards.values()), _saturation(cell, ask), gang.age


def _saturation(cell: Cell, ask: Ask) -> float:
    """How much of its share the project uses. With a share of nothing, it comes last."""
    shares, holdings = shares_of(cell), holdings_of(cell)
    accounts = (shares.account(ask.project, model) for model in ask.cards if model in shares.given)
    parts = (
        float(holdings.cards("staying", each) / share) if (share := shares.of(each)) else math.inf
        for each in accounts
    )
    return max(parts, default=0)


def _gang(cell: Cell, id: InstanceId, ids: set[InstanceId]) -> Gang:
    members = sorted((cell.instances[each] for each in ids), key=lambda i: natural_order(i.name))
    since = min(each.waiting.since for each in members if each.waiting)
    return Gang(id, members, since, tuple(_needs(cell, each) for each in members))


def _needs(cell: Cell, instance: Instance) -> Hashable:
    """All that the planner reads of a released instance."""
    spec, unmade = instance.spec, instance.unmade
    pools = frozenset(cell.volumes[disk.volume].pool for disk in instance.disks)
    host = instance.named_host if instance.pristine else None
    guest = spec.shape, spec.rules, spec.group, spec.platform, spec.networks, spec.abilities
    return guest, instance.machine, pools, host, unmade


def _age(gang: Gang) -> tuple[Any, ...]:
    return gang.age
