"""One session. It holds a read and a write at most, so a slow side slows only the other."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable

import structlog

from moorage.agent.errors import HostError, NotNow
from moorage.agent.ports import ConsoleStream, Hypervisor
from moorage.bus.tasks import race
from moorage.domain.errors import Busy, Conflict, Invalid
from moorage.domain.guests.consoles import LEASE_S, MAX_READ_BYTES
from moorage.messages.consoles import Attach, Attached, Exchange, Written
from moorage.messages.views import ConsoleText

_PACE_S = 0.02
"""Between two reads, and two writes. A flood then costs the cell 50 messages a second."""
_SETTLE_S, _LOOKS = 0.2, 10

log = structlog.get_logger()


class Session:
    def __init__(self, attach: Attach) -> None:
        self.attach = attach
        self.key = secrets.token_hex(16)
        self.ended = ""
        """Why, once it has."""
        self._is_open = False
        self._output = self._input = b""
        self._received = self._taken = 0
        """How many bytes of output the user has confirmed, and how many of input were taken."""
        self._heard_at = asyncio.get_running_loop().time()
        self._changed = asyncio.Event()

    async def run(self, hypervisor: Hypervisor) -> None:
        """Until the session has ended."""
        try:
            stream = await hypervisor.open_console(self.attach.instance, self.attach.kind)
            with contextlib.closing(stream):
                self._is_open = True
                self._notify()
                await race(
                    self._fetch_output(stream, hypervisor),
                    self._pass_input(stream),
                    self._outlast_user(),
                )
        except (HostError, NotNow) as error:
            self.end(str(error))
        log.info("a console has closed", instance=self.attach.instance, cause=self.ended)

    def end(self, why: str) -> None:
        self.ended, self._output, self._input = self.ended or why, b"", b""
        self._notify()

    async def attached(self, wait_s: float) -> Attached:
        await self._until(lambda: self._is_open, wait_s)
        self._require_unended()
        if not self._is_open:
            raise Busy("the hypervisor has not opened the console yet")
        return Attached(self.key)

    async def read(self, exchange: Exchange) -> ConsoleText:
        """What it returns stays until a later offset confirms it."""
        self._hear()
        if (confirmed := exchange.offset - self._received) > len(self._output):
            self._require_unended()
            raise Invalid(f"offset {exchange.offset} is past what the guest has sent")
        if confirmed > 0:
            self._received, self._output = exchange.offset, self._output[confirmed:]
            self._notify()
        await self._until(lambda: self._output, exchange.wait_s)
        if exchange.offset < self._received:
            raise Invalid(f"the output before offset {self._received} has been read already")
        if not self._output:
            self._require_unended()
        return ConsoleText(self._output, self._received + len(self._output))

    async def write(self, exchange: Exchange) -> Written:
        def untaken() -> bytes:
            return exchange.data[self._taken - exchange.offset :]

        self._hear()
        if exchange.offset > self._taken:
            raise Invalid(f"offset {exchange.offset} would leave a gap after byte {self._taken}")
        await self._until(lambda: not (self._input and untaken()), exchange.wait_s)
        self._require_unended()
        if not self._input:
            self._input = untaken()
            self._taken += len(self._input)
            self._notify()
        return Written(self._taken)

    async def close(self, exchange: Exchange) -> Written:
        await self._until(lambda: not self._input, exchange.wait_s)
        self.end("the session was closed")
        return Written(self._taken)

    async def _fetch_output(self, stream: ConsoleStream, hypervisor: Hypervisor) -> None:
        while data := await stream.read(MAX_READ_BYTES):
            if not self.ended:
                self._output = data
                self._notify()
            await asyncio.sleep(_PACE_S)
            await self._until(lambda: not self._output)
        self.end(await self._why_closed(hypervisor))

    async def _pass_input(self, stream: ConsoleStream) -> None:
        while await self._until(lambda: self._input):
            await stream.write(self._input)
            await asyncio.sleep(_PACE_S)
            self._input = b""
            self._notify()

    async def _why_closed(self, hypervisor: Hypervisor) -> str:
        # libvirt learns that a QEMU has ended a moment after its consoles have.
        for _ in range(_LOOKS):
            domain = await hypervisor.domain(self.attach.instance)
            if not (domain and domain.active):
                return "the guest has stopped"
            await asyncio.sleep(_SETTLE_S)
        return "the hypervisor ended it, as when the guest restarts or another viewer takes over"

    async def _outlast_user(self) -> None:
        clock = asyncio.get_running_loop().time
        while not self.ended and (left_s := self._heard_at + LEASE_S - clock()) > 0:
            await self._until(lambda: False, left_s)
        self.end(f"the session was not used for {LEASE_S} s")

    def _hear(self) -> None:
        self._heard_at = asyncio.get_running_loop().time()

    def _require_unended(self) -> None:
        if self.ended:
            raise Conflict(self.ended)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object], within_s: float | None = None) -> bool:
        """Wait for the condition, the time or the session's end. Tells whether it goes on."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                while not (condition() or self.ended):
                    await self._changed.wait()
        return not self.ended
