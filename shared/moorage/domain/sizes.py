"""Sizes as people type and read them. Every unit is binary: GB means GiB."""

import re
from fractions import Fraction

from moorage.domain.errors import Invalid, quoted

MIB = 1024 * 1024

_SIZE = re.compile(r"\s*(-?(?:\d{1,20}(?:\.\d{1,20})?|\.\d{1,20}))\s*(b|[kmgtp]i?b?)\s*", re.I)
_UNIT_BYTES = {unit: 1024**power for power, unit in enumerate("bkmgtp")}


def parse_mib(text: str, field: str) -> int:
    require_no_plus(text, field)
    match = _SIZE.fullmatch(text)
    if match is None:
        # A comma marks thousands for some people, and a fraction for others.
        examples = "1.5GiB or 1024MiB, with no comma" if "," in text else "4GiB or 512MiB"
        raise Invalid(
            f"{field} {quoted(text)} is not a size: give a number and a unit, as in {examples}"
        )
    mib = Fraction(match[1]) * _UNIT_BYTES[match[2][0].casefold()] / MIB
    if mib <= 0:
        raise Invalid(f"{field} must be more than zero, not {text.strip()}")
    if mib.denominator != 1:
        raise Invalid(f"{field} {text.strip()} is not a whole number of MiB; try {-(-mib // 1)}MiB")
    return int(mib)


def require_no_plus(text: str, field: str) -> None:
    """Dropping the plus would give less than was meant."""
    if text.lstrip().startswith("+"):
        raise Invalid(
            f"{field} {quoted(text)} has nothing to add to; give the whole amount, with no plus"
        )


def show_mib(mib: int) -> str:
    """The size in its largest unit, rounded down to a tenth."""
    for unit, scale in (("TiB", 1024**2), ("GiB", 1024)):
        if mib >= scale:
            whole, tenths = divmod(mib * 10 // scale, 10)
            return f"{whole}.{tenths} {unit}" if tenths else f"{whole} {unit}"
    return f"{mib} MiB"
