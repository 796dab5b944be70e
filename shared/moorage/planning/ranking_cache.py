"""What the planner remembers of a cell between requests, so that a request costs what has changed
since the last of its kind, and not what the cell holds.

All of it follows from the cell's state: forgetting it, at any time, changes no plan.
"""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, Generic, TypeVar

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room
from moorage.domain.ids import HostName
from moorage.domain.reasons import Exclusion
from moorage.planning.filters import Filter, first_failed
from moorage.state.cell import Cell
from moorage.state.mix import Mix
from moorage.state.table import Index, Table

Rank = tuple[Any, ...]
Value = TypeVar("Value", bound=Hashable)
Kept = TypeVar("Kept")

_MOST_KINDS = 512
_MOST_ENTRIES = 1_000_000
"""Of kinds times hosts. It bounds the memory in a big cell."""


class _Verdicts(ABC, Generic[Value]):
    """What a judge makes of each host's room. Hosts of which it makes nothing are left out."""

    def __init__(self, judge: Callable[[Room], Value | None]) -> None:
        self._judge = judge
        self._mark = 0

    def catch_up(self, cell: Cell) -> None:
        rooms, mark = cell.rooms.changed_since(self._mark)
        # The judge may raise, so nothing changes until it has seen all.
        values = {room: self._judge(room) if room else None for room in set(rooms.values())}
        self._mark = mark
        self._update(zip(rooms, map(values.__getitem__, rooms.values()), strict=True))

    @abstractmethod
    def _update(self, values: Iterable[tuple[HostName, Value | None]]) -> None: ...


class _Groups(_Verdicts[Value]):
    """The hosts that have each verdict."""

    def __init__(self, judge: Callable[[Room], Value | None]) -> None:
        super().__init__(judge)
        self.hosts: Index[Value, HostName] = Index()
        self._of: dict[HostName, Value] = {}

    def _update(self, values: Iterable[tuple[HostName, Value | None]]) -> None:
        for host, value in values:
            if old := self._of.pop(host, None):
                self.hosts.remove(host, old)
            if value:
                self._of[host] = value
                self.hosts.add(host, value)


class _Ranking(_Verdicts[Rank]):
    """The hosts that have a rank, lowest first, and among equals by name."""

    def __init__(self, judge: Callable[[Room], Rank | None]) -> None:
        super().__init__(judge)
        self._of: dict[HostName, Rank] = {}
        self._order: list[Rank] = []
        """Each rank ends in its host's name. Flat tuples compare faster than nested ones."""

    def __iter__(self) -> Iterator[HostName]:
        return map(itemgetter(-1), self._order)

    def _update(self, values: Iterable[tuple[HostName, Rank | None]]) -> None:
        of, order = self._of, self._order
        if not of:
            of.update({host: (*rank, host) for host, rank in values if rank})
            order += sorted(of.values())
            return
        for host, rank in values:
            if old := of.pop(host, None):
                del order[bisect.bisect_left(order, old)]
            if rank:
                of[host] = entry = (*rank, host)
                bisect.insort(order, entry)


class Admission(dict[HostName, Exclusion | None]):
    """Why the filters remove each host, or None. A host is looked at when it is first asked for."""

    def __init__(self, hosts: Table[HostName, Host], filters: Sequence[Filter]) -> None:
        self._hosts = hosts
        self._filters = filters

    def __missing__(self, name: HostName) -> Exclusion | None:
        self[name] = why = first_failed(self._filters, self._hosts[name])
        return why

    @cached_property
    def admitted(self) -> list[HostName]:
        return [host.name for host in self._hosts.values() if self[host.name] is None]

    @cached_property
    def removed(self) -> dict[HostName, Exclusion]:
        return {host.name: why for host in self._hosts.values() if (why := self[host.name])}


def hosts_by(
    cell: Cell, judge: Callable[..., Value | None], *kind: Hashable
) -> Index[Value, HostName]:
    """The hosts by `judge(*kind, room)`, which must depend on nothing else."""
    found = _recall(cell, _key(judge, kind), kind, lambda: _Groups(partial(judge, *kind)))
    found.catch_up(cell)
    return found.hosts


def ranking(cell: Cell, judge: Callable[..., Rank | None], *kind: Hashable) -> Iterator[HostName]:
    """The hosts in the order of `judge(*kind, room)`, until the cell next changes."""
    found = _recall(cell, _key(judge, kind), kind, lambda: _Ranking(partial(judge, *kind)))
    found.catch_up(cell)
    return iter(found)


def admission(cell: Cell, kind: Hashable, filters: Callable[[], Sequence[Filter]]) -> Admission:
    """The filters must depend on nothing but `kind` and the host."""
    return _recall(cell, kind, cell.hosts.changes, lambda: Admission(cell.hosts, filters()))


def _key(judge: Hashable, kind: Sequence[Hashable]) -> Hashable:
    return judge, *(each for each in kind if not isinstance(each, Mix))


def _recall(cell: Cell, key: Hashable, version: object, make: Callable[[], Kept]) -> Kept:
    """A new version takes the old one's place, which would otherwise crowd live entries out."""
    kept = cell.rooms.ranking_cache
    entry = kept.pop(key, None)
    found: Kept = entry[1] if entry and entry[0] == version else make()
    kept[key] = version, found
    while len(kept) > _MOST_KINDS or (len(kept) - 1) * len(cell.hosts) > _MOST_ENTRIES:
        kept.popitem(last=False)
    return found
