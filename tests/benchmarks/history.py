"""What a ledger's length costs: 100,000 events against a million, with the same state.

Each ledger is stored in format 1 and raised by `moorage init`, as in an upgrade. Every time is that
of a real process, its start included. Both cells run at once, and are measured in turns, so that
a change in the machine's load meets both. A query's time depends on how far its point lies beyond a
checkpoint, which here is up to 8,400 events, so a ratio can be below 1.
"""

import asyncio
import contextlib
import json
import re
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from moorage.bus.connection import connect
from moorage.client import Client, Patience
from moorage.devcell.nats_server import running_nats
from moorage.ledger.stream import Stream
from tests.benchmarks.replay_ledger import BETWEEN_RECORDS, LIVE, START, records
from tests.cli.program import Program
from tests.harness import eventually

LENGTHS = (100_000, 1_000_000)
MIB = 1 << 20

_IN_FLIGHT = 2000


class LongCell:
    def __init__(self, folder, nats, bus):
        self.folder, self.bus = folder, bus
        self.moorage = Program(nats.url, folder)
        self.client = Client(bus, Patience())
        self.head = 0

    async def fill(self, events):
        stream = Stream(self.bus)
        await stream.ensure_exists()
        for self.head, data in enumerate(records(events, format=1), 1):
            await self.bus.nats.publish(self.bus.subjects.ledger, data)
            if not self.head % _IN_FLIGHT:
                await eventually(stream.head, holds=lambda head: head == self.head)
        await eventually(stream.head, holds=lambda head: head == self.head)

    async def run(self, command):
        """Its seconds, and its JSON."""
        started = time.perf_counter()
        answer = await asyncio.to_thread(self.moorage.json, command)
        return time.perf_counter() - started, answer

    @contextlib.asynccontextmanager
    async def serving(self, what):
        """Yields the line by which it says that it is ready."""
        with (
            (self.folder / "services.log").open("a") as log,
            self.moorage.started(f"serve {what}", stderr=log) as process,
        ):
            yield await asyncio.to_thread(process.stdout.readline)

    async def start_s(self):
        started = time.perf_counter()
        async with self.serving("scheduler"):
            assert await self.client.instances(host="gpu-1")
            return time.perf_counter() - started

    async def explain_old_s(self):
        seconds, told = await self.run(f"explain vm-{LIVE // 2}-2")
        assert told["timeline"][0]["kind"] == "instances.created"
        assert "instance.removed" in {each["kind"] for each in told["timeline"]}
        return seconds

    async def explain_live_s(self):
        if not hasattr(self, "living"):
            self.living = (await self.run("replay"))[1]["instances"][LIVE // 2]["name"]
        seconds, told = await self.run(f"explain {self.living}")
        assert len(told["placements"]) == 1
        return seconds

    async def replay_s(self):
        middle = START + self.head // 2 * BETWEEN_RECORDS
        seconds, state = await self.run(f"replay --at {middle:%Y-%m-%dT%H:%M:%SZ}")
        assert state["seq"] == self.head // 2 + 1
        assert len(state["instances"]) in (LIVE - 1, LIVE)
        return seconds

    async def first_page_s(self):
        """From the gateway's start until the dashboard has all that it draws first."""
        started = time.perf_counter()
        async with (
            self.serving("gateway --listen 127.0.0.1:0") as said,
            httpx.AsyncClient(trust_env=False, timeout=600) as http,
        ):
            url = re.search(r"http://[\d.:]+", said)[0]

            async def get(what):
                return json.loads((await http.get(f"{url}/dashboard/{what}")).content)

            pulse = await eventually(
                lambda: get("pulse"), 600, holds=lambda p: p["read"] >= p["head"]
            )
            assert (await get("timeline"))["samples"]
            assert (await get(f"picture?at={pulse['read']}"))["usage"]["allocated"] > LIVE / 4 - 1
            return time.perf_counter() - started

    async def stored_mib(self):
        streams = await self.bus.nats.jetstream().streams_info()
        return sum(each.state.bytes for each in streams) / MIB

    def disk_mib(self):
        return sum(p.stat().st_size for p in self.folder.glob("nats/jetstream/**/*.blk")) / MIB


async def compare(report, runs):
    def line(what, short, long, unit, **target):
        report.line(f"{what}, {LENGTHS[0]:,} events", short, unit)
        report.line(f"  {LENGTHS[1]:,} events", long, unit)
        if target:
            report.line("  their ratio", [median(long) / median(short)], "times", **target)

    async with contextlib.AsyncExitStack() as exits:
        cells = []
        for events in LENGTHS:
            folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
            nats = await exits.enter_async_context(running_nats(folder / "nats"))
            bus = connect(nats.url, "default", name="benchmark", patient=True)
            cells.append(LongCell(folder, nats, await exits.enter_async_context(bus)))
            await cells[-1].fill(events)
        line("The upgrade's init", *[[(await cell.run("init"))[0]] for cell in cells], "s")

        async def in_turns(what, measure):
            pairs = [[await measure(cell) for cell in cells] for _ in range(runs)]
            line(what, *zip(*pairs, strict=True), "s", at_most=2)

        await in_turns("A service's start after it", LongCell.start_s)
        for cell in cells:
            await exits.enter_async_context(cell.serving("supervisor"))
            # The hosts have no agents. The records that say so would come during a measurement.
            await eventually(cell.client.hosts, 120, holds=_are_suspect)
        await in_turns("explain of a deleted instance", LongCell.explain_old_s)
        await in_turns("explain of a living one", LongCell.explain_live_s)
        await in_turns("replay --at the middle", LongCell.replay_s)
        await in_turns("The gateway's start and first page", LongCell.first_page_s)

        line("NATS's streams", *[[await cell.stored_mib()] for cell in cells], "MiB")
        compact = "ledger compact --before 0s --archive archive.jsonl"
        line("ledger compact", *[[(await cell.run(compact))[0]] for cell in cells], "s")
        line("The streams after it", *[[await c.stored_mib()] for c in cells], "MiB", at_most=2)
        line("Their files", *[[cell.disk_mib()] for cell in cells], "MiB")


def _are_suspect(hosts):
    return all(host.state == "suspect" for host in hosts)
