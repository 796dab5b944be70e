"""History as server-sent events. A message is a whole record, so resuming is exact."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from msgspec import Struct

from moorage.domain.errors import MoorageError
from moorage.messages.codec import encode, encode_error
from moorage.messages.history import Entry
from moorage.messages.records import Record
from moorage.replay.entries import Selection, narrate
from moorage.state.cell import Cell

_CHECK_S = 0.5
_QUIET_S = 15


class EventsQuery(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    since: str = "0"
    """A record's number or a time, after which it starts."""
    follow: bool = True
    """Go on with new records, once the stored ones are sent."""
    project: str | None = None
    instance: str | None = None
    host: str | None = None
    volume: str | None = None
    request_id: str | None = None
    kind: tuple[str, ...] = ()
    """Any of these: an event's tag, or its part before the dot."""

    @property
    def selection(self) -> Selection:
        return Selection(
            project=self.project,
            instance=self.instance,
            host=self.host,
            volume=self.volume,
            request_id=self.request_id,
            kinds=self.kind,
        )


class Happened(Struct, frozen=True):
    """The events of one record."""

    seq: int
    events: list[Entry]


async def narrated(
    cell: Cell, records: AsyncIterator[Record], selection: Selection
) -> AsyncIterator[list[Entry]]:
    async for record in records:
        if found := narrate(cell, record, selection):
            yield found


async def messages(
    after: int, records: AsyncIterator[list[Entry]], check: Callable[[], None]
) -> AsyncGenerator[bytes]:
    """Each record's entries. It ends with an `error` message once `check` or the reading raises."""
    clock = asyncio.get_running_loop().time
    spoke = clock()

    async def next_found() -> Happened | None:
        found = await anext(records, None)
        return Happened(found[0].seq, found) if found else None

    yield b"retry: 1000\nid: %d\n\n" % after
    # A task, since a timeout would cancel the reading.
    reading = asyncio.create_task(next_found())
    try:
        while True:
            await asyncio.wait([reading], timeout=_CHECK_S)
            check()
            if reading.done():
                if (happened := reading.result()) is None:
                    return
                yield b"id: %d\ndata: %s\n\n" % (happened.seq, encode(happened))
                reading, spoke = asyncio.create_task(next_found()), clock()
            elif clock() - spoke > _QUIET_S:
                yield b":\n\n"  # Proxies close a connection that is silent.
                spoke = clock()
    except MoorageError as error:
        yield b"event: error\ndata: %s\n\n" % encode_error(error)
    finally:
        reading.cancel()
