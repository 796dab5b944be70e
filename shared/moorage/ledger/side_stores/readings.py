"""Reading the meter at any point of a history, whether that is a cell's or an export's."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import datetime

from moorage.domain.errors import Invalid, NotFound
from moorage.domain.times import CellTime
from moorage.messages.checkpoints import CheckpointHeader, PartName
from moorage.messages.points import (
    Instant,
    Point,
    is_beyond,
    is_past,
    parse_point,
    point_at,
    show_time,
)
from moorage.messages.records import Compacted, Record, UnreadableLedger
from moorage.messages.usage import ListUsage
from moorage.state.history.checkpoint_parts import unpack, unpack_usage
from moorage.state.history.moments import Moment
from moorage.state.sharing.metering import Meter, Reading
from moorage.state.sharing.usage import Period

Headers = Sequence[CheckpointHeader]

_MOST_KEPT = 8
_MOST_ANSWERED = 64


class Readings:
    """Only a base stores a reading. Those at other checkpoints are kept once they are made."""

    def __init__(
        self,
        records: Callable[[int], AsyncIterator[Record]],
        part: Callable[[CheckpointHeader, PartName], Awaitable[bytes]],
    ) -> None:
        self._records = records
        self._part = part
        self._kept: dict[str, Reading] = {}
        """By the id of a checkpoint's record, the last used last."""
        self._answered: dict[Point | None, tuple[Reading, int]] = {}
        """Charts ask for the same points again and again, whoever looks at them."""
        self._last: Meter | None = None

    async def period(
        self, headers: Headers, query: ListUsage, time: CellTime, *, is_live: bool
    ) -> Period:
        """A live cell's use goes on after its last record. A file says nothing of that time."""
        since = 0 if query.since is None else point_at(time, parse_point(query.since))
        until = None if query.until is None else point_at(time, parse_point(query.until))
        now = time.now if is_live else None
        start, started = await self._at(headers, since, now)
        end, ended = await self._at(headers, until, now)
        is_reversed = started > ended
        if isinstance(since, Instant) and isinstance(until, Instant):
            is_reversed = since.time > until.time
        if is_reversed:
            raise Invalid(f"since ({query.since}) lies after until ({query.until}); swap them")
        return Period(start, end)

    async def meter_at(self, headers: Headers, point: Point | None) -> Meter:
        """One that has taken the records up to a point, which must not be compacted."""
        meter, _ = await self._seek(headers, point)
        return meter

    async def _at(
        self, headers: Headers, point: Point | None, now: datetime | None
    ) -> tuple[Reading, int]:
        """With the last record before the point."""
        base = headers[0] if headers and headers[0].is_base else None
        if base and point is not None and is_past(base.seq, base.latest, point):
            began = (await self._of_base(base)).began
            if began and (point.time <= began if isinstance(point, Instant) else point == 0):
                return Reading(), 0
            raise _before_the_base(base, has_totals=began is not None)
        if answered := self._answered.get(point):
            return answered
        meter, next_time = await self._seek(headers, point)
        self._last = meter
        seq, known_until = meter.moment.cell.seq, next_time or now
        if isinstance(point, int):
            if seq < point:
                raise NotFound(f"there is no record {point}: the last is {seq}")
            return meter.read(), seq
        answer = meter.read(min(point.time, known_until) if point and known_until else now), seq
        if next_time:  # No record can come before the point any more.
            self._answered = dict([*self._answered.items(), (point, answer)][-_MOST_ANSWERED:])
        return answer

    async def _seek(self, headers: Headers, point: Point | None) -> tuple[Meter, datetime | None]:
        """With the time of the first record beyond the point, if there is one."""
        behind = [h for h in headers if point is None or not is_past(h.seq, h.latest, point)]
        last, self._last = self._last, None
        if last and point is not None and is_past(last.moment.cell.seq, last.moment.latest, point):
            last = None
        meter = await self._nearest(behind, last)
        if meter.moment.cell.seq == point:
            return meter, None
        async for record in self._records(meter.moment.cell.seq):
            if is_beyond(record, point):
                return meter, record.time
            meter.take(record)
            if behind and record.id == behind[-1].id:
                self._keep(record.id, meter.read())
            if record.seq == point:
                break
        return meter, None

    async def _nearest(self, headers: Headers, at_hand: Meter | None) -> Meter:
        for header in reversed(headers):
            if at_hand and at_hand.moment.cell.seq >= header.seq:
                return at_hand
            if header.is_base:
                return await self._meter(header, await self._of_base(header))
            if reading := self._kept.get(header.id):
                self._keep(header.id, reading)
                with contextlib.suppress(NotFound, UnreadableLedger):  # An earlier one serves.
                    return await self._meter(header, reading)
        return at_hand or Meter(Moment(), Reading())

    async def _meter(self, header: CheckpointHeader, reading: Reading) -> Meter:
        cell = await asyncio.to_thread(unpack, header, await self._part(header, header.whole_state))
        return Meter(Moment(cell, header.time, header.latest), reading)

    async def _of_base(self, base: CheckpointHeader) -> Reading:
        """A checkpoint that stands in for a lost base has no totals."""
        return unpack_usage(await self._part(base, "usage")) if "usage" in base.parts else Reading()

    def _keep(self, id: str, reading: Reading) -> None:
        self._kept.pop(id, None)
        self._kept[id] = reading
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]


def _before_the_base(base: CheckpointHeader, *, has_totals: bool) -> Compacted:
    kept = "only their total use is kept" if has_totals else "their total use is lost"
    return Compacted(
        f"the records up to {base.seq}, of {show_time(base.latest)}, are compacted, and {kept}; "
        f"give --since {base.seq} or a later point, or read their archive with --from",
        first=base.seq + 1,
    )
