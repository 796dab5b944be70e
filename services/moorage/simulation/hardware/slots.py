"""What lies where on a simulated card. Its arithmetic is its own, and not the planner's."""

from collections.abc import Iterable

from msgspec import Struct

from moorage.domain.gpus.cards import Profile


class SimPartition(Struct, frozen=True):
    id: int
    type_id: str
    """Each type has a profile of partition to itself."""
    start: int


def free_starts(wanted: Profile, there: Iterable[tuple[Profile, int]]) -> list[int]:
    taken = {slot for profile, start in there for slot in range(start, start + profile.size)}
    return [at for at in wanted.starts if taken.isdisjoint(range(at, at + wanted.size))]


def room_for(wanted: Profile, there: list[tuple[Profile, int]]) -> int:
    count = 0
    while starts := free_starts(wanted, there):
        there, count = [*there, (wanted, starts[0])], count + 1
    return count
