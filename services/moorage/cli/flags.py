"""Flags that several commands share, and the reading of their values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter, Token

from moorage.domain.errors import Invalid, quoted
from moorage.domain.sizes import require_no_plus

_DURATION = re.compile(r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)\s*(ms|s|m|h|d|)\s*", re.ASCII | re.IGNORECASE)
_WHOLE = re.compile(r"\s*(-?[0-9]{1,18})(?:\.0{1,2})?\s*")
"""Some people write a thousand as 1.000."""
_SIGNED = re.compile(r"\s*([+-])\s*([^\s+-].*)")
_UNIT_S = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}

WAITING = Group("Waiting", sort_key=2)


def parse_whole(text: str, field: str) -> int:
    require_no_plus(text, field)
    if not (match := _WHOLE.fullmatch(text)):
        raise Invalid(f"{field} must be a whole number of at most 18 digits, not {quoted(text)}")
    return int(match[1])


def parse_amount(text: str, field: str, parse: Callable[[str, str], int]) -> tuple[int, bool]:
    """An amount, and whether its sign says that it is to be added to the present one."""
    if signed := _SIGNED.fullmatch(text):
        return parse(signed[2], field) * (1 if signed[1] == "+" else -1), True
    return parse(text, field), False


def parse_pairs(texts: Sequence[str], flag: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise Invalid(f"{flag} takes KEY=VALUE, not {quoted(text)}")
        if pairs.setdefault(key, value) != value:
            raise Invalid(f"{flag} gives {quoted(key)} two values; keep one")
    return pairs


def _whole(_: type, tokens: Sequence[Token]) -> int:
    # cyclopts would round 2.5 to 2.
    return parse_whole(tokens[0].value, tokens[0].keyword or "the number")


def _seconds(_: type, tokens: Sequence[Token]) -> float:
    return _duration(tokens[0], or_zero=False)


def _seconds_or_zero(_: type, tokens: Sequence[Token]) -> float:
    return _duration(tokens[0], or_zero=True)


def _duration(token: Token, *, or_zero: bool) -> float:
    return parse_duration(token.value, token.keyword or "the time", or_zero=or_zero)


def parse_duration(text: str, flag: str, *, or_zero: bool = False) -> float:
    match = _DURATION.fullmatch(text)
    if match is None or not (or_zero or float(match[1])):
        least = "zero or more" if or_zero else "more than zero"
        raise Invalid(f"{flag} must be {least}, as in 90, 30s or 5m, not {quoted(text)}")
    return float(match[1]) * _UNIT_S[match[2].lower()]


Whole = Annotated[int, Parameter(converter=_whole, metavar="N")]
Size = Annotated[str, Parameter(allow_leading_hyphen=True, metavar="SIZE")]
Duration = Annotated[str, Parameter(allow_leading_hyphen=True, metavar="TIME")]
Amount = Annotated[str, Parameter(allow_leading_hyphen=True, metavar="N")]
File = Annotated[Path, Parameter(metavar="FILE", allow_leading_hyphen=True)]
Switch = Annotated[bool, Parameter(show_default=False)]
Repeated = Annotated[tuple[str, ...], Parameter(show_default=False)]
Pairs = Annotated[Repeated, Parameter(metavar="KEY=VALUE")]
AllProjects = Annotated[Switch, Parameter(help="Of every project that you may see.")]
_Wait = Annotated[
    float | None,
    Parameter(converter=_seconds, allow_leading_hyphen=True, group=WAITING, metavar="TIME"),
]
Timeout = Annotated[_Wait, Parameter(help="Give up after this long, as in 90, 30s or 5m.")]
Grace = Annotated[
    float | None,
    Parameter(
        converter=_seconds_or_zero,
        allow_leading_hyphen=True,
        metavar="TIME",
        help="How long a guest gets to shut down before its power is cut, as in 30s or 20m. "
        "By default its host says: 5m, unless the agent's file has another.",
    ),
]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    Parameter(env_var="MOORAGE_LOG_LEVEL", metavar="LEVEL", help="What to log to standard error."),
]


@Parameter(name="*", group=WAITING)
@dataclass(frozen=True, kw_only=True)
class Change:
    no_wait: Switch = False
    """Return once it is recorded, without waiting for the hosts."""
    timeout: Timeout = None
    busy_timeout: Annotated[_Wait, Parameter(env_var="MOORAGE_BUSY_TIMEOUT")] = None
    """How long to resubmit it while it is not accepted, as during a move."""
    result_timeout: Annotated[_Wait, Parameter(env_var="MOORAGE_RESULT_TIMEOUT")] = None
    """How long to wait for the hosts once it is recorded."""
    request_id: Annotated[str | None, Parameter(metavar="ID")] = None
    """A rerun with the same id does nothing twice."""


WAIT = Change()
