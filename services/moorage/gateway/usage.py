"""How a fleet's cards are used, in the planner's own terms."""

import math
from collections.abc import Collection, Iterator
from functools import lru_cache
from operator import itemgetter

from msgspec import Struct

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import HostName
from moorage.planning.filters import first_failed, host_filters
from moorage.planning.gpus.stranding import GpuUse, gpu_use
from moorage.state.cell import Cell

HostUsage = tuple[int, float, float, float]
"""The fields of a `Usage`, not yet rounded."""


class Usage(Struct, frozen=True):
    """In cards. What is left of `cards` is free."""

    cards: int
    allocated: float
    stranded: float
    unavailable: float
    """All of an unhealthy card, and what is not allocated where nothing new is taken."""


def usage_of(cell: Cell) -> Usage:
    return added_up(cell.derived(_ByHost).refreshed())


def added_up(by_host: Collection[HostUsage]) -> Usage:
    cards, *parts = (math.fsum(map(itemgetter(field), by_host)) for field in range(4))
    return Usage(int(cards), *(round(part, 3) for part in parts))


class _ByHost:
    """A chart takes hundreds of samples, and few hosts differ between two of them."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._shapes = frozenset[Shape]()
        self._generations: dict[HostName, int] = {}
        self._usage: dict[HostName, HostUsage] = {}

    def refreshed(self) -> Collection[HostUsage]:
        cell, shapes = self._cell, frozenset(self._cell.demand.shapes)
        if shapes != self._shapes:
            self._shapes, self._generations, self._usage = shapes, {}, {}
        filters = list(host_filters(cell, None, None, ()))
        for name in {name for name, _ in cell.generations.items() ^ self._generations.items()}:
            self._usage.pop(name, None)
            if host := cell.hosts.get(name):
                is_open = first_failed(filters, host) is None
                self._usage[name] = usage_of_host(
                    host, cell.unclaimed(name), shapes, is_open=is_open
                )
        self._generations = dict(cell.generations)
        return self._usage.values()


def usage_of_host(host: Host, room: Room, shapes: frozenset[Shape], *, is_open: bool) -> HostUsage:
    allocated = stranded = unavailable = 0.0
    uses = zip(uses_in(room, shapes), room.cards, host.inventory.cards, strict=True)
    for use, left, (card, _) in uses:
        taken = 0 if card.problem else use.allocated
        allocated += taken
        if is_open and left.healthy:
            stranded += use.stranded
        else:
            unavailable += 1 - taken
    return len(room.cards), allocated, stranded, unavailable


def hosts_of(cell: Cell) -> Iterator[tuple[Host, bool]]:
    """Each with whether it takes new instances."""
    filters = list(host_filters(cell, None, None, ()))
    return ((host, first_failed(filters, host) is None) for host in cell.hosts.values())


@lru_cache(maxsize=1 << 14)
def uses_in(room: Room, shapes: frozenset[Shape]) -> list[GpuUse]:
    return gpu_use(room, shapes)
