"""What `moorage simulate` tells. These are its JSON lines too."""

from decimal import Decimal

from msgspec import Struct

from moorage.domain.errors import MoorageError
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.messages.codec import decode, encode_error
from moorage.messages.replies import PlacedGpu


class _Line(Struct, frozen=True, tag_field="event", tag=str.lower, omit_defaults=True):
    at_s: float


class _Placed(_Line, frozen=True):
    instance: str
    host: str
    gpus: tuple[PlacedGpu, ...]
    project: str = DEFAULT_PROJECT


class Started(_Placed, frozen=True):
    pass


class Moved(_Placed, frozen=True, rename={"taker": "for"}):
    taker: str | None = None
    for_project: str = DEFAULT_PROJECT


class Queued(_Line, frozen=True):
    instance: str
    project: str = DEFAULT_PROJECT


class Evicted(_Line, frozen=True, rename={"taker": "for"}):
    instance: str
    taker: str
    project: str = DEFAULT_PROJECT
    for_project: str = DEFAULT_PROJECT


class Ended(_Line, frozen=True):
    instance: str
    project: str = DEFAULT_PROJECT


class Refused(_Line, frozen=True):
    instance: str | None
    """None for a line of the workload in which no name can be made out."""
    error: dict[str, object]
    project: str = DEFAULT_PROJECT


Line = Queued | Started | Moved | Evicted | Ended | Refused


def as_number(seconds: Decimal) -> float:
    """A whole time is written with no fraction, as workloads write it."""
    return int(seconds) if seconds % 1 == 0 else float(seconds)


def as_on_the_wire(error: MoorageError) -> dict[str, object]:
    return decode(encode_error(error), dict[str, dict[str, object]])["error"]
