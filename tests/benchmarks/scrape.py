"""The CPU time of a scrape of a large cell, and of counting a request.

python -m tests.benchmarks.scrape
"""

import asyncio
import itertools
import random
import time
from types import SimpleNamespace

from moorage.runtime.metrics import measure_cell, measure_service
from moorage.runtime.vitals import Vitals
from tests.harness import host, offline, vm

HOSTS, BATCHES, MEMBERS = 1000, 200, 50
PROFILES = ("T4-1Q", "T4-2Q", "T4-4Q", "T4-8Q")
REQUESTS = 100_000


async def scrape(vitals, what):
    turns = [time.process_time()]
    scraping = asyncio.create_task(vitals.scrape())
    while not scraping.done():
        await asyncio.sleep(0)
        turns.append(time.process_time())
    scraping.result()
    longest_s = max(after - before for before, after in itertools.pairwise(turns))
    total_s = turns[-1] - turns[0]
    print(f"{what}: {total_s * 1000:.0f} ms, of which {longest_s * 1000:.0f} ms in one turn")


async def main():
    planned, chance, vitals = (
        offline(host("gpu", count=HOSTS, gpus=["T4"] * 4)),
        random.Random(0),
        Vitals(),
    )

    def create(number):
        shape = {"gpu": chance.choice(PROFILES), "vcpus": chance.choice((1, 2, 4, 8))}
        planned.create(vm(f"batch{number}", count=MEMBERS, **shape))

    for number in range(BATCHES):
        create(number)
    measure_cell(vitals, planned.cell)
    print(f"{HOSTS} hosts, {len(planned.cell.instances)} instances")
    await scrape(vitals, "the first scrape")
    for number in range(BATCHES, BATCHES + 3):
        create(number)
        await scrape(vitals, "after another batch")

    service = SimpleNamespace(responder=SimpleNamespace())
    measure_service(Vitals(), service, None)
    started = time.process_time()
    for _ in range(REQUESTS):
        service.responder.answered("instance.create", "ok", 0.004)
    print(f"counting a request: {(time.process_time() - started) / REQUESTS * 1e6:.1f} us")


if __name__ == "__main__":
    asyncio.run(main())
