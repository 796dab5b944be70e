"""A plan in the making, as a value: each step gives a new one, so a search can go back."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from moorage.domain.fleet.room import Room
from moorage.domain.gpus.card_use import holding, without
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import HostName, InstanceId
from moorage.planning.gpus.packing import Choice
from moorage.planning.making_room.costs import Cost
from moorage.planning.making_room.movers import Mover
from moorage.planning.making_room.occupancy import Holder


class Move(NamedTuple):
    holder: Holder
    host: HostName
    choice: Choice


class HostSketch(NamedTuple):
    now: Room
    """While the moves are under way: with those that come, and those that go."""
    after: Room
    """Without those that go. The CPUs and memory of the members are taken off."""
    wanted: Mapping[int, tuple[str, ...]] = {}
    """By card, the profiles of the members' vGPUs."""
    has_members: bool = False
    copied_mib: Counter[str] = Counter()

    def with_members(self, shape: Shape, count: int) -> "HostSketch":
        after = self.after
        for _ in range(count):
            after = after.after(shape, after.cards)
        return self._replace(after=after, has_members=True)

    def wanting(self, card: int, profile: str) -> "HostSketch":
        return self._replace(wanted={**self.wanted, card: (*self.wanted.get(card, ()), profile)})

    def left_by(self, holder: Holder) -> "HostSketch":
        room = self.after
        cards = tuple(
            without(card, tuple(holder.vgpus[index])) if index in holder.vgpus else card
            for index, card in enumerate(room.cards)
        )
        vcpus, points = holder.claim.shape.vcpus, holder.memory_points
        return self._replace(
            after=Room(room.terms, room.vcpus + vcpus, room.memory_points + points, cards)
        )

    def joined_by(self, mover: Mover, choice: Choice, *, is_own: bool) -> "HostSketch":
        """On its own host it has its CPUs, its memory and its disks already."""
        now, after = (_with(room, mover.shape, choice) for room in (self.now, self.after))
        if is_own:
            now = Room(now.terms, self.now.vcpus, self.now.memory_points, now.cards)
            return self._replace(now=now, after=after)
        return self._replace(now=now, after=after, copied_mib=self.copied_mib + mover.copied_mib)


class Sketch(NamedTuple):
    cost: Cost = 0
    """With the least for those that have no destination yet."""
    hosts: Mapping[HostName, HostSketch] = {}
    picked: tuple[Holder, ...] = ()
    """They are to go, and have no destination yet."""
    moves: tuple[Move, ...] = ()
    decided: frozenset[InstanceId] = frozenset()
    """Those that go, and those that this branch of the search leaves where they are."""
    marks: frozenset[Hashable] = frozenset()

    def with_host(self, name: HostName, host: HostSketch) -> "Sketch":
        return self._replace(hosts={**self.hosts, name: host})


def _with(room: Room, shape: Shape, choice: Choice) -> Room:
    cards = list(room.cards)
    for name, (index, start) in zip(shape.profiles, choice, strict=True):
        if profile := cards[index].model.profile(name):
            cards[index] = holding(cards[index], profile, start)
    return room.after(shape, tuple(cards))
