"""The goal of a request: seating its members, host by host and then vGPU by vGPU."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from operator import itemgetter

from moorage.domain.fleet.hosts import Host
from moorage.domain.ids import HostName
from moorage.planning.making_room.conflicts import floors, on_card
from moorage.planning.making_room.costs import NEVER, Cost, Floors
from moorage.planning.making_room.occupancy import is_leaving
from moorage.planning.making_room.search import Goal, Search, Step
from moorage.planning.making_room.sketch import Move, Sketch
from moorage.planning.making_room.totals import could_hold
from moorage.planning.trial import Trial
from moorage.state.groups import place_of

_MOST_TABLE_CELLS = 200_000
"""Of hosts times members."""
_MOST_SHAPES_KEPT = 32


def moves_for(
    search: Search,
    trial: Trial,
    count: int,
    fits_after: Callable[[Sketch], bool],
    *,
    most_hosts: int | None = None,
) -> Sequence[Move] | None:
    """The cheapest moves after which `count` members fit. `fits_after` has the last word."""
    occupancies, names = search.occupancies, trial.admission.admitted
    ready = (h.name for h in trial.cell.hosts.values() if h.state == "ready" and not h.cordoned)
    if not could_hold([occupancies[name].room for name in ready], trial.shape, count):
        return None
    if most_hosts and len(names) > most_hosts:
        search.is_bounded = True
        names = heapq.nsmallest(most_hosts, names, key=partial(_crowding, search, trial))
    best = search.cheapest(
        _Seating(search, trial, names, count, fits_after).from_host(Sketch(), 0, count)
    )
    return best.moves if best else None


def _crowding(search: Search, trial: Trial, name: HostName) -> tuple[float, HostName]:
    """A rough measure of how much is in the way there."""
    cards, profiles = search.occupancies[name].room.cards, trial.shape.profiles
    fitting = [len(card.held) for card in cards if profiles and card.model.profile(profiles[0])]
    vcpus = search.occupancies[name].room.vcpus
    return (min(fitting, default=float("inf")) if profiles else -vcpus), name


class _Seating:
    def __init__(
        self,
        search: Search,
        trial: Trial,
        names: Sequence[HostName],
        count: int,
        fits_after: Callable[[Sketch], bool],
    ) -> None:
        self._search = search
        self._trial = trial
        self._shape = trial.shape
        self._fits_after = fits_after
        rated = []
        for name, least in self._floors(names, 1 if trial.group else count):
            if count > 1 and least[1:]:  # For one member, this is left until its host is tried.
                least = least[: self._most_by_disks(trial.cell.hosts[name], count) + 1]
            if len(least) > 1:
                rated.append((_least_for_each(least), name, least))
        rated.sort(key=itemgetter(0, 1))
        if len(rated) * count > _MOST_TABLE_CELLS:
            search.is_bounded = True
            del rated[max(_MOST_TABLE_CELLS // count, count) :]
        self._hosts = [(trial.cell.hosts[name], least) for _, name, least in rated]
        self._least_from = _least_from_each([least for _, least in self._hosts], count)

    def from_host(self, sketch: Sketch, index: int, members: int) -> Step:
        """Seat that many members on the hosts from this one on."""
        if not members:
            return self._search.found(sketch, self._fits_after)
        floor = sketch.cost + self._least_from[index][members]
        return Step(floor, self._shares_of_host(sketch, index, members))

    def _shares_of_host(self, sketch: Sketch, index: int, members: int) -> Iterator[Step]:
        (host, least), later = self._hosts[index], self._least_from[index + 1]
        shares = range(min(len(least) - 1, self._most_by_disks(host, members)) + 1)
        for here in sorted(shares, key=lambda n: (least[n] + later[members - n], -n)):
            onward = partial(self.from_host, index=index + 1, members=members - here)
            goal = Goal(onward, sketch.cost + least[here], later[members - here])
            yield self._on_host(sketch, host, here, goal) if here else onward(sketch)

    def _on_host(self, sketch: Sketch, host: Host, members: int, goal: Goal) -> Step:
        def seat() -> Iterator[Step]:
            if apart := self._apart_from_its_group(sketch, host):
                there = self._search.host(apart, host.name).with_members(self._shape, members)
                apart = apart.with_host(host.name, there)
                order = self._cheapest_cards_first(apart, host.name)
                yield self._on_cards(apart, host.name, order, (), members, goal)

        return Step(goal.floor(sketch.cost), seat())

    def _on_cards(
        self,
        sketch: Sketch,
        name: HostName,
        order: Sequence[int],
        chosen: tuple[int, ...],
        members: int,
        goal: Goal,
    ) -> Step:
        """`chosen` has, for each vGPU so far, the position of its card in `order`."""
        search, profiles = self._search, self._shape.profiles
        if len(chosen) == members * len(profiles):
            return search.clear(
                sketch, name, goal._replace(then=partial(search.relocate, goal=goal))
            )

        def branches() -> Iterator[Step]:
            there, options = search.host(sketch, name), []
            movable, profile = search.movable(sketch, name), profiles[len(chosen) % len(profiles)]
            for position in self._positions(chosen, len(order)):
                wanting = there.wanting(card := order[position], profile)
                conflict = on_card(there.after.cards, card, wanting.wanted[card], movable)
                options.append((conflict.least if conflict else 0, position, wanting))
            for least, position, wanting in sorted(options, key=itemgetter(0, 1)):
                if least < NEVER:
                    more = partial(
                        self._on_cards,
                        name=name,
                        order=order,
                        chosen=(*chosen, position),
                        members=members,
                        goal=goal,
                    )
                    onward = goal._replace(then=more)
                    yield search.clear(sketch.with_host(name, wanting), name, onward)

        return Step(goal.floor(sketch.cost), branches())

    def _positions(self, chosen: tuple[int, ...], cards: int) -> Sequence[int]:
        """For the next vGPU. Like vGPUs, and like members, take cards in one order only."""
        profiles, policy = self._shape.profiles, self._shape.gpu_policy
        port = len(chosen) % len(profiles)
        if not port:
            return range(chosen[-len(profiles)] if chosen else 0, cards)
        if policy == "same-card":
            return chosen[-1:]
        taken = chosen[-port:] if policy == "distinct-cards" else ()
        first = chosen[-1] if profiles[port] == profiles[port - 1] else 0
        return [position for position in range(first, cards) if position not in taken]

    def _cheapest_cards_first(self, sketch: Sketch, name: HostName) -> list[int]:
        cards, movable = (
            self._search.host(sketch, name).after.cards,
            self._search.movable(sketch, name),
        )
        conflicts = [
            on_card(cards, i, self._shape.profiles[:1], movable) for i in range(len(cards))
        ]
        least = [each.least if each else 0 for each in conflicts]
        return sorted(range(len(cards)), key=least.__getitem__)

    def _apart_from_its_group(self, sketch: Sketch, host: Host) -> Sketch | None:
        """Whoever of the group has the host's place must give that up."""
        cell, search, key = self._trial.cell, self._search, self._trial.group_key
        if not (group := self._trial.need.spec.group):
            return sketch
        mark = group, place_of(host, key)
        rivals = []
        for instance in (cell.instances[id] for id in sorted(cell.instances_in_group[group])):
            for claim in instance.claims:
                is_there = place_of(cell.hosts[claim.host], key) == mark[1]
                is_gone = any(move.holder.claim is claim for move in sketch.moves)
                if is_there and not (is_gone or is_leaving(cell, instance, claim)):
                    movable = search.movable(sketch, claim.host)
                    rivals.append(next((each for each in movable if each.claim is claim), None))
        if mark in sketch.marks or not all(rivals):
            return None
        marked = sketch._replace(marks=sketch.marks | {mark})
        return search.picking(marked, list(filter(None, rivals)))

    def _floors(self, names: Sequence[HostName], most: int) -> Iterator[tuple[HostName, Floors]]:
        occupancies, asks_consent = self._search.occupancies, self._search.asks_consent
        kind = self._shape, most, asks_consent
        for name in names:
            there = occupancies[name]
            if (least := there.floors.get(kind)) is None:
                if len(there.floors) == _MOST_SHAPES_KEPT:
                    there.floors.clear()
                movable = [each for each in there.holders if each.has_agreed or not asks_consent]
                least = there.floors[kind] = tuple(floors(there.room, movable, self._shape, most))
            yield name, least

    def _most_by_disks(self, host: Host, most: int) -> int:
        trial = self._trial
        if mib := trial.need.new_disks_mib:
            most = min(most, sum(max(free, 0) // mib for free in trial.pools(host).values()))
        return min([most, *map(len, trial.volumes(host))])


@lru_cache(maxsize=1 << 10)
def _least_for_each(least: Floors) -> Cost:
    return min(cost // members for members, cost in enumerate(least) if members)


def _least_from_each(floors_of_hosts: Sequence[Floors], count: int) -> list[list[Cost]]:
    """The least that each number of members can cost, on the hosts from each one on."""
    table, of_no_use = [[0] + [NEVER] * count], None
    for least in reversed(floors_of_hosts):
        row = later = table[-1]
        if least != of_no_use:  # Most hosts are like their neighbours.
            row = later.copy()
            for here in range(1, len(least)):
                cost = least[here]
                row[here:] = map(min, row[here:], [cost + rest for rest in later[:-here]])
            of_no_use = least if row == later else None
        table.append(row)
    return table[::-1]
