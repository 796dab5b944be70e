"""A cell on a nats-server that runs the configuration which `moorage access` wrote."""

import asyncio
import signal
import socket
import subprocess

from moorage import client
from moorage.access.folder import create_folder, open_folder
from moorage.access.reloading import reload_nodes, try_nodes
from moorage.access.roster import parse_nodes
from moorage.agent.agent import Agent
from moorage.bus.connection import connect
from moorage.bus.credentials import read_credentials
from moorage.control.roles import serve_roles
from moorage.devcell.nats_server import find_nats_server, version_of
from moorage.ledger.initialising import initialise
from moorage.ledger.stream import Stream
from moorage.simulation.fleet import parse_fleet
from moorage.simulation.hardware.machine import SharedPools, SimMachine
from tests.harness import PATIENCE, ROLES, end, eventually, host


class Secured:
    def __init__(self, folder, server, exits):
        self.folder = folder
        self.server = server
        self._exits = exits
        self._shared = SharedPools()

    def file(self, role, name):
        return self.folder / "credentials" / f"{role}-{name}.pem"

    def connecting(self, role, name):
        held = read_credentials(self.file(role, name))
        return connect(held.server, held.cell, held, name="test", patient=False)

    async def bus(self, role, name):
        return await self._exits.enter_async_context(self.connecting(role, name))

    async def client(self, role, name):
        return client.Client(await self.bus(role, name), PATIENCE)

    async def add(self, role, name):
        with open_folder(self.folder) as access:
            await self.settle(access, access.add(role, name), "admits")

    async def revoke(self, name):
        with open_folder(self.folder) as access:
            access.revoke(identity := access.find(name, None))
            await self.settle(access, identity, "refuses")

    async def settle(self, access, identity, verdict):
        if version_of(find_nats_server()) < (2, 10):
            self.server.send_signal(signal.SIGHUP)
        else:
            assert await reload_nodes(access) == ["nats-1"]

        await eventually(
            lambda: try_nodes(access, identity), holds=lambda nodes: nodes == {"nats-1": verdict}
        )

    async def add_host(self, name, **fields):
        await self.add("agent", name)
        (described,) = parse_fleet({"hosts": [host(name, storage=[{}], **fields)]}).hosts
        sim = SimMachine(described, self._shared)
        agent = Agent(await self.bus("agent", name), described.settings, sim.machine, sim.gpus)
        await self.start(agent.run(), agent.ready)
        return sim

    async def start(self, work, ready):
        task = asyncio.create_task(work)
        self._exits.push_async_callback(end, task)
        await eventually(lambda: ready.is_set() or task.done())

    async def head(self):
        return await Stream(await self.bus("service", "services")).head()


async def secured_cell(scratch, exits):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder, program = scratch / "access", find_nats_server()
    create_folder(folder, "east", parse_nodes([f"127.0.0.1:{port}"]), str(scratch / "the store"))
    config, log = folder / "nats" / "nats-1.conf", scratch / "nats.log"
    if version_of(program) < (2, 10):  # It knows all of the file but this.
        config.write_text(config.read_text().replace(", sync_interval: always", ""))
    log.touch()
    server = subprocess.Popen([program, "-c", config.name, "-l", log], cwd=config.parent)
    exits.callback(server.wait)
    exits.callback(server.kill)
    await eventually(lambda: "Server is ready" in log.read_text() or server.poll())
    cell, ready = Secured(folder, server, exits), asyncio.Event()
    bus = await cell.bus("service", "services")
    await initialise(bus)
    await cell.start(serve_roles(bus, ROLES, ready.set), ready)
    return cell
