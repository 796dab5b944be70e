"""A nats-server of one's own: on loopback, with JetStream, and with no credentials."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from moorage.access.nats_config import STORE_LIMIT
from moorage.devcell.children import Child, stop
from moorage.domain.errors import Conflict, Failed, Invalid, quoted

_LOOPBACK = "127.0.0.1"
_ANY_PORT = -1
_FIRST_TO_SYNC_ALWAYS = (2, 10)
_START_S = 60
_READY = r"Listening for client connections on [\d.]+:(\d+)(?s:.*)Server is ready"


class NatsServer:
    def __init__(self, store: Path, port: int | None, log: Path) -> None:
        self.port = port or _ANY_PORT
        self._program = find_nats_server()
        self._store = store
        self._log = log
        self._child: Child | None = None

    @property
    def url(self) -> str:
        return f"nats://{_LOOPBACK}:{self.port}"

    async def start(self) -> None:
        """Start it on its store, and on the port that it had before."""
        self.kill()
        config = self._store / "nats.conf"
        syncs = version_of(self._program) >= _FIRST_TO_SYNC_ALWAYS
        config.write_text(f"jetstream {{ {STORE_LIMIT}{', sync_interval: always' * syncs} }}\n")
        flags = ["-c", config, "-sd", self._store, "-a", _LOOPBACK, "-p", self.port]
        self._child = Child("nats-server", [self._program, *map(str, flags)], self._log)
        try:
            # Its own log is the only proof: whatever answers on the port may be another server.
            self.port = int((await self._child.says(_READY, _START_S))[1])
        except Failed as error:
            if "address already in use" in self._child.output():
                raise Conflict(
                    f"port {self.port} of {_LOOPBACK} is in use; "
                    "stop what listens there, or choose another with --port"
                ) from error
            raise

    def kill(self) -> None:
        """End it as a crash would."""
        if self._child:
            self._child.kill()

    async def stop(self) -> None:
        if self._child:
            await stop([self._child])

    def require_running(self) -> None:
        if self._child:
            self._child.require_running()


@contextlib.asynccontextmanager
async def running_nats(
    store: Path, port: int | None = None, *, log: Path | None = None
) -> AsyncIterator[NatsServer]:
    """With no `port`, or 0, it takes a free one. Its log is in `store` by default."""
    if port is not None and not 0 <= port <= 65535:
        raise Invalid(f"port must be from 1 to 65535, or 0 for any free one, not {port}")
    server = NatsServer(store, port, log or store / "nats-server.log")
    store.mkdir(parents=True, exist_ok=True)  # noqa: ASYNC240
    try:
        await server.start()
        yield server
    finally:
        await server.stop()


def find_nats_server() -> str:
    if chosen := os.environ.get("MOORAGE_NATS_SERVER"):
        if program := shutil.which(chosen):
            return program
        raise Failed(
            f"MOORAGE_NATS_SERVER is {quoted(chosen)}, which is not a program; "
            f"point it at a nats-server, or unset it and {_how_to_install()}"
        )
    # A virtual environment need not be active, and only root has Debian's /usr/sbin on its PATH.
    for place in (None, Path(sys.executable).parent, "/usr/sbin"):
        if program := shutil.which("nats-server", path=place):
            return program
    raise Failed(
        f"nats-server was not found; {_how_to_install()}, or set MOORAGE_NATS_SERVER to its path"
    )


def _how_to_install() -> str:
    if sys.platform == "darwin":
        return "install one with `brew install nats-server`"
    return (
        "install one with `sudo apt-get install nats-server` (Debian, Ubuntu) "
        "or from https://github.com/nats-io/nats-server/releases"
    )


@functools.cache
def version_of(program: str) -> tuple[int, int]:
    try:
        said = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_START_S,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failed(f"cannot run {program}: {error}") from error
    if not (match := re.match(rb"nats-server\D*(\d+)\.(\d+)", said)):
        raise Failed(f"{program} is not a nats-server; {_how_to_install()}")
    return int(match[1]), int(match[2])
