"""How `<`, `<=`, `>` and `>=` order two attributes: as integers, else as floats, else as text.

What counts as a number is what Go parses, since operators bring their constraints from Nomad.
Python would also take spaces around a number, and the digits of other scripts.
"""

import math
import re
from collections.abc import Callable
from typing import Any

_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,19})")
_NOT_FINITE = re.compile(r"[+-]?inf(?:inity)?|nan", re.IGNORECASE | re.ASCII)
_DECIMAL = re.compile(r"[0-9_.eE+-]+")
_HEX_DIGITS = r"[0-9a-f]+(?:_[0-9a-f]+)*"
_HEXADECIMAL = re.compile(
    rf"[+-]?0x(?:_?{_HEX_DIGITS}(?:\.(?:{_HEX_DIGITS})?)?|\.{_HEX_DIGITS})"
    r"p[+-]?[0-9]+(?:_[0-9]+)*",
    re.IGNORECASE | re.ASCII,
)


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
