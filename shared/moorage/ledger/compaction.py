"""Compaction: a checkpoint becomes the base of history, and the records up to it are dropped.

Each step can be made again, and leaves a ledger that services can start from.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import msgspec
from msgspec.structs import replace

from moorage.domain.errors import Busy, Conflict, Invalid
from moorage.domain.sizes import MIB
from moorage.ledger import cuts
from moorage.ledger.follower import Follower
from moorage.ledger.pages import read_records
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.side_stores.readings import Readings
from moorage.messages.checkpoints import CheckpointHeader, Compaction, CompactLedger
from moorage.messages.events import Event, LedgerCompacted
from moorage.messages.records import decode_record
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.proposal import Proposal
from moorage.state.deciding.tables import Observer
from moorage.state.history.checkpoint import checkpoint_of
from moorage.state.history.checkpoint_parts import Answers, Packed, pack, unpack_answers
from moorage.state.requests import SavedRequests

MOST_IN_A_CUT = 100_000
"""Writers wait while NATS drops them, which takes it about 4 µs each."""

REPLICAS_MARGIN = 1000
"""Each node lifts the limit in its own time. One that is late drops a record for each that is
appended meanwhile, so a cluster keeps this many that history no longer needs."""

MOST_ANSWERS = 10_000
MOST_ANSWER_BYTES = 8 * MIB

_READS_AT_ONCE = 16
_LOOKS = 20
_LOOK_EVERY_S = 0.05

Commit = Callable[[Proposal], Awaitable[tuple[int, tuple[Event, ...]]]]


def _begin_cut(cell: Cell, first: int, context: Context) -> Iterator[Event]:
    _require_unpaused(cell)
    yield LedgerCompacted(first)


CUTS = Observer("compaction", _begin_cut)


class Compactor:
    def __init__(self, follower: Follower, commit: Commit) -> None:
        self._follower = follower
        self._stream = follower.stream
        self._checkpoints = Checkpoints(follower.stream)
        self._commit = commit

    async def compact(self, request: CompactLedger, context: Context) -> Compaction:
        await self._follower.catch_up()
        cell = self._follower.cell
        _require_unpaused(cell)
        if request.before > cell.seq:
            raise Invalid(f"the ledger's last record always stays: give {cell.seq} or less")
        await self._require_every_replica()
        base = await self._checkpoints.base()
        if is_new := base is None or base.seq < request.before - 1:
            await self._checkpoints.save(await self._make_base(request))
        # Read back, as a service would, before anything that it replaces is dropped.
        base = await self._checkpoints.base()
        if base is None or base.seq < request.before - 1:
            raise Busy("the ledger changed while it was being compacted")
        await self._checkpoints.load(base, remembering=True)
        await self._checkpoints.drop_before(base)
        while (first := await self._next_first(base)) or is_new:
            await self._cut(base, first, context)
            is_new = False
        return Compaction(base.seq + 1)

    async def _make_base(self, request: CompactLedger) -> Packed:
        last, headers = request.before - 1, await self._checkpoints.headers()
        readings = Readings(partial(read_records, self._stream, last=last), self._checkpoints.part)
        meter = await readings.meter_at(headers, last)
        moment = meter.moment
        if moment.cell.head_id != request.archived_id or not (moment.time and moment.latest):
            raise Conflict(
                f"the archive's record {last} is not the ledger's, so nothing was dropped; if the "
                "store has gone back since it was written, name a new archive"
            )
        # A request that the cell has forgotten by now need not be remembered then.
        requests = [each for each in self._follower.cell.requests.dump() if each[1].seq <= last]
        answers = await self._answers(requests, headers[0] if headers else None)
        checkpoint = replace(checkpoint_of(moment.cell), requests=requests)
        return await asyncio.to_thread(
            pack, checkpoint, moment.time, moment.latest, answers=answers, usage=meter.read()
        )

    async def _answers(self, requests: SavedRequests, oldest: CheckpointHeader | None) -> Answers:
        """What the newest of the requests did, so that a repeat gets the same reply."""
        known, start = Answers(), oldest.seq if oldest and oldest.is_base else 0
        if oldest and "answers" in oldest.parts:
            known = unpack_answers(await self._checkpoints.part(oldest, "answers"))
        answers, size = Answers(), 0
        wanted = list(dict(requests).items())[-MOST_ANSWERS:][::-1]
        for at in range(0, len(wanted), _READS_AT_ONCE):
            some = wanted[at : at + _READS_AT_ONCE]
            read = await self._events_in(sorted({each.seq for _, each in some if each.seq > start}))
            for request_id, _ in some:
                if events := read.get(request_id) or known.get(request_id):
                    if (size := size + len(msgspec.json.encode(events))) > MOST_ANSWER_BYTES:
                        return answers
                    answers[request_id] = events
        return answers

    async def _events_in(self, numbers: list[int]) -> Answers:
        stored = await asyncio.gather(*map(self._stream.read, numbers))
        records = map(decode_record, stored, numbers)
        return {each.request_key: each.events for record in records for each in record.decisions}

    async def _next_first(self, base: CheckpointHeader) -> int | None:
        """The record that the stream should start with after one more cut, if it needs one."""
        info = await self._stream.info()
        margin = REPLICAS_MARGIN if (info.config.num_replicas or 1) > 1 else 0
        first = min(base.seq + 1 - margin, info.state.first_seq + MOST_IN_A_CUT)
        return first if first > info.state.first_seq else None

    async def _cut(self, base: CheckpointHeader, first: int | None, context: Context) -> None:
        seq, _ = await self._commit(CUTS.propose(base.seq + 1, context))
        id, bus = decode_record(await self._stream.read(seq), seq).id, self._stream.bus
        try:
            await self._require_every_replica()
            if first and await self._checkpoints.base() == base:
                await cuts.drop(bus, seq, id, first)
            elif first:
                raise Busy("another compaction is under way")
        finally:
            await cuts.end(bus, id)

    async def _require_every_replica(self) -> None:
        """One that heard of the limit only later would apply it to a longer ledger."""
        behind = await self._replicas_behind()
        for _ in range(_LOOKS):
            if behind:
                await asyncio.sleep(_LOOK_EVERY_S)
                behind &= await self._replicas_behind()
        if behind:
            raise Conflict(
                f"NATS node {min(behind)} is away or behind, and records are dropped only while "
                "every replica of the ledger is current; compact again once it is"
            )

    async def _replicas_behind(self) -> set[str]:
        cluster = (await self._stream.info()).cluster
        peers = cluster.replicas or () if cluster else ()
        return {peer.name or "" for peer in peers if peer.offline or not peer.current}


def _require_unpaused(cell: Cell) -> None:
    if cell.is_paused:
        raise Conflict("a paused cell needs its records; run `moorage ledger resume` first")
