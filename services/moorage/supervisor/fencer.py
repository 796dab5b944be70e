"""Running the fence agents for the attempts that this replica has recorded."""

import asyncio
import secrets

import structlog
from msgspec import convert
from msgspec.structs import asdict, replace

from moorage.bus.responder import Call
from moorage.domain.errors import Conflict, MoorageError
from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.liveness import TICK_S, FencingPolicy
from moorage.domain.ids import HostName, RequestId
from moorage.messages.commands import FenceHost
from moorage.messages.events import FencingBegun
from moorage.messages.operations import FENCE_HOST
from moorage.messages.records import Record
from moorage.messages.replies import Recorded
from moorage.runtime.service import Service
from moorage.state.deciding.context import Context
from moorage.supervisor.decisions.fencing import Result, may_be_on
from moorage.supervisor.fence_agents import FencingSettings, power_off
from moorage.supervisor.liveness import Liveness
from moorage.supervisor.table import AUTOMATIC_FENCING, FENCING_RESULTS

log = structlog.get_logger()


class Fencer:
    def __init__(self, service: Service, liveness: Liveness, settings: FencingSettings) -> None:
        self._service = service
        self._cell = service.cell
        self._liveness = liveness
        self._settings = settings
        self._policy = convert(asdict(settings) | {"hosts": set(settings.hosts)}, FencingPolicy)
        self._mark = secrets.token_hex(8)
        """The ids of this replica's attempts start so. Each is carried out if its record lands."""
        service.follower.listen(self._notice)

    async def answer(self, command: FenceHost, call: Call) -> Recorded:
        await self._service.follower.catch_up()
        host = self._cell.hosts.get(HostName(command.name))
        is_news = command.already_off and not self._cell.requests.get(call.request_id)
        if is_news and host and may_be_on(host, self._liveness.heartbeats):
            await self._refuse_if_heard(host, call)
        context = self._own(self._service.context_of(call))
        seq, _ = await self._service.obey(FENCE_HOST, command, context, call.deadline)
        return Recorded(seq)

    async def watch(self) -> None:
        service = self._service
        while True:
            await asyncio.sleep(TICK_S)
            if not (service.bus.connected and self._cell.hosts_in_state["suspect"]):
                continue
            context = self._own(service.context("supervisor"))
            proposal = AUTOMATIC_FENCING.propose(self._liveness.heartbeats, context)
            if proposal.has_work(self._cell):
                try:
                    await service.record(proposal)
                except MoorageError as error:
                    log.warning("cannot record fencing yet", cause=error.message)

    def _own(self, context: Context) -> Context:
        return replace(
            context,
            seed=self._mark + context.seed,
            heartbeats=self._liveness.heartbeats,
            fencing=self._policy,
        )

    async def _refuse_if_heard(self, host: Host, call: Call) -> None:
        left_s = call.deadline - asyncio.get_running_loop().time() - 1
        if await self._liveness.beats_within(host, min(1.5 * host.inventory.heartbeat_s, left_s)):
            raise Conflict(f"{host.name} is not off: its agent has just been heard")

    def _notice(self, record: Record) -> None:
        for decision in record.decisions:
            for event in decision.events:
                if isinstance(event, FencingBegun) and event.attempt.startswith(self._mark):
                    self._service.keep_running(self._carry_out(event, decision.request_id))

    async def _carry_out(self, begun: FencingBegun, request_id: RequestId) -> None:
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(request_id=request_id, host=begun.host)
        cause = await power_off(self._settings.hosts[begun.host], begun.timeout_s)
        log.warning("could not fence the host" if cause else "powered the host off", cause=cause)
        result = Result(begun.host, begun.attempt, cause)
        while True:
            try:
                context = self._service.context("supervisor")
                await self._service.record(FENCING_RESULTS.propose(result, context))
                return
            except MoorageError as error:
                log.warning("cannot record the result yet", cause=error.message)
                await asyncio.sleep(1)
