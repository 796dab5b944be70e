"""History straight from JetStream, for when the supervisor cannot serve it.

Services stop at a record that they cannot trust, which is just when an operator needs to look.
"""

from collections.abc import AsyncIterator

from moorage.bus.connection import Bus
from moorage.domain.times import CellTime
from moorage.ledger.clock import nats_time
from moorage.ledger.pages import read_records, read_stored
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.ledger.side_stores.refusals import Refusals
from moorage.ledger.stream import Stream
from moorage.messages.checkpoints import CheckpointHeader, ListedCheckpoint, PartName
from moorage.messages.history import Refusal
from moorage.messages.records import Record
from moorage.messages.reports import CloudInit
from moorage.replay.seeking import time_settings_of


class Direct:
    def __init__(self, bus: Bus) -> None:
        self._stream = Stream(bus)
        self._checkpoints = Checkpoints(self._stream)
        self._refusals = Refusals(bus)
        self._cloud_init = CloudInitStore(bus)

    async def user_data(self, digest: str) -> CloudInit:
        return await self._cloud_init.get(digest)

    async def time(self) -> CellTime:
        return CellTime(await nats_time(self._stream.bus), await time_settings_of(self))

    def stored(self, after: int = 0) -> AsyncIterator[bytes]:
        return read_stored(self._stream, after)

    def records(self, after: int = 0) -> AsyncIterator[Record]:
        return read_records(self._stream, after)

    async def checkpoints(self, about: str | None = None) -> list[ListedCheckpoint]:
        return await self._checkpoints.listed(await self._checkpoints.headers(), about)

    async def checkpoint_part(self, header: CheckpointHeader, name: PartName) -> bytes:
        return await self._checkpoints.part(header, name)

    async def refusals(self) -> AsyncIterator[Refusal]:
        before = None
        while True:
            page = await self._refusals.page(before)
            for refusal in page.items:
                yield refusal
            if (before := page.next) is None:
                return
