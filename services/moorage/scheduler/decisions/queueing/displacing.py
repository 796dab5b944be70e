"""Ending reservations, which hold up no instance that has to leave its host."""

from collections.abc import Callable, Iterable

from moorage.messages.events import Event, ReservationEnded
from moorage.planning.fits import Fit, NoFit
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events
from moorage.state.sharing.queue import Gang, queue_of


def displacing(
    cell: Cell, plan: Callable[[], Fit | NoFit], context: Context
) -> tuple[list[Event], Fit | NoFit]:
    """Plan one instance, in reserved room if there is no other. The events make way for it."""
    answer = plan()
    if isinstance(answer, Fit) or not (cell.instances_waiting and queue_of(cell).reserving):
        return [], answer
    gangs = reserving_by_age(cell)
    with drafting(cell):
        try_events(cell, unreserve(gangs), context)
        if isinstance(fit := plan(), NoFit):
            return [], answer
    there = cell.reservations_on[fit.placements[0].host]
    return unreserve(g for g in gangs if any(each.id in there for each in g.members)), fit


def unreserve(gangs: Iterable[Gang]) -> list[Event]:
    return [ReservationEnded(each.id) for g in gangs for each in g.members if each.reservation]


def reserving_by_age(cell: Cell) -> list[Gang]:
    return sorted(queue_of(cell).reserving, key=lambda gang: gang.age)
