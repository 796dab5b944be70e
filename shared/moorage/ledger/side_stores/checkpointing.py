"""Making checkpoints while a cell is folded."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

import structlog

from moorage.ledger.pages import read_records
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.messages.events import InstancesCreated
from moorage.messages.records import Record
from moorage.state.cell import Cell
from moorage.state.fold import fold
from moorage.state.history.checkpoint import checkpoint_of
from moorage.state.history.checkpoint_parts import Packed, pack
from moorage.state.history.concerns import own_terms, terms_in
from moorage.state.history.moments import Moment

EVERY_EVENTS = 4096
EVENTS_PER_ROW = 2
"""A larger state has fewer checkpoints, so that they stay a small part of the store."""

_MOST_WAITING = 8
_RETRY_S = 30

log = structlog.get_logger()


class Checkpointer:
    """Where a checkpoint falls follows from the records, so replicas make the same ones."""

    def __init__(self, checkpoints: Checkpoints, moment: Moment) -> None:
        self._checkpoints = checkpoints
        self._moment = moment
        self._since = moment.cell.seq
        self._events = 0
        self._terms: set[str] = set()
        self._waiting = deque[Callable[[], Packed]](maxlen=_MOST_WAITING)
        self._has_work = asyncio.Event()

    def fold(self, cell: Cell, record: Record) -> None:
        """Use this in place of the plain fold."""
        before = terms_in(cell, record)
        fold(cell, record)
        self._terms.update(before, terms_in(cell, record), own_terms(record))
        self._moment.date(record)
        for decision in record.decisions:
            for event in decision.events:
                self._events += len(event.members) if isinstance(event, InstancesCreated) else 1
        rows = len(cell.hosts) + len(cell.instances) + len(cell.volumes)
        if self._events >= max(EVERY_EVENTS, EVENTS_PER_ROW * rows):
            times = record.time, self._moment.latest or record.time
            self._waiting.append(
                partial(pack, checkpoint_of(cell), *times, since=self._since, terms=self._terms)
            )
            self._since, self._events, self._terms = cell.seq, 0, set()
            self._has_work.set()

    async def store(self) -> None:
        """Store those that have come due. A failure is only logged, since the ledger is whole."""
        try:
            while self._waiting:
                packing = self._waiting[0]
                await self._checkpoints.save(await asyncio.to_thread(packing))
                if packing in self._waiting:
                    self._waiting.remove(packing)
            self._has_work.clear()
        except Exception as error:
            log.warning("cannot store a checkpoint", cause=str(error))

    async def keep_storing(self) -> None:
        while True:
            await self._has_work.wait()
            await self.store()
            if self._waiting:
                await asyncio.sleep(_RETRY_S)

    async def take(self, record: Record) -> None:
        """Fold and store in step, where nothing else waits for the fold."""
        self.fold(self._moment.cell, record)
        if self._since == record.seq:
            await self.store()


async def bring_up_to_date(checkpoints: Checkpoints) -> None:
    """Make the checkpoints that the ledger lacks, as one of release 0.1 does."""
    moment = await checkpoints.newest()
    checkpointer = Checkpointer(checkpoints, moment)
    async for record in read_records(checkpoints.ledger, moment.cell.seq):
        await checkpointer.take(record)
