"""The mix of GPU shapes that a cell has seen, which the planner keeps room for."""

from collections import Counter

from msgspec import Struct

from moorage.domain.guests.specs import Shape

_COMMONEST = 60
_REMEMBERED = 1000
_LONGEST_INTERVAL = 8192
_TOLERATED_DRIFT_PERCENT = 5

Counts = tuple[tuple[Shape, int], ...]


class Mix(Struct, frozen=True, cache_hash=True):
    weights: Counts = ()


class SavedDemand(Struct, frozen=True):
    mix: Mix
    counts: Counts
    """Their order settles ties."""
    placed: int
    review_at: int


class Demand:
    """Counts placements. A new mix makes the planner score every host again, so the mix is
    reviewed only each time that they double, and kept unless demand has drifted from it."""

    def __init__(self) -> None:
        self.mix = Mix()
        self._counts: Counter[Shape] = Counter()
        self._placed = 0
        self._review_at = 1

    @property
    def shapes(self) -> list[Shape]:
        """The commonest as of now, which the mix may not have caught up with."""
        return [shape for shape, _ in self._counts.most_common(_COMMONEST)]

    def count(self, shape: Shape, members: int) -> None:
        if not shape.gpus:
            return
        self._counts[shape] += members
        self._placed += members
        if self._placed >= self._review_at:
            self._review_at = self._placed + min(self._placed, _LONGEST_INTERVAL)
            self._counts = Counter(dict(self._counts.most_common(_REMEMBERED)))
            commonest = tuple(self._counts.most_common(_COMMONEST))
            if _has_drifted(dict(self.mix.weights), dict(commonest)):
                self.mix = Mix(commonest)

    def dump(self) -> SavedDemand:
        return SavedDemand(self.mix, tuple(self._counts.items()), self._placed, self._review_at)

    def load(self, saved: SavedDemand) -> None:
        self.mix, self._counts = saved.mix, Counter(dict(saved.counts))
        self._placed, self._review_at = saved.placed, saved.review_at


def _has_drifted(old: dict[Shape, int], new: dict[Shape, int]) -> bool:
    """Whether there are more shapes, or more than the tolerated share has gone to other shapes."""
    old_total, new_total = sum(old.values()), sum(new.values())
    gained = sum(max(new[shape] * old_total - old.get(shape, 0) * new_total, 0) for shape in new)
    return len(new) > len(old) or 100 * gained > _TOLERATED_DRIFT_PERCENT * old_total * new_total
