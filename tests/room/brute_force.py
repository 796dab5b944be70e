"""Every way to make room on a small fleet, by plain arithmetic. It uses no product code."""

from itertools import product
from typing import NamedTuple

CARD = 4
STARTS = {1: (0, 1, 2, 3), 2: (0, 2), 4: (0,)}
"""By size, on a positioned card."""


class Host(NamedTuple):
    name: str
    cards: int
    cpus: int
    memory: int
    rack: str


class Guest(NamedTuple):
    vcpus: int
    memory: int
    sizes: tuple = ()
    gpu_policy: str = "any"
    rack: str | None = None
    """The only one that it may be in."""
    is_in_group: bool = False
    is_restartable: bool = False
    host: str | None = None
    cards: tuple = ()
    starts: tuple = ()


class Cost(NamedTuple):
    moves: int
    restarts: int
    restarts_elsewhere: int


class World(NamedTuple):
    hosts: list
    sharing: str
    spread_by_rack: bool

    def cheapest(self, guests, request, count):
        """The cost of the best plan, or None."""
        best = None
        for most in range(len(guests) + 1):
            for after in self._every_outcome(guests, guests, [], most):
                cost = cost_of([(a, b) for a, b in zip(guests, after, strict=True) if a is not b])
                if (best is None or cost < best) and self.seats(after, request, count):
                    best = cost
            if best:
                break
        return best

    def has_in_all(self, guests):
        needs = [(each.vcpus, each.memory, sum(each.sizes)) for each in guests]
        has = [(each.cpus, each.memory, each.cards * CARD) for each in self.hosts]
        return all(sum(n[i] for n in needs) <= sum(h[i] for h in has) for i in range(3))

    def _every_outcome(self, guests, held, after, moves):
        """Of just so many moves. While those are under way, a guest holds both of its places."""
        if not moves:
            yield [*after, *guests[len(after) :]]
        if not 0 < moves <= len(guests) - len(after):
            return
        guest = guests[len(after)]
        yield from self._every_outcome(guests, held, [*after, guest], moves)
        if guest.is_restartable or not guest.sizes:
            for moved in self._places(held, guest):
                extra = moved
                if moved.host == guest.host:
                    extra = moved._replace(vcpus=0, memory=0, is_in_group=False)
                yield from self._every_outcome(guests, [*held, extra], [*after, moved], moves - 1)

    def seats(self, guests, request, count):
        return not count or any(
            self.seats([*guests, each], request, count - 1)
            for each in self._places(guests, request)
        )

    def _places(self, held, guest):
        for host in self.hosts:
            is_own = host.name == guest.host
            there = [each for each in held if each.host == host.name]
            has_size = is_own or (
                sum(each.vcpus for each in [guest, *there]) <= host.cpus
                and sum(each.memory for each in [guest, *there]) <= host.memory
            )
            if has_size and guest.rack in (None, host.rack) and self._is_apart(held, guest, host):
                is_positioned = self.sharing == "positioned"
                for cards, starts in product(
                    product(range(host.cards), repeat=len(guest.sizes)),
                    product(*(STARTS[size] if is_positioned else [None] for size in guest.sizes)),
                ):
                    moved = guest._replace(host=host.name, cards=cards, starts=starts)
                    if (cards or not is_own) and self._has_cards(there, moved):
                        yield moved

    def _is_apart(self, held, guest, host):
        near = {
            h.name for h in self.hosts if h is host or (self.spread_by_rack and h.rack == host.rack)
        }
        rivals = (each for each in held if each.is_in_group and each is not guest)
        return not guest.is_in_group or not any(each.host in near for each in rivals)

    def _has_cards(self, there, guest):
        used = len(set(guest.cards))
        if {"same-card": used > 1, "distinct-cards": used < len(guest.cards)}.get(guest.gpu_policy):
            return False
        vgpus = [
            pair for each in [guest, *there] for pair in zip(each.cards, each.sizes, strict=True)
        ]
        if self.sharing == "positioned":
            slots = [
                (card, slot)
                for each in [guest, *there]
                for card, start, size in zip(each.cards, each.starts, each.sizes, strict=True)
                for slot in range(start, start + size)
            ]
            return len(slots) == len(set(slots))
        is_equal_size = self.sharing == "equal-size"
        loads = ([size for card, size in vgpus if card == each] for each in guest.cards)
        return all(sum(s) <= CARD and not (is_equal_size and len(set(s)) > 1) for s in loads)


def cost_of(moves):
    """Of pairs of a guest before and after."""
    cold = [(old, new) for old, new in moves if old.sizes]
    return Cost(len(moves), len(cold), sum(old.host != new.host for old, new in cold))
