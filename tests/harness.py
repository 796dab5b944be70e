"""A cell in the test's own process: real NATS, real services, real agents, simulated hardware."""

import asyncio
import contextlib
import inspect
import json
import typing
from functools import partial

from msgspec.structs import asdict

from moorage import client
from moorage.agent.agent import Agent
from moorage.bus.backoff import pauses
from moorage.bus.connection import connect
from moorage.cli.commands.doctor.cell import check_cell
from moorage.control.roles import serve_roles, start_role
from moorage.devcell.nats_server import running_nats
from moorage.ledger.initialising import initialise
from moorage.ledger.refill import append_all
from moorage.ledger.stream import Stream
from moorage.messages.operations import Role
from moorage.messages.records import decode_record
from moorage.runtime.starting import run_service
from moorage.simulation.fleet import parse_fleet
from moorage.simulation.hardware.machine import SharedPools, SimMachine
from moorage.simulation.offline import OfflineCell

GIB = 1024
ROLES = typing.get_args(Role)
PATIENCE = client.Patience(busy_s=30, hosts_s=30, absent_s=10)


def vm(name, *, gpu=(), vcpus=2, memory_mib=4 * GIB, **fields):
    """A request to create instances; `gpu` is one or more of PROFILE[:N]."""
    parts = (text.partition(":") for text in ([gpu] if isinstance(gpu, str) else gpu))
    gpus = tuple(client.GpuRequest(profile, int(count or 1)) for profile, _, count in parts)
    return client.CreateInstances(
        name=name, vcpus=vcpus, memory_mib=memory_mib, gpus=gpus, **fields
    )


def volume(name, size_gib=10, **fields):
    return client.CreateVolume(name=name, size_mib=size_gib * GIB, **fields)


def host(name, **fields):
    """An entry of a fleet file."""
    return {"name": name, "cpus": 64, "memory_mib": 256 * GIB} | fields


def pool(name="local", size_gib=1000, **fields):
    return {"name": name, "size_gib": size_gib} | fields


def offline(*hosts, **fleet):
    fleet = parse_fleet({"hosts": list(hosts)} | fleet)
    return OfflineCell((each.name, each.inventory) for each in fleet.hosts)


def cards_of(instance):
    return {gpu.card for gpu in instance.gpus}


async def eventually(look, within_s=30, *, holds=bool):
    """Return what `look`, which may be a coroutine function, gives once `holds` is true of it.

    A timeout shows the last thing that `look` gave, so put the comparison in `holds`.
    """
    last = "the first look never returned"
    try:
        async with asyncio.timeout(within_s):
            for pause_s in pauses(0.005, 0.05):
                seen = look()
                if inspect.isawaitable(seen):
                    seen = await seen
                if holds(seen):
                    return seen
                last = seen
                await asyncio.sleep(pause_s)
    except TimeoutError as timeout:
        timeout.add_note(f"last seen: {last!r}")
        raise


async def end(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


class Cell:
    def __init__(self, nats, bus, exits):
        self.nats = nats
        self.bus = bus
        self.client = client.Client(bus, PATIENCE)
        self.machines = {}
        self.services = {}
        self.agents = {}
        self._exits = exits
        self._shared = SharedPools()
        self._tasks = []
        self._buses = {}

    async def connect(self):
        return await self._exits.enter_async_context(
            connect(self.nats.url, "default", name="test", patient=True)
        )

    async def start_service(self, role, stream=Stream, fencing=None):
        """Start a replica, and return its task."""
        bus, ready = await self.connect(), asyncio.Event()

        async def start(service):
            await start_role(service, role, fencing)
            await bus.flush()
            ready.set()

        self.services[role] = await self._start(run_service(stream(bus), start), ready)
        self._buses[role] = bus
        return self.services[role]

    async def stop_service(self, role):
        await end(self.services[role])
        # Until NATS has heard that the replica is gone, a request could go to it and time out.
        if self._buses[role].connected:
            await self._buses[role].flush()

    async def add_host(self, name, *, fleet=None, **fields):
        """Add a host, or with `count` several, and return the last one's machine."""
        file = {"heartbeat_s": 5, "hosts": [host(name, **fields)]} | (fleet or {})
        for each in parse_fleet(file).hosts:
            self.machines[each.name] = machine = SimMachine(each, self._shared)
            await self.start_agent(each.name)
        return machine

    async def start_agent(self, name, *, wait=True):
        sim = self.machines[name]
        agent = Agent(self.bus, sim.host.settings, sim.machine, sim.gpus, inert=sim.host.inert)
        self.agents[name] = await self._start(agent.run(), agent.ready if wait else None)

    async def stop_agent(self, name):
        await end(self.agents[name])

    async def power_off(self, name):
        """Cut a host's power, and wait until the cell has noticed. `start_agent` powers it on."""
        await self.stop_agent(name)
        self.machines[name].reboot()
        await self.host_reaches(name, lambda host: host.state != "ready")

    async def clone(self, name, **options):
        """Boot `NAME-clone` from a copy of a host's disk."""
        clone = self.machines[name].clone(**options)
        self.machines[clone.host.name] = clone
        await self.start_agent(clone.host.name, wait=False)
        return clone

    async def add_image(self, name="tiny", **fields):
        described = {"source": "/images/tiny", "sha256": "0" * 64, "format": "raw", "size_mib": 64}
        return await self.client.add_image(client.AddImage(name=name, **described | fields))

    async def reaches(self, name, state):
        return await self.instance_reaches(name, lambda instance: instance.state == state)

    async def instance_reaches(self, name, condition):
        return await eventually(partial(self.client.instance, name), holds=condition)

    async def host_reaches(self, name, condition):
        return await eventually(partial(self.client.host, name), holds=condition)

    async def doctor(self):
        """The doctor's findings that are not `ok`, by their checks."""
        ready = asyncio.Event()
        serving = await self._start(serve_roles(await self.connect(), ROLES, ready.set), ready)
        findings, _ = await check_cell(self.nats.url, "default", None, None)
        await end(serving)
        return {each.check: each for each in findings if each.level != "ok"}

    async def send(self, verb, body):
        """Ask as any NATS client could, and return the reply's JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = await self.bus.nats.request(f"moorage.default.v1.{verb}", data, timeout=30)
        return json.loads(reply.data)

    async def desired(self, machine, **fields):
        """Report as a host's agent would, and return the reply's JSON."""
        notes = json.loads(await machine.machine.notebook.read())
        known = {key: notes[key] for key in ("identity", "ledger", "generation", "point")}
        known |= asdict(machine.machine.nameplate())
        return await self.send(f"from-host.{machine.host.name}.report", known | fields)

    async def head(self):
        return await Stream(self.bus).head()

    async def stored(self):
        stream = Stream(self.bus)
        return [await stream.read(seq) for seq in range(1, await stream.head() + 1)]

    async def records(self):
        return [decode_record(data, seq) for seq, data in enumerate(await self.stored(), 1)]

    async def close(self):
        """A service or agent that has died fails the test here, unless the test awaited it."""
        for task in reversed(self._tasks):
            await end(task)

    def expect_death(self, task):
        self._tasks.remove(task)
        return task

    async def _start(self, work, ready):
        task = asyncio.create_task(work)
        self._tasks.append(task)
        if ready:
            waiting = asyncio.create_task(ready.wait())
            done, _ = await asyncio.wait(
                [task, waiting], timeout=30, return_when=asyncio.FIRST_COMPLETED
            )
            waiting.cancel()
            assert done, f"{work.__qualname__} was not ready within 30 s"
        if task.done():
            await self.expect_death(task)
        return task


async def store(bus, records):
    if records:
        await Stream(bus).ensure_exists()
        await append_all(Stream(bus), records)


@contextlib.asynccontextmanager
async def running_cell(folder, stored=()):
    """`stored` are records that the ledger holds before `init` runs."""
    async with contextlib.AsyncExitStack() as exits:
        nats = await exits.enter_async_context(running_nats(folder / "nats"))
        bus = await exits.enter_async_context(
            connect(nats.url, "default", name="test", patient=True)
        )
        await store(bus, stored)
        await initialise(bus)
        cell = Cell(nats, bus, exits)
        try:
            for role in ROLES:
                await cell.start_service(role)
            yield cell
        finally:
            await cell.close()
