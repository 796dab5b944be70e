"""Real mistakes, each patched into the product to show that a checker catches it."""

from tests.simulator.bugs import (
    agents,
    clocks,
    copies,
    decisions,
    guests,
    hardware,
    ledger,
    lies,
    partitions,
    resuming,
    room,
    sharing,
)
from tests.simulator.bugs.planting import BUGS

__all__ = [
    "BUGS",
    "agents",
    "clocks",
    "copies",
    "decisions",
    "guests",
    "hardware",
    "ledger",
    "lies",
    "partitions",
    "resuming",
    "room",
    "sharing",
]
