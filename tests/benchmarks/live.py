"""Measurements on a dev cell: real NATS, the real ledger, and each service in its own process.

The gateway runs too. Instances are created by a member, in a project with a share and limits.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import tempfile
import time
from pathlib import Path

from moorage import client
from moorage.bus.connection import connect
from moorage.devcell.launcher import dev_cell
from moorage.ledger.stream import Stream
from moorage.simulation.fleet import read_fleet
from tests.harness import GIB, vm

CLIENTS = 32
BATCH = 1000
MEMBER = "bench"
LIMITS = {"vcpus": 10**6, "memory_mib": 2**32, "instances": 10**6}
SHAPES = [
    {"gpu": gpu, "vcpus": vcpus, "memory_mib": vcpus * gib * GIB}
    for gpu in ((), "T4-1Q", "T4-2Q", "T4-4Q", "T4-8Q", "T4-4Q:2", "T4-16Q")
    for vcpus, gib in ((1, 4), (2, 2), (4, 4), (8, 2))
]


class Bench:
    def __init__(self, cell, bus):
        self.cell = cell
        self.client = self.admin = client.Client(bus, client.Patience())
        self.projects = ["default"]
        self._bus = bus
        self.ledger = Stream(bus)
        self._numbers = itertools.count()

    async def add_projects(self, count, cards):
        self.projects = [f"team-{number}" for number in range(count)]
        for name in self.projects:
            await self.admin.create_project(name, share={"T4": cards / count}, limits=LIMITS)
            await self.admin.add_member(name, MEMBER)
        self.client = client.Client(self._bus.acting_as(MEMBER, as_member=True), client.Patience())

    @contextlib.asynccontextmanager
    async def connected(self):
        """A client with a connection of its own, which retries nothing: errors are to show."""
        patience = client.Patience(busy_s=0, absent_s=0, reply_s=10)
        async with connect(self.cell.url, "default", name="bench", patient=False) as bus:
            yield client.Client(bus.acting_as(MEMBER, as_member=True), patience)

    async def create(self, through=None, *, wait=False, **fields):
        """Create instances, and return the seconds from the request to its reply."""
        number = next(self._numbers)
        project = self.projects[number % len(self.projects)]
        request = vm(f"vm{number}", **{"gpu": "T4-4Q", "project": project} | fields)
        started = time.perf_counter()
        batch = await (through or self.client).create_instances(request, wait=wait)
        seconds = time.perf_counter() - started
        states = [member.state for member in batch.instances]
        if states != ["running" if wait else "pending"] * (request.count or 1):
            raise RuntimeError(f"{request.name} came back with {len(states)} of {set(states)}")
        return seconds

    def services(self):
        return [child for child in self.cell.children if child.name != "hosts"]

    async def settle(self):
        """Wait until the services have digested what came before, or for a minute at most."""
        for _ in range(120):
            before = sum(map(cpu_s, self.services()))
            await asyncio.sleep(0.5)
            if sum(map(cpu_s, self.services())) - before < 0.1:
                break
        self.cell.require_running()


def _proc(child, name):
    return Path(f"/proc/{child._process.pid}/{name}").read_text()


def cpu_s(child):
    fields = _proc(child, "stat").rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(child):
    return int(_proc(child, "status").partition("VmHWM:")[2].split()[0]) / 1024


@contextlib.asynccontextmanager
async def running(hosts, *, schedulers=1, inert=True, projects=1, **fleet):
    entry = {"name": "gpu", "count": hosts, "cpus": 128, "memory_mib": 512 * GIB}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fleet.json")
        file.write_text(
            json.dumps({"hosts": [entry | {"gpus": ["T4"] * 8, "inert": inert}]} | fleet)
        )
        home = Path(folder, "cell")
        async with (
            dev_cell(read_fleet(file), home, None, "default", schedulers, http_port=0) as cell,
            connect(cell.url, "default", name="bench", patient=False) as bus,
        ):
            bench = Bench(cell, bus)
            if projects:
                await bench.add_projects(projects, 8 * hosts)
            await bench.settle()
            yield bench


async def single_per_s(bench, creates=1000):
    await bench.settle()
    started = time.perf_counter()
    for _ in range(creates):
        await bench.create()
    return creates / (time.perf_counter() - started)


async def batch_s(bench):
    await bench.settle()
    return await bench.create(count=BATCH)


async def concurrent_per_s(bench, each=100):
    async def one_after_another(own):
        for _ in range(each):
            await bench.create(own)

    async with contextlib.AsyncExitStack() as exits:
        clients = [await exits.enter_async_context(bench.connected()) for _ in range(CLIENTS)]
        await bench.settle()
        started = time.perf_counter()
        await asyncio.gather(*map(one_after_another, clients))
        return CLIENTS * each / (time.perf_counter() - started)


async def contended_batch_s(bench):
    """A batch, while another client sends single creates as fast as they are answered."""
    await bench.settle()
    flowing, done = asyncio.Event(), asyncio.Event()

    async def keep_coming(own):
        for sent in itertools.count():
            await bench.create(own)
            if sent == 50:
                flowing.set()
            if done.is_set():
                return

    async with bench.connected() as own, asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_coming(own))
        await flowing.wait()
        seconds = await bench.create(count=BATCH)
        done.set()
    return seconds


async def when_filled(hosts, creates=1000):
    """With ten instances of mixed shapes a host, and a hundred a project: the seconds of each
    further single create, of those same shapes, and the most memory that any service has held."""
    rng = random.Random(1)
    # Ten thousand agents share one process here, which could not keep up a faster heartbeat.
    async with running(hosts, projects=hosts // 10, heartbeat_s=60) as bench:
        for project in bench.projects:
            # A shape with much GPU goes with one that has little, to stay within the share.
            first = rng.randrange(len(SHAPES))
            for shape in (SHAPES[first], SHAPES[-1 - first]):
                await bench.create(count=50, project=project, **shape)
        await bench.settle()
        seconds = [await bench.create(**rng.choice(SHAPES)) for _ in range(creates)]
        return seconds, max(map(peak_mib, bench.services()))


async def idling(bench, seconds=15):
    """The records that were written, and the supervisor's share of a core."""
    (supervisor,) = (child for child in bench.services() if child.name == "supervisor")
    head, used_s = await bench.ledger.head(), cpu_s(supervisor)
    await asyncio.sleep(seconds)
    return await bench.ledger.head() - head, (cpu_s(supervisor) - used_s) / seconds
