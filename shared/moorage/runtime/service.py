"""What every control service stands on: it follows the ledger, and runs its tables against it."""

import asyncio
import secrets
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import structlog
from msgspec import Raw

from moorage.bus.responder import DEFAULT_TIMEOUT_S, Call, Responder, responding
from moorage.bus.tasks import cancellable, first_error
from moorage.domain.errors import (
    Busy,
    Conflict,
    Invalid,
    MoorageError,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    OverQuota,
    Unavailable,
    Undecided,
)
from moorage.domain.ids import RequestId
from moorage.domain.restores import HistoryPoint
from moorage.domain.urls import mask_stored
from moorage.ledger.checkpointing import Checkpointer
from moorage.ledger.checkpoints import Checkpoints
from moorage.ledger.clock import Clock, nats_time
from moorage.ledger.follower import FellBehind, Follower, WentBack
from moorage.ledger.points import holds
from moorage.ledger.refusals import Refusals
from moorage.ledger.stream import NoLedger, Stream, check_server
from moorage.ledger.writer import Writer
from moorage.messages.answers import reply_to
from moorage.messages.codec import encode
from moorage.messages.commands import Command, Request
from moorage.messages.events import Event
from moorage.messages.history import Refusal
from moorage.messages.operations import CHECKS, Ask, Operation, Reply, Role
from moorage.messages.records import FORMAT, Compacted
from moorage.messages.subjects import Subjects
from moorage.runtime.reconciling import Reconciling
from moorage.state.authorization import authorize, in_own_project
from moorage.state.cell import Cell
from moorage.state.creations import require_undeleted
from moorage.state.deciding.context import DEFAULT_POLICY, Context
from moorage.state.deciding.dry_runs import dry_run
from moorage.state.deciding.proposal import Proposal
from moorage.state.deciding.tables import Decider, Tables, propose_command
from moorage.state.fold import fold
from moorage.state.moments import Moment
from moorage.state.rollbacks import ROLLBACKS, Witness

Handler = Callable[[Ask, Call], Awaitable[Reply]]

_RETRY_S = 1
_REFUSALS = (NoCapacity, OverQuota, Undecided, Conflict, NotFound, Invalid)

log = structlog.get_logger()


class Service:
    def __init__(
        self,
        follower: Follower,
        clock: Clock,
        writer: Writer,
        responder: Responder,
        tasks: asyncio.TaskGroup,
        refusals: Refusals | None,
        checkpoints: Checkpoints | None,
        policy: str,
    ) -> None:
        self.bus = follower.stream.bus
        self.cell = follower.cell
        self.follower = follower
        self.responder = responder
        self.refusals = refusals
        self.checkpoints = checkpoints
        self.makes_checkpoints = False
        """Every service does until it has started. This keeps it going."""
        self.clock = clock
        self.writer = writer
        self.reconciling: list[Reconciling[Any]] = []
        self._policy = policy
        self._tasks = tasks
        self._commands: dict[Operation[Any, Any], Decider[Any]] = {}

    async def run_tables(
        self,
        role: Role,
        tables: Tables,
        handlers: Mapping[Operation[Any, Any], Handler[Any, Any]] | None = None,
    ) -> None:
        """Serve a role. A command that needs I/O has a handler of its own, which calls `obey`."""
        self._commands |= tables.COMMANDS
        for operation in tables.COMMANDS:
            own = handlers.get(operation) if handlers else None
            await self.serve(operation, own or partial(self._answer_command, operation))
        for operation, answer in tables.QUERIES.items():
            await self.serve(operation, partial(self._answer_query, operation, answer))
        for reconciler in tables.RECONCILERS:
            context = partial(self.context, role)
            self.reconciling.append(Reconciling(self.follower, reconciler, context, self.record))
            self.keep_running(self.reconciling[-1].run())

    async def serve(self, operation: Operation[Ask, Reply], handle: Handler[Ask, Reply]) -> None:
        async def masking(request: Ask, call: Call) -> object:
            return Raw(mask_stored(encode(await handle(request, call))))

        # A subject does not tell a viewer from an operator, so both get the masked answer.
        answer = masking if operation.for_viewers else handle

        async def answer_member(request: Ask, call: Call) -> object:
            """The tables authorize it once more, on the very state on which they decide it. So a
            command of a member of the project that it names needs no look at the head first."""
            is_own = getattr(request, "project", None) in self.cell.projects_of[call.member or ""]
            if not (is_own and operation in self._commands):
                await self.follower.catch_up()
            request = in_own_project(self.cell, request, call.member or "")
            authorize(self.cell, operation, request, call.member)
            return await answer(request, call)

        # Every replica answers the doctor, which compares their clocks.
        queue = "" if operation in CHECKS.values() else operation.role
        cell = self.bus.subjects.cell
        for callers, serve in (
            (Subjects(cell), answer),
            (Subjects(cell, "*"), answer),
            (Subjects(cell, "*", as_member=True), answer_member),
        ):
            await self.responder.answer(callers.of(operation.verb), operation.request, serve, queue)

    def keep_running(self, work: Coroutine[object, object, None]) -> None:
        """Run `work` for as long as the service does."""
        self._tasks.create_task(work)

    def context(
        self, actor: str, request_id: RequestId | None = None, member: str | None = None
    ) -> Context:
        return Context(
            now=self.clock.now(),
            seed=secrets.token_hex(16),
            request_id=request_id or RequestId(uuid.uuid4().hex),
            actor=actor,
            member=member,
            policy=self._policy,
        )

    def context_of(self, call: Call) -> Context:
        return self.context(call.actor, call.request_id, call.member)

    async def obey(
        self, operation: Operation[Any, Any], command: Command, context: Context, deadline: float
    ) -> tuple[int, tuple[Event, ...]]:
        """Decide a command and record it. Return the record's number, and the events."""
        proposal = propose_command(self._commands, operation, command, context)
        try:
            seq, events = await self.writer.commit(proposal, deadline)
        except _REFUSALS as error:
            await self._note_refusal(proposal, error)
            raise
        log.info("recorded", verb=operation.verb, seq=seq)
        return seq, events

    async def rehearse(
        self, operation: Operation[Any, Reply], command: Command, context: Context
    ) -> Reply:
        await self.follower.catch_up()
        proposal = propose_command(self._commands, operation, command, context)
        return dry_run(self.cell, operation, proposal)

    async def record(self, proposal: Proposal) -> tuple[Event, ...]:
        """Record what a reconciler or an observer decides, if that is anything."""
        deadline = asyncio.get_running_loop().time() + DEFAULT_TIMEOUT_S
        _, events = await self.writer.commit(proposal, deadline)
        return events

    async def _answer_command(
        self, operation: Operation[Any, Reply], command: Command, call: Call
    ) -> Reply:
        if command.is_dry_run:
            return await self.rehearse(operation, command, self.context_of(call))
        seq, events = await self.obey(operation, command, self.context_of(call), call.deadline)
        require_undeleted(self.cell, seq, events)
        return reply_to(operation, seq, events, call.member)

    async def _answer_query(
        self,
        operation: Operation[Any, Any],
        answer: Callable[[Cell, Any, Context], object],
        query: Request,
        call: Call,
    ) -> object:
        await self.follower.catch_up()
        authorize(self.cell, operation, query, call.member)
        return answer(self.cell, query, self.context_of(call))

    async def _note_refusal(self, proposal: Proposal, error: MoorageError) -> None:
        if self.refusals and proposal.asked:
            refusal = Refusal(
                time=self.clock.now(),
                request_id=proposal.context.request_id,
                actor=proposal.context.actor,
                asked=proposal.asked,
                saw=proposal.saw[0],
                saw_id=proposal.saw[1],
                policy=proposal.context.policy,
                code=error.code,
                message=error.message,
                detail=error.detail,
            )
            await self.refusals.note(refusal)


async def run_service(
    stream: Stream,
    start: Callable[[Service], Awaitable[None]],
    now: Callable[[], datetime] | None = None,
    *,
    policy: str = DEFAULT_POLICY,
    waiting: Callable[[str], None] = lambda cause: None,
    ledger_only: bool = False,
) -> None:
    """Wait for the ledger, read it, let `start` say what is served, and serve it until cancelled.

    With `ledger_only` it does without what lies beside the ledger: checkpoints and refusals.
    `now` stands in for NATS's clock. If the records that it needs are compacted, or those that it
    has read are lost, it starts again, and calls `start` again.
    """

    async def ask_the_time() -> datetime:
        return now() if now else await nats_time(stream.bus)

    async def serve(tasks: asyncio.TaskGroup, moment: Moment) -> None:
        follower = Follower(stream, moment.cell)
        if checkpoints:
            checkpointer = Checkpointer(checkpoints, moment)
            follower.folding = checkpointer.fold
            tasks.create_task(checkpointer.keep_storing())
        tasks.create_task(follower.run())
        await _patiently(follower.catch_up)
        if not follower.cell.seq:
            raise NoLedger("the ledger was replaced while this service started; start it again")
        await _wait_for_format(follower, waiting)
        clock = Clock(follower, ask_the_time)
        await _patiently(clock.set)
        tasks.create_task(clock.run())
        writer = Writer(follower, clock.now)
        tasks.create_task(writer.run())
        async with responding(stream.bus) as responder:
            service = Service(
                follower, clock, writer, responder, tasks, refusals, checkpoints, policy
            )
            # The store may have gone back since, to before the compaction and what was read.
            lost.extend(point for point in behind if follower.cell.last_cut <= point.seq)
            behind.clear()
            while lost:
                await _patiently(partial(_pause_if_lost, service, lost[0]))
                del lost[0]
            await start(service)
            if not service.makes_checkpoints:
                follower.folding = fold
            await asyncio.Future()

    refusals = None if ledger_only else Refusals(stream.bus)
    checkpoints = None if ledger_only else Checkpoints(stream)
    lost: list[HistoryPoint] = []
    behind: list[HistoryPoint] = []
    check_server(stream.bus)
    while True:
        await _patiently(lambda: _require_records(stream))
        try:
            with cancellable():  # A task group drops a cancellation that comes with an error.
                async with first_error(), asyncio.TaskGroup() as tasks:
                    await serve(tasks, await checkpoints.newest() if checkpoints else Moment())
        except (FellBehind, Compacted) as error:
            log.warning("starting again from a checkpoint", cause=error.message)
            waiting("it is behind a compaction, and needs a checkpoint")
            if isinstance(error, FellBehind) and error.point.seq:
                behind.append(error.point)
            await asyncio.sleep(_RETRY_S)
        except WentBack as error:
            log.warning("starting again from what the store holds", cause=error.message)
            waiting(error.message)
            lost.append(error.point)


async def _pause_if_lost(service: Service, point: HistoryPoint) -> None:
    if not await holds(service.follower, point, if_compacted=True):
        await service.record(ROLLBACKS.propose(Witness(point), service.context("service")))


async def _wait_for_format(follower: Follower, waiting: Callable[[str], None]) -> None:
    """A release writes only its own format. It follows meanwhile, so that it can serve at once."""
    if follower.cell.format == FORMAT:
        return
    cause = (
        f"the ledger has format {follower.cell.format}, and this release writes format {FORMAT}; "
        "run `moorage init` of this release to raise it"
    )
    log.warning("waiting for the ledger", cause=cause)
    waiting(cause)
    grown = asyncio.Event()
    follower.listen(lambda record: grown.set())
    while follower.cell.format < FORMAT:
        grown.clear()
        await grown.wait()


async def _require_records(stream: Stream) -> None:
    if not await stream.head():
        raise NoLedger("the ledger is empty; run `moorage init` first")


async def _patiently(call: Callable[[], Awaitable[object]]) -> None:
    cause = None
    while True:
        try:
            await call()
            return
        except (Unavailable, Busy, OutcomeUnknown) as error:
            if error.message != cause:
                cause = error.message
                log.warning("waiting for the ledger", cause=cause)
            await asyncio.sleep(_RETRY_S)
