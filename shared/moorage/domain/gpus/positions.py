"""Runs of slots on a positioned card. A set of slots is an integer, with one bit for each."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from math import prod
from typing import NamedTuple

from moorage.domain.errors import Undecided

MAX_SLOTS = 256
_MOST_COMBINATIONS = 10_000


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


def fit_together(taken: int, runs: Iterable[Run]) -> bool:
    counts = tuple(sorted(Counter(runs).items()))
    if prod(count + 1 for _, count in counts) > _MOST_COMBINATIONS:
        raise Undecided(
            f"the planner gave up on fitting {len(counts)} profiles on one card; "
            "ask for fewer instances, or fewer profiles in each"
        )
    return _earliest_end(taken, counts) is not None


@lru_cache(maxsize=4 * _MOST_COMBINATIONS)
def _earliest_end(taken: int, counts: tuple[tuple[Run, int], ...]) -> int | None:
    """Of so many of each run, laid from the left. Whichever is last does best after the earliest
    end of the others."""
    ends = []
    for index, (run, count) in enumerate(counts):
        others = (*counts[:index], *[(run, count - 1)] * (count > 1), *counts[index + 1 :])
        if (end := _earliest_end(taken, others)) is None:
            return None
        free = (s for s in run.starts if s >= end and not taken & slots(s, run.size))
        ends += [start + run.size for start in islice(free, 1)]
    return min(ends, default=None) if counts else 0
