"""Appending to the ledger: one record in flight, and the decisions behind it share the next."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile

import structlog

from moorage.bus.backoff import pauses
from moorage.domain.errors import Busy, Internal, OutcomeUnknown, Unavailable
from moorage.domain.ids import RequestId
from moorage.ledger import cuts
from moorage.ledger.composer import Composition, compose
from moorage.ledger.follower import Follower
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.stream import WHY_SILENT
from moorage.ledger.turns import Turns
from moorage.messages.events import Event
from moorage.messages.records import Compacted, Decision, Record, UnreadableLedger, decode_record
from moorage.state.deciding.proposal import Proposal
from moorage.state.requests import Committed

_MOST_DECISIONS = 256
_AWAY_PAUSE_S = 0.1

log = structlog.get_logger()

Outcome = tuple[int, Decision | None]


@dataclass(eq=False)
class _Job:
    proposal: Proposal
    answer: asyncio.Future[Outcome]
    informed: bool = False
    """The state has been at the head since it came, so it may be answered without a record."""


class _Unsent(Exception):
    """The stream is away, as during an election. The jobs wait for it, each until its deadline."""


class Writer:
    def __init__(self, follower: Follower, now: Callable[[], datetime]) -> None:
        self._follower = follower
        self._stream = follower.stream
        self._now = now
        self.conflicts = 0
        """How many of its records another writer's came before."""
        self.unknown_appends = 0
        """How many of its records got no answer at first."""
        self._turns = Turns(follower)
        self._jobs: deque[_Job] = deque()
        self._work = asyncio.Event()
        self._in_flight: set[RequestId] = set()
        self._is_away = False
        self._is_folded = asyncio.Event()
        self._is_folded.set()

    async def commit(
        self, proposal: Proposal, deadline: float, *, folded: bool = True
    ) -> tuple[int, tuple[Event, ...]]:
        """Record a decision, and return its record's number and its events; a repeat gets the
        first one's. Raises the decision's refusal, `Busy` or `OutcomeUnknown`.

        The record is stored by then. The state has it only if it is to be `folded`.
        """
        loop, key = asyncio.get_running_loop(), proposal.request_key
        job = _Job(proposal, loop.create_future())
        if loop.time() < deadline:
            self._jobs.append(job)
            self._work.set()
        expiry = loop.call_at(deadline, self._give_up, job)
        try:
            seq, decision = await job.answer
        finally:
            expiry.cancel()
        if folded:
            await self._is_folded.wait()
        if decision is None and proposal.asked:
            try:
                decisions = decode_record(await self._stream.read(seq), seq).decisions
            except Compacted:
                return seq, await Checkpoints(self._stream).answer(key, seq)
            decision = next((d for d in decisions if d.request_key == key), None)
        return seq, decision.events if decision else ()

    async def run(self) -> None:
        backoff = pauses(0.0005, 0.02)
        async with self._turns.listening():
            while True:
                await self._work.wait()
                if not all(job.answer.done() for job in self._jobs):
                    await self._turns.wait()
                self._jobs = deque(job for job in self._jobs if not job.answer.done())
                if not self._jobs:
                    self._work.clear()
                    await self._turns.done(self._follower.cell.seq)
                elif await self._attempt():
                    backoff = pauses(0.0005, 0.02)
                else:
                    await asyncio.sleep(next(backoff))
                    await self._catch_up()

    def _give_up(self, job: _Job) -> None:
        why = f". JetStream does not answer: {WHY_SILENT}" if self._is_away else ""
        request_id = job.proposal.context.request_id
        error: Exception = Busy(
            f"the ledger did not take the request in time; nothing was done{why}"
        )
        if job.proposal.request_key in self._in_flight:
            error = OutcomeUnknown(
                "the ledger has not confirmed the record; repeat the request with id "
                f"{request_id} to find out safely{why}",
                request_id=request_id,
            )
        _refuse([job], error)

    async def _attempt(self) -> bool:
        """Try once to settle the first jobs. False means that they need a newer state."""
        if not await self._may_follow_head():
            return False
        # Only now, with no wait to come: a job that was given up must never be recorded.
        unanswered = (job for job in self._jobs if not job.answer.done())
        jobs = list(islice(unanswered, _MOST_DECISIONS))
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            composition = compose(self._follower.cell, [j.proposal for j in jobs], self._now())
        except UnreadableLedger as error:
            log.exception("a record could not be read back, and was not appended")
            _refuse(jobs, Internal(f"a bug was stopped before it was recorded: {error}"))
            return True
        jobs = jobs[: len(composition.outcomes)]
        if composition.record is None:
            await self._answer_without_record(jobs, composition)
            return True
        self._in_flight = {decision.request_key for decision in composition.record.decisions}
        try:
            await self._turns.sending(composition.record.seq)
            stored = await self._append(composition.record.seq, composition.data)
        except _Unsent:
            self._is_away = True
            return False
        except Unavailable as error:
            _refuse(jobs, error)
            return True
        finally:
            self._in_flight = set()
        self._is_away = False
        if stored:
            self._answer(jobs, composition)
            await self._fold_after_replies(composition.record, composition.data)
            await self._turns.done(composition.record.seq)
        else:
            self.conflicts += 1
            for job in jobs:
                log.debug("conflict; trying again", request_id=job.proposal.context.request_id)
            await self._turns.lost(clock() - started)
        return stored

    async def _fold_after_replies(self, record: Record, data: bytes) -> None:
        """This order takes a quarter off the wait for a batch of 1,000."""
        self._is_folded.clear()
        await asyncio.sleep(0)  # Each caller publishes its reply,
        await asyncio.sleep(0)  # and nats-py writes them to the socket.
        self._follower.take(record, data)
        self._is_folded.set()

    async def _may_follow_head(self) -> bool:
        """A record that came during a cut would make NATS drop one more than is archived."""
        cell = self._follower.cell
        if cell.last_cut != cell.seq:
            return True
        head_id = cell.head_id
        with contextlib.suppress(Unavailable, Busy):
            await cuts.wait_for_end(self._stream.bus, head_id)
            return cell.head_id == head_id
        return False

    async def _answer_without_record(self, jobs: list[_Job], composition: Composition) -> None:
        """With no append to prove that the state was the latest, look at the head."""
        seq = self._follower.cell.seq
        self._answer(list(takewhile(lambda job: job.informed, jobs)), composition)
        if not all(job.informed for job in jobs):
            await self._catch_up()
            if self._follower.cell.seq == seq:
                self._answer(list(takewhile(lambda job: job.informed, jobs)), composition)

    async def _append(self, seq: int, data: bytes) -> bool:
        """Whether the record was stored. If this raises, it surely was not.

        An append that timed out may still land. The same bytes are sent again, under the same
        guard, until something stands at that number; then a look says whose it is.
        """
        if self._follower.in_doubt:
            raise _Unsent
        self._follower.last_sent = data
        outcome = await self._stream.append(data, after=seq - 1)
        if outcome == "unsent":
            raise _Unsent
        if outcome != "unknown":
            return outcome == "stored"
        self.unknown_appends += 1
        self._is_away = True
        backoff = pauses(0.05, 1)
        while True:
            with contextlib.suppress(Unavailable):
                await self._follower.catch_up()
                if self._follower.cell.seq >= seq:
                    return await self._is_at(seq, data)
                if await self._stream.append(data, after=seq - 1) == "stored":
                    return True
            await asyncio.sleep(next(backoff))

    async def _is_at(self, seq: int, data: bytes) -> bool:
        try:
            return await self._stream.read(seq) == data
        except Compacted as error:  # The callers repeat their requests to the service's successor.
            raise self._follower.fall_behind(error) from error

    async def _catch_up(self) -> None:
        waiting = list(self._jobs)
        with contextlib.suppress(Unavailable):
            await self._follower.catch_up()
            for job in waiting:
                job.informed = True
            self._is_away = False
            return
        self._is_away = True
        await asyncio.sleep(_AWAY_PAUSE_S)

    def _answer(self, jobs: Sequence[_Job], composition: Composition) -> None:
        seq = composition.record.seq if composition.record else self._follower.cell.seq
        for job, outcome in zip(jobs, composition.outcomes, strict=False):
            if job.answer.done():
                continue
            if isinstance(outcome, Exception):
                job.answer.set_exception(outcome)
            elif isinstance(outcome, Committed):
                job.answer.set_result((outcome.seq, None))
            else:
                job.answer.set_result((seq, outcome))


def _refuse(jobs: Sequence[_Job], error: Exception) -> None:
    for job in jobs:
        if not job.answer.done():
            job.answer.set_exception(error)
