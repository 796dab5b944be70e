"""What a host's room is worth to the mix of shapes that the cell has seen.

For each shape it is worth the GPU that the shape could use there, plus twice the GPU that whole
copies of the shape could take before CPUs or memory run out. A card that offers no profile of the
mix counts as if all of the mix asked for it, with its part of the host's CPUs and memory. This is
an estimate: it looks at each profile alone, and not at GPU policies or constraints.
"""

from collections.abc import Iterator
from functools import lru_cache
from operator import mul

from msgspec import Struct

from moorage.domain.fleet.room import Room
from moorage.domain.gpus.card_use import CardUse, vacancies
from moorage.domain.gpus.cards import WHOLE_CARD, Amount
from moorage.planning.gpus.packing import Cards, Gpus
from moorage.state.mix import Mix


class _Spare(Struct, frozen=True, order=True, cache_hash=True):
    """All that matters here of a card. Cards with different pasts often have the same."""

    free: Amount
    places: tuple[int, ...]
    """For each of the mix's profiles, how many more it takes."""
    sizes: tuple[Amount, ...]


_Shapes = list[tuple[int, int, int, int, int]]
"""Those that ask for the same GPUs, the one with the most vCPUs first. Each has its vCPUs, memory
and weight; and of it and all later ones, the most memory and the whole weight. Plain tuples, for
the planner's hottest loop."""

_Prospect = tuple[int, Amount, Amount, _Shapes]
"""Of such shapes on some cards: the copies that the cards take, the worth of there being room for
any, and the worth of each."""

_Step = tuple[int, int, Amount, _Prospect]
"""A prospect, after three figures of it and all later ones: the most vCPUs and the most memory
that the copies of any of them need, and their worth if they get that."""


def worth(mix: Mix, room: Room) -> Amount:
    """Both loops stop where only the cards limit the rest."""
    free_vcpus, free_mib = room.vcpus, room.free_mib(pinned=True)
    steps, unasked = _steps(mix, room.cards, room.terms.overhead_mib)
    total = unasked and _worth_unasked(mix, room, unasked)
    for most_vcpus, most_mib, rest, prospect in steps:
        if most_vcpus <= free_vcpus and most_mib <= free_mib:
            return total + rest
        copies, for_any, for_each, shapes = prospect
        vcpus_each, mib_each = free_vcpus // copies, free_mib // copies
        weight_of_any = weight_of_each = 0
        for vcpus, mib, weight, largest_mib, weights in shapes:
            if vcpus <= vcpus_each and largest_mib <= mib_each:
                weight_of_any += weights
                weight_of_each += weights * copies
                break
            # This is min() of three, at a third of its cost.
            fitting = copies if vcpus <= vcpus_each else free_vcpus // vcpus
            if fitting * mib > free_mib:
                fitting = free_mib // mib
            if fitting > 0:
                weight_of_any += weight
                weight_of_each += weight * fitting
        total += weight_of_any * for_any + weight_of_each * for_each
    return total


def _worth_unasked(mix: Mix, room: Room, free: Amount) -> Amount:
    terms, all_cards = room.terms, WHOLE_CARD * len(room.cards)
    by_cpus = all_cards * room.vcpus // max(terms.all_vcpus, 1)
    by_memory = all_cards * room.free_mib(pinned=True) // max(terms.max_memory_mib, 1)
    usable, weight = min(free, by_cpus, by_memory), sum(weight for _, weight in mix.weights)
    return max(weight, 1) * (free + 2 * usable) if usable > 0 else 0


@lru_cache(maxsize=1 << 15)
def _steps(mix: Mix, cards: Cards, overhead_mib: int) -> tuple[list[_Step], Amount]:
    """And what is free of the cards that nobody has asked for."""
    spares = sorted(filter(None, [_spare(mix, card) for card in cards]))
    return _steps_of(mix, tuple(spares), overhead_mib), sum([_unasked(mix, c) for c in cards])


@lru_cache(maxsize=1 << 14)
def _unasked(mix: Mix, card: CardUse) -> Amount:
    is_asked_for = any(map(card.model.profile, _profiles(mix)))
    return card.model.share(max(card.free, 0)) if card.healthy and not is_asked_for else 0


@lru_cache(maxsize=1 << 13)
def _steps_of(mix: Mix, spares: tuple[_Spare, ...], overhead_mib: int) -> list[_Step]:
    """The prospect that needs the most vCPUs comes first."""
    steps, most_mib = [], 0
    rest: Amount = 0
    for prospect in sorted(_prospects(mix, spares, overhead_mib), key=_most_vcpus):
        copies, for_any, for_each, shapes = prospect
        vcpus, _, _, mib, weight = shapes[0]
        most_mib, rest = max(most_mib, copies * mib), rest + weight * (for_any + copies * for_each)
        steps.append((copies * vcpus, most_mib, rest, prospect))
    return steps[::-1]


def _most_vcpus(prospect: _Prospect) -> int:
    copies, _, _, shapes = prospect
    return copies * shapes[0][0]


def _prospects(mix: Mix, spares: tuple[_Spare, ...], overhead_mib: int) -> Iterator[_Prospect]:
    for wanted, shapes in _by_gpus(mix, overhead_mib):
        copies, sizes, usable = [], [], {}
        for profile, count in wanted:
            places = 0
            share: Amount = 0
            for index, spare in enumerate(spares):
                if spare.places[profile]:
                    places += spare.places[profile]
                    share, usable[index] = spare.sizes[profile], spare.free
            copies.append(places // count)
            sizes.append(share * count)
        if most := min(copies):
            yield most, sum(usable.values()), 2 * sum(sizes), shapes


@lru_cache(maxsize=1 << 14)
def _spare(mix: Mix, card: CardUse) -> _Spare | None:
    places = tuple(vacancies(card, name) for name in _profiles(mix))
    offered = map(card.model.profile, _profiles(mix))
    sizes = tuple(card.model.share(profile.size) if profile else 0 for profile in offered)
    free = card.model.share(card.free)
    if card.model.sharing == "positioned":  # No profile may reach some of its free slots.
        free = max(map(mul, places, sizes), default=0)
    return _Spare(free, places, sizes) if any(places) else None


@lru_cache(maxsize=8)
def _profiles(mix: Mix) -> list[str]:
    return list(dict.fromkeys(gpu.profile for shape, _ in mix.weights for gpu in shape.gpus))


@lru_cache(maxsize=64)
def _by_gpus(mix: Mix, overhead_mib: int) -> list[tuple[list[tuple[int, int]], _Shapes]]:
    """For the shapes that ask for the same GPUs, the number and count of each profile."""
    alike: dict[Gpus, _Shapes] = {}
    for shape, weight in sorted(mix.weights, key=lambda pair: pair[0].vcpus):
        shapes, mib = alike.setdefault(shape.gpus, []), shape.memory_mib + overhead_mib
        *_, most_mib, weights = shapes[0] if shapes else (0, 0)
        shapes.insert(0, (shape.vcpus, mib, weight, max(most_mib, mib), weights + weight))
    number = _profiles(mix).index
    return [([(number(g.profile), g.count) for g in gpus], each) for gpus, each in alike.items()]
