"""nats-py's client, with its faults mended."""

import logging

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

CONNECT_TIMEOUT_S = 3

# It upgrades to TLS behind its stream's back, so asyncio would warn at every disconnection.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))


class PatchedNats(Nats):
    async def flush(self, timeout: int = CONNECT_TIMEOUT_S) -> None:  # noqa: ASYNC109
        """nats-py writes its PING past its own buffer, so the first PONG may not cover that."""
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
