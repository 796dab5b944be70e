"""What every control service stands on: it follows the ledger, and runs its tables against it."""

import asyncio
import secrets
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any

import structlog
from msgspec import Raw

from moorage.bus.responder import DEFAULT_TIMEOUT_S, Call, Responder
from moorage.domain.errors import (
    Conflict,
    Invalid,
    MoorageError,
    NoCapacity,
    NotFound,
    OverQuota,
    Undecided,
)
from moorage.domain.ids import RequestId
from moorage.domain.storage.urls import mask_stored
from moorage.ledger.clock import Clock
from moorage.ledger.follower import Follower
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.side_stores.refusals import Refusals
from moorage.ledger.writer import Writer
from moorage.messages.answers import reply_to
from moorage.messages.codec import encode
from moorage.messages.commands import Command, Request
from moorage.messages.events import Event
from moorage.messages.history import Refusal
from moorage.messages.operations import CHECKS, Ask, Operation, Reply, Role
from moorage.messages.subjects import Subjects
from moorage.runtime.reconciling import Reconciling
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import authorize, in_own_project
from moorage.state.deciding.context import Context
from moorage.state.deciding.creations import require_undeleted
from moorage.state.deciding.dry_runs import dry_run
from moorage.state.deciding.proposal import Proposal
from moorage.state.deciding.tables import Decider, Tables, propose_command

Handler = Callable[[Ask, Call], Awaitable[Reply]]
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
        self,
        operation: Operation[Any, Any],
        command: Command,
        context: Context,
        deadline: float,
        *,
        folded: bool = True,
    ) -> tuple[int, tuple[Event, ...]]:
        """Decide a command and record it. See `Writer.commit` for the result and for `folded`."""
        proposal = propose_command(self._commands, operation, command, context)
        try:
            seq, events = await self.writer.commit(proposal, deadline, folded=folded)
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
        context = self.context_of(call)
        if command.is_dry_run:
            return await self.rehearse(operation, command, context)
        seq, events = await self.obey(operation, command, context, call.deadline, folded=False)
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
