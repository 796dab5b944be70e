"""Workloads: one request to create instances a line, as JSON. A bad line spoils no other."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from moorage.domain.errors import Invalid, MoorageError
from moorage.messages.codec import decode, explain
from moorage.messages.commands import CreateInstances

T = TypeVar("T")

MAX_SECONDS = 10**10
"""Unix times fit, and an end is still a date that Python can hold."""

_TIMES = ("at_s", "runs_s")
_NAMING = ("name", "count", "first")


class Job(NamedTuple):
    """Times are decimal, so that a job from 0.1 s that runs 0.2 s ends exactly at 0.3 s."""

    line: int
    at_s: Decimal
    runs_s: Decimal
    command: CreateInstances


class BadJob(NamedTuple):
    line: int
    at_s: Decimal
    """If the line's own time is wrong, that of the line before."""
    names: list[str]
    """Those of its members, as far as they can be made out."""
    error: Invalid


class _Arrival(Struct):
    at_s: float


class _Duration(Struct):
    runs_s: float


def read_requests(workload: str) -> Iterator[tuple[int, CreateInstances | Invalid]]:
    """A workload with no times. Each request, or what is wrong with it, has its line's number."""
    for number, line in _lines(workload):
        try:
            fields = decode(line, dict[str, object])
            if timed := next((field for field in _TIMES if field in fields), None):
                raise Invalid(f"a plan has no clock; remove {timed}, or use `moorage simulate`")
            yield number, _convert(fields, CreateInstances)
        except Invalid as error:
            yield number, error


def read_jobs(workload: str) -> Iterator[Job | BadJob]:
    """A workload whose requests have `at_s` and `runs_s`. The jobs' times never go back."""
    latest_s, latest_line = Decimal(0), 0
    for number, line in _lines(workload):
        fields: dict[str, object] = {}
        try:
            fields = decode(line, dict[str, object])
            at_s = _seconds(_convert(fields, _Arrival).at_s, "at_s")
            if at_s < latest_s:
                raise Invalid(
                    f"at_s {at_s:f} is before the {latest_s:f} of line {latest_line}; "
                    "sort the workload by at_s"
                )
            latest_s, latest_line = at_s, number
            runs_s = _seconds(_convert(fields, _Duration).runs_s, "runs_s")
            request = {key: value for key, value in fields.items() if key not in _TIMES}
            yield Job(number, at_s, runs_s, _convert(request, CreateInstances))
        except Invalid as error:
            yield BadJob(number, latest_s, _names_in(fields), error)


def at_line(number: int, error: MoorageError) -> MoorageError:
    error.message = f"line {number}: {error.message}"
    error.detail["line"] = number
    return error


def _lines(workload: str) -> Iterator[tuple[int, bytes]]:
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    for number, line in enumerate(workload.split("\n"), 1):
        if line.strip():
            yield number, line.encode()


def _convert(fields: dict[str, object], kind: type[T]) -> T:
    """As in a fleet file, 2.0 and "2" are whole numbers."""
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(explain(error, kind)) from error


def _seconds(value: float, field: str) -> Decimal:
    if not 0 <= value <= MAX_SECONDS:
        raise Invalid(f"{field} must be from 0 to {MAX_SECONDS:,} seconds, not {value:.15g}")
    return Decimal(repr(value)).normalize()


def _names_in(fields: dict[str, object]) -> list[str]:
    naming = {key: fields[key] for key in _NAMING if key in fields}
    try:
        return _convert(naming | {"vcpus": 1, "memory_mib": 1}, CreateInstances).names
    except Invalid:
        name = fields.get("name")
        return [name] if isinstance(name, str) else []
