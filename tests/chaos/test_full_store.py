import asyncio
import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest
from nats.js.errors import NoStreamResponseError

from moorage import client
from tests.chaos.cell import running
from tests.chaos.cluster import Cluster, Process
from tests.chaos.load import Load
from tests.chaos.verdict import judge
from tests.harness import eventually

pytestmark = pytest.mark.timeout(600)

_OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
async def small_disk(tmp_path):
    """16 MiB of tmpfs, mounted in a namespace that ends with the test."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", str(tmp_path / "disk")]
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run([*_OWN_MOUNTS, *mount]).returncode:
        pytest.skip("this user may not mount a tmpfs in a namespace")
    hold = ["sh", "-c", '"$@" && echo "/proc/$$/root" && exec sleep 600', "sh", *mount]
    holder = Process("disk", [*_OWN_MOUNTS, *hold], tmp_path, "/root$")
    await holder.start()
    yield Path(f"{holder.child.output().strip()}{tmp_path}/disk")
    holder.kill()


@contextlib.asynccontextmanager
async def filled(cell, seed, taken_mib=0):
    """Fill the ledger under load, and give the first error. The body must make room again."""
    await cell.serve(roles=["all"])
    js = cell.bus.nats.jetstream()
    await js.add_stream(name="other", num_replicas=len(cell.cluster.nodes))

    async def takes_ballast():
        with contextlib.suppress(NoStreamResponseError):  # A new leader does not listen at once.
            return await js.publish("other", bytes(2**19))

    for _ in range(2 * taken_mib):
        await eventually(takes_ballast)
    load = Load(cell.cluster.url, seed)
    async with load.running():
        await load.gets_on(60)
        yield await add_images_until_refused(cell, load.promises)
        await load.gets_on(60)
    await judge(cell, load.promises)


async def add_images_until_refused(cell, promises):
    async def add(name):
        image = {"source": "/" + "x" * 1000, "sha256": "0" * 64, "format": "raw", "size_mib": 1}
        await filler.add_image(client.AddImage(name=name, request_id=name, **image))
        promises.acknowledged[name] = None

    filler = client.Client(cell.bus, client.Patience(busy_s=5, reply_s=15))
    for round in range(200):
        adding = (add(f"ballast-{round}-{number}") for number in range(50))
        if errors := [*filter(None, await asyncio.gather(*adding, return_exceptions=True))]:
            return errors[0]
    pytest.fail("the store never filled")


@pytest.mark.parametrize("nodes", [1, 3])
async def test_at_the_storage_limit_changes_are_refused_until_it_is_raised(tmp_path, seed, nodes):
    cluster = Cluster(tmp_path, nodes, "max_file_store: 20MB")
    async with running(tmp_path, cluster) as cell, filled(cell, seed, taken_mib=18) as error:
        if nodes == 1:
            assert isinstance(error, client.Unavailable)
            assert "NATS has no room for the ledger" in error.message
            assert await client.Client(cell.bus, client.Patience()).hosts()
        else:  # Full nodes refuse to lead, so all that can be seen is a stream with no leader.
            assert "is its disk or quota full?" in error.message
            with pytest.raises(client.Unavailable, match="no leader for the ledger"):
                await client.Client(cell.bus, client.Patience(reply_s=5)).hosts()

        cluster.configure("max_file_store: 1GB")
        for node in cluster.nodes:
            await node.terminate()
            await node.start()
        await cluster.leader_when_whole(cell.bus)


async def test_full_disk_is_named_and_loses_nothing(tmp_path, seed, small_disk):
    cluster = Cluster(tmp_path, 1, "max_file_store: 1GB", store=small_disk)
    (small_disk / "other").write_bytes(bytes(14 * 2**20))
    async with running(tmp_path, cluster) as cell, filled(cell, seed) as error:
        assert "disk" in error.message

        (small_disk / "other").unlink()
        # A restart also shows that what NATS acknowledged is on the disk.
        await cluster.nodes[0].terminate()
        await cluster.nodes[0].start()
