"""Getting to a point of history from the nearest checkpoint, and past what is of no interest."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence

from moorage.domain.errors import Invalid, NotFound
from moorage.domain.times import TimeSetting
from moorage.messages.checkpoints import CheckpointHeader
from moorage.messages.points import Point, is_beyond, is_past
from moorage.messages.records import Compacted, Record, UnreadableLedger
from moorage.replay.source import Source
from moorage.state.cell import Cell
from moorage.state.fold import SETS_THE_TIME, fold
from moorage.state.history.checkpoint_parts import unpack
from moorage.state.history.moments import Moment

Headers = Sequence[CheckpointHeader]


async def headers_of(source: Source) -> Headers:
    return [each.header for each in await source.checkpoints()]


def base_in(headers: Headers) -> CheckpointHeader | None:
    return headers[0] if headers and headers[0].is_base else None


def start_in(headers: Headers) -> int:
    """The last record that is compacted, or 0."""
    return base.seq if (base := base_in(headers)) else 0


def not_before_start(headers: Headers, point: Point | None) -> Point:
    """The point, or the start of history if that is later."""
    base = base_in(headers)
    if point is None or (base and is_past(base.seq, base.latest, point)):
        return start_in(headers)
    return point


async def load(source: Source, header: CheckpointHeader, *, remembering: bool = False) -> Moment:
    """With `remembering`, it is fit for a service."""
    state = await source.checkpoint_part(header, header.whole_state if remembering else "state")
    requests = await source.checkpoint_part(header, "requests") if remembering else None
    cell = await asyncio.to_thread(unpack, header, state, requests)
    return Moment(cell, header.time, header.latest)


async def beginning(source: Source, *, remembering: bool = False) -> Moment:
    """The state before the first record that the source has."""
    base = base_in(await headers_of(source))
    return await load(source, base, remembering=remembering) if base else Moment()


async def time_settings_of(source: Source) -> tuple[TimeSetting, ...]:
    """For a source with no supervisor to tell them. It stops at damage, since a point may lie
    before that."""
    start = (await beginning(source)).cell
    settings = list(start.time_settings)
    with contextlib.suppress(Invalid, UnreadableLedger):
        async for record in source.records(start.seq):
            events = (event for decision in record.decisions for event in decision.events)
            if any(isinstance(event, SETS_THE_TIME) for event in events):
                settings.append(TimeSetting(record.seq, record.time))
    return tuple(settings)


async def nearest(
    source: Source, headers: Headers, point: Point | None, at_hand: Moment | None = None
) -> Moment:
    """The latest state that is not past the point: a checkpoint's, or the one at hand."""
    if at_hand and point is not None and is_past(at_hand.cell.seq, at_hand.latest, point):
        at_hand = None
    for header in reversed(headers):
        if at_hand and at_hand.cell.seq >= header.seq:
            return at_hand
        if point is None or not is_past(header.seq, header.latest, point):
            try:
                return await load(source, header)
            except (NotFound, UnreadableLedger):  # An earlier one serves, but for the base.
                if header.is_base:
                    raise
    if start := start_in(headers):
        raise Compacted.before(start + 1)
    return at_hand or Moment()


async def advance(source: Source, moment: Moment, point: Point | None) -> Moment:
    """Fold up to the point, or to the end."""
    if point == moment.cell.seq:
        return moment
    async for record in source.records(moment.cell.seq):
        if is_beyond(record, point):
            return moment
        take(moment.cell, record)
        moment.date(record)
        if record.seq == point:
            return moment
    if isinstance(point, int):
        raise NotFound(f"there is no record {point}: the last is {moment.cell.seq}")
    return moment


async def stretches(
    source: Source,
    about: str | None,
    since: Point | None = None,
    until: Point | None = None,
    seen: Collection[int] = (),
) -> AsyncIterator[tuple[Moment, int | None]]:
    """The state before each stretch that must be read, and its last record; None is the end.

    A stretch is left out if its checkpoint's index shows that nothing in it is `about` that word,
    unless it starts at or holds a record in `seen`.
    """
    listed = await source.checkpoints(about)
    headers = [each.header for each in listed]
    since = not_before_start(headers, since)
    wanted: list[tuple[int, int | None]] = []

    def want(after: int, last: int | None) -> None:
        wanted.append((wanted.pop()[0] if wanted and wanted[-1][1] == after else after, last))

    after = start_in(headers)
    for each in listed[bool(after) :]:
        header = each.header
        is_of_interest = (
            each.may_concern
            or header.since > after
            or any(after <= seq < header.seq for seq in seen)
        )
        if is_of_interest and is_past(header.seq, header.latest, since):
            want(after, header.seq)
        if until is not None and is_past(header.seq, header.latest, until):
            break
        after = header.seq
    else:
        want(after, None)
    for after, last in wanted:
        yield await advance(source, await nearest(source, headers, after), after), last


async def up_to(records: AsyncIterator[Record], last: int | None) -> AsyncIterator[Record]:
    async for record in records:
        yield record
        if record.seq == last:
            return


def take(cell: Cell, record: Record, *, remembering: bool = False) -> None:
    """Fold a record that may come from anywhere."""
    try:
        fold(cell, record, remembering=remembering)
    except (LookupError, ValueError) as error:
        raise unfoldable(record, error) from error


def unfoldable(record: Record, error: Exception) -> UnreadableLedger:
    return UnreadableLedger(
        f"record {record.seq} speaks of something that the records before it do not hold ({error})",
        seq=record.seq,
    )


def require_reached(cell: Cell, point: Point | None) -> None:
    if not cell.seq:
        raise NotFound("the ledger has no record up to that point")
    if isinstance(point, int) and cell.seq < point:
        raise NotFound(f"there is no record {point}: the last is {cell.seq}")
