"""A connection to one cell's NATS."""

import asyncio
import contextlib
import copy
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from moorage.bus.backoff import pauses
from moorage.bus.credentials import Credentials, inbox_of
from moorage.bus.nats_patches import CONNECT_TIMEOUT_S, PatchedNats
from moorage.bus.servers import (
    DEFAULT_SERVER,
    is_loopback,
    is_refusal,
    parse_urls,
    turned_away,
    unsafe,
)
from moorage.bus.tasks import cancellable
from moorage.domain.errors import Forbidden, Invalid, MoorageError, OutcomeUnknown, Unavailable
from moorage.domain.names import require_name
from moorage.messages.codec import decode_reply, encode, require_sendable
from moorage.messages.subjects import TIMEOUT_HEADER, Subjects

__all__ = ["DEFAULT_CELL", "DEFAULT_SERVER", "Absent", "Bus", "connect"]

T = TypeVar("T")

DEFAULT_CELL = "default"

_DENIED = re.compile(r'permissions violation for publish to "(.*?)"', re.IGNORECASE)


def _log() -> Any:
    """Only services log here, and importing structlog takes a sixth of a command's time."""
    import structlog

    return structlog.get_logger()


class Absent(Unavailable):
    """Nobody got the request. Any other `Unavailable` is a service's own answer."""


class Bus:
    def __init__(
        self, nats: Nats, subjects: Subjects, credentials: Credentials | None = None
    ) -> None:
        self.nats = nats
        self.subjects = subjects
        self.credentials = credentials
        self._asking: dict[asyncio.Timeout, str] = {}

    def acting_as(self, user: str, *, as_member: bool = False) -> "Bus":
        """The same connection, asking in a user's name. Only a gateway or a service may."""
        require_name(user, "the user's name")
        bus = copy.copy(self)
        bus.subjects = Subjects(self.subjects.cell, user, as_member)
        return bus

    @property
    def server_info(self) -> dict[str, Any]:
        """nats-py makes only a few of these fields public, and not the server's id."""
        return self.nats._server_info

    @property
    def connected(self) -> bool:
        return self.nats.is_connected

    @property
    def reconnects(self) -> int:
        return self.nats.stats["reconnects"]

    async def request(self, subject: str, body: object, reply: type[T], timeout_s: float) -> T:
        """Ask once. `Absent` means that nobody got it; `OutcomeUnknown`, that one may have."""
        data = encode(body)
        require_sendable(len(data), "the request")
        # While it is away, nats-py would keep the request and send it at any later time.
        if not self.connected:
            raise Absent("the connection to NATS is down")
        headers = {TIMEOUT_HEADER: str(int(timeout_s * 1000))}
        denial = asyncio.timeout(None)
        try:
            async with denial:
                self._asking[denial] = subject
                with cancellable():
                    answer = await self.nats.request(subject, data, timeout_s, headers=headers)
        except nats.errors.NoRespondersError as error:
            raise Absent(f"nothing answers on {subject}") from error
        except (nats.errors.Error, TimeoutError) as error:
            if denial.expired():
                who = self.credentials or "this user of NATS"
                raise Forbidden(f"{who} may not send to {subject}") from error
            raise OutcomeUnknown(f"no reply on {subject} within {timeout_s:.3g} s") from error
        finally:
            self._asking.pop(denial, None)
        return decode_reply(answer.data, reply)

    @contextlib.asynccontextmanager
    async def polling(
        self, subject: str, body: object, reply: type[T], hear: Callable[[T], None]
    ) -> AsyncIterator[None]:
        """Ask all who listen, and hear each answer that comes meanwhile, unless it is an error."""

        async def receive(message: Msg) -> None:
            with contextlib.suppress(MoorageError):
                hear(decode_reply(message.data, reply))

        async with self.subscribed(inbox := self.nats.new_inbox(), receive):
            await self.publish(subject, encode(body), inbox)
            yield

    def denied(self, subject: str) -> None:
        """NATS tells only the connection of a denial. Its request would wait for the timeout."""
        for denial, asked in self._asking.items():
            if asked.lower() == subject.lower() and not denial.expired():
                denial.reschedule(0)

    def require_service(self, what: str) -> None:
        """JetStream's client would take a denial for silence."""
        if self.credentials and self.credentials.role != "service":
            raise Forbidden(
                f"{what} needs the services' credentials, not those of {self.credentials}"
            )

    async def publish(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        """Send what may be lost, and is worthless late."""
        if self.connected:
            with contextlib.suppress(nats.errors.Error), cancellable():
                await self.nats.publish(subject, data, reply)

    @contextlib.asynccontextmanager
    async def subscribed(
        self, subject: str, receive: Callable[[Msg], Awaitable[None]], queue: str = ""
    ) -> AsyncIterator[None]:
        """Unless it is left by an exception, what NATS has sent by then is still received."""
        with cancellable():
            subscription = await self.nats.subscribe(subject, queue, receive)
        try:
            yield
            if self.connected:
                with contextlib.suppress(nats.errors.Error), cancellable():
                    await subscription.drain()  # type: ignore[no-untyped-call]
        finally:
            with contextlib.suppress(nats.errors.Error), cancellable():
                await subscription.unsubscribe()

    async def flush(self) -> None:
        """Wait until the server has seen all that was sent, subscriptions included."""
        with contextlib.suppress(nats.errors.Error), cancellable():
            await self.nats.flush()


@contextlib.asynccontextmanager
async def connect(
    server: str,
    cell: str,
    credentials: Credentials | None = None,
    *,
    name: str,
    patient: bool,
    must_be_safe: bool = False,
) -> AsyncIterator[Bus]:
    """Connect to any of the comma-separated URLs, and reconnect for as long as it takes.

    A service is `patient`, and waits for NATS to appear. A person is told within seconds.
    If NATS withdraws the connection, what runs within is cancelled, and this raises.
    """
    require_name(cell, "cell")
    if credentials and credentials.cell != cell:
        raise Invalid(f"the credentials are for cell {credentials.cell}, not {cell}")
    urls = parse_urls(server)
    exposed = [url for url in urls if must_be_safe and not (credentials or is_loopback(url))]
    if anonymous := [url for url in exposed if "@" not in url]:
        raise unsafe(anonymous[0])
    subjects = Subjects(cell)
    if credentials:
        subjects = Subjects(cell, credentials.user, as_member=credentials.role == "member")
    withdrawal = asyncio.timeout(None)
    for pause_s in pauses(0.2, 2):
        bus = Bus(PatchedNats(), subjects, credentials)
        try:
            with cancellable():
                await _open(bus, urls, name, withdrawal, logged=patient)
            break
        except Unavailable as error:
            if not patient:
                raise
            _log().warning("waiting for NATS", cause=error.message)
            await asyncio.sleep(pause_s)
    try:
        if exposed and not bus.server_info.get("auth_required"):
            raise unsafe(exposed[0])
        async with withdrawal:
            yield bus
    except TimeoutError as error:
        if withdrawal.expired():
            raise turned_away(bus.nats.last_error or error, urls, credentials) from error
        raise
    finally:
        with contextlib.suppress(nats.errors.Error, OSError):
            await bus.nats.close()


async def _open(
    bus: Bus, urls: list[str], name: str, withdrawal: asyncio.Timeout, *, logged: bool
) -> None:
    connection, credentials = bus.nats, bus.credentials
    causes: list[Exception] = []
    refusals = 0

    def withdraw() -> None:
        with contextlib.suppress(RuntimeError):  # It is not in use yet, or no longer.
            withdrawal.reschedule(0)

    async def on_error(error: Exception) -> None:
        nonlocal refusals
        causes[:] = [error]
        # One node may only be late to hear of an identity. If none takes it back, it is revoked.
        if is_refusal(error) and (refusals := refusals + 1) > 2 * len(urls):
            withdraw()
        if denied := _DENIED.search(str(error)):
            bus.denied(denied[1])
        if logged and connection.is_connected:
            _log().warning("NATS reported an error", cause=str(error))

    async def on_disconnect() -> None:
        if logged and not connection.is_closed:
            _log().warning("lost the connection to NATS")

    async def on_reconnect() -> None:
        nonlocal refusals
        refusals = 0
        if logged:
            _log().info("reconnected to NATS")

    async def on_closed() -> None:
        withdraw()

    try:
        await connection.connect(
            urls,
            name=name,
            tls=credentials.tls if credentials else None,
            inbox_prefix=inbox_of(credentials.role, credentials.name) if credentials else "_INBOX",
            connect_timeout=CONNECT_TIMEOUT_S,
            # For the first connection: two quick tries of each server.
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=5,
            error_cb=on_error,
            disconnected_cb=on_disconnect,
            reconnected_cb=on_reconnect,
            closed_cb=on_closed,
        )
    except (nats.errors.Error, OSError, TimeoutError) as error:
        raise turned_away(causes[0] if causes else error, urls, credentials) from error
    # nats-py has one limit for the first connection and for later ones, which must never give up.
    connection.options.update(max_reconnect_attempts=-1, reconnect_time_wait=0.25)
