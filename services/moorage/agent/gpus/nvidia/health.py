"""The faults that only NVML tells. A card that has one takes nothing new, and serves its claims."""

from collections.abc import Iterable

from moorage.agent.gpus.nvidia.nvml import CardFacts

# A guest's own program causes these, by NVIDIA's catalogue of Xids and its device plugin.
_OF_APPLICATIONS = frozenset({13, 31, 43, 45, 68, 109})


def fatal_xid(heard: Iterable[int]) -> int | None:
    return min(set(heard) - _OF_APPLICATIONS, default=None)


def health_problem(facts: CardFacts | None, xid: int | None) -> str:
    """It names no count, since each change of a problem is a record."""
    if xid is not None:
        return f"its driver reported Xid {xid}; read the kernel's log, and reboot the host"
    if facts and facts.ecc_errors:
        return "its memory has had uncorrectable ECC errors; reset the card, or reboot the host"
    return ""
