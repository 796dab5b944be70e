"""Making sure that a host is off. Silence never proves it, and nothing moves before it is proved.

The attempt is recorded first, so one replica owns it and the host starts nothing meanwhile. Its
result counts only while that attempt still stands: after another replica has given it up, the host
may have been let start its guests again.
"""

import asyncio
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from moorage.bus.responder import Call
from moorage.domain.errors import Busy, Conflict, MoorageError
from moorage.domain.hosts import MISSED_BEATS, Host
from moorage.domain.ids import HostName, RequestId
from moorage.messages import operations
from moorage.messages.commands import FenceHost
from moorage.messages.events import Event, FencingBegun, FencingFailed, HostFenced
from moorage.messages.records import Record
from moorage.messages.replies import Recorded
from moorage.runtime.service import Service
from moorage.state.cell import Cell
from moorage.supervisor.fence_agents import FencingSettings, power_off
from moorage.supervisor.liveness import TICK_S, Liveness

# Beyond its agent's time limit, an attempt's owner gets this long to record the result.
_GRACE_S = 30
_NEVER = datetime.min.replace(tzinfo=UTC)

log = structlog.get_logger()


class Fencer:
    def __init__(self, service: Service, liveness: Liveness, settings: FencingSettings) -> None:
        self._service = service
        self._cell = service.cell
        self._liveness = liveness
        self._settings = settings
        self._proposed: dict[HostName, RequestId] = {}
        """This replica's attempts. Each is carried out if and when its record lands."""
        service.follower.listen(self._notice)

    async def answer(self, command: FenceHost, call: Call) -> Recorded:
        await self._service.follower.catch_up()
        host = self._cell.hosts.get(HostName(command.name))
        is_repeat = self._cell.requests.get(call.request_id)
        if command.already_off and host and self._may_be_on(host) and not is_repeat:
            await self._refuse_if_heard(host, call)
        decide = partial(self._asked_for, command=command)
        seq, _ = await self._service.commit(operations.FENCE_HOST.verb, command, call, decide)
        return Recorded(seq)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            if self._service.bus.connected and next(self._due(self._cell), None):
                try:
                    await self._service.record("supervisor", lambda c: list(self._due(c))[:1])
                except MoorageError as error:
                    log.warning("cannot record fencing yet", cause=error.message)

    def _may_be_on(self, host: Host) -> bool:
        if host.state == "fencing":  # No heartbeat leads out of this state.
            return not self._liveness.is_silent(host)
        return host.state in ("ready", "quarantined")

    async def _refuse_if_heard(self, host: Host, call: Call) -> None:
        left_s = call.deadline - asyncio.get_running_loop().time() - 1
        if await self._liveness.beats_within(host, min(1.5 * host.inventory.heartbeat_s, left_s)):
            raise Conflict(f"{host.name} is not off: its agent has just been heard")

    def _asked_for(self, cell: Cell, command: FenceHost) -> Iterator[Event]:
        host = cell.host(command.name)
        if command.already_off and self._may_be_on(host):
            raise Busy(f"{host.name} has not missed {MISSED_BEATS} heartbeats yet")
        if command.already_off or host.state == "fenced":
            yield HostFenced(host.name, attested=command.already_off)
        elif host.name not in self._settings.hosts:
            raise Conflict(
                f"the supervisor has no fence agent for {host.name}; power the host off yourself, "
                "and then add --already-off"
            )
        elif host.state == "fencing":
            raise Busy(f"{host.name} is being fenced already")
        else:
            yield self._begin(host)

    def _due(self, cell: Cell) -> Iterator[Event]:
        settings, now = self._settings, self._service.now()
        overdue = now - timedelta(seconds=settings.timeout_s + _GRACE_S)
        for name in sorted(cell.hosts_in_state["fencing"]):
            if (fencing := cell.hosts[name].fencing) and fencing.began_at < overdue:
                yield FencingFailed(name, "the supervisor that began it never gave the result")
        if settings.automatic and (host := self._to_fence(cell, now)):
            yield self._begin(host)

    def _to_fence(self, cell: Cell, now: datetime) -> Host | None:
        settings, silence_s = self._settings, self._liveness.silence_s
        suspects = (cell.hosts[name] for name in cell.hosts_in_state["suspect"])
        dead = [
            host
            for host in suspects
            if host.name in settings.hosts
            and not host.cordoned
            and silence_s(host) >= settings.after_s
        ]
        if not dead:
            return None
        # Many hosts seldom die together. More likely the fault is in the network, or here.
        live = [
            host for host in cell.hosts.values() if host.state != "fenced" and not host.cordoned
        ]
        silent = sum(silence_s(host) > 2 * host.inventory.heartbeat_s for host in live)
        if silent > settings.most_silent or 2 * silent > len(live):
            return None
        recent = now - timedelta(seconds=settings.interval_s)
        if cell.last_fencing and cell.last_fencing > recent:
            return None
        # One that cannot be fenced does not keep the turn from the others.
        return min(
            dead, key=lambda host: (host.fencing.began_at if host.fencing else _NEVER, host.name)
        )

    def _begin(self, host: Host) -> Event:
        attempt = self._proposed.setdefault(host.name, RequestId(uuid.uuid4().hex))
        return FencingBegun(host.name, attempt)

    def _notice(self, record: Record) -> None:
        for decision in record.decisions:
            for event in decision.events:
                if (
                    isinstance(event, FencingBegun)
                    and self._proposed.get(event.host) == event.attempt
                ):
                    del self._proposed[event.host]
                    self._service.keep_running(self._carry_out(event, decision.request_id))

    async def _carry_out(self, begun: FencingBegun, request_id: RequestId) -> None:
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(request_id=request_id, host=begun.host)
        cause = await power_off(self._settings.hosts[begun.host], self._settings.timeout_s)
        log.warning("could not fence the host" if cause else "powered the host off", cause=cause)

        def conclude(cell: Cell) -> Iterator[Event]:
            host = cell.hosts.get(begun.host)
            if (
                host
                and host.state == "fencing"
                and host.fencing
                and host.fencing.attempt == begun.attempt
            ):
                yield FencingFailed(host.name, cause) if cause else HostFenced(host.name)

        while True:
            try:
                await self._service.record("supervisor", conclude)
                return
            except MoorageError as error:
                log.warning("cannot record the result yet", cause=error.message)
                await asyncio.sleep(1)
