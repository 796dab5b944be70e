"""History straight from JetStream, for when the supervisor cannot serve it.

Services stop at a record that they cannot trust, which is just when an operator needs to look.
"""

import contextlib
from collections.abc import AsyncIterator

from moorage.bus.connection import Bus
from moorage.domain.times import CellTime, TimeSetting
from moorage.ledger.clock import nats_time
from moorage.ledger.cloud_init import CloudInitStore
from moorage.ledger.pages import read_page
from moorage.ledger.refusals import Refusals
from moorage.ledger.stream import Stream
from moorage.messages.history import Refusal
from moorage.messages.records import Record, UnreadableLedger, decode_record
from moorage.messages.reports import CloudInit
from moorage.replay.source import settings_in


class Direct:
    def __init__(self, bus: Bus) -> None:
        self._stream = Stream(bus)
        self._refusals = Refusals(bus)
        self._cloud_init = CloudInitStore(bus)

    async def user_data(self, digest: str) -> CloudInit:
        return await self._cloud_init.get(digest)

    async def time(self) -> CellTime:
        now = await nats_time(self._stream.bus)
        settings: list[TimeSetting] = []
        with contextlib.suppress(UnreadableLedger):  # A point may lie before the damage.
            async for record in self.records():
                settings += settings_in(record)
        return CellTime(now, tuple(settings))

    async def stored(self, after: int = 0) -> AsyncIterator[bytes]:
        head = await self._stream.head()
        while after < head:
            page = await read_page(self._stream, after, head)
            after += len(page)
            for data in page:
                yield data

    async def records(self, after: int = 0) -> AsyncIterator[Record]:
        async for data in self.stored(after):
            after += 1
            yield decode_record(data, after)

    async def refusals(self) -> AsyncIterator[Refusal]:
        before = None
        while True:
            page = await self._refusals.page(before)
            for refusal in page.items:
                yield refusal
            if (before := page.next) is None:
                return
