"""How a fleet's cards are used, in the planner's own terms."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from moorage.domain.hosts import Host
from moorage.domain.instances import Shape
from moorage.domain.room import Room
from moorage.planning.filters import first_failed, host_filters
from moorage.planning.gpus.stranding import GpuUse, gpu_use
from moorage.state.cell import Cell


class Usage(Struct, frozen=True):
    """In cards. What is left of `cards` is free."""

    cards: int
    allocated: float
    stranded: float
    unavailable: float
    """All of an unhealthy card, and what is not allocated where nothing new is taken."""


def usage_of(cell: Cell) -> Usage:
    alike = Counter(
        (
            cell.unclaimed(host.name),
            is_open,
            tuple([bool(c.problem) for c, _ in host.inventory.cards]),
        )
        for host, is_open in hosts_of(cell)
    )
    shapes = frozenset(cell.demand.shapes)
    cards, allocated, stranded, unavailable = 0, 0.0, 0.0, 0.0
    for (room, is_open, sick), hosts in alike.items():
        for use, card, is_sick in zip(uses_in(room, shapes), room.cards, sick, strict=True):
            cards += hosts
            taken = 0 if is_sick else use.allocated
            allocated += hosts * taken
            if is_open and card.healthy:
                stranded += hosts * use.stranded
            else:
                unavailable += hosts * (1 - taken)
    return Usage(cards, round(allocated, 3), round(stranded, 3), round(unavailable, 3))


def hosts_of(cell: Cell) -> Iterator[tuple[Host, bool]]:
    """Each with whether it takes new instances."""
    filters = list(host_filters(cell, None, None, ()))
    return ((host, first_failed(filters, host) is None) for host in cell.hosts.values())


@lru_cache(maxsize=1 << 14)
def uses_in(room: Room, shapes: frozenset[Shape]) -> list[GpuUse]:
    return gpu_use(room, shapes)
