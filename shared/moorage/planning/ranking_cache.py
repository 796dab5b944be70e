"""What the planner remembers of a cell between requests, so that a request costs what has changed
since the last of its kind, and not what the cell holds.

All of it follows from the cell's state: forgetting it, at any time, changes no plan.
"""

import bisect
import heapq
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from operator import itemgetter
from typing import Any, Generic, TypeVar

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room
from moorage.domain.ids import HostName
from moorage.domain.reasons import Exclusion
from moorage.planning.filters import Filter, first_failed
from moorage.state.cell import Cell
from moorage.state.mix import Mix
from moorage.state.rooms import Alike
from moorage.state.table import Table

Rank = tuple[Any, ...]
Value = TypeVar("Value", bound=Hashable)
Kept = TypeVar("Kept")

_MOST_KINDS = 512
_MOST_ENTRIES = 1_000_000
"""Of kinds times hosts. It bounds the memory in a big cell."""


class _Verdicts(ABC, Generic[Value]):
    """What a judge makes of each room. Rooms of which it makes nothing are left out."""

    def __init__(self, judge: Callable[[Room], Value | None]) -> None:
        self._judge = judge
        self._mark = 0

    def catch_up(self, cell: Cell) -> None:
        judge, mark = self._judge, cell.rooms.mark()
        # The judge may raise, so nothing changes until it has seen all.
        new = cell.rooms.new_since(self._mark)
        self._add([(value, hosts) for room, hosts in new if (value := judge(room))])
        self._mark = mark

    @abstractmethod
    def _add(self, judged: Iterable[tuple[Value, Alike]]) -> None: ...


class _Groups(_Verdicts[Value]):
    """The hosts that have each verdict."""

    def __init__(self, judge: Callable[[Room], Value | None]) -> None:
        super().__init__(judge)
        self._with: defaultdict[Value, list[Alike]] = defaultdict(list)

    def hosts(self) -> dict[Value, list[HostName]]:
        for lists in self._with.values():
            lists[:] = filter(None, lists)
        return {
            value: [*chain.from_iterable(lists)] for value, lists in self._with.items() if lists
        }

    def _add(self, judged: Iterable[tuple[Value, Alike]]) -> None:
        for value, hosts in judged:
            self._with[value].append(hosts)


class _Ranking(_Verdicts[Rank]):
    """The hosts that have a rank, lowest first, and among equals by name."""

    def __init__(self, judge: Callable[[Room], Rank | None]) -> None:
        super().__init__(judge)
        self._order: list[tuple[Rank, HostName, Alike]] = []
        """With the first host of each list as it was then: none that it has now comes before."""
        self._sweep_at = 0

    def __iter__(self) -> Iterator[HostName]:
        """Merges the lists, and begins each only when its turn may have come."""
        begun: list[tuple[Rank, HostName, Iterator[HostName]]] = []
        for rank, first, hosts in self._order:
            if hosts:
                while begun and begun[0][:2] <= (rank, first):
                    yield _take_first(begun)
                rest = iter(hosts)
                heapq.heappush(begun, (rank, next(rest), rest))
        while begun:
            yield _take_first(begun)

    def _add(self, judged: Iterable[tuple[Rank, Alike]]) -> None:
        order = self._order
        for rank, hosts in judged:
            bisect.insort(order, (rank, hosts[0], hosts))
        # Drop the lists that have emptied. Most are at the front: the best rooms are taken first.
        if len(order) > self._sweep_at:
            order[:] = filter(itemgetter(2), order)
            self._sweep_at = len(order) * 5 // 4
        while order and not order[0][2]:
            del order[0]


def _take_first(begun: list[tuple[Rank, HostName, Iterator[HostName]]]) -> HostName:
    rank, host, rest = heapq.heappop(begun)
    if following := next(rest, None):
        heapq.heappush(begun, (rank, following, rest))
    return host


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
) -> dict[Value, list[HostName]]:
    """The hosts by `judge(*kind, room)`, which must depend on nothing else."""
    found = _recall(cell, _key(judge, kind), kind, lambda: _Groups(partial(judge, *kind)))
    found.catch_up(cell)
    return found.hosts()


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
