import asyncio
import itertools
import json
import random

import pytest

from tests.chaos.load import Load
from tests.chaos.verdict import judge

_ROUNDS = 8
# A cluster keeps 1,000 records before the cut, so only a longer ledger has any dropped.
_OPENING = 1100


@pytest.mark.timeout(900)
async def test_compacting_under_load_and_kills_loses_nothing(clustered, seed, monkeypatch):
    cell, chance = clustered, random.Random(seed)
    await cell.serve()
    js, stream = cell.bus.nats.jetstream(), "MOORAGE_LEDGER_default"
    for _ in range(_OPENING):
        await cell.bus.nats.request("moorage.default.v1.host.uncordon", b'{"name":"a-1"}', 30)
    load, archives, attempts = Load(cell.cluster.url, seed), [], itertools.count()

    async def compact(archive):
        """Whether it succeeded."""
        next(attempts)
        with cell.moorage.started(f"ledger compact --before 0s --archive {archive}") as process:
            _, said = await asyncio.to_thread(process.communicate)
        assert "Traceback" not in said
        print(said, end="")
        return process.returncode == 0

    async def crash_in_the_cut(victims, records):
        async for message in records.messages:
            if b"ledger.compacted" in message.data:
                break
        await records.unsubscribe()
        await asyncio.sleep(chance.uniform(0, 0.03))
        for each in victims:
            each.kill()
        await asyncio.sleep(chance.uniform(0, 4))
        await asyncio.gather(*(each.start() for each in victims))

    async with load.running():
        for round in range(_ROUNDS):
            await load.gets_on(chance.randint(20, 40))
            leader = await cell.cluster.leader_when_whole(cell.bus)
            supervisors = [each for each in cell.services if each.name.startswith("supervisor")]
            victims = [[], supervisors, [leader], [chance.choice(cell.cluster.nodes)]][round % 4]
            records = await cell.bus.nats.subscribe("moorage.default.ledger")
            crashing = asyncio.create_task(crash_in_the_cut(victims, records))
            archives.append(cell.folder / f"archive-{round}.jsonl")
            while not await compact(archives[-1]):
                await cell.cluster.leader_when_whole(cell.bus)
            await crashing
    await cell.cluster.leader_when_whole(cell.bus)
    first = (await js.stream_info(stream)).state.first_seq
    print(f"{next(attempts)} attempts at {_ROUNDS} compactions; the stream starts at {first}")
    assert first > 1

    async def archived_and_stored():
        """The checkers want each record once, from the first, and chained."""
        lines = (line for path in archives for line in path.read_bytes().splitlines())
        records = [json.loads(line) for line in lines if line.startswith(b'{"id":')]
        head = (await js.stream_info(stream)).state.last_seq
        for seq in range(len(records) + 1, head + 1):
            records.append(json.loads((await js.get_msg(stream, seq)).data))
        return records

    monkeypatch.setattr(cell, "stored", archived_and_stored)
    await judge(cell, load.promises)
