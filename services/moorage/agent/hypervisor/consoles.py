"""A real guest's serial port and screen. libvirt opens both, so no host needs a port."""

import asyncio
import contextlib
import queue
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import libvirt

from moorage.agent.consoles.backlog import Backlog
from moorage.agent.hypervisor import handles
from moorage.agent.ports import ConsoleStream
from moorage.agent.storage import threads
from moorage.domain.guests.consoles import ConsoleKind
from moorage.domain.ids import InstanceId

Ask = Callable[[Callable[[libvirt.virConnect], Any]], Awaitable[Any]]
"""Makes a blocking call on a connection to libvirtd."""

_RECEIVE_BYTES = 256 * 1024
_GATHER_S = 0.01
_QEMU_NOTICES_IN_S = 1.5


async def open_console(ask: Ask, id: InstanceId, kind: ConsoleKind) -> ConsoleStream:
    if kind == "vnc":
        return Screen(await ask(partial(_connect_to_screen, id)))
    port = SerialPort()
    try:
        await ask(partial(port.attach, id))
    except BaseException:
        port.close()  # The call may still land.
        raise
    return port


def _connect_to_screen(id: InstanceId, connection: libvirt.virConnect) -> socket.socket:
    handle = handles.defined(connection, id)
    with handles.while_active(handle):
        return socket.socket(fileno=handle.openGraphicsFD(0))


class Screen:
    """A socket to QEMU itself, which sends no more of the screen while it is not read."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._socket.setblocking(False)
        self._loop = asyncio.get_running_loop()

    async def read(self, limit: int) -> bytes:
        with contextlib.suppress(OSError):
            return await self._loop.sock_recv(self._socket, limit)
        return b""

    async def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            await self._loop.sock_sendall(self._socket, data)

    def close(self) -> None:
        self._socket.close()


class SerialPort:
    """A stream of libvirt's, with a thread for each direction.

    Only those two hold the stream, and with it the connection: letting go of that blocks.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._backlog = Backlog()
        self._to_send = queue.SimpleQueue[tuple[bytes, asyncio.Event] | None]()

    def attach(self, id: InstanceId, connection: libvirt.virConnect) -> None:
        handle, stream = handles.defined(connection, id), connection.newStream()
        with handles.while_active(handle):
            handle.openConsole(None, stream, libvirt.VIR_DOMAIN_CONSOLE_FORCE)
        threads.start(partial(self._receive, stream))
        threads.start(partial(self._send, stream))

    async def read(self, limit: int) -> bytes:
        return await self._backlog.read(limit)

    async def write(self, data: bytes) -> None:
        self._to_send.put((data, sent := asyncio.Event()))
        await sent.wait()

    def close(self) -> None:
        self._backlog.end()
        self._to_send.put(None)

    def _receive(self, stream: libvirt.virStream) -> None:
        """It never waits for the reader, since libvirt would queue the output without bound."""
        with contextlib.suppress(libvirt.libvirtError):
            while data := stream.recv(_RECEIVE_BYTES):
                self._on_loop(partial(self._backlog.add, data))
                time.sleep(_GATHER_S)  # A serial port sends byte by byte.
        self._on_loop(self._backlog.end)

    def _send(self, stream: libvirt.virStream) -> None:
        noticed_at, has_typed = time.monotonic() + _QEMU_NOTICES_IN_S, False
        for data, sent in iter(self._to_send.get, None):
            with contextlib.suppress(libvirt.libvirtError):
                stream.send(data)
            has_typed = True
            self._on_loop(sent.set)
        if has_typed:
            # QEMU looks for a user of its terminal once a second, and reads nothing until then.
            time.sleep(max(noticed_at - time.monotonic(), 0))
        with contextlib.suppress(libvirt.libvirtError):
            stream.abort()

    def _on_loop(self, call: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(call)
