"""Relaying consoles between users and hosts.

A session lives in its host's agent. A supervisor keeps nothing of it, and authorizes each request
anew, so any replica may serve the next.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any, cast

from moorage.bus.responder import MAX_IN_PROGRESS, Call
from moorage.domain.errors import Busy, Conflict, NotFound, OutcomeUnknown, Unavailable
from moorage.domain.guests.consoles import OPEN_WITHIN_S
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName, InstanceId
from moorage.messages.consoles import (
    Attach,
    Attached,
    ConsoleSession,
    Exchange,
    InSession,
    OpenConsole,
)
from moorage.messages.events import ConsoleOpened
from moorage.messages.operations import (
    CLOSE_SESSION,
    OPEN_CONSOLE,
    READ_SESSION,
    WRITE_SESSION,
    Operation,
    Reply,
)
from moorage.messages.subjects import SessionTopic
from moorage.runtime.service import Service
from moorage.state.deciding.authorization import authorize
from moorage.supervisor.decisions.consoles import require_reachable

_WAIT_S = 3.0
_TRAVEL_S = 1.0
# Requests on consoles wait, and must leave room for the hosts' reports and for each other.
_MOST_RELAYED = MAX_IN_PROGRESS // 2
_MOST_FOR_AN_INSTANCE = 32


class Consoles:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._cell = service.cell
        self._relayed = Counter[InstanceId]()

    async def serve(self) -> None:
        serve = self._service.serve
        await serve(READ_SESSION, partial(self._relay, READ_SESSION, "console-read"))
        await serve(WRITE_SESSION, partial(self._relay, WRITE_SESSION, "console-write"))
        await serve(CLOSE_SESSION, partial(self._relay, CLOSE_SESSION, "console-close"))

    async def open(self, command: OpenConsole, call: Call) -> ConsoleSession:
        """The record comes first, so that no session is without one."""
        service = self._service
        seq, events = await service.obey(
            OPEN_CONSOLE, command, service.context_of(call), call.deadline
        )
        opened = cast(ConsoleOpened, events[0])
        # A repeat writes no record, so it may only finish what the same user has just begun.
        is_recent = service.clock.now() - opened.at < timedelta(seconds=OPEN_WITHIN_S)
        instance = self._cell.instances.get(opened.instance)
        if not (instance and is_recent and opened.user == call.actor):
            raise Conflict(
                f"the console of {command.name} was opened under this request id in record {seq}, "
                "which is over; open it again, under a new id",
                seq=seq,
            )
        require_reachable(self._cell, instance, opened.host)
        attach = Attach(
            instance=instance.id,
            user=call.actor,
            kind=opened.kind,
            opening=f"{seq}/{call.request_id}",
            wait_s=_wait_s(call),
        )
        attached = await self._ask(opened.host, "console-open", attach, Attached)
        return ConsoleSession(seq, instance.spec.project, f"{opened.host}/{attached.key}")

    async def _relay(
        self, operation: Operation[Any, Reply], topic: SessionTopic, request: InSession, call: Call
    ) -> Reply:
        host, _, key = request.session.partition("/")
        instance = await self._admitted(operation, request, call, host)
        exchange = Exchange(
            instance=instance.id,
            user=call.actor,
            key=key,
            offset=getattr(request, "offset", 0),
            data=getattr(request, "data", b""),
            wait_s=_wait_s(call),
        )
        try:
            reply = await self._ask(host, topic, exchange, operation.reply)
        except (Conflict, NotFound):
            # The host knows only that the guest is gone. The state may know why.
            if (await self._admitted(operation, request, call, host)).move:
                raise Conflict(f"{instance.name} is moving to another host") from None
            raise
        if operation is READ_SESSION:  # The right may have ended during the wait.
            await self._admitted(operation, request, call, host)
        return reply

    async def _admitted(
        self, operation: Operation[Any, Any], request: InSession, call: Call, host: str
    ) -> Instance:
        await self._service.follower.catch_up()
        authorize(self._cell, operation, request, call.member)
        try:
            instance = self._cell.instance(request.name, request.project)
        except NotFound:
            raise NotFound(f"{request.name} has been deleted, or never existed") from None
        if HostName(host) not in self._cell.hosts:
            raise NotFound(f"{request.name} has no such session")
        require_reachable(self._cell, instance, host)
        return instance

    async def _ask(
        self, host: str, topic: SessionTopic, body: Attach | Exchange, reply: type[Reply]
    ) -> Reply:
        bus = self._service.bus
        try:
            with self._counted(body.instance):
                subject = bus.subjects.to_host(host, topic)
                return await bus.request(subject, body, reply, body.wait_s + _TRAVEL_S)
        except (Unavailable, OutcomeUnknown) as error:
            raise Busy(f"the agent of {host} does not answer") from error

    @contextlib.contextmanager
    def _counted(self, instance: InstanceId) -> Iterator[None]:
        relayed = self._relayed
        if relayed[instance] >= _MOST_FOR_AN_INSTANCE or relayed.total() >= _MOST_RELAYED:
            raise Busy("too many requests on consoles are waiting; try again")
        relayed[instance] += 1
        try:
            yield
        finally:
            relayed[instance] -= 1
            if not relayed[instance]:
                del relayed[instance]


def _wait_s(call: Call) -> float:
    left_s = call.deadline - asyncio.get_running_loop().time()
    return max(min(_WAIT_S, left_s - _TRAVEL_S), 0)
