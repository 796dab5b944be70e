import asyncio

import nats.js.errors
import pytest

from moorage.ledger.initialising import initialise
from moorage.ledger.stores import TooFewNodes
from moorage.ledger.stream import Stream
from tests.chaos.cell import running
from tests.chaos.cluster import Cluster

LEDGER = "MOORAGE_LEDGER_default"


async def init(cell, flags=""):
    """What it says, and the replicas of every stream."""
    said = await asyncio.to_thread(cell.moorage.json, f"init {flags}")
    await cell.cluster.leader_when_whole(cell.bus)
    streams = await cell.bus.nats.jetstream().streams_info()
    assert len(streams) > 1
    assert {each.config.num_replicas for each in streams} == {said["replicas"]}
    return said["created"], said["replicas"]


async def refusal(cell, flags):
    return (await asyncio.to_thread(cell.moorage.error, f"init {flags}", 2))["message"]


async def test_init_takes_three_replicas_on_a_cluster_and_changes_them_when_told(clustered):
    assert await init(clustered) == (True, 3)
    first = await clustered.stored()

    assert await init(clustered, "--replicas 1") == (False, 1)
    assert await init(clustered) == (False, 1)
    assert await init(clustered, "--replicas 3") == (False, 3)
    assert "5 replicas need a NATS cluster" in await refusal(clustered, "--replicas 5")
    assert await init(clustered) == (False, 3)
    assert await clustered.stored() == first


async def test_cluster_that_lacks_a_node_gets_one_replica_only_when_asked(tmp_path):
    cluster = Cluster(tmp_path, 3)
    cluster.nodes.pop()
    async with running(tmp_path, cluster) as cell:
        message = await refusal(cell, "")

        assert "3 replicas need a NATS cluster" in message
        assert "--replicas" in message
        assert await cell.bus.nats.jetstream().streams_info() == []
        assert await init(cell, "--replicas 1") == (True, 1)


async def test_init_waits_for_a_node_that_is_late(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path, 3)
    late, real = [cluster.nodes.pop()], Stream.ensure_exists

    async def starting_it_once_it_is_missed(stream, replicas):
        try:
            await real(stream, replicas)
        except TooFewNodes:
            if late:
                cluster.nodes.append(late.pop())
                await cluster.nodes[-1].start()
            raise

    monkeypatch.setattr(Stream, "ensure_exists", starting_it_once_it_is_missed)
    async with running(tmp_path, cluster) as cell:
        assert (await initialise(cell.bus)).created
        assert (late, await Stream(cell.bus).replicas()) == ([], 3)


async def test_one_server_keeps_one_replica_which_cannot_be_purged_and_never_expires(tmp_path):
    async with running(tmp_path, Cluster(tmp_path, 1)) as cell:
        assert "3 replicas need a NATS cluster" in await refusal(cell, "--replicas 3")
        assert await init(cell) == (True, 1)
        assert "3 replicas need a NATS cluster" in await refusal(cell, "--replicas 3")
        assert "from 1 to 5, not 0" in await refusal(cell, "--replicas 0")

        js = cell.bus.nats.jetstream()
        with pytest.raises(nats.js.errors.APIError, match="not permitted"):
            await js.purge_stream(LEDGER)
        with pytest.raises(nats.js.errors.APIError, match="not permitted"):
            await js.delete_msg(LEDGER, 1)
        config = (await js.stream_info(LEDGER)).config
        assert (config.max_age, config.max_msgs, config.max_bytes) == (0, -1, -1)


async def test_cluster_that_is_short_of_room_is_not_taken_for_a_small_one(tmp_path):
    async with running(tmp_path, Cluster(tmp_path, 3, "max_file_store: 1MB")) as cell:
        assert "no room for the cell's streams" in await refusal(cell, "")
        assert (await cell.bus.nats.jetstream().stream_info(LEDGER)).config.num_replicas == 3
