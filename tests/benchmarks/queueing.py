"""What a long queue costs a scheduler, on a fleet whose every card is taken."""

import asyncio
import time
from statistics import median

from moorage.messages.events import ClaimPlaced
from tests.benchmarks import live
from tests.harness import vm

HOSTS = 1000
CARDS = 8 * HOSTS
QUEUED = 10_000
PROJECTS = [f"team-{number}" for number in range(10)]
PROFILES = ("T4-16Q", "T4-16Q:2", "T4-16Q:4", "T4-16Q:8")
DELETIONS = 100
IDLE_S = 65
"""So that it has one of the sweeps in it, which come every minute."""


async def compare(report, runs):
    """The cell takes a while to fill, so this runs once, for the medians of its requests."""
    async with live.running(HOSTS, projects=0) as bench:
        creates = [await bench.create(gpu="T4-16Q") for _ in range(DELETIONS + 100)][100:]
        await _fill(bench)
        await bench.settle()
        (scheduler,) = (child for child in bench.services() if "scheduler" in child.name)
        used_s = live.cpu_s(scheduler)
        await asyncio.sleep(IDLE_S)
        share = 100 * (live.cpu_s(scheduler) - used_s) / IDLE_S
        report.line("An idle scheduler with 10,000 queued, of a core", [share], "%", at_most=5)
        waits = [await _deletion_to_start_s(bench, f"vm{n}") for n in range(DELETIONS)]
    report.line("From one deletion to the next start", [1000 * each for each in waits], "ms")
    report.line("  a plain create, before the fleet was full", [1000 * s for s in creates], "ms")
    report.line("  against that", [median(waits) / median(creates)], "times", at_most=10)


async def _fill(bench):
    """Each queued instance is a request of its own, so each has its own place in the order."""
    client = bench.client
    while free := CARDS - len(await client.instances()):
        await bench.create(gpu="T4-16Q", count=min(free, live.BATCH))
    for name in PROJECTS:
        await client.create_project(name)

    async def enqueue(project):
        for n in range(QUEUED // len(PROJECTS)):
            request = vm(f"job{n}", gpu=PROFILES[n % len(PROFILES)], queue=True, project=project)
            await client.create_instances(request, wait=False)

    await asyncio.gather(*map(enqueue, PROJECTS))
    if (queued := len(await client.queue())) != QUEUED:
        raise RuntimeError(f"{queued} instances are queued")


async def _deletion_to_start_s(bench, name):
    """Until a client has read the record that places a queued instance. The host's agent must
    confirm the deletion in between."""
    await asyncio.sleep(0.2)  # The supervisor spaces its hints to hosts.
    head, started = await bench.ledger.head(), time.perf_counter()
    await bench.client.delete_instances(name, wait=False)
    async with asyncio.timeout(30):
        async for record in bench.client.history.records(head, follow=True):
            if any(isinstance(v, ClaimPlaced) for each in record.decisions for v in each.events):
                return time.perf_counter() - started
    raise RuntimeError("the ledger has ended")
