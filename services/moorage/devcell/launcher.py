"""A whole cell on one machine: NATS, each service as a process of its own, and simulated hosts."""

import asyncio
import contextlib
import fcntl
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, get_args

import msgspec

from moorage.bus.connection import Bus, connect
from moorage.client import Client, Patience
from moorage.client.waiting import ask
from moorage.devcell.children import Child, stop
from moorage.devcell.nats_server import NatsServer, find_nats_server, running_nats
from moorage.domain.errors import Conflict, Invalid
from moorage.domain.limits import require_at_most, require_positive
from moorage.domain.names import require_name
from moorage.ledger.initialising import initialise
from moorage.ledger.stream import NoLedger, Stream
from moorage.messages.operations import UPDATE_PROJECT, Role
from moorage.simulation.fleet import DEFAULT_FLEET, Fleet, FleetHost, read_fleet
from moorage.simulation.hardware.kept import replace_file

MAX_SCHEDULERS = 32

_START_S = 300
_WATCH_S = 0.1
_OF_A_REAL_CELL = (
    "MOORAGE_CREDENTIALS",
    "MOORAGE_TOKENS",
    "MOORAGE_LISTEN",
    "MOORAGE_TLS_",
    "MOORAGE_METRICS",
    "NOTIFY_SOCKET",
    "WATCHDOG_",
)


@dataclass(frozen=True)
class DevCell:
    folder: Path
    hosts: tuple[FleetHost, ...]
    nats: NatsServer
    children: list[Child]
    http_url: str | None = None
    """Its gateway's, if it has one."""

    @property
    def url(self) -> str:
        return self.nats.url

    async def watch(self) -> NoReturn:
        """Raise `Failed` as soon as any of its processes has ended."""
        while True:
            self.require_running()
            await asyncio.sleep(_WATCH_S)

    def require_running(self) -> None:
        self.nats.require_running()
        for child in self.children:
            child.require_running()


@contextlib.asynccontextmanager
async def dev_cell(
    fleet: Fleet | None,
    folder: Path | None,
    port: int | None,
    cell: str,
    schedulers: int,
    http_port: int | None = None,
) -> AsyncIterator[DevCell]:
    """Yield once every host is ready. With no `fleet`, a folder keeps the fleet that it had.

    With no `folder` the state is thrown away, and with no `port` NATS takes a free one.
    With no `http_port` there is no gateway, and with 0 it takes a free one.
    """
    require_name(cell, "cell")
    require_positive(schedulers, "schedulers")
    require_at_most(schedulers, MAX_SCHEDULERS, "schedulers")
    # What can be refused is refused before the folder is touched.
    find_nats_server()
    with _claimed(folder) as home:
        kept_fleet, machines = home / "hosts" / f"{cell}.json", home / "hosts" / cell
        fleet = fleet or (read_fleet(kept_fleet) if kept_fleet.exists() else DEFAULT_FLEET)
        async with running_nats(home / "nats", port, log=home / "logs/nats-server.log") as nats:
            async with connect(nats.url, cell, name="moorage dev", patient=False) as bus:
                if any(machines.glob("*")):
                    await _require_their_ledger(bus, machines)
                await initialise(bus)
            is_new = not kept_fleet.exists()
            replace_file(kept_fleet, msgspec.json.encode(fleet.file))
            running = DevCell(home, fleet.hosts, nats, [])
            hosts = ["moorage.devcell.hosts", nats.url, cell, kept_fleet, machines]
            try:
                for name, role in _services(schedulers):
                    _start(running, cell, name, ["moorage.cli", "serve", role])
                _start(running, cell, "hosts", list(map(str, hosts)))
                if http_port is not None:
                    gateway = ["serve", "gateway", "--listen", f"127.0.0.1:{http_port}"]
                    _start(running, cell, "gateway", ["moorage.cli", *gateway])
                for child in running.children:
                    said = await child.says(r"^ready ?(.*)\n", _START_S, running.require_running)
                    if child.name == "gateway":
                        running = replace(running, http_url=said[1])
                await _create_projects(nats.url, cell, fleet, is_new=is_new)
                yield running
            finally:
                await stop(running.children)


async def _create_projects(server: str, cell: str, fleet: Fleet, *, is_new: bool) -> None:
    """A cell that the folder has kept keeps its shares and limits too."""
    if not (fleet.file.projects or fleet.file.quotas):
        return
    async with connect(server, cell, name="moorage dev", patient=False) as bus:
        client = Client(bus, Patience())
        known = {project.name for project in await client.projects()}
        try:
            for project in fleet.file.projects:
                if project.name not in known:
                    await client.create_project(project.name)
        except Conflict:  # The cell is paused.
            return
        for quota in fleet.file.quotas if is_new else ():
            await ask(bus, UPDATE_PROJECT, quota, Patience())


async def _require_their_ledger(bus: Bus, machines: Path) -> None:
    """Agents that have known one ledger stand still under a new one, and are never ready."""
    try:
        await Stream(bus).head()
    except NoLedger as error:
        raise Conflict(
            f"{machines} has the hosts of a cell whose ledger is gone; restore it from an export, "
            "as in docs/guides/backup.md, or choose another --dir"
        ) from error


def _services(schedulers: int) -> Iterator[tuple[str, Role]]:
    for role in get_args(Role):
        if role == "scheduler":
            yield from ((f"{role}-{number}", role) for number in range(1, schedulers + 1))
        else:
            yield role, role


def _start(running: DevCell, cell: str, name: str, module: list[str]) -> None:
    # What the user has set up for a real cell is not meant for this one.
    env = {key: value for key, value in os.environ.items() if not key.startswith(_OF_A_REAL_CELL)}
    env |= {"MOORAGE_SERVER": running.url, "MOORAGE_CELL": cell, "MOORAGE_CONFIG": os.devnull}
    # -P keeps whatever lies in the user's current folder from being imported.
    argv = [sys.executable, "-P", "-m", *module]
    running.children.append(Child(name, argv, running.folder / "logs" / f"{name}.log", env))


@contextlib.contextmanager
def _claimed(folder: Path | None) -> Iterator[Path]:
    """Hold the folder against any other dev cell. The lock ends with this process."""
    with contextlib.ExitStack() as exits:
        if folder is None:
            folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="moorage-dev-")))
        try:
            (folder / "logs").mkdir(parents=True, exist_ok=True)
            lock = exits.enter_context((folder / "dev.lock").open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise Conflict(
                f"another `moorage dev` is running in {folder}; stop it, or choose another --dir"
            ) from error
        except OSError as error:
            raise Invalid(
                f"cannot keep a cell in {folder}: {error.strerror}; choose another --dir"
            ) from error
        yield folder.resolve()
