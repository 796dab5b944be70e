"""A host's sessions, and their limits. Who may have one is the supervisor's to say."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from moorage.agent.consoles.session import Session
from moorage.agent.ports import Hypervisor
from moorage.bus.responder import Call, Responder
from moorage.domain.errors import Conflict, NotFound
from moorage.domain.guests.consoles import LEASE_S, MAX_RECENT_SESSIONS, MAX_SCREENS, MAX_SESSIONS
from moorage.messages.consoles import Attach, Attached, Exchange
from moorage.messages.subjects import Subjects

log = structlog.get_logger()


class Sessions:
    def __init__(self, hypervisor: Hypervisor, tasks: asyncio.TaskGroup) -> None:
        self._hypervisor = hypervisor
        self._tasks = tasks
        self._sessions: dict[str, Session] = {}

    async def serve(self, responder: Responder, subjects: Subjects, host: str) -> None:
        subject = partial(subjects.to_host, host)
        await responder.answer(subject("console-open"), Attach, self._attach)
        await responder.answer(subject("console-read"), Exchange, partial(self._in, Session.read))
        await responder.answer(subject("console-write"), Exchange, partial(self._in, Session.write))
        await responder.answer(subject("console-close"), Exchange, partial(self._in, Session.close))

    async def _attach(self, attach: Attach, call: Call) -> Attached:
        recent = [s for s in self._sessions.values() if s.attach.instance == attach.instance]
        for session in recent:
            if (session.attach.user, session.attach.opening) == (attach.user, attach.opening):
                return await session.attached(attach.wait_s)
        self._make_room(attach, recent)
        session = Session(attach)
        self._sessions[session.key] = session
        self._tasks.create_task(self._keep(session))
        log.info("opening a console", instance=attach.instance, kind=attach.kind, by=attach.user)
        return await session.attached(attach.wait_s)

    def _make_room(self, attach: Attach, recent: list[Session]) -> None:
        alike = [each for each in recent if each.attach.kind == attach.kind and not each.ended]
        if len(recent) >= MAX_RECENT_SESSIONS:
            raise Conflict(f"the guest has had {len(recent)} sessions just now; wait {LEASE_S} s")
        if attach.kind == "serial" and alike:
            # The newest wins, or a forgotten terminal would lock everybody out.
            alike[0].end(f"{attach.user} has opened it elsewhere")
        elif len(alike) >= MAX_SCREENS:
            raise Conflict(f"the screen has {MAX_SCREENS} sessions, which is its limit; close one")
        elif sum(not each.ended for each in self._sessions.values()) >= MAX_SESSIONS:
            raise Conflict(f"the host has {MAX_SESSIONS} consoles open, which is its limit")

    async def _keep(self, session: Session) -> None:
        await session.run(self._hypervisor)
        await asyncio.sleep(LEASE_S)  # To tell its user why it ended, and to refuse a late repeat.
        del self._sessions[session.key]

    async def _in(
        self, step: Callable[[Session, Exchange], Awaitable[object]], exchange: Exchange, call: Call
    ) -> object:
        session = self._sessions.get(exchange.key)
        asker = exchange.instance, exchange.user
        if session is None or (session.attach.instance, session.attach.user) != asker:
            raise NotFound(
                f"the host has no such session of {exchange.user}: it ended a while ago, "
                "or the agent has restarted"
            )
        return await step(session, exchange)
