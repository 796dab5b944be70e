"""nats-py's client, with its faults patched.

tests/bus/test_nats_faults.py shows each fault, and fails once nats-py has fixed it.
"""

import asyncio
import logging
import secrets
from typing import Any

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.aio.transport import TcpTransport
from nats.errors import NoRespondersError
from nats.errors import TimeoutError as NatsTimeout
from nats.js.api import Header

CONNECT_TIMEOUT_S = 3

_FAREWELL_S = 2
_NO_RESPONDERS = "503"

# nats-py does not tell its stream of the upgrade to TLS, so asyncio warns at every disconnection.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))


class PatchedNats(Nats):
    def __init__(self) -> None:
        super().__init__()
        self._inbox = ""
        self._replies: dict[str, asyncio.Future[Msg]] = {}

    async def request(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float = 0.5,  # noqa: ASYNC109
        old_style: bool = False,
        headers: dict[str, Any] | None = None,
    ) -> Msg:
        """Before Python 3.12, nats-py's request loses a cancellation that comes together with the
        reply. This one also takes 4% off a single create."""
        if not self._inbox:
            self._inbox = self.new_inbox()
            await self.subscribe(f"{self._inbox}.*", cb=self._hear_reply)
        loop, inbox = asyncio.get_running_loop(), f"{self._inbox}.{secrets.token_hex(12)}"
        reply: asyncio.Future[Msg] = loop.create_future()
        self._replies[inbox] = reply
        expiry = loop.call_later(timeout, _time_out, reply)
        try:
            await self.publish(subject, payload, inbox, headers)
            return await reply
        finally:
            expiry.cancel()
            del self._replies[inbox]

    async def _hear_reply(self, message: Msg) -> None:
        if (reply := self._replies.get(message.subject)) and not reply.done():
            if message.headers and message.headers.get(Header.STATUS) == _NO_RESPONDERS:
                reply.set_exception(NoRespondersError())
            else:
                reply.set_result(message)

    async def flush(self, timeout: int = CONNECT_TIMEOUT_S) -> None:  # noqa: ASYNC109
        """nats-py's PING overtakes what is in its buffer, so only a second PONG covers that."""
        for _ in range(2):
            await super().flush(timeout)

    async def close(self) -> None:
        """nats-py cancels its reconnecting once. Before Python 3.12, that is lost if it comes as an
        attempt ends, and the attempts go on for ever. If it comes while the old socket closes,
        nats-py waits for that socket again, and raises the cancellation in the caller.

        It also waits for a server that has stopped answering: for 30 s, if there is TLS to end."""
        caller = asyncio.current_task()
        while (task := self._reconnection_task) and task is not caller and task.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
        if self.is_reconnecting:
            self._hang_up()
            self._transport = None
        expiry = asyncio.get_running_loop().call_later(_FAREWELL_S, self._hang_up)
        try:
            await super().close()
        finally:
            expiry.cancel()

    async def _attempt_reconnect(self) -> None:
        """nats-py would first wait for the lost server in the same way."""
        self._hang_up()
        await super()._attempt_reconnect()

    def _hang_up(self) -> None:
        socket = isinstance(self._transport, TcpTransport) and self._transport._bare_io_writer
        if socket and (not socket.is_closing() or socket.transport.get_write_buffer_size()):
            socket.transport.abort()

    def _build_message(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None
    ) -> Msg | None:
        """nats-py stops reading for good at a subject that is not UTF-8, which anyone can send."""
        try:
            message: Msg = super()._build_message(sid, subject, reply, data, headers)
        except UnicodeDecodeError:
            return None
        return message

    async def _process_connect_init(self) -> None:
        """nats-py sends on a new connection what the old one left in its buffer. If the store was
        put back meanwhile, an append could then pass its guard in another history."""
        self._pending, self._pending_data_size = [], 0
        await super()._process_connect_init()

    def _connect_command(self) -> bytes:
        """Send it together with the PING that follows. NATS hangs up on a CONNECT that it refuses,
        and a second write could then fail before the reason has been read."""
        command, transport = super()._connect_command(), self._transport
        if transport is None:
            return command
        write = transport.write

        def write_both(payload: bytes) -> None:
            if payload:
                del transport.write
                write(command + payload)

        transport.write = write_both  # type: ignore[method-assign]
        return b""


def _time_out(reply: asyncio.Future[Msg]) -> None:
    if not reply.done():
        reply.set_exception(NatsTimeout())
