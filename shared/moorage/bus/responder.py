"""Answering requests. Whatever arrives, the caller gets a reply and the service keeps serving."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import structlog
from msgspec import Struct
from nats.aio.msg import Msg

from moorage.bus.connection import Bus
from moorage.bus.credentials import inbox_of
from moorage.domain.errors import Busy, Internal, MoorageError
from moorage.domain.ids import RequestId
from moorage.domain.names import require_name
from moorage.messages.codec import decode, encode, encode_error, require_sendable
from moorage.messages.subjects import TIMEOUT_HEADER, Subjects

T = TypeVar("T")

MAX_IN_PROGRESS = 4096
DEFAULT_TIMEOUT_S = 10.0
LONGEST_TIMEOUT_S = 300.0

log = structlog.get_logger()


class Call(Struct, frozen=True):
    subject: str
    request_id: RequestId
    deadline: float
    """On the event loop's clock; a little before the caller stops listening."""
    member: str | None
    """The caller's name if their role is `member`."""

    @property
    def actor(self) -> str:
        """NATS lets a user publish only under their own name, so the subject tells who asked."""
        user = Subjects.user_in(self.subject)
        if user is None:
            return "anonymous"
        require_name(user, "the user's name")
        return f"user:{user}"


class Responder:
    def __init__(self, bus: Bus, tasks: asyncio.TaskGroup, exits: contextlib.AsyncExitStack):
        self._bus = bus
        self._tasks = tasks
        self._exits = exits
        self._answering = contextlib.AsyncExitStack()
        self._in_progress: set[asyncio.Task[None]] = set()
        self.answered: Callable[[str, str, float], None] = lambda verb, code, took_s: None
        exits.push_async_exit(self._answering)

    @property
    def load(self) -> int:
        return len(self._in_progress)

    async def answer(
        self,
        subject: str,
        kind: type[T],
        handle: Callable[[T, Call], Awaitable[object]],
        queue: str = "",
    ) -> None:
        """Answer each request on `subject` in a task of its own."""
        verb = Subjects.verb_in(subject)

        async def receive(message: Msg) -> None:
            if not _may_reply(message):
                log.warning("ignored a request with no inbox to reply to", subject=message.subject)
            elif len(self._in_progress) >= MAX_IN_PROGRESS:
                busy = Busy(f"{MAX_IN_PROGRESS} requests are in progress already; try again")
                await self._bus.publish(message.reply, encode_error(busy))
                self.answered(verb, busy.code, 0)
            else:
                task = self._tasks.create_task(self._reply(verb, message, kind, handle))
                self._in_progress.add(task)
                task.add_done_callback(self._in_progress.remove)

        await self._answering.enter_async_context(self._bus.subscribed(subject, receive, queue))

    async def hear(
        self, subject: str, receive: Callable[[Msg], Awaitable[None]], queue: str = ""
    ) -> None:
        await self._exits.enter_async_context(self._bus.subscribed(subject, receive, queue))

    async def finish(self) -> None:
        """Leave new requests to other replicas, and answer those that have come, if that is quick.

        Hearing goes on: a supervisor that heard no heartbeats would take its hosts for dead.
        """
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT_S):
                await self._answering.aclose()
                if self._in_progress:
                    await asyncio.wait(self._in_progress)
                await self._bus.flush()
        except TimeoutError:
            log.warning("stopping with requests unanswered", count=len(self._in_progress))

    async def _reply(
        self, verb: str, message: Msg, kind: type[T], handle: Callable[[T, Call], Awaitable[object]]
    ) -> None:
        started, code = time.monotonic(), "ok"
        request_id = RequestId(secrets.token_hex(16))
        structlog.contextvars.bind_contextvars(request_id=request_id)
        try:
            request = decode(message.data, kind)
            request_id = getattr(request, "request_id", None) or request_id
            structlog.contextvars.bind_contextvars(request_id=request_id)
            member = Subjects.member_in(message.subject)
            call = Call(message.subject, request_id, _deadline(message), member)
            reply = encode(await handle(request, call))
            require_sendable(len(reply), "the reply")
        except MoorageError as error:
            log.info("refused", subject=message.subject, code=error.code, cause=error.message)
            reply, code = encode_error(error), error.code
        except Exception:
            log.exception("failed on a request", subject=message.subject)
            reply = encode_error(Internal(f"a bug: see the service's log for {request_id}"))
            code = Internal.code
        await self._bus.publish(message.reply, reply)
        self.answered(verb, code, time.monotonic() - started)


@contextlib.asynccontextmanager
async def responding(bus: Bus) -> AsyncIterator[Responder]:
    async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as exits:
        yield Responder(bus, tasks, exits)


def _may_reply(message: Msg) -> bool:
    """NATS does not check reply subjects, so a caller could have us write to the ledger.

    Others' inboxes cannot be guessed, except by a host: it is sent a service's with each request.
    """
    if message.reply.startswith("_INBOX_") and Subjects.verb_in(message.subject).startswith(
        "from-host."
    ):
        return message.reply.startswith(f"{inbox_of('agent', Subjects.host_in(message.subject))}.")
    return message.reply.startswith("_INBOX")


def _deadline(message: Msg) -> float:
    text = (message.headers or {}).get(TIMEOUT_HEADER, "")
    timeout_s = int(text[:9]) / 1000 if text.isdecimal() else DEFAULT_TIMEOUT_S
    return asyncio.get_running_loop().time() + 0.9 * min(timeout_s, LONGEST_TIMEOUT_S)
