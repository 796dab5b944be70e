"""Versions and ranges of them, as the `version` and `semver` constraints read them."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from moorage.domain.errors import Invalid, quoted

_WORDS = r"[0-9A-Za-z~-]+(?:\.[0-9A-Za-z~-]+)*"
_VERSION = re.compile(
    r"v?(?P<numbers>[0-9]{1,19}(?:\.[0-9]{1,19})*)"
    rf"(?:(?P<hyphen>-|(?=[A-Za-z~]))(?P<prerelease>{_WORDS}))?(?:\+{_WORDS})?"
)
_BOUND = re.compile(r"(~>|[<>!]=|[<>=])?\s*(.*)", re.DOTALL)


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    """As written: `~> 1.2` and `~> 1.2.0` are different ranges."""
    base: tuple[int, ...]
    """Without trailing zeros, so that 1.2 equals 1.2.0."""
    prerelease: tuple[tuple[bool, int, str], ...]

    @property
    def rank(self) -> "_Rank":
        return self.base, not self.prerelease, self.prerelease


_Rank = tuple[tuple[int, ...], bool, tuple[tuple[bool, int, str], ...]]

_RELATIONS: dict[str, Callable[[_Rank, _Rank], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "~>": operator.ge,
}


def compile_range(text: str, *, semver: bool) -> Callable[[str], bool]:
    """The test for a range such as `>= 1.0, < 2.0`. What is not a version is in no range."""
    bounds = [_parse_bound(part.strip(), semver) for part in text.split(",")]

    def contains(candidate: str) -> bool:
        version = _parse(candidate, semver)
        return version is not None and all(
            _RELATIONS[relation](version.rank, bound.rank)
            and (semver or _within_reach(version, relation, bound))
            for relation, bound in bounds
        )

    return contains


def _within_reach(version: _Version, relation: str, bound: _Version) -> bool:
    """What `version` asks beyond the order that `semver` goes by."""
    if relation in ("=", "!="):
        return True
    if version.prerelease and not (bound.prerelease and version.base == bound.base):
        return False
    if relation != "~>":
        return True
    if bound.prerelease and not version.prerelease:
        return False
    fixed = bound.numbers[:-1]
    return (version.numbers + (0,) * len(fixed))[: len(fixed)] == fixed


def _parse_bound(text: str, semver: bool) -> tuple[str, _Version]:
    match = _BOUND.fullmatch(text)
    bound = _parse(match[2], semver) if match else None
    if match is None or bound is None:
        raise Invalid(f"{quoted(text)} is not a bound on a version; write it as in >= 1.2, < 2")
    if semver and match[1] == "~>":
        raise Invalid("semver has no ~>; use the operator version, or give two bounds")
    return match[1] or "=", bound


def _parse(text: str, semver: bool) -> _Version | None:
    match = _VERSION.fullmatch(text)
    if match is None or (semver and match["hyphen"] == ""):
        return None
    base = numbers = tuple(map(int, match["numbers"].split(".")))
    while base and base[-1] == 0:
        base = base[:-1]
    words = match["prerelease"].split(".") if match["prerelease"] else ()
    return _Version(numbers, base, tuple(map(_word_rank, words)))


def _word_rank(word: str) -> tuple[bool, int, str]:
    """Numbers come before words, and among themselves the shorter comes first."""
    if word.isdigit():
        digits = word.lstrip("0")
        return False, len(digits), digits
    return True, 0, word
