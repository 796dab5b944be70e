"""What every control service stands on: a state that follows the ledger, and a way to add to it."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from datetime import UTC, datetime
from typing import TypeVar

import structlog

from moorage.bus.responder import DEFAULT_TIMEOUT_S, Call, Responder, responding
from moorage.bus.tasks import first_error
from moorage.domain.errors import (
    Conflict,
    Invalid,
    MoorageError,
    NoCapacity,
    NotFound,
    Unavailable,
    Undecided,
)
from moorage.domain.ids import RequestId
from moorage.ledger.checkpoints import Checkpoints
from moorage.ledger.composer import Explain, Proposal
from moorage.ledger.follower import Follower
from moorage.ledger.refusals import Refusals
from moorage.ledger.stream import NoLedger, Stream, check_server
from moorage.ledger.writer import Writer
from moorage.messages.commands import Command
from moorage.messages.events import Event
from moorage.messages.history import Refusal
from moorage.messages.operations import Ask, Operation, Reply
from moorage.messages.records import Asked, Record
from moorage.messages.subjects import Subjects
from moorage.state.cell import Cell
from moorage.state.draft import Decide

Change = TypeVar("Change", bound=Command)
Key = TypeVar("Key", bound=str)

_RETRY_S = 1
_WHILE_PAUSED = ("host.fence", "host.remove", "host.cordon", "host.uncordon", "ledger.resume")
_REFUSALS = (NoCapacity, Undecided, Conflict, NotFound, Invalid)

log = structlog.get_logger()


class Service:
    def __init__(
        self,
        follower: Follower,
        writer: Writer,
        responder: Responder,
        tasks: asyncio.TaskGroup,
        refusals: Refusals | None,
        checkpoints: Checkpoints | None,
    ) -> None:
        self.bus = follower.stream.bus
        self.cell = follower.cell
        self.follower = follower
        self.responder = responder
        self.refusals = refusals
        self.checkpoints = checkpoints
        self.now = writer.now
        self.writer = writer
        self._tasks = tasks

    async def serve(
        self, operation: Operation[Ask, Reply], handle: Callable[[Ask, Call], Awaitable[Reply]]
    ) -> None:
        for user in (None, "*"):
            subject = Subjects(self.bus.subjects.cell, user).of(operation.verb)
            await self.responder.answer(subject, operation.request, handle, queue=operation.role)

    async def serve_query(
        self, operation: Operation[Ask, Reply], answer: Callable[[Cell, Ask], Reply]
    ) -> None:
        async def handle(query: Ask, call: Call) -> Reply:
            await self.follower.catch_up()
            return answer(self.cell, query)

        await self.serve(operation, handle)

    async def serve_command(
        self,
        operation: Operation[Change, Reply],
        decide: Callable[[Cell, Change], Iterable[Event]],
        answer: Callable[[int, tuple[Event, ...]], Reply],
        basis: Explain | None = None,
    ) -> None:
        """The reply comes from the record alone, so that a repeat gets the same one."""

        async def handle(command: Change, call: Call) -> Reply:
            seq, events = await self.commit(
                operation.verb, command, call, lambda cell: decide(cell, command), basis
            )
            return answer(seq, events)

        await self.serve(operation, handle)

    async def commit(
        self,
        verb: str,
        command: Command,
        call: Call,
        decide: Decide,
        basis: Explain | None = None,
    ) -> tuple[int, tuple[Event, ...]]:
        """Record what a user asked for. The decision must yield an event even if nothing changes,
        or a repeat of the request could undo what someone did in between."""
        asked = Asked.of(verb, command)
        saw = self.cell.seq, self.cell.head_id

        def watched(cell: Cell) -> Iterable[Event]:
            nonlocal saw
            saw = cell.seq, cell.head_id
            if cell.is_paused and verb not in _WHILE_PAUSED:
                raise Conflict(
                    "the cell was restored, and takes no changes until it knows what its hosts "
                    "hold; run `moorage ledger resume`"
                )
            return decide(cell)

        proposal = Proposal(
            request_id=call.request_id, actor=call.actor, asked=asked, decide=watched, basis=basis
        )
        try:
            seq, events = await self.writer.commit(proposal, call.deadline)
        except _REFUSALS as error:
            if self.refusals:
                refusal = Refusal(
                    time=self.now(),
                    request_id=proposal.request_id,
                    actor=proposal.actor,
                    asked=asked,
                    saw=saw[0],
                    saw_id=saw[1],
                    policy=self.cell.policy,
                    code=error.code,
                    message=error.message,
                    detail=error.detail,
                )
                await self.refusals.note(refusal)
            raise
        log.info("recorded", verb=verb, seq=seq)
        return seq, events

    async def record(
        self, actor: str, decide: Decide, basis: Explain | None = None
    ) -> tuple[Event, ...]:
        """Record what follows from the state or from a report, if anything does."""
        proposal = Proposal(
            request_id=RequestId(uuid.uuid4().hex), actor=actor, decide=decide, basis=basis
        )
        deadline = asyncio.get_running_loop().time() + DEFAULT_TIMEOUT_S
        _, events = await self.writer.commit(proposal, deadline)
        return events

    async def follow_up(
        self,
        actor: str,
        waiting: Iterable[Key],
        prompted_by: Callable[[Event], Iterable[Key]],
        decide: Callable[[Cell, Key], Iterable[Event]],
        decided: Callable[[Key], None],
        basis: Explain | None = None,
    ) -> None:
        """Decide on each thing that is waiting now, and on each that an event prompts later.

        Every replica does so. The first to append decides, and the others find nothing left to do.
        """
        keys = dict.fromkeys(waiting)
        prompted = asyncio.Event()

        def notice(record: Record) -> None:
            for decision in record.decisions:
                for event in decision.events:
                    keys.update(dict.fromkeys(prompted_by(event)))
            if keys:
                prompted.set()

        async def settle(key: Key) -> None:
            del keys[key]
            try:
                if await self.record(actor, lambda cell: decide(cell, key), basis):
                    decided(key)
            except MoorageError as error:
                log.warning("cannot follow up yet", id=key, cause=error.message)
                keys[key] = None
                await asyncio.sleep(_RETRY_S)

        self.follower.listen(notice)
        while True:
            while keys and not self.cell.is_paused:
                await settle(next(iter(keys)))
            prompted.clear()
            await prompted.wait()

    def keep_running(self, work: Coroutine[object, object, None]) -> None:
        """Run `work` for as long as the service does."""
        self._tasks.create_task(work)


async def run_service(
    stream: Stream,
    start: Callable[[Service], Awaitable[None]],
    now: Callable[[], datetime] = lambda: datetime.now(UTC),
    *,
    ledger_only: bool = False,
) -> None:
    """Wait for the ledger, read it, let `start` say what is served, and serve it until cancelled.

    With `ledger_only` it does without what lies beside the ledger: checkpoints and refusals.
    """
    refusals = None if ledger_only else Refusals(stream.bus)
    checkpoints = None if ledger_only else Checkpoints(stream.bus)
    check_server(stream.bus)
    await _patiently(lambda: _require_records(stream))
    follower = Follower(stream, await checkpoints.load(stream) if checkpoints else None)
    writer = Writer(follower, now)
    async with first_error(), asyncio.TaskGroup() as tasks:
        tasks.create_task(follower.run())
        await _patiently(follower.catch_up)
        if not follower.cell.seq:
            raise NoLedger("the ledger was replaced while this service started; start it again")
        tasks.create_task(writer.run())
        async with responding(stream.bus) as responder:
            await start(Service(follower, writer, responder, tasks, refusals, checkpoints))
            await asyncio.Future()


async def _require_records(stream: Stream) -> None:
    if not await stream.head():
        raise NoLedger("the ledger is empty; run `moorage init` first")


async def _patiently(call: Callable[[], Awaitable[object]]) -> None:
    cause = None
    while True:
        try:
            await call()
            return
        except Unavailable as error:
            if error.message != cause:
                cause = error.message
                log.warning("waiting for the ledger", cause=cause)
            await asyncio.sleep(_RETRY_S)
