"""What stands between a host and what is wanted of it, and the least that its cure can cost."""

import bisect
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from moorage.domain.fleet.room import Room
from moorage.domain.gpus.card_use import (
    NO_START,
    CardUse,
    Held,
    open_starts,
    taking,
    vacancies,
    without,
)
from moorage.domain.gpus.positions import slots
from moorage.domain.guests.specs import Shape
from moorage.planning.gpus.packing import Cards
from moorage.planning.making_room.costs import NEVER, Cost, least_to_free
from moorage.planning.making_room.occupancy import Holder

Vgpus = tuple[Held, ...]


class Conflict(NamedTuple):
    least: Cost
    all_of: Sequence[Holder] = ()
    """Each of these has to go."""
    any_of: Sequence[Holder] = ()
    """Or else at least one of these, the most promising first."""


_HOPELESS = Conflict(NEVER)


def on_card(
    cards: Cards, index: int, wanted: Sequence[str], movable: Iterable[Holder]
) -> Conflict | None:
    card = cards[index]
    if _takes(card, wanted):
        return None
    there = [each for each in movable if index in each.vgpus]
    if not _takes(without(card, _held_on(index, there)), wanted):
        return _HOPELESS
    sizes = [profile.size for name in wanted if (profile := card.model.profile(name))]
    is_equal_size = card.model.sharing == "equal-size"
    misfits = [h for h in there if is_equal_size and {v[1] for v in h.vgpus[index]} != {sizes[0]}]
    others = [each for each in there if each not in misfits]
    missing = sum(sizes) - card.free - sum(each.size_on(index) for each in misfits)
    if not misfits:  # A limit on their number may be all that is in the way.
        missing = max(missing, 1)
    amounts = [each.size_on(index) for each in others]
    least = least_to_free(missing, amounts, (each.least for each in others))
    others.sort(key=lambda each: -min(each.size_on(index), missing))
    if card.model.sharing == "positioned":
        blockers = max((_on_its_best_start(card, index, name, there) for name in wanted), key=_cost)
        least = max(least, _cost(blockers))
        others.sort(key=lambda each: each not in blockers)
    return Conflict(least + sum(each.least for each in misfits), misfits, others)


def _on_its_best_start(
    card: CardUse, index: int, name: str, movable: Sequence[Holder]
) -> list[Holder]:
    """Those in the way of one vGPU, at the start that is cheapest to clear."""
    profile = card.model.profile(name)
    size = profile.size if profile else 0

    def in_the_way(start: int) -> list[Holder]:
        return [
            each
            for each in movable
            if any(
                at != NO_START and slots(at, taken) & slots(start, size)
                for _, taken, at in each.vgpus[index]
            )
        ]

    starts = open_starts(without(card, _held_on(index, movable)), name)
    return min(map(in_the_way, starts), key=_cost)


def _cost(holders: Iterable[Holder]) -> Cost:
    return sum(each.least for each in holders)


def on_host(room: Room, movable: Sequence[Holder]) -> Conflict | None:
    """Of a room that is overdrawn in CPUs or memory."""
    if room.vcpus >= 0 and room.memory_points >= 0:
        return None
    costs = [each.to_leave for each in movable]
    least, missing, amounts = max(
        (least_to_free(missing, amounts, costs), missing, amounts)
        for missing, amounts in (
            (-room.vcpus, [each.claim.shape.vcpus for each in movable]),
            (-room.memory_points, [each.memory_points for each in movable]),
        )
    )
    pairs = sorted(
        zip(amounts, movable, strict=True), key=lambda p: (-min(p[0], missing), p[1].to_leave)
    )
    return Conflict(least, any_of=[holder for _, holder in pairs])


def floors(room: Room, movable: Sequence[Holder], shape: Shape, most: int) -> list[Cost]:
    """The least that it can cost for the host to take no member, one, two and so on."""
    found = [0]
    with_gpus = [each for each in movable if each.vgpus]
    held = tuple(_held_on(index, with_gpus) for index in range(len(room.cards)))
    vgpus, costs = [len(each.claim.gpus) for each in with_gpus], [each.least for each in with_gpus]
    places = {gpu: _places_by_removals(room.cards, held, gpu.profile) for gpu in shape.gpus}
    for_any = max((_for_one(room.cards, name, with_gpus) for name in shape.profiles), default=0)
    while len(found) <= most and room.terms.allow(shape):
        room = room.after(shape, room.cards)
        removals = (bisect.bisect_left(places[gpu], gpu.count * len(found)) for gpu in shape.gpus)
        conflict = on_host(room, movable)
        least = max(for_any, least_to_free(max(removals, default=0), vgpus, costs))
        if (least := max(least, conflict.least if conflict else 0)) >= NEVER:
            break
        found.append(least)
    return found


def _for_one(cards: Cards, profile: str, movable: Sequence[Holder]) -> Cost:
    conflicts = (on_card(cards, index, [profile], movable) for index in range(len(cards)))
    return min((each.least if each else 0 for each in conflicts), default=NEVER)


@lru_cache(maxsize=1 << 12)
def _places_by_removals(cards: Cards, movable: tuple[Vgpus, ...], profile: str) -> list[int]:
    """At most how many vGPUs of the profile the cards take, once 0, 1, 2... others are gone."""
    best = [0]
    for card, held in zip(cards, movable, strict=True):
        own = _places_on(card, held, profile)
        best, before = [0] * (len(best) + len(own) - 1), best
        for here, places in enumerate(own):
            for elsewhere, more in enumerate(before):
                best[here + elsewhere] = max(best[here + elsewhere], places + more)
    return best


def _places_on(card: CardUse, movable: Vgpus, name: str) -> list[int]:
    profile, most = card.model.profile(name), vacancies(without(card, movable), name)
    if not (profile and most):
        return [0] * (len(movable) + 1)
    sizes = sorted((size for _, size, _ in movable), reverse=True)
    misfits = sum(size != profile.size for size in sizes) * (card.model.sharing == "equal-size")
    return [
        min(max(free, 0) // profile.size, most) * (gone >= misfits)
        for gone, free in enumerate(accumulate(sizes, initial=card.free))
    ]


def _held_on(index: int, holders: Iterable[Holder]) -> Vgpus:
    return tuple(sorted(vgpu for each in holders for vgpu in each.vgpus.get(index, ())))


def _takes(card: CardUse | None, profiles: Iterable[str]) -> bool:
    for profile in profiles:
        card = card and taking(card, profile)
    return card is not None
