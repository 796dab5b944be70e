"""Python's cycle collector, tuned for a process that holds a cell."""

import gc

_ALLOCATIONS = 100_000


def collect_less_often() -> None:
    """A cell is many long-lived objects with next to no cycles. At the default of 700 allocations,
    looking through them again and again takes a third of the planner's time."""
    gc.set_threshold(_ALLOCATIONS)


def collect_hardly_ever() -> None:
    """For a run that ends with its input, and that nobody waits on meanwhile. On a production
    trace the collections find no garbage, and take 4% of the time."""
    gc.set_threshold(50 * _ALLOCATIONS)
