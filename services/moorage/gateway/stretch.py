"""Reading history in a process that has other requests to answer."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from moorage.client import History, Refusal
from moorage.messages.checkpoints import CheckpointHeader, ListedCheckpoint, PartName
from moorage.messages.records import Record

_TURN_S = 0.005


@dataclass(frozen=True)
class Stretch:
    """History up to a record, read in turns that leave the event loop to others."""

    history: History
    end: int | None = None

    async def records(self, after: int = 0, *, follow: bool = False) -> AsyncIterator[Record]:
        if self.end is not None and after >= self.end:
            return
        clock = asyncio.get_running_loop().time
        began = clock()
        async for record in self.history.records(after, follow=follow):
            yield record
            if record.seq == self.end:
                return
            if clock() - began > _TURN_S:
                await asyncio.sleep(0)
                began = clock()

    async def refusals(self) -> AsyncIterator[Refusal]:
        async for refusal in self.history.refusals():
            if self.end is None or refusal.saw <= self.end:
                yield refusal

    async def checkpoints(self, about: str | None = None) -> list[ListedCheckpoint]:
        listed = await self.history.checkpoints(about)
        end = self.end
        return [c for c in listed if end is None or c.header.seq <= end or c.header.is_base]

    async def checkpoint_part(self, header: CheckpointHeader, name: PartName) -> bytes:
        return await self.history.checkpoint_part(header, name)
