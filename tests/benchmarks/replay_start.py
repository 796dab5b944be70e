"""How soon a service answers on a long ledger, from its checkpoint and without one.

python -m tests.benchmarks.replay_start [EVENTS]

The checkpoint is as far behind the head as the supervisor lets it fall.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from moorage.bus.connection import connect
from moorage.client import Client, Patience
from moorage.devcell.nats_server import running_nats
from moorage.ledger.checkpoints import EVERY_BYTES, Checkpoints
from moorage.ledger.refill import append_all, refilling
from moorage.replay.exports import open_export
from moorage.runtime.logs import configure_logs
from moorage.state.cell import Cell
from moorage.state.fold import fold
from tests.benchmarks.replay_ledger import export_of

RUNS = 3


async def fill(bus, path):
    with open_export(path) as export:
        async with refilling(bus, 1) as stream:
            await append_all(stream, export.stored())
        head, cell = await stream.head(), Cell()
        behind = EVERY_BYTES * head // path.stat().st_size
        async for record in export.records():
            if record.seq <= head - behind:
                fold(cell, record)
    await Checkpoints(bus).save(cell)
    print(f"{head:,} records, {behind:,} of them beyond the checkpoint", flush=True)


async def start(url, bus):
    """Wall and CPU seconds from the process's start to its first answer at the head."""
    command = [sys.executable, "-m", "moorage.cli", "serve", "scheduler", "--server", url]
    started = time.perf_counter()
    with subprocess.Popen([*command, "--log-level", "error"], stdout=subprocess.PIPE) as process:
        try:
            await asyncio.to_thread(process.stdout.readline)
            await Client(bus, Patience()).instances(host="gpu-1")
            wall_s = time.perf_counter() - started
        finally:
            process.kill()
        usage = os.wait4(process.pid, 0)[2]
    return wall_s, usage.ru_utime + usage.ru_stime


async def main(events=1_000_000):
    configure_logs("error")
    path = export_of(events)
    with tempfile.TemporaryDirectory() as folder:
        async with (
            running_nats(Path(folder)) as nats,
            connect(nats.url, "default", name="benchmark", patient=True) as bus,
        ):
            await fill(bus, path)
            runs = [await start(nats.url, bus) for _ in range(RUNS)]
            wall_s, cpu_s = map(statistics.median, zip(*runs, strict=True))
            print(f"from the checkpoint: {wall_s:.2f} s wall, {cpu_s:.2f} s CPU (median of {RUNS})")
            await bus.nats.jetstream().delete_object_store(bus.subjects.checkpoint_bucket)
            print("without one: {:.2f} s wall, {:.2f} s CPU".format(*await start(nats.url, bus)))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
