"""The two ways in which a host can keep an operation waiting."""

from typing import Literal

from msgspec import Struct


class Holdup(Struct, frozen=True):
    kind: Literal["busy", "stuck"]
    """`busy`: the machine keeps refusing the call, and nothing is in flight. `stuck`: it has
    accepted one, which has not returned and may still take effect."""
    cause: str
