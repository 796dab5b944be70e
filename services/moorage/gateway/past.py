"""Any point of the ledger, soon. All that is kept here is a cache.

One cell, the scout, reads the ledger once and leaves checkpoints. Readers get cells of their own,
made from the nearest one. Folding gives way to other requests, and single long steps take a thread.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import structlog
from msgspec import Struct

from moorage.client import History, Refusal
from moorage.domain.errors import Conflict, MoorageError, NotFound
from moorage.domain.ids import InstanceId
from moorage.domain.instances import Instance
from moorage.domain.volumes import Volume
from moorage.gateway.usage import Usage, usage_of
from moorage.messages import events as e
from moorage.messages.records import Record, UnreadableLedger
from moorage.replay.entries import Entry, kind_of, narrate
from moorage.replay.source import Point, is_beyond
from moorage.replay.states import is_past, take
from moorage.state.cell import Cell
from moorage.state.checkpoint import Checkpoint, cell_of, checkpoint_of

_CHECKPOINTS = 128
_CLOSEST_CHECKPOINTS = 64
_SAMPLES = 512
_MARKS = 200
_READERS = 3
_RECENT = 8
_TURN_S = 0.005
_KEEP_NEAR_S = 300
_MARKED = (e.HostSuspected, e.HostFenced, e.DrainOrdered, e.CellRestored)

log = structlog.get_logger()


class Sample(Struct, frozen=True):
    seq: int
    time: datetime
    usage: Usage


class Mark(Struct, frozen=True):
    """A moment that an operator is likely to look for."""

    seq: int
    time: datetime
    kind: str
    host: str | None


class _DatedCheckpoint(NamedTuple):
    checkpoint: Checkpoint
    time: datetime | None
    latest: datetime | None


@dataclass
class Moment:
    cell: Cell
    time: datetime | None = None
    """Of the cell's last record."""
    latest: datetime | None = None
    """Writers' clocks differ, so the last record need not have the latest time."""
    recent: deque[Entry] = field(default_factory=lambda: deque(maxlen=_RECENT))

    def take(self, record: Record, *, told: bool = False) -> None:
        if told:
            self.recent += narrate(self.cell, record)
        else:
            take(self.cell, record)
        self.time, self.latest = record.time, max(record.time, self.latest or record.time)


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


class Scout:
    """What one reading of one ledger has found."""

    def __init__(self) -> None:
        self.moment = Moment(Cell())
        self.samples: list[Sample] = []
        self.marks = deque[Mark](maxlen=_MARKS)
        self._lives: dict[InstanceId, tuple[int, int]] = {}
        """For each instance that exists, the first and the last record that changed it."""
        self.idle = deque[Moment](maxlen=_READERS)
        self._checkpoints = [self._checkpoint()]
        self.moment.cell.instances.observe(self._instance_changed)
        self.moment.cell.stale.observe(lambda key, old, new: self._concerns(key[0]))
        self.moment.cell.volumes.observe(self._volume_changed)

    @property
    def seq(self) -> int:
        """How far it has come, samples included."""
        return self.samples[-1].seq if self.samples else 0

    def life_of(self, id: InstanceId, until: int) -> tuple[int, int]:
        """Between which records an instance changed, as far as is known."""
        first, last = self._lives.get(id, (1, until))
        return first, min(last, until)

    async def read(self, history: History, head: int) -> None:
        sample_step = _step(head, _SAMPLES)
        checkpoint_step = max(_step(head, _CHECKPOINTS), _CLOSEST_CHECKPOINTS)
        self._checkpoints = [
            c for c in self._checkpoints if c.checkpoint.seq % checkpoint_step == 0
        ]
        async for record in Stretch(history, head).records(self.moment.cell.seq):
            self.moment.take(record)
            self.marks += (
                Mark(record.seq, record.time, kind_of(event), getattr(event, "host", None))
                for decision in record.decisions
                for event in decision.events
                if isinstance(event, _MARKED)
            )
            if record.seq % checkpoint_step == 0:
                self._checkpoints.append(self._checkpoint())
            if record.seq % sample_step == 0 or record.seq in (1, head):
                usage = await asyncio.to_thread(usage_of, self.moment.cell)
                kept = [s for s in self.samples if s.seq % sample_step == 0 or s.seq == 1]
                self.samples = [*kept, Sample(record.seq, record.time, usage)]
        if self.seq < head:
            raise UnreadableLedger(f"the ledger no longer has record {head}")

    async def before(self, point: Point) -> Moment:
        """The nearest moment to be had that is not past the point. It is the caller's own."""
        checkpoint, time, latest = next(
            each
            for each in reversed(self._checkpoints)
            if not is_past(each.checkpoint.seq, each.latest, point)
        )
        return Moment(await asyncio.to_thread(cell_of, checkpoint), time, latest)

    def reuse(self, point: Point) -> Moment | None:
        """One that a reader has left, if no checkpoint is much nearer."""
        fit = [each for each in self.idle if not is_past(each.cell.seq, each.latest, point)]
        if nearest := max(fit, key=lambda each: each.cell.seq, default=None):
            between = [c for c in self._checkpoints if c.checkpoint.seq > nearest.cell.seq]
            if len(between) < 2 or is_past(between[1].checkpoint.seq, between[1].latest, point):
                self.idle.remove(nearest)
                return nearest
        return None

    def _checkpoint(self) -> _DatedCheckpoint:
        return _DatedCheckpoint(
            checkpoint_of(self.moment.cell), self.moment.time, self.moment.latest
        )

    def _instance_changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if new is None:
            self._lives.pop(id, None)
        else:
            self._lives.setdefault(id, (self.moment.cell.seq + 1, 0))
            self._concerns(id)

    def _volume_changed(self, key: object, old: Volume | None, new: Volume | None) -> None:
        if new and (holder := self.moment.cell.holder(new.id)):
            self._concerns(holder.id)

    def _concerns(self, id: InstanceId) -> None:
        if life := self._lives.get(id):
            self._lives[id] = (life[0], self.moment.cell.seq + 1)


class Past:
    def __init__(self, history: History) -> None:
        self.history = history
        self.scout = Scout()
        self._reading: asyncio.Task[None] | None = None
        self._readers = asyncio.Semaphore(_READERS)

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
                        self._reading = asyncio.create_task(self._read(self.scout, head))
                        # Whoever waited for it may have left. The next will meet the same error.
                        self._reading.add_done_callback(lambda t: t.cancelled() or t.exception())
                    await asyncio.shield(self._reading)
        return head

    @contextlib.asynccontextmanager
    async def at(self, point: Point | None) -> AsyncIterator[Moment]:
        """Lend the cell as it was at the point, or as it is."""
        head = await self._reach(point)
        point, scout = head if point is None else point, self.scout
        end = point if isinstance(point, int) else head
        async with self._readers:
            start = max(point - _RECENT, 0) if isinstance(point, int) else point
            moment = scout.reuse(point) or await scout.before(start)
            async for record in Stretch(self.history, end).records(moment.cell.seq):
                if is_beyond(record, point):
                    break
                # Where a time lies is known only once it has been passed.
                moment.take(record, told=record.seq > end - _RECENT or point != end)
            try:
                yield moment
            except NotFound:
                scout.idle.append(moment)
                raise
            # After a cancellation a thread may still be reading it.
            scout.idle.append(moment)

    async def cell_at(self, point: Point) -> Cell:
        """The cell as it was at the point, to keep."""
        if point == 0:
            await self.history.head()  # As at any other point, a cell that is away is an error.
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
            if self._reading:
                self._reading.cancel()

    async def _reach(self, point: Point | None) -> int:
        head = await self.catch_up(
            0 if isinstance(point, int) and point <= self.scout.seq else None
        )
        if isinstance(point, int) and point > head:
            raise NotFound(f"there is no record {point}: the last is {head}")
        return head

    async def _read(self, scout: Scout, head: int) -> None:
        from_start = scout.moment.cell.seq == 0
        try:
            await scout.read(self.history, head)
        except (UnreadableLedger, Conflict):
            # Another ledger may have taken its place. If not, reading from the start fails too.
            self._forget()
            if from_start:
                raise

    def _forget(self) -> None:
        self.scout = Scout()


def _step(head: int, most: int) -> int:
    """A power of two, so that what is kept at a longer step was kept at a shorter one too."""
    return 1 << (head // most).bit_length()
