"""What moves cost, as one number in which each consideration outweighs all that follow it."""

from collections.abc import Iterable
from itertools import accumulate

Cost = int
Floors = tuple[Cost, ...]
"""By their number, the least that it costs to seat members on a host."""

NEVER = 1 << 200
MOVE = 1 << 160
COLD = 1 << 140
OTHER_HOST = 1 << 120
OLDER_DRIVER = 1 << 100
RESTART = 1 << 80
"""Below this are the MiB that are copied."""


def whole_moves(cost: Cost) -> Cost:
    return cost - cost % MOVE


def least_to_free(missing: int, amounts: Iterable[int], costs: Iterable[Cost]) -> Cost:
    """No fewer can go than of the largest amounts, and those cost no less than the cheapest."""
    freed = accumulate(sorted(amounts, reverse=True), initial=0)
    fewest = next((count for count, amount in enumerate(freed) if amount >= missing), None)
    return NEVER if fewest is None else sum(sorted(costs)[:fewest])
