"""Keeping a cell's state at the ledger's head."""

import asyncio
import contextlib
from collections.abc import Callable

import structlog

from moorage.domain.errors import Unavailable
from moorage.domain.restores import HistoryPoint
from moorage.ledger.stream import NoLedger, Stream
from moorage.messages.records import Compacted, Record, decode_record
from moorage.state.cell import Cell
from moorage.state.fold import fold

_PROBE_EVERY_S = 2.0
_STALL_S = 0.5
_DOUBTS = 5
_ACKNOWLEDGED_WITHIN_S = 0.05

log = structlog.get_logger()


class FellBehind(Unavailable):
    """The records that the state needs next are compacted. Start again from a checkpoint."""

    def __init__(self, cell: Cell, cause: Compacted) -> None:
        super().__init__(f"this service has fallen behind: {cause.message}")
        self.point = _point_of(cell)


class WentBack(Unavailable):
    """The stream no longer holds the last record that was read. Start again from what it has."""

    def __init__(self, cell: Cell) -> None:
        super().__init__(f"the store has lost the record {cell.seq}, which this service has read")
        self.point = _point_of(cell)


def _point_of(cell: Cell) -> HistoryPoint:
    return HistoryPoint(cell.origin, cell.ledger, cell.seq, cell.head_id)


class Follower:
    def __init__(self, stream: Stream, cell: Cell | None = None) -> None:
        self.stream = stream
        self.cell = cell or Cell()
        self.folding: Callable[[Cell, Record], None] = fold
        self.last_stored = b""
        """The bytes of the last record, unless the cell is still as it was given."""
        self.last_sent = b""
        """The bytes of the last record that this service tried to append."""
        self._listeners: list[Callable[[Record], None]] = []
        self._advanced = asyncio.Event()
        self._resubscribe = asyncio.Event()
        self._failure: Exception | None = None
        self._probing = asyncio.Lock()
        self._probes_begun = self._last_probe_done = 0
        self._reconnects_checked = stream.bus.reconnects

    def listen(self, folded: Callable[[Record], None]) -> None:
        self._listeners.append(folded)

    async def run(self) -> None:
        """Follow until cancelled, or until the ledger cannot be trusted."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._subscribe())
            # A subscription can fall silent with no error; only a look at the head shows it.
            while True:
                await asyncio.sleep(_PROBE_EVERY_S)
                with contextlib.suppress(Unavailable):
                    await self.catch_up()

    def take(self, record: Record, stored: bytes) -> None:
        """Fold a stored record, unless it has been folded already."""
        if record.seq == self.cell.seq + 1:
            self.folding(self.cell, record)
            self.last_stored = stored
            for folded in self._listeners:
                folded(record)
            self._advanced.set()

    @property
    def in_doubt(self) -> bool:
        """NATS was away since the last catch-up, and may have come back with other records."""
        return self.stream.bus.reconnects != self._reconnects_checked

    async def catch_up(self) -> None:
        """Return once the state holds every record that was stored before the call."""
        arrived = self._probes_begun
        async with self._probing:
            # Those who queue here share the first probe that begins after they came.
            if self._last_probe_done > arrived:
                return
            self._probes_begun += 1
            try:
                await self._reach(await self._checked_head())
            except Compacted as error:
                raise self.fall_behind(error) from error
            self._last_probe_done = self._probes_begun

    def fall_behind(self, error: Compacted) -> Exception:
        return self._fail(FellBehind(self.cell, error))

    def _fail(self, failure: Exception) -> Exception:
        """End `run`, and give the error for those who wait."""
        self._failure = failure
        self._resubscribe.set()
        return failure

    async def _checked_head(self) -> int:
        reconnects, seq = self.stream.bus.reconnects, self.cell.seq
        # A newly elected leader may need a moment before it knows of the last records.
        for _ in range(_DOUBTS):
            head = 0
            with contextlib.suppress(NoLedger):
                head = await self.stream.head()
            if head >= seq:
                break
            await asyncio.sleep(_STALL_S)
        if head < seq or (self.in_doubt and not await self._is_last_record_stored()):
            raise self._fail(WentBack(self.cell))
        self._reconnects_checked = reconnects
        return head

    async def _is_last_record_stored(self) -> bool:
        seq, id = self.cell.seq, self.cell.head_id
        return not seq or decode_record(await self.stream.read(seq), seq).id == id

    async def _reach(self, head: int) -> None:
        stalls = 0
        while self.cell.seq < head:
            if self._failure:
                raise self._failure
            if not await self._advances_within(_STALL_S * (1 + stalls)):
                if (stalls := stalls + 1) > _DOUBTS:
                    raise Unavailable(f"NATS does not deliver record {self.cell.seq + 1}")
                await self.stream.read(self.cell.seq + 1)  # Raises if the record is lost.
                self._resubscribe.set()

    async def _advances_within(self, seconds: float) -> bool:
        seq = self.cell.seq
        self._advanced.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._advanced.wait()
        return self.cell.seq > seq

    async def _subscribe(self) -> None:
        while self._failure is None:
            self._resubscribe.clear()
            try:
                async with self.stream.delivering(self.cell.seq + 1, self._receive):
                    await self._resubscribe.wait()
            except Unavailable as error:
                log.warning("cannot follow the ledger", cause=error.message)
                await asyncio.sleep(_STALL_S)
        raise self._failure

    async def _receive(self, seq: int, data: bytes) -> None:
        if seq == self.cell.seq + 1 and data == self.last_sent:
            # The writer folds it after its replies, unless NATS's acknowledgement is lost.
            await self._advances_within(_ACKNOWLEDGED_WITHIN_S)
        if seq != self.cell.seq + 1 or self._failure:
            return
        try:
            record = decode_record(data, seq)
            if record.previous != self.cell.head_id and not await self._is_last_record_stored():
                self._fail(WentBack(self.cell))
            else:
                self.take(record, data)
        except (Unavailable, Compacted):
            return  # The next probe finds that the record is still to be read.
        except Exception as error:  # nats-py would log it, and go on to the next record.
            self._fail(error)
