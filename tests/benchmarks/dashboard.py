"""How soon the dashboard draws a large fleet, and follows its slider on a long ledger.

    tests/web/install && python -m tests.benchmarks.dashboard [--hosts N] [--records N]

The ledger is decided by the services' own code, and has no agents behind it. NATS, a supervisor,
the gateway and Chromium are real processes.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from moorage.bus.connection import connect
from moorage.devcell.children import Child, stop
from moorage.devcell.nats_server import running_nats
from moorage.ledger.refill import append_all, refilling
from moorage.messages.events import CellCreated, HostCordoned, HostReported
from moorage.simulation.fleet import parse_fleet
from tests.benchmarks.replay_ledger import Ledger
from tests.harness import GIB, host, pool, vm
from tests.web.browser import SCREEN, chromium

RACK = 20
SHAPES = [
    {"gpu": "T4-2Q"},
    {"gpu": "T4-4Q", "vcpus": 4},
    {"gpu": "T4-8Q", "vcpus": 8},
    {"gpu": "T4-16Q", "vcpus": 16},
    {"gpu": "A40-24Q", "vcpus": 6},
    {"gpu": "A40-48Q", "vcpus": 16},
]
# The frame after the one in which the page names the record is the first to be sure to show it.
DRAWN = """async ([seq, hosts]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const said = `record ${seq.toLocaleString("en")} of`;
    while (!document.getElementById("moment").textContent.includes(said)) await frame();
    await frame();
    await frame();
    if (document.querySelectorAll(".host").length !== hosts) throw new Error("hosts are missing");
    return performance.now();
}"""


def decide(hosts, records):
    """Batches of 20 come, and a fifth of their members go, until the fleet is well used."""
    ledger, chance = Ledger(), random.Random(0)
    stored = ledger.stored
    ledger.record("init", CellCreated("default", "benchmark"))
    racks = [
        host(
            f"r{rack}",
            count=RACK,
            cpus=128 if rack % 3 else 112,
            memory_mib=1024 * GIB,
            gpus=["T4" if rack % 3 else "A40"] * 8,
            node_pool="desktops" if rack % 3 else "training",
            meta={"rack": f"r{rack}"},
            storage=[pool()],
        )
        for rack in range(1, hosts // RACK + 1)
    ]
    fleet = parse_fleet({"heartbeat_s": 1000, "hosts": racks}).hosts
    for each in fleet:
        joined = HostReported(each.name, each.name, each.inventory)
        ledger.record(f"host:{each.name}", joined)
    cordoned = [HostCordoned(each.name) for each in chance.sample(fleet, hosts // 100)]
    ledger.record("anonymous", *cordoned)
    live = []
    while len(stored) < records:
        number = len(stored)
        command = vm(f"vm{number}", count=20, **chance.choice(SHAPES))
        ledger.ask("instance.create", command)
        for name in command.names:
            ledger.guest_is(name, "running")
        live += command.names
        for _ in range(4 if len(live) < 6 * hosts else 20):
            name = live.pop(chance.randrange(len(live)))
            ledger.order("instance.delete", name)
            ledger.guest_is(name, None)
    return stored


async def slowest_reply_s(url, during):
    slowest = 0
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        while not during.done():
            began = time.perf_counter()
            (await http.get(f"{url}/healthz")).raise_for_status()
            slowest = max(slowest, time.perf_counter() - began)
            await asyncio.sleep(0.02)
    return slowest


async def measure(browser, url, hosts, head, pictures):
    async def load(scheme="light"):
        page = await browser.new_page(viewport=SCREEN, color_scheme=scheme)
        await page.goto(url)
        return page, await page.evaluate(DRAWN, [head, hosts]) / 1000

    def show(what, times):
        print(f"{what}: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")

    first = asyncio.create_task(load())
    stall_s = await slowest_reply_s(url, first)
    page, first_s = await first
    print(f"first load, while a new gateway reads the ledger: {first_s:.2f} s")
    print(f"slowest other reply meanwhile: {stall_s:.2f} s")
    loads = []
    for scheme in ("light", "dark") * 3:
        await page.close()
        page, load_s = await load(scheme)
        loads.append(load_s)
        if pictures:
            await page.screenshot(path=pictures / f"{hosts}-hosts-{scheme}.png")
    show("loads, each in a fresh browser profile", loads)

    async def slide(seq):
        began = await page.evaluate("performance.now()")
        await page.locator("#slider").fill(str(seq))
        return (await page.evaluate(DRAWN, [seq, hosts]) - began) / 1000

    points = random.Random(0).sample(range(hosts + 20, head), 10)
    show("slider, to random points", [await slide(seq) for seq in points])
    show("slider, one record back", [await slide(points[-1] - back) for back in range(1, 11)])


async def main(hosts, records, pictures):
    stored = decide(hosts, records)
    print(f"{hosts:,} hosts with 8 cards each, {len(stored):,} records", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder, children = Path(name), []
        async with running_nats(folder / "nats") as nats:
            async with (
                connect(nats.url, "default", name="bench", patient=False) as bus,
                refilling(bus, None) as stream,
            ):
                await append_all(stream, stored)
            serve = [sys.executable, "-m", "moorage.cli", "--server", nats.url, "serve"]
            try:
                for role, *flags in (["supervisor"], ["gateway", "--listen", "127.0.0.1:0"]):
                    children.append(Child(role, [*serve, role, *flags], folder / f"{role}.log"))
                    said = await children[-1].says(r"^ready ?(.*)\n", 600)
                async with chromium() as browser, asyncio.timeout(900):
                    await measure(browser, said[1], hosts, len(stored), pictures)
            finally:
                await stop(children)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hosts", type=int, default=1000, help="a multiple of 20, from 100")
    parser.add_argument("--records", type=int, default=20_000)
    parser.add_argument("--pictures", type=Path, help="a folder for screenshots")
    asyncio.run(main(**vars(parser.parse_args())))
