"""What a check found."""

from typing import Literal

from msgspec import Struct

Level = Literal["ok", "unknown", "warning", "error"]


class Finding(Struct, frozen=True):
    level: Level
    check: str
    message: str
    cure: str = ""
    """For `unknown`, how to find out."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
