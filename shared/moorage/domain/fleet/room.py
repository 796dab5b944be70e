"""What is still free on a host, as a value. Hosts with equal room are planned alike."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from moorage.domain.fleet.hosts import Inventory, Resource
from moorage.domain.gpus.card_use import CardUse, Held, card_use, held_on
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.specs import Shape


class Terms(Struct, frozen=True, cache_hash=True):
    """How a host charges for guests.

    Memory is counted in points, so that any overcommit ratio stays exact. VFIO pins all of a
    guest's memory, so a MiB of a guest with a GPU costs the points of a whole physical MiB.
    """

    all_vcpus: int
    max_vcpus: int
    max_memory_mib: int
    overhead_mib: int
    points_per_mib: int
    points_per_pinned_mib: int

    def points(self, memory_mib: int, *, pinned: bool) -> int:
        price = self.points_per_pinned_mib if pinned else self.points_per_mib
        return (memory_mib + self.overhead_mib) * price

    def allow(self, shape: Shape) -> bool:
        """Whether one instance may be so large on the host, however empty that is."""
        memory_mib = shape.memory_mib + self.overhead_mib
        return shape.vcpus <= self.max_vcpus and memory_mib <= self.max_memory_mib


class Room(Struct, frozen=True, cache_hash=True):
    """Amounts are negative where a host has shrunk under its claims."""

    terms: Terms
    vcpus: int
    memory_points: int
    cards: tuple[CardUse, ...]
    """In the order of `Inventory.cards`."""

    def free_mib(self, *, pinned: bool) -> int:
        price = self.terms.points_per_pinned_mib if pinned else self.terms.points_per_mib
        return self.memory_points // price

    def copies_by_cpu(self, shape: Shape) -> int:
        return max(self.vcpus // shape.vcpus, 0) if shape.vcpus <= self.terms.max_vcpus else 0

    def copies_by_memory(self, shape: Shape) -> int:
        if shape.memory_mib + self.terms.overhead_mib > self.terms.max_memory_mib:
            return 0
        points = self.terms.points(shape.memory_mib, pinned=bool(shape.gpus))
        return max(self.memory_points // points, 0)

    def copies(self, shape: Shape) -> int:
        """How many instances of `shape` the CPUs and memory allow, whatever the cards do."""
        return min(self.copies_by_cpu(shape), self.copies_by_memory(shape))

    def after(self, shape: Shape, cards: tuple[CardUse, ...]) -> "Room":
        """The room once an instance of `shape` has come, and has left the cards as given."""
        points = self.terms.points(shape.memory_mib, pinned=bool(shape.gpus))
        return Room(self.terms, self.vcpus - shape.vcpus, self.memory_points - points, cards)


class Footprint(Struct, frozen=True):
    """What a claim takes of its host's room."""

    shape: Shape
    gpus: tuple[Vgpu, ...]


def room_left(inventory: Inventory, claims: Iterable[Claim]) -> Room:
    """What neither the claims nor anything foreign takes of a host."""
    terms, vcpus, points = _capacity(
        inventory.cpus, inventory.memory_mib, inventory.guest_overhead_mib
    )
    for domain in inventory.foreign_domains:
        vcpus -= domain.vcpus
        points -= terms.points(domain.memory_mib, pinned=domain.has_gpu)
    empty = [
        card_use(inventory.models[card.id], card.numa_node, not card.problem, ())
        for card, _ in inventory.cards
    ]
    cards = _cards_holding(empty, inventory, inventory.foreign_vgpus)
    return room_after(Room(terms, vcpus, points, cards), inventory, claims)


def room_after(room: Room, inventory: Inventory, claims: Iterable[Claim | Footprint]) -> Room:
    """What further claims leave of the room of a host with that inventory."""
    terms, vcpus, points = room.terms, room.vcpus, room.memory_points
    vgpus: list[Vgpu] = []
    for claim in claims:
        vcpus -= claim.shape.vcpus
        points -= terms.points(claim.shape.memory_mib, pinned=bool(claim.gpus))
        vgpus += claim.gpus
    return _shared_room(Room(terms, vcpus, points, _cards_holding(room.cards, inventory, vgpus)))


def _cards_holding(
    cards: Sequence[CardUse], inventory: Inventory, vgpus: Iterable[Vgpu]
) -> tuple[CardUse, ...]:
    added: defaultdict[int, list[Held]] = defaultdict(list)
    for vgpu in vgpus:
        if (index := inventory.card_indexes.get(vgpu.card)) is not None:
            added[index].append(held_on(cards[index].model, vgpu))
    fuller = list(cards)
    for index, more in added.items():
        card = cards[index]
        held = tuple(sorted((*card.held, *more)))
        fuller[index] = card_use(card.model, card.numa_node, card.healthy, held)
    return tuple(fuller)


@lru_cache(maxsize=1024)
def _capacity(cpus: Resource, memory: Resource, overhead_mib: int) -> tuple[Terms, int, int]:
    numerator, denominator = memory.ratio.as_integer_ratio()
    terms = Terms(
        all_vcpus=cpus.capacity,
        max_vcpus=cpus.usable,
        max_memory_mib=memory.usable,
        overhead_mib=overhead_mib,
        points_per_mib=denominator,
        points_per_pinned_mib=max(numerator, denominator),
    )
    return terms, cpus.capacity, memory.usable * numerator


@lru_cache(maxsize=1 << 12)
def _shared_room(room: Room) -> Room:
    """One object for all that are equal makes comparing them cheap."""
    return room
