"""How a mistake is patched into the product, and what must catch it."""

from collections.abc import Callable
from dataclasses import dataclass
from unittest.mock import patch

BUGS = []


@dataclass(frozen=True)
class Bug:
    plant: Callable
    rule: str
    """The checker that must catch it."""
    faults: tuple
    commands: tuple
    """With only these, it shows within a few seeds."""
    first_seed: int


def caught_as(rule, faults=(), commands=(), first_seed=0):
    return lambda plant: BUGS.append(Bug(plant, rule, faults, commands, first_seed))


def changing(row, **fields):
    """A row of a table is frozen."""
    return patch.dict(vars(row), fields)
