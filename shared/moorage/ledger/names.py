"""The streams and subjects that a cell has beside its ledger. Only services use them."""

from moorage.bus.connection import Bus


def checkpoint_stream(bus: Bus) -> str:
    return f"MOORAGE_CHECKPOINTS_{bus.subjects.cell}"


def checkpoint_subject(bus: Bus, name: str) -> str:
    return f"moorage.{bus.subjects.cell}.checkpoints.{name}"


def refusal_stream(bus: Bus) -> str:
    return f"MOORAGE_REFUSALS_{bus.subjects.cell}"


def bucket_stream(bucket: str) -> str:
    """The stream in which NATS keeps an object store."""
    return f"OBJ_{bucket}"


def user_data_stream(bus: Bus) -> str:
    return bucket_stream(bus.subjects.cloud_init_bucket)


def cut_subjects(bus: Bus, id: str) -> dict[str, str]:
    """By the stream that has it once the cut has ended. Nothing is ever sent to these."""
    streams = checkpoint_stream(bus), refusal_stream(bus), user_data_stream(bus)
    return {name: f"moorage.{bus.subjects.cell}.cut.{n}.{id}" for n, name in enumerate(streams)}
