"""Reading the ledger once, from its last stored checkpoint on, to leave closer ones in memory."""

import asyncio
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from moorage.client import History
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import InstanceId
from moorage.domain.storage.volumes import Volume
from moorage.gateway.stretch import Stretch
from moorage.gateway.usage import Usage, usage_of
from moorage.messages import events as e
from moorage.messages.checkpoints import CheckpointHeader
from moorage.messages.history import Entry
from moorage.messages.points import Point, is_past
from moorage.messages.records import Record, UnreadableLedger
from moorage.replay.entries import narrate
from moorage.replay.seeking import Headers, headers_of, nearest, start_in, take
from moorage.state.history.checkpoint import Checkpoint, cell_of, checkpoint_of
from moorage.state.history.concerns import kind_of
from moorage.state.history.moments import Moment

RECENT = 8
READERS = 3
MARKS = 200
MARKED = (e.HostSuspected, e.HostFenced, e.DrainOrdered, e.CellRestored, e.CellWentBack)

_CHECKPOINTS = 128
_CLOSEST_CHECKPOINTS = 64
_EARLIER_EVERY = 256
_SAMPLES = 512
_SEQ = attrgetter("seq")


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
    seq: int
    checkpoint: Checkpoint
    time: datetime | None
    latest: datetime | None


@dataclass
class ToldMoment(Moment):
    recent: deque[Entry] = field(default_factory=lambda: deque(maxlen=RECENT))

    def take(self, record: Record, *, told: bool = False) -> None:
        if told:
            self.recent += narrate(self.cell, record)
        else:
            take(self.cell, record)
        self.date(record)


class Scout:
    """What one reading of one ledger has found."""

    def __init__(self, start: Moment, stored: Headers = ()) -> None:
        self.moment = ToldMoment(start.cell, start.time, start.latest)
        self.stored = stored
        """The cell's own checkpoints, as they were when it began."""
        self.began = start.cell.seq
        self.compacted = start_in(stored)
        """The last record that history no longer has."""
        self.samples: list[Sample] = []
        self.marks = deque[Mark](maxlen=MARKS)
        self.idle = deque[ToldMoment](maxlen=READERS)
        self._changed = {instance.id: self.began for instance in start.cell.instances.values()}
        """For each instance that exists, no later record than this one changed it."""
        self._checkpoints = [_dated(self.moment)]
        self._earlier = deque[_DatedCheckpoint](maxlen=_CHECKPOINTS)
        """Of the time before it began, which readers have passed through."""
        start.cell.instances.observe(self._instance_changed)
        start.cell.stale.observe(lambda key, old, new: self._concerns(key[0]))
        start.cell.volumes.observe(self._volume_changed)

    @property
    def seq(self) -> int:
        """How far it has come, samples included."""
        return self.samples[-1].seq if self.samples else 0

    def last_change(self, id: InstanceId, until: int) -> int:
        return max(min(self._changed.get(id, until), until), self.compacted)

    async def read(self, history: History, head: int) -> None:
        sample_step = _step(head - self.began, _SAMPLES)
        checkpoint_step = max(_step(head - self.began, _CHECKPOINTS), _CLOSEST_CHECKPOINTS)
        self._checkpoints = [
            c for c in self._checkpoints if c.seq % checkpoint_step == 0 or c.seq == self.began
        ]
        first = self.began + 1
        async for record in Stretch(history, head).records(self.moment.cell.seq):
            self.moment.take(record)
            self.marks += marks_in(record)
            if self.moment.cell.last_cut == record.seq:
                self._forget_up_to(start_in(await headers_of(history)))
            if record.seq % checkpoint_step == 0:
                self._checkpoints.append(_dated(self.moment))
            if record.seq % sample_step == 0 or record.seq in (first, head):
                usage = await asyncio.to_thread(usage_of, self.moment.cell)
                kept = [s for s in self.samples if s.seq % sample_step == 0 or s.seq == first]
                self.samples = [*kept, Sample(record.seq, record.time, usage)]
        if self.seq < head:
            raise UnreadableLedger(f"the ledger no longer has record {head}")

    async def before(self, history: History, point: Point) -> ToldMoment:
        """The nearest moment to be had that is not past the point. It is the caller's own."""
        match self._stops_up_to(point)[-1:]:
            case [_DatedCheckpoint(_, checkpoint, time, latest)]:
                return ToldMoment(await asyncio.to_thread(cell_of, checkpoint), time, latest)
        stored = await nearest(history, await headers_of(history), point)
        return ToldMoment(stored.cell, stored.time, stored.latest)

    def reuse(self, point: Point) -> ToldMoment | None:
        """One that a reader has left, if no checkpoint is much nearer."""
        fit = [each for each in self.idle if not is_past(each.cell.seq, each.latest, point)]
        if best := max(fit, key=lambda each: each.cell.seq, default=None):
            passed = {each.seq for each in self._stops_up_to(point)}
            if best.cell.seq >= self.compacted and sum(seq > best.cell.seq for seq in passed) < 2:
                self.idle.remove(best)
                return best
        return None

    def pass_through(self, moment: Moment) -> None:
        """The cell's own checkpoints lie far apart, and a reader's next point is likely near."""
        seq = moment.cell.seq
        is_wanted = seq < self.began and seq % _EARLIER_EVERY == 0
        if is_wanted and all(each.seq != seq for each in self._earlier):
            self._earlier.append(_dated(moment))

    def learn_from(self, earlier: "Scout") -> None:
        self._earlier += earlier._checkpoints

    def _stops_up_to(self, point: Point) -> list[CheckpointHeader | _DatedCheckpoint]:
        stops: list[CheckpointHeader | _DatedCheckpoint]
        stops = [*self.stored, *self._earlier, *self._checkpoints]
        usable = (c for c in stops if c.seq >= self.compacted)
        return sorted((c for c in usable if not is_past(c.seq, c.latest, point)), key=_SEQ)

    def _forget_up_to(self, seq: int) -> None:
        self.compacted = seq
        self._checkpoints = [each for each in self._checkpoints if each.seq >= seq]

    def _instance_changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if new is None:
            self._changed.pop(id, None)
        else:
            self._changed[id] = self.moment.cell.seq + 1

    def _volume_changed(self, key: object, old: Volume | None, new: Volume | None) -> None:
        if new and (holder := self.moment.cell.holder(new.id)):
            self._concerns(holder.id)

    def _concerns(self, id: InstanceId) -> None:
        if id in self._changed:
            self._changed[id] = self.moment.cell.seq + 1


def _dated(moment: Moment) -> _DatedCheckpoint:
    return _DatedCheckpoint(moment.cell.seq, checkpoint_of(moment.cell), moment.time, moment.latest)


def marks_in(record: Record) -> Iterator[Mark]:
    for decision in record.decisions:
        for event in decision.events:
            if isinstance(event, MARKED):
                yield Mark(record.seq, record.time, kind_of(event), getattr(event, "host", None))


def _step(records: int, most: int) -> int:
    """A power of two, so that what is kept at a longer step was kept at a shorter one too."""
    return 1 << (records // most).bit_length()
