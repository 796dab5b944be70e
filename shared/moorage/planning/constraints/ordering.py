"""How `<`, `<=`, `>` and `>=` order two attributes: as integers, else as floats, else as text.

What counts as a number is what Go parses, since operators bring their constraints from Nomad.
Python would also take spaces around a number, and the digits of other scripts.

The versions that agents report are the exception, and are ordered as versions.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from moorage.domain.names import natural_order

_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,19})")
_NOT_FINITE = re.compile(r"[+-]?inf(?:inity)?|nan", re.IGNORECASE | re.ASCII)
_DECIMAL = re.compile(r"[0-9_.eE+-]+")
_HEX_DIGITS = r"[0-9a-f]+(?:_[0-9a-f]+)*"
_HEXADECIMAL = re.compile(
    rf"[+-]?0x(?:_?{_HEX_DIGITS}(?:\.(?:{_HEX_DIGITS})?)?|\.{_HEX_DIGITS})"
    r"p[+-]?[0-9]+(?:_[0-9]+)*",
    re.IGNORECASE | re.ASCII,
)
_VERSION_ATTRIBUTE = re.compile(
    r"attr\.(?:gpu\.driver|kernel|os|libvirt|qemu|plugins\.host_volume\..+)\.version"
)
_VERSION = re.compile(
    r"v?([0-9]{1,19}(?:\.[0-9]{1,19})*)((?:[-+~_.]?[0-9a-z]\S*|\+)?)", re.I | re.A
)
_PRERELEASE = re.compile(r"~|[-_.]?(?:alpha|beta|dev|pre|rc)(?![a-z])", re.IGNORECASE)


def compile_order(relation: Callable[[Any, Any], bool], right: str) -> Callable[[str], bool]:
    right_integer, right_float = _integer(right), _float(right)

    def holds(left: str) -> bool:
        if right_integer is not None and (left_integer := _integer(left)) is not None:
            return relation(left_integer, right_integer)
        if right_float is not None and (left_float := _float(left)) is not None:
            return relation(left_float, right_float)
        # The order of code points is that of their bytes in UTF-8.
        return relation(left, right)

    return holds


def compile_version_order(
    relation: Callable[[Any, Any], bool], right: str
) -> Callable[[str], bool]:
    right_rank, otherwise = _version_rank(right), compile_order(relation, right)

    def holds(left: str) -> bool:
        left_rank = _version_rank(left)
        return relation(left_rank, right_rank) if left_rank and right_rank else otherwise(left)

    return holds


def is_version_attribute(name: str) -> bool:
    return _VERSION_ATTRIBUTE.fullmatch(name) is not None


def is_version(text: str) -> bool:
    return _version_rank(text) is not None


def _version_rank(text: str) -> tuple[list[int], bool, list[str]] | None:
    """SemVer would put a distribution's 6.8.0-45-generic before 6.8, as it does 6.8.0-rc1."""
    if not (match := _VERSION.fullmatch(text)):
        return None
    numbers = [int(each) for each in match[1].split(".")]
    while numbers and not numbers[-1]:
        numbers.pop()
    return numbers, not _PRERELEASE.match(match[2]), natural_order(match[2])


def _integer(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    if match is None:
        return None
    number = int(match[1] + match[2])
    return number if -(2**63) <= number < 2**63 else None


def _float(text: str) -> float | None:
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    try:
        if _DECIMAL.fullmatch(text):
            number = float(text)
        elif _HEXADECIMAL.fullmatch(text):
            number = float.fromhex(text.replace("_", ""))
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
