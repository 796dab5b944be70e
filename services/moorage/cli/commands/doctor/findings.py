"""What a check found."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from moorage.messages.checkups import Sample

Level = Literal["ok", "unknown", "warning", "error"]


class Finding(Struct, frozen=True):
    level: Level
    check: str
    message: str
    cure: str = ""
    """For `unknown`, how to find out."""


def sampled(level: Level, check: str, sample: Sample, how: str, cure: str) -> Iterator[Finding]:
    if sample.count:
        more = ["..."] * (sample.count > len(sample.first))
        message = f"{sample.count:,} {how}: {'; '.join([*sample.first, *more])}"
        yield Finding(level, check, message, cure)
