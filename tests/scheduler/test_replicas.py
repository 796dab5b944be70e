"""Three schedulers, each a process of its own, race for a fleet that is too small."""

import asyncio
import json
from collections import Counter

from moorage import client
from moorage.devcell.launcher import dev_cell
from moorage.simulation.fleet import read_fleet
from tests.harness import PATIENCE, host, vm

HOSTS = 12
PLACES = HOSTS * 2 * 4


async def create_all(api, requests):
    creating = (api.create_instances(request, wait=False) for request in requests)
    return await asyncio.gather(*creating, return_exceptions=True)


async def test_sixty_batches_fill_the_fleet_exactly(tmp_path):
    fleet = tmp_path / "fleet.json"
    hosts = [host("gpu", count=HOSTS, gpus=["T4", "T4"])]
    fleet.write_text(json.dumps({"heartbeat_s": 30, "hosts": hosts}))
    # Each batch takes a card's worth, so the fleet ends up full unless one is wrongly refused.
    shapes = [(4, "T4-4Q"), (4, "T4-4C"), (4, "T4-4A")] * 20
    requests = [
        vm(f"batch{number}", count=count, gpu=gpu, request_id=f"r{number}")
        for number, (count, gpu) in enumerate(shapes)
    ]
    async with (
        dev_cell(read_fleet(fleet), tmp_path / "cell", None, "default", 3) as cell,
        client.connect(cell.url, "default", patience=PATIENCE) as api,
    ):
        replies = await create_all(api, requests)
        instances = await api.instances()

        placed = [
            (q, r) for q, r in zip(requests, replies, strict=True) if isinstance(r, client.Batch)
        ]
        assert Counter(type(reply) for reply in replies) == {
            client.Batch: PLACES // 4,
            client.NoCapacity: 60 - PLACES // 4,
        }
        assert all(len(reply.instances) == request.count for request, reply in placed)
        assert {each.id for each in instances} == {m.id for _, r in placed for m in r.instances}
        held = Counter((each.host, gpu.card) for each in instances for gpu in each.gpus)
        assert list(held.values()) == [4] * HOSTS * 2

        again = await create_all(api, requests)

        assert [r for r in again if isinstance(r, client.Batch)] == [r for _, r in placed]
        assert [each.id for each in await api.instances()] == [each.id for each in instances]


async def test_parallel_creates_never_break_a_group(cell):
    await cell.add_host("gpu", count=4, inert=True)
    for _ in range(2):
        await cell.start_service("scheduler")

    replies = await create_all(cell.client, [vm(f"db{n}", anti_affinity="db") for n in range(12)])

    hosts = [reply.instances[0].host for reply in replies if isinstance(reply, client.Batch)]
    assert sorted(hosts) == ["gpu-1", "gpu-2", "gpu-3", "gpu-4"]
