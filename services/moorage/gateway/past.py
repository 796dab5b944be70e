"""Any point of the ledger, soon. All that is kept here is a cache.

Readers get cells of their own, made from the nearest checkpoint: the scout's, or the cell's stored
ones. Folding gives way to other requests, and single long steps take a thread.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import structlog

from moorage.client import History
from moorage.domain.errors import Conflict, MoorageError, NotFound
from moorage.gateway.prehistory import Prehistory
from moorage.gateway.scout import READERS, RECENT, Scout, ToldMoment
from moorage.gateway.stretch import Stretch
from moorage.messages.points import Point, is_beyond
from moorage.messages.records import Compacted, UnreadableLedger
from moorage.replay.seeking import headers_of, nearest, start_in
from moorage.state.cell import Cell
from moorage.state.history.checkpoint import cell_of, checkpoint_of
from moorage.state.history.moments import Moment

_KEEP_NEAR_S = 300

log = structlog.get_logger()


class Past:
    def __init__(self, history: History) -> None:
        self.history = history
        self.scout = Scout(Moment())
        self.prehistory = Prehistory()
        self._charting: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[None] | None = None
        self._readers = asyncio.Semaphore(READERS)

    async def catch_up(self, within_s: float | None = None) -> int:
        """Return the ledger's head once the scout has reached it, or the time is up."""
        seen = self.scout.seq
        head = await self.history.head()
        if head < seen:  # It was restored from an older export.
            self._forget()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                while self.scout.seq < head:
                    if self._reading is None or self._reading.done():
                        self._reading = asyncio.create_task(self._read(head))
                        # Whoever waited for it may have left. The next will meet the same error.
                        self._reading.add_done_callback(lambda t: t.cancelled() or t.exception())
                    await asyncio.shield(self._reading)
        return head

    @contextlib.asynccontextmanager
    async def at(self, point: Point | None) -> AsyncIterator[ToldMoment]:
        """Lend the cell as it was at the point, or as it is."""
        head = await self._reach(point)
        point, scout = head if point is None else point, self.scout
        end = point if isinstance(point, int) else head
        if isinstance(point, int) and point < scout.compacted:
            raise Compacted.before(scout.compacted + 1)
        async with self._readers:
            start = max(point - RECENT, scout.compacted) if isinstance(point, int) else point
            moment = scout.reuse(point) or await scout.before(self.history, start)
            async for record in Stretch(self.history, end).records(moment.cell.seq):
                if is_beyond(record, point):
                    break
                # Where a time lies is known only once it has been passed.
                moment.take(record, told=record.seq > end - RECENT or point != end)
                scout.pass_through(moment)
            try:
                yield moment
            except NotFound:
                scout.idle.append(moment)
                raise
            # After a cancellation a thread may still be reading it.
            scout.idle.append(moment)

    async def cell_at(self, point: Point) -> Cell:
        """The cell as it was at the point, to keep."""
        if point == 0 and not start_in(await headers_of(self.history)):
            return Cell()
        async with self.at(point) as moment:
            return await asyncio.to_thread(lambda: cell_of(checkpoint_of(moment.cell)))

    async def keep_near(self) -> None:
        """Spare the first visitor a long wait. Following each record would cost the cell more."""
        try:
            while True:
                try:
                    await self.catch_up()
                except MoorageError as error:
                    log.info("cannot read the ledger yet", cause=error.message)
                await asyncio.sleep(_KEEP_NEAR_S)
        finally:
            for task in filter(None, (self._reading, self._charting)):
                task.cancel()

    async def _reach(self, point: Point | None) -> int:
        head = await self.catch_up(
            0 if isinstance(point, int) and point <= self.scout.seq else None
        )
        if isinstance(point, int) and point > head:
            raise NotFound(f"there is no record {point}: the last is {head}")
        return head

    async def _read(self, head: int) -> None:
        is_new = not self.scout.moment.cell.seq
        try:
            if is_new:
                stored = await headers_of(self.history)
                start = await nearest(self.history, stored, max(head - RECENT, start_in(stored)))
                self.scout = Scout(start, stored)
                head = max(head, start.cell.seq + 1)  # A compaction may have come since.
            await self.scout.read(self.history, head)
        except (UnreadableLedger, Conflict, NotFound):
            # The ledger may be compacted, or another in its place. If not, a new scout fails too.
            self._forget()
            if is_new:
                raise
        else:
            if self._charting is None:
                self._charting = asyncio.create_task(self._chart(self.scout, self.prehistory))

    async def _chart(self, scout: Scout, prehistory: Prehistory) -> None:
        try:
            await prehistory.read(self.history, scout)
        except MoorageError as error:
            log.info("the chart lacks some of the past", cause=error.message)

    def _forget(self) -> None:
        if self._charting:
            self._charting.cancel()
        self.scout, self.prehistory, self._charting = Scout(Moment()), Prehistory(), None
