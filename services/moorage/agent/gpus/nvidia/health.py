"""The faults that only NVML tells. A card that has one takes nothing new, and serves its claims."""

from collections.abc import Iterable

from moorage.agent.gpus.discovery import Seen
from moorage.agent.gpus.memory import GpuMemory

# A guest's own program causes these, by NVIDIA's catalogue of Xids and its device plugin.
_OF_APPLICATIONS = frozenset({13, 31, 43, 45, 68, 109})
_ECC = "its memory has had uncorrectable ECC errors; reset the card, or reboot the host"


def fatal_xid(heard: Iterable[int]) -> int | None:
    return min(set(heard) - _OF_APPLICATIONS, default=None)


def health_problem(seen: Seen, xid: int | None, memory: GpuMemory) -> str:
    """It names no count, since each change of a problem is a record."""
    if xid is not None:
        return f"its driver reported Xid {xid}; read the kernel's log, and reboot the host"
    if seen.is_broken:
        return f"{seen.failure}; read the kernel's log"
    if seen.facts:
        return _ECC * bool(seen.facts.ecc_errors)
    cards = (card for each in memory.card_sets for card in each.cards if card.id == seen.card.id)
    return _ECC * bool(seen.failure and any(card.problem == _ECC for card in cards))
