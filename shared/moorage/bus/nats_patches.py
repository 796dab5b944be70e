"""nats-py's client, with its faults patched.

tests/bus/test_nats_faults.py shows each fault, and fails once nats-py has fixed it.
"""

import logging

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

CONNECT_TIMEOUT_S = 3

# nats-py does not tell its stream of the upgrade to TLS, so asyncio warns at every disconnection.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))


class PatchedNats(Nats):
    async def flush(self, timeout: int = CONNECT_TIMEOUT_S) -> None:  # noqa: ASYNC109
        """nats-py's PING overtakes what is in its buffer, so only a second PONG covers that."""
        for _ in range(2):
            await super().flush(timeout)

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
