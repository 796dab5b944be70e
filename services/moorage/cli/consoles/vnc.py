"""A guest's screen on a port of this machine's loopback. Each viewer gets a session of its own."""

import asyncio
import contextlib
import os
import socket

from moorage.bus.tasks import race
from moorage.cli.consoles import peers
from moorage.cli.render.output import note, print_json, say
from moorage.client import Client, Conflict, Console, Invalid, MoorageError
from moorage.domain.guests.consoles import MAX_WRITE_BYTES

_LOOPBACK = "127.0.0.1"


def listening(port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise Invalid(f"--port must be from 1 to 65535, not {port}")
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Conflict(f"cannot listen on port {port}: {cause}; choose another --port") from error


async def serve_viewers(
    client: Client, name: str, listener: socket.socket, *, as_json: bool
) -> None:
    """Until the screen closes. A session that no viewer uses tells of that, and of any refusal."""
    viewers: set[asyncio.Task[None]] = set()

    def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        viewers.add(task := asyncio.create_task(_serve(client, name, reader, writer)))
        task.add_done_callback(viewers.remove)

    port = listener.getsockname()[1]
    async with client.open_console(name, "vnc") as watched:
        server = await asyncio.start_server(admit, sock=listener)
        try:
            if as_json:
                print_json({"address": _LOOPBACK, "port": port})
            else:
                say(f"vnc://{_LOOPBACK}:{port}")
                note(f"Open it in a viewer, as with `vncviewer {_LOOPBACK}::{port}`. Ctrl-C ends.")
            if not peers.can_be_told_apart():
                note("On this system, every other user of the machine can open it too.")
            async for _ in watched:
                pass
        finally:
            server.close()
            for task in viewers:
                task.cancel()
            await asyncio.gather(*viewers, return_exceptions=True)


async def _serve(
    client: Client, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def send(screen: Console) -> None:
        while data := await reader.read(MAX_WRITE_BYTES):
            await screen.write(data)

    async def receive(screen: Console) -> None:
        async for data in screen:
            writer.write(data)
            await writer.drain()

    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
        if peers.can_be_told_apart() and peers.user_at(*ends) not in (0, os.geteuid()):
            note("refused a connection that is not from a viewer of yours")
            return
        try:
            async with client.open_console(name, "vnc") as screen:
                await race(send(screen), receive(screen))
        except MoorageError as error:
            note(f"a viewer was let go: {error.message}")
