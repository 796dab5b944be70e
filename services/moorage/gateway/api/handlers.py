"""/v1: the cell's commands and queries, passed on, and its past, answered here."""

import asyncio
import contextlib
import re
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from litestar.handlers import HTTPRouteHandler
from litestar.response import Stream
from msgspec import Struct

from moorage.bus.connection import Bus
from moorage.client import History, Patience
from moorage.client.waiting import ask
from moorage.domain.errors import Busy, Forbidden, Invalid, Unavailable
from moorage.domain.names import require_text
from moorage.gateway.answering import Answer, handler, not_for_members, point_in_query, point_of
from moorage.gateway.api.events import EventsQuery, Happened, messages, narrated
from moorage.gateway.api.openapi import Lookup
from moorage.gateway.api.reading import query_of, request_of
from moorage.gateway.api.routes import ROUTES, Route
from moorage.gateway.guard import Visit, caller_of
from moorage.gateway.past import Past
from moorage.gateway.stretch import Stretch
from moorage.gateway.tokens import Caller, Tokens
from moorage.messages.codec import encode
from moorage.messages.history import Entry
from moorage.messages.operations import Operation
from moorage.messages.points import Typed
from moorage.replay.explain import Explanation, explain
from moorage.replay.members import ProjectPast
from moorage.replay.seeking import headers_of, not_before_start
from moorage.replay.source import locate
from moorage.replay.states import State, state_of

MAX_STREAMS = 64

# HTTP's callers and proxies give up after half a minute or so, and 503 tells them to come again.
PATIENCE = Patience(busy_s=5, reply_s=15)


class StateQuery(Struct, frozen=True, forbid_unknown_fields=True):
    at: str | None = None
    """A record's number, or a time. By default, now."""


class ExplainQuery(Struct, frozen=True, forbid_unknown_fields=True):
    subject: str
    """As for `moorage explain`: a name, or a request id."""
    project: str | None = None


LOOKUPS = (
    Lookup("/v1/events", EventsQuery, Happened, "Follow what happens", streams=True),
    Lookup("/v1/state", StateQuery, State, "Show the whole cell as it was, or is"),
    Lookup("/v1/explain", ExplainQuery, Explanation, "Say why it is where it is, or was refused"),
)


class Api:
    def __init__(self, bus: Bus, tokens: Tokens | None) -> None:
        # The `gateway` role can ask only in some user's name.
        nameless = bus.credentials and not bus.credentials.user
        self._bus = bus.acting_as("anonymous") if nameless else bus
        self._tokens = tokens
        self._explaining = asyncio.Semaphore(2)
        # However a stream ends, and even if it never began, it leaves this.
        self._streams = weakref.WeakSet[AsyncGenerator[bytes]]()
        self.past = Past(History(self._bus, PATIENCE))
        self.is_stopping = False

    def open_streams(self) -> int:
        return len(self._streams)

    def handlers(self) -> Iterator[HTTPRouteHandler]:
        for route in ROUTES:
            yield handler(route.method, route.path, self._relay(route))
        yield handler("GET", "/v1/events", self._events)
        yield handler("GET", "/v1/state", not_for_members(self._state))
        yield handler("GET", "/v1/explain", self._explain)

    def _relay(self, route: Route) -> Answer:
        async def relay(visit: Visit) -> object:
            caller = visit.user
            if caller and not _may_use(caller, route.operation):
                raise Forbidden(f"{caller.role} {caller.name} may not use {route.operation.verb}")
            bus = self._bus_of(caller)
            reply = await ask(bus, route.operation, await request_of(visit, route), PATIENCE)
            # A query may wait for news, such as a console's, and its token be revoked meanwhile.
            if not route.operation.is_command:
                self._require_same_caller(visit)
            return reply

        return relay

    def _require_same_caller(self, visit: Visit) -> None:
        if caller_of(visit.headers, self._tokens) != visit.user:
            raise Forbidden("the token's holder or role has changed; connect again")

    def _bus_of(self, caller: Caller | None) -> Bus:
        if caller is None:
            return self._bus
        return self._bus.acting_as(caller.name, as_member=caller.role == "member")

    async def _members_past(self, visit: Visit, project: str | None) -> ProjectPast | None:
        """A member's history is the services' to give. The gateway's own has every project's."""
        history = History(self._bus_of(visit.user), PATIENCE)
        return await ProjectPast.open(history, project) if history.is_for_member else None

    async def _state(self, visit: Visit) -> bytes:
        point = await point_of(self.past, query_of(visit, StateQuery).at)
        async with self.past.at(point) as moment:
            return await asyncio.to_thread(lambda: encode(state_of(moment.cell, moment.time)))

    async def _explain(self, visit: Visit) -> Explanation:
        query = query_of(visit, ExplainQuery)
        require_text(query.subject, "subject")
        async with self._explaining:
            if past := await self._members_past(visit, query.project):
                return await past.explain(query.subject)
            return await explain(Stretch(self.past.history), query.subject, query.project)

    async def _events(self, visit: Visit) -> Stream:
        def check() -> None:
            self._require_same_caller(visit)
            if self.is_stopping:
                raise Unavailable("this gateway is stopping; connect again, with Last-Event-ID")

        query = query_of(visit, EventsQuery)
        since = point_in_query(query.since, is_end=False)
        if last := visit.headers.get("last-event-id"):
            if not re.fullmatch(r"[0-9]{1,18}", last):
                raise Invalid("Last-Event-ID must be the id of a message, which is a number")
            since = int(last)
        if len(self._streams) >= MAX_STREAMS:
            raise Busy(f"this gateway has {MAX_STREAMS} streams of events open, which is its limit")

        async def counted() -> AsyncGenerator[bytes]:
            try:
                async with contextlib.aclosing(messages(after, records, check)) as told:
                    async for message in told:
                        yield message
            finally:
                self._streams.discard(stream)

        # It takes its place before the state is copied, or a burst would all pass the limit.
        self._streams.add(stream := counted())
        try:
            after, records = await self._entries(visit, query, since, is_resumed=bool(last))
        except BaseException:
            self._streams.discard(stream)
            raise
        return Stream(stream, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})

    async def _entries(
        self, visit: Visit, query: EventsQuery, since: Typed, *, is_resumed: bool
    ) -> tuple[int, AsyncIterator[list[Entry]]]:
        """The record after which a stream starts, and its entries. One that is resumed must not
        skip what is compacted."""
        selection, past = query.selection, await self._members_past(visit, query.project)
        point = await locate(self.past.history, since)
        if not is_resumed:
            point = not_before_start(await headers_of(self.past.history), point)
        cell = await self.past.cell_at(point)
        if past:
            return cell.seq, past.records(replace(selection, since=cell.seq), follow=query.follow)
        records = Stretch(self.past.history).records(cell.seq, follow=query.follow)
        return cell.seq, narrated(cell, records, selection)


def _may_use(caller: Caller, operation: Operation[Any, Any]) -> bool:
    """What NATS would let the role send. The services decide the rest for a member."""
    if caller.role == "member":
        return operation.for_members != "never"
    return caller.role == "operator" or operation.for_viewers
