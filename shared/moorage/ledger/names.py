"""The stream and subjects of a cell's checkpoints and cuts. Only services use them."""

from moorage.bus.connection import Bus


def checkpoint_stream(bus: Bus) -> str:
    return f"MOORAGE_CHECKPOINTS_{bus.subjects.cell}"


def checkpoint_subject(bus: Bus, name: str) -> str:
    return f"moorage.{bus.subjects.cell}.checkpoints.{name}"


def cut_subject(bus: Bus, id: str) -> str:
    """Nothing is sent there. Which stream has it tells whether a compaction may still cut."""
    return f"moorage.{bus.subjects.cell}.cut.{id}"
