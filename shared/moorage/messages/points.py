"""Points in a cell's history."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from moorage.domain.errors import Invalid, quoted
from moorage.domain.times import CellTime
from moorage.messages.history import Entry
from moorage.messages.records import Record


class Instant(NamedTuple):
    """Just before the first record that is later than `time`."""

    time: datetime
    after: int = 0
    """The records up to this one came before, whatever a wrong clock has dated them."""


Point = int | Instant
"""A number stands for just after its record."""

Typed = int | datetime | timedelta
"""A point as a user gave it. A timedelta is how long ago."""

_AGO = re.compile(
    r"(\d{1,9}(?:\.\d+)?) ?(s|m|h|d|(?:sec|second|min|minute|hour|day)s?)(?: ago)?",
    re.ASCII | re.IGNORECASE,
)
_WHOLE_SECOND = re.compile(r"[T ]\d\d:\d\d:\d\d(?![.,])")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_AGO = timedelta(days=365_000)


def parse_point(text: str, *, is_end: bool = False) -> Typed:
    """A record's number, an ISO 8601 time (local, if it has no zone), or a time ago such as 10m.

    An end takes in the whole of its second, and so each record that is shown with that time.
    """
    text = text.strip()
    try:
        if re.fullmatch(r"[0-9]{1,18}", text):
            return int(text)
        if ago := _AGO.fullmatch(text):
            span = timedelta(seconds=float(ago[1]) * _UNIT_S[ago[2][0].lower()])
            if span > _LONGEST_AGO:
                raise OverflowError
            return span
        iso = re.sub(r" ?UTC$", "Z", text.upper())
        time = datetime.fromisoformat(iso).astimezone(UTC)
        return time.replace(microsecond=999_999) if is_end and _WHOLE_SECOND.search(iso) else time
    except (ValueError, OverflowError) as error:
        raise Invalid(
            f"{quoted(text)} is no point in history; give a record's number, a time such as "
            "2026-03-01T14:30Z, or how long ago, as in 10m"
        ) from error


def point_at(told: CellTime, typed: Typed) -> Point:
    """A time ago counts from the cell's time, and not from this machine's."""
    if isinstance(typed, int):
        return typed
    time = told.now - typed if isinstance(typed, timedelta) else typed
    return Instant(time, max((each.seq for each in told.settings if each.time <= time), default=0))


def is_beyond(record: Record | Entry, point: Point | None) -> bool:
    if point is None:
        return False
    if isinstance(point, int):
        return record.seq > point
    return record.seq > point.after and record.time > point.time


def is_past(seq: int, latest: datetime | None, point: Point) -> bool:
    """Has a cell that took `seq` records, the latest of that time, gone beyond the point?"""
    if isinstance(point, int):
        return seq > point
    return seq > point.after and latest is not None and latest > point.time


def show_time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
