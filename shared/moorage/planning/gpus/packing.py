"""Which of one host's cards each vGPU goes on, and where on a positioned card.

`most_members` is exact. It never enumerates placements: it asks how many vGPUs of each profile
every card should take, and only then deals them out to the members. Starts are chosen last.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from moorage.domain.errors import Undecided
from moorage.domain.gpus.card_use import (
    NO_START,
    CardUse,
    Spot,
    open_starts,
    starts_for,
    taking,
    vacancies,
)
from moorage.domain.guests.specs import GpuPolicy, GpuRequest

Cards = tuple[CardUse, ...]
Gpus = tuple[GpuRequest, ...]
Choice = tuple[Spot, ...]
"""Where each of a member's vGPUs goes."""
Indexes = tuple[int, ...]
"""The same, with only the cards."""
Load = tuple[int, ...]
"""A number of vGPUs for each of the requested profiles."""

SEARCH_STEPS = 300_000


def after(cards: Cards, gpus: Gpus, choice: Choice) -> Cards | None:
    """The cards with one more member, or None if it does not fit as chosen."""
    changed = list(cards)
    for profile, (index, start) in zip(_profiles(gpus), choice, strict=True):
        if (card := taking(changed[index], profile, start)) is None:
            return None
        changed[index] = card
    return tuple(changed)


@lru_cache(maxsize=1 << 16)
def ways(cards: Cards, gpus: Gpus, policy: GpuPolicy) -> tuple[tuple[Choice, Cards], ...]:
    """A few good ways to add one member, and none only if there is none at all."""
    if not gpus:
        return (((), cards),)
    profile = gpus[0].profile
    firsts = [cards.index(card) for card in dict.fromkeys(cards) if vacancies(card, profile)]
    choices: Sequence[Choice]
    if len(gpus) == gpus[0].count == 1:
        choices = [((first, open_starts(cards[first], profile)[0]),) for first in firsts]
    else:
        tight = filter(None, (_tightly(cards, gpus, policy, first) for first in firsts))
        choices = [_with_starts(cards, gpus, [indexes])[0] for indexes in tight]
    if firsts and not choices and len(gpus) > 1:
        choices = most_members(cards, gpus, policy, 1)
    return tuple((choice, left) for choice in choices if (left := after(cards, gpus, choice)))


def every_way(cards: Cards, gpus: Gpus, policy: GpuPolicy, chosen: Choice = ()) -> Iterator[Choice]:
    """All the ways to add one member, but for the order of like vGPUs. Fuller cards come first."""
    profiles, port = _profiles(gpus), len(chosen)
    if port == len(profiles):
        yield chosen
        return
    least = chosen[-1] if chosen and profiles[port] == profiles[port - 1] else (0, NO_START)
    used = [index for index, _ in chosen]
    for index in sorted(range(least[0], len(cards)), key=lambda index: cards[index].free):
        is_allowed = {"same-card": index in used, "distinct-cards": index not in used}
        if chosen and not is_allowed.get(policy, True):
            continue
        for start in open_starts(cards[index], profiles[port]):
            if (index, start) >= least and (card := taking(cards[index], profiles[port], start)):
                fuller = (*cards[:index], card, *cards[index + 1 :])
                yield from every_way(fuller, gpus, policy, (*chosen, (index, start)))


def _with_starts(cards: Cards, gpus: Gpus, members: Sequence[Indexes]) -> tuple[Choice, ...]:
    wanted: defaultdict[int, list[str]] = defaultdict(list)
    for indexes in members:
        for profile, index in zip(_profiles(gpus), indexes, strict=True):
            wanted[index].append(profile)
    starts = {index: iter(starts_for(cards[index], names)) for index, names in wanted.items()}
    return tuple(tuple((index, next(starts[index])) for index in each) for each in members)


def _tightly(cards: Cards, gpus: Gpus, policy: GpuPolicy, first: int) -> Indexes | None:
    """Begin on one card and stay while it has room; then go on with the fullest that has some,
    on the same NUMA node if there is one."""
    changed = list(cards)
    choice: list[int] = []
    for profile in _profiles(gpus):
        if not choice or policy == "same-card":
            allowed = [first]
        elif policy == "distinct-cards":
            allowed = [index for index in range(len(cards)) if index not in choice]
        else:
            allowed = list(range(len(cards)))
        fitting = [(i, card) for i in allowed if (card := taking(changed[i], profile))]
        if not fitting:
            return None
        nodes = {cards[index].numa_node for index in choice}
        index, card = min(
            fitting,
            key=lambda pair: (pair[0] not in choice, pair[1].numa_node not in nodes, pair[1].free),
        )
        changed[index] = card
        choice.append(index)
    return tuple(choice)


@lru_cache(maxsize=1 << 12)
def most_members(cards: Cards, gpus: Gpus, policy: GpuPolicy, limit: int) -> tuple[Choice, ...]:
    """As many members as the cards can take together, up to `limit`."""
    if not gpus:
        return ((),) * limit
    if policy == "same-card":
        return _with_starts(cards, gpus, list(islice(_each_on_one_card(cards, gpus), limit)))
    search = _Search(cards, [gpu.profile for gpu in gpus])
    best: tuple[Indexes, ...] = ()
    too_many = limit + 1
    while too_many - len(best) > 1:
        members = (len(best) + too_many) // 2
        needed = tuple(gpu.count * members for gpu in gpus)
        loads = search.share_out(needed, members if policy == "distinct-cards" else sum(needed))
        if loads is None:
            too_many = members
        else:
            best = _deal(loads, gpus, members, distinct=policy == "distinct-cards")
    return _with_starts(cards, gpus, best)


def _each_on_one_card(cards: Cards, gpus: Gpus) -> Iterator[Indexes]:
    ports = len(_profiles(gpus))
    for index in range(len(cards)):
        left: Cards | None = cards
        while left and (left := after(left, gpus, ((index, NO_START),) * ports)):
            yield (index,) * ports


class _Search:
    """Goes card by card. Only what is still needed matters, not which card took what before."""

    def __init__(self, cards: Cards, profiles: Sequence[str]) -> None:
        self._cards = cards
        self._profiles = profiles
        self._steps = 0
        self._vacancies = [[vacancies(card, name) for name in profiles] for card in cards]
        sizes = [
            {offered.size for card in cards if (offered := card.model.profile(name))}
            for name in profiles
        ]
        self._smallest = [min(each, default=0) for each in sizes]
        self._one_size_a_card = all(len(each) == 1 for each in sizes) and all(
            card.model.sharing == "equal-size" for card in cards
        )

    def share_out(self, needed: Load, most_a_card: int) -> list[Load] | None:
        dead_ends: set[tuple[int, Load]] = set()

        def from_card(index: int, needed: Load) -> list[Load] | None:
            if not any(needed):
                return []
            if (index, needed) in dead_ends:
                return None
            if self._may_hold(index, needed, most_a_card):
                for load in self._full_loads(self._cards[index], needed, most_a_card, ()):
                    left = tuple(need - taken for need, taken in zip(needed, load, strict=True))
                    if (rest := from_card(index + 1, left)) is not None:
                        return [load, *rest]
            dead_ends.add((index, needed))
            return None

        return from_card(0, needed)

    def _may_hold(self, index: int, needed: Load, most_a_card: int) -> bool:
        """Quick tests that the cards from `index` on must pass."""
        cards, table = self._cards[index:], self._vacancies[index:]
        self._spend(len(cards))
        size = sum(need * size for need, size in zip(needed, self._smallest, strict=True))
        return (
            all(
                need <= sum(min(row[p], most_a_card) for row in table)
                for p, need in enumerate(needed)
            )
            and sum(needed) <= sum(min(sum(row), most_a_card) for row in table)
            and size <= sum(card.free for card, row in zip(cards, table, strict=True) if any(row))
            and (not self._one_size_a_card or self._enough_cards(index, needed, most_a_card))
        )

    def _enough_cards(self, index: int, needed: Load, most_a_card: int) -> bool:
        """Each size needs cards of its own, even if it gets those that suit it best."""
        cards_needed = 0
        for size in set(self._smallest):
            alike = [p for p, each in enumerate(self._smallest) if each == size]
            wanted = sum(needed[p] for p in alike)
            offers = sorted(
                min(sum(row[p] for p in alike), _places(card, size), most_a_card)
                for card, row in zip(self._cards[index:], self._vacancies[index:], strict=True)
            )
            while wanted > 0 and offers:
                wanted -= offers.pop()
                cards_needed += 1
            if wanted > 0:
                return False
        return cards_needed <= len(self._cards) - index

    def _full_loads(self, card: CardUse, needed: Load, most: int, load: Load) -> Iterator[Load]:
        """The ways to finish `load` after which the card takes no more of what is needed."""
        self._spend(1)
        position = len(load)
        if position == len(needed):
            wanted = zip(self._profiles, needed, load, strict=True)
            if not most or not any(n > taken and taking(card, p) for p, n, taken in wanted):
                yield load
            return
        states = [card]
        while len(states) <= min(needed[position], most) and (
            fuller := taking(states[-1], self._profiles[position])
        ):
            states.append(fuller)
        fewest = len(states) - 1 if position == len(needed) - 1 else 0
        for count in reversed(range(fewest, len(states))):
            yield from self._full_loads(states[count], needed, most - count, (*load, count))

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > SEARCH_STEPS:
            raise Undecided(
                f"the planner gave up on fitting {len(self._profiles)} profiles on a host's "
                f"{len(self._cards)} cards; ask for fewer instances, or fewer profiles in each"
            )


def _places(card: CardUse, size: int) -> int:
    most = card.model.max_vgpus
    return card.free // size if most is None else min(card.free // size, most - len(card.held))


def _deal(loads: list[Load], gpus: Gpus, members: int, *, distinct: bool) -> tuple[Indexes, ...]:
    """Hand the cards' vGPUs to the members, neighbours together."""
    ports: list[list[int]] = []
    for position, gpu in enumerate(gpus):
        cards = [index for index, load in enumerate(loads) for _ in range(load[position])]
        ports += [cards[port :: gpu.count] for port in range(gpu.count)]
    if distinct:
        ports = _untangle(ports, members)
    return tuple(zip(*ports, strict=True))


def _untangle(ports: list[list[int]], members: int) -> list[list[int]]:
    """Reorder each port's cards so that no member has one card twice.

    No card occurs more often than there are members, so this is the edge colouring of a bipartite
    graph, which always exists (König): swap two members along a path until there is a place.
    """
    card_at: list[dict[int, int]] = [{} for _ in ports]
    port_at: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for first_port, cards in enumerate(ports):
        for first_card in cards:
            member = next(m for m in range(members) if m not in card_at[first_port])
            other = next(m for m in range(members) if m not in port_at[first_card])
            port: int | None = first_port
            card: int | None = first_card
            while port is not None and card is not None:
                ousted_port = port_at[card].get(member)
                card_at[port][member], port_at[card][member] = card, port
                if ousted_port is None:
                    break
                del card_at[ousted_port][member]
                ousted_card = card_at[ousted_port].get(other)
                card_at[ousted_port][other], port_at[card][other] = card, ousted_port
                if ousted_card is not None:
                    del port_at[ousted_card][other]
                port, card = ousted_port, ousted_card
    return [[cards[member] for member in range(members)] for cards in card_at]


def _profiles(gpus: Gpus) -> list[str]:
    return [gpu.profile for gpu in gpus for _ in range(gpu.count)]
