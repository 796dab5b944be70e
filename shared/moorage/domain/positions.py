"""Runs of slots on a positioned card. A set of slots is an integer, with one bit for each."""

from functools import lru_cache
from typing import NamedTuple

from moorage.domain.errors import Undecided

MAX_SLOTS = 256
_MOST_WAYS_AT_ONCE = 2000


class Run(NamedTuple):
    """What a profile takes."""

    size: int
    starts: tuple[int, ...]
    """Ascending."""


def slots(start: int, size: int) -> int:
    return ((1 << min(size, MAX_SLOTS)) - 1) << start


@lru_cache(maxsize=1 << 14)
def side_by_side(taken: int, run: Run) -> int:
    """How many of the run fit. For runs of one size, taking the first free start is best."""
    count = 0
    for start in run.starts:
        if not taken & slots(start, run.size):
            taken, count = taken | slots(start, run.size), count + 1
    return count


@lru_cache(maxsize=1 << 14)
def fit_together(taken: int, runs: tuple[Run, ...]) -> bool:
    """Lays them from the left in every order. Of the orders that leave the same runs to lay, only
    the one that ends first matters."""
    ends = {runs: 0}
    for _ in runs:
        later: dict[tuple[Run, ...], int] = {}
        for left, end in ends.items():
            for run in dict.fromkeys(left):
                free = (s for s in run.starts if s >= end and not taken & slots(s, run.size))
                if (start := next(free, None)) is not None:
                    index = left.index(run)
                    rest = left[:index] + left[index + 1 :]
                    later[rest] = min(later.get(rest, MAX_SLOTS), start + run.size)
        if len(ends := later) > _MOST_WAYS_AT_ONCE:
            raise Undecided(
                f"the planner gave up on fitting {len(set(runs))} profiles on one card; "
                "ask for fewer instances, or fewer profiles in each"
            )
    return bool(ends)
