"""How much GPU is allocated, and how much is stranded: free, but of no use to what is asked for."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from moorage.domain.fleet.room import Room
from moorage.domain.gpus.card_use import CardUse, vacancies
from moorage.domain.guests.specs import Shape
from moorage.planning.gpus.packing import ways

Cause = Literal["fragments", "cpu", "memory", "health"]


class GpuUse(NamedTuple):
    """In cards: half a T4 counts as much as half an A40. What is left of `cards` is usable."""

    cards: int
    allocated: float
    stranded: float
    cause: Cause | None = None
    """Of a single card's stranded part."""


def gpu_use(room: Room, shapes: Collection[Shape]) -> list[GpuUse]:
    """For each of the room's cards. One that offers no shape's profile is idle, not stranded."""
    return [_of_card(card, room, shapes) for card in room.cards]


def total(uses: Iterable[GpuUse]) -> GpuUse:
    cards, allocated, stranded = 0, 0.0, 0.0
    for use in uses:
        cards += use.cards
        allocated += use.allocated
        stranded += use.stranded
    return GpuUse(cards, allocated, stranded)


def _of_card(card: CardUse, room: Room, shapes: Collection[Shape]) -> GpuUse:
    allocated = min(card.used / card.model.capacity, 1)
    cause = _cause(card, room, shapes) if card.free > 0 else None
    return GpuUse(1, allocated, 1 - allocated if cause else 0, cause)


def _cause(card: CardUse, room: Room, shapes: Collection[Shape]) -> Cause | None:
    if not card.healthy:
        return "health"
    cause: Cause | None = None
    for shape in shapes:
        if not any(card.model.profile(gpu.profile) for gpu in shape.gpus):
            continue
        has_place = any(vacancies(card, gpu.profile) for gpu in shape.gpus)
        if not (has_place and ways(room.cards, shape.gpus, shape.gpu_policy)):
            cause = cause or "fragments"
        elif room.copies(shape):
            return None
        elif cause != "memory":
            cause = "memory" if room.copies_by_cpu(shape) else "cpu"
    return cause
