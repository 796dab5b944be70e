"""A depth-first search with bounds, which a goal tells what it wants of which host.

Wherever that overdraws a card or a host, the search picks an instance that is in the way. Once
nothing is, it finds each of them a place that is free now, so that no move waits for another.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.fleet.hosts import Host
from moorage.domain.gpus.card_use import CardUse, card_use, holding, vacancies
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName
from moorage.domain.storage.volumes import is_shared
from moorage.planning.making_room.conflicts import Conflict, on_card, on_host
from moorage.planning.making_room.costs import NEVER, Cost, whole_moves
from moorage.planning.making_room.movers import Mover
from moorage.planning.making_room.occupancy import Holder, Occupancies
from moorage.planning.making_room.sketch import HostSketch, Move, Sketch
from moorage.state.cell import Cell

SEARCH_STEPS = 20_000
_STEPS_AMONG_EQUALS = 100
"""Spent on plans that have no fewer moves than the best so far, and may be kinder."""


class Step(NamedTuple):
    floor: Cost
    """No plan that follows from it costs less."""
    branches: Iterator["Step"]


class Goal(NamedTuple):
    """What is to follow once a host is clear."""

    then: Callable[[Sketch], Step]
    here: Cost = 0
    """The least that the plan will have cost by then."""
    later: Cost = 0
    """The least that it will cost after that."""

    def floor(self, cost: Cost) -> Cost:
        return max(cost, self.here) + self.later


DEAD_END = Step(NEVER, iter(()))


class Search:
    def __init__(
        self,
        cell: Cell,
        policy: str,
        may_move: Callable[[Instance], bool],
        *,
        asks_consent: bool = True,
        steps: int | None = None,
        spares_empty_cards: bool = False,
    ) -> None:
        self.cell = cell
        self.asks_consent = asks_consent
        self.is_bounded = False
        """It has not looked at everything, so there may be a plan with fewer moves, or any."""
        self.occupancies = cell.derived(Occupancies)
        self._policy = policy
        self._may_move = may_move
        self._steps_left = SEARCH_STEPS if steps is None else steps
        self._spares_empty_cards = spares_empty_cards
        self._hosts: dict[HostName, tuple[HostSketch, list[Holder]]] = {}
        self._movers: dict[Holder, Mover] = {}
        self._places: dict[str, int] = {}
        self._best: Sketch | None = None
        self._limit = NEVER

    def cheapest(self, first: Step) -> Sketch | None:
        """Of the sketches that the branches hand to `found`."""
        self._best, self._limit, among_equals = None, NEVER, 0
        path = [first]
        while path:
            step = next(path[-1].branches, None) if path[-1].floor < self._limit else None
            if step is None:
                path.pop()
                continue
            if not self._steps_left:
                self.is_bounded = True
                break
            self._steps_left -= 1
            among_equals += self._limit < NEVER and step.floor >= whole_moves(self._limit)
            if among_equals > _STEPS_AMONG_EQUALS:
                self._limit = whole_moves(self._limit)
            path.append(step)
        return self._best

    def found(self, sketch: Sketch, holds: Callable[[Sketch], bool]) -> Step:
        def judge() -> Iterator[Step]:
            if holds(sketch):
                self._best, self._limit = sketch, sketch.cost
            yield from ()

        return Step(sketch.cost, judge())

    def host(self, sketch: Sketch, name: HostName) -> HostSketch:
        return sketch.hosts.get(name) or self._as_it_is(name)[0]

    def movable(self, sketch: Sketch, name: HostName) -> list[Holder]:
        return [each for each in self._as_it_is(name)[1] if each.instance.id not in sketch.decided]

    def picking(self, sketch: Sketch, holders: Sequence[Holder]) -> Sketch | None:
        """None if, at a glance, they cannot all find a place."""
        for each in holders:
            name = each.claim.host
            sketch = sketch.with_host(name, self.host(sketch, name).left_by(each))
        sketch = sketch._replace(
            cost=sketch.cost + sum(each.least for each in holders),
            picked=(*sketch.picked, *holders),
            decided=sketch.decided.union(each.instance.id for each in holders),
        )
        wanted = Counter(h.claim.gpus[0].profile for h in sketch.picked if len(h.claim.gpus) == 1)
        has_places = all(count <= self._places_for(sketch, name) for name, count in wanted.items())
        return sketch if has_places and all(self._mover(h).options for h in holders) else None

    def clear(self, sketch: Sketch, name: HostName, goal: Goal) -> Step:
        """Pick who has to go for what is wanted of the host."""
        if conflict := self.conflict(sketch, name):
            floor = goal.floor(sketch.cost + conflict.least)
            return Step(floor, self._pick(sketch, name, conflict, goal))
        return goal.then(sketch)

    def relocate(self, sketch: Sketch, goal: Goal) -> Step:
        """Find a place for all that are picked, the hardest first."""
        if not sketch.picked:
            return goal.then(sketch)
        return Step(goal.floor(sketch.cost), self._relocations(sketch, goal))

    def conflict(self, sketch: Sketch, name: HostName) -> Conflict | None:
        host = self.host(sketch, name)
        if not host.has_members:
            return None
        movable, cards = self.movable(sketch, name), host.after.cards
        conflicts = (on_card(cards, index, each, movable) for index, each in host.wanted.items())
        return next(filter(None, conflicts), None) or on_host(host.after, movable)

    def _pick(
        self, sketch: Sketch, name: HostName, conflict: Conflict, goal: Goal
    ) -> Iterator[Step]:
        if conflict.all_of:
            picked = self.picking(sketch, conflict.all_of)
            yield self.clear(picked, name, goal) if picked else DEAD_END
            return
        for holder in conflict.any_of:
            if holder.instance.id not in sketch.decided:
                picked = self.picking(sketch, [holder])
                yield self.clear(picked, name, goal) if picked else DEAD_END
                # Every plan with this one has been seen, and one with its like is no better.
                kind = self._mover(holder).kind
                alike = (h.instance.id for h in conflict.any_of if self._mover(h).kind == kind)
                sketch = sketch._replace(decided=sketch.decided.union(alike))

    def _relocations(self, sketch: Sketch, goal: Goal) -> Iterator[Step]:
        mover = min(map(self._mover, sketch.picked), key=lambda each: each.options)
        holder = mover.holder
        sketch = sketch._replace(
            cost=sketch.cost - holder.least,
            picked=tuple(each for each in sketch.picked if each is not holder),
        )
        onward = goal._replace(then=lambda then: self.relocate(then, goal))
        in_the_way: list[tuple[Sketch, HostName]] = []

        def onto(hosts: Iterable[Host]) -> Iterator[Step]:
            for host in hosts:
                for moved in self._moved(sketch, mover, host):
                    if self.conflict(moved, host.name):
                        in_the_way.append((moved, host.name))
                        yield DEAD_END
                    else:
                        yield self.relocate(moved, goal)

        yield from onto([mover.source] if holder.least < holder.to_leave else [])
        yield Step(goal.floor(sketch.cost + holder.to_leave), onto(mover.other_hosts()))
        # Where it is itself in a member's way, still others may go for it.
        yield from (self.clear(moved, name, onward) for moved, name in in_the_way)

    def _moved(self, sketch: Sketch, mover: Mover, host: Host) -> Iterator[Sketch]:
        there, marks = self.host(sketch, host.name), mover.marks_on(host)
        is_own = host.name == mover.source.name
        has_room = is_own or (there.now.copies(mover.shape) and self._stores(there, mover, host))
        if not (has_room and sketch.marks.isdisjoint(marks)):
            return
        cost = sketch.cost + (mover.holder.least if is_own else mover.cost_on(host))
        for choice in mover.choices(there.now):
            moved = sketch.with_host(host.name, there.joined_by(mover, choice, is_own=is_own))
            moves = (*sketch.moves, Move(mover.holder, host.name, choice))
            yield moved._replace(cost=cost, moves=moves, marks=sketch.marks.union(marks))

    def _stores(self, there: HostSketch, mover: Mover, host: Host) -> bool:
        copied_mib = there.copied_mib + mover.copied_mib
        local = ((id, pool.name) for id, pool in host.pools.items() if not is_shared(id))
        return all(copied_mib[name] <= max(self.cell.free_mib(id), 0) for id, name in local)

    def _places_for(self, sketch: Sketch, profile: str) -> int:
        """At most how many more vGPUs of the profile can move anywhere."""
        if profile not in self._places:
            cards = self._free_cards.items()
            self._places[profile] = sum(count * vacancies(card, profile) for card, count in cards)
        places = self._places[profile]
        for name, host in sketch.hosts.items():
            before = self._as_it_is(name)[0].now.cards
            for index, card in enumerate(host.now.cards):
                left = vacancies(card, profile)
                if index in host.wanted:
                    left = min(left, vacancies(_with_only(card, host.wanted[index]), profile))
                places -= vacancies(before[index], profile) - left
        return places

    @cached_property
    def _free_cards(self) -> Counter[CardUse]:
        rooms = (self.cell.rooms[host.name] for host in self.cell.hosts.values())
        cards = Counter(chain.from_iterable(room.cards for room in rooms))
        return Counter({c: n for c, n in cards.items() if c.held or not self._spares_empty_cards})

    def _as_it_is(self, name: HostName) -> tuple[HostSketch, list[Holder]]:
        if name not in self._hosts:
            there = self.occupancies[name]
            host = HostSketch(there.room_now, there.room)
            if self._spares_empty_cards:
                host = closing(
                    host, [i for i, card in enumerate(host.after.cards) if not card.held]
                )
            willing = (each for each in there.holders if each.has_agreed or not self.asks_consent)
            self._hosts[name] = host, [each for each in willing if self._may_move(each.instance)]
        return self._hosts[name]

    def _mover(self, holder: Holder) -> Mover:
        if holder not in self._movers:
            self._movers[holder] = Mover(self.cell, holder, self._policy)
        return self._movers[holder]


def closing(host: HostSketch, indexes: Sequence[int]) -> HostSketch:
    """The host, with cards onto which nothing moves."""
    cards = tuple(
        card_use(card.model, card.numa_node, False, card.held) if index in indexes else card
        for index, card in enumerate(host.now.cards)
    )
    return host._replace(now=replace(host.now, cards=cards))


def _with_only(card: CardUse, profiles: Iterable[str]) -> CardUse:
    card = card_use(card.model, card.numa_node, card.healthy, ())
    for profile in filter(None, map(card.model.profile, profiles)):
        card = holding(card, profile)
    return card
