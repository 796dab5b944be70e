"""A session with a guest's console, as a stream of bytes in each direction."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Self

from moorage.bus.connection import Bus
from moorage.client.calls.base import Calls
from moorage.client.waiting import Patience, ask
from moorage.domain.errors import Busy, Forbidden, MoorageError, Unavailable
from moorage.domain.guests.consoles import LEASE_S, MAX_WRITE_BYTES, ConsoleKind
from moorage.messages.consoles import (
    ConsoleSession,
    InSession,
    OpenConsole,
    ReadSession,
    WriteSession,
    Written,
)
from moorage.messages.operations import (
    CLOSE_SESSION,
    OPEN_CONSOLE,
    READ_SESSION,
    WRITE_SESSION,
    Ask,
    Operation,
    Reply,
)

_RENEW_EVERY_S = LEASE_S / 6
_PATIENCE = Patience(busy_s=45, absent_s=45, reply_s=45)
"""A session outlasts a supervisor's restart, and waits until a silent host counts as that."""
_CLOSE_S = 2.0


class Console:
    """One task may read while another writes. Cancelling either loses nothing.

    A console has no end of its own. Once the session is over, both raise an error that says why.
    """

    def __init__(self, bus: Bus, name: str, opened: ConsoleSession) -> None:
        self._bus = bus
        self._name = name
        self._in: dict[str, Any] = {
            "name": name,
            "project": opened.project,
            "session": opened.session,
        }
        self._received = self._sent = 0
        self._unsent = bytearray()
        self._reading, self._writing = asyncio.Lock(), asyncio.Lock()

    async def read(self) -> bytes:
        """Wait for the guest's next bytes: at least one."""
        async with self._reading:
            while True:
                text = await self._ask(READ_SESSION, ReadSession(**self._in, offset=self._received))
                if text.data:
                    self._received = text.offset
                    return text.data

    async def write(self, data: bytes) -> None:
        """Return once the host has taken them all, which waits for a guest that does not read."""
        self._unsent += data
        async with self._writing:
            while part := bytes(self._unsent[:MAX_WRITE_BYTES]):
                request = WriteSession(**self._in, offset=self._sent, data=part)
                written = await self._ask(WRITE_SESSION, request)
                del self._unsent[: written.offset - self._sent]
                self._sent = written.offset

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        return await self.read()

    async def _close(self) -> None:
        """If this is lost, the host lets go by itself."""
        with contextlib.suppress(MoorageError):
            subject = self._bus.subjects.of(CLOSE_SESSION.verb)
            await self._bus.request(subject, InSession(**self._in), Written, _CLOSE_S)

    async def _renew(self) -> None:
        """For a user who neither reads nor writes. The next call of either meets any error."""
        with contextlib.suppress(MoorageError):
            while True:
                await asyncio.sleep(_RENEW_EVERY_S)
                await self._ask(WRITE_SESSION, WriteSession(**self._in))

    async def _ask(self, operation: Operation[Ask, Reply], request: Ask) -> Reply:
        try:
            return await ask(self._bus, operation, request, _PATIENCE)
        except MoorageError as error:
            how = "is out of reach" if isinstance(error, Busy | Unavailable) else "has closed"
            if isinstance(error, Forbidden):
                how += ", since you may no longer use it"
            raise type(error)(f"the console of {self._name} {how}: {error.message}") from error


class ConsoleCalls(Calls):
    @contextlib.asynccontextmanager
    async def open_console(self, name: str, kind: ConsoleKind = "serial") -> AsyncIterator[Console]:
        """A session with a running guest's serial port, or with the VNC server of its screen.

        Use it with `async with`. One task may read while another writes. Once the session is over,
        both raise a `MoorageError` that says why.
        """
        opened = await self._ask(OPEN_CONSOLE, OpenConsole(name=name, kind=kind))
        console = Console(self._bus, name, opened)
        renewing = asyncio.create_task(console._renew())
        try:
            yield console
        finally:
            renewing.cancel()
            await console._close()
