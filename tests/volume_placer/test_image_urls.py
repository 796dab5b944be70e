"""The query and the login of an image's URL are secrets."""

import base64
import contextlib
import dataclasses
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.storage.pools import HostStorage
from moorage.agent.storage.settings import PoolSettings
from moorage.client import AddImage, Busy, Conflict, Failed, Invalid, describe_image
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.scheduler import user_data
from tests.harness import eventually, vm
from tests.replay.stories import QUICK, exported, recover, resume

DATA = b"boot"
DESCRIBED = {"sha256": hashlib.sha256(DATA).hexdigest(), "format": "raw", "size_mib": 1}
LOGIN = "Basic " + base64.b64encode(b"builder:s3cret-password").decode()


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = (self.path, self.headers["Authorization"])
        is_signed = asked == (f"/disk.img?X-Amz-Signature={self.server.signature}", LOGIN)
        self.send_response(200 if is_signed else 403)
        self.end_headers()
        self.wfile.write(DATA)

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.signature = "s3cret-1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def url_of(bucket):
    place = f"127.0.0.1:{bucket.server_port}/disk.img"
    return f"http://builder:s3cret-password@{place}?X-Amz-Signature={bucket.signature}"


@pytest.fixture
async def cell(cell, tmp_path, bucket):
    """Two hosts that really download, and the image `tiny`."""
    for name in ("node-1", "node-2"):
        machine = await cell.add_host(name, fleet=QUICK)
        await cell.stop_agent(name)
        (folder := tmp_path / name).mkdir()
        pools = [PoolSettings(name="local", path=str(folder), format="raw", size="8GiB")]
        storage = HostStorage(name, "default", pools, folder / "state", None)
        machine.machine = dataclasses.replace(machine.machine, storage=storage)
        machine.hypervisor._has_file = lambda path: Path(path).exists()
        await cell.start_agent(name)
    await cell.client.add_image(await describe_image("tiny", url_of(bucket), format="raw"))
    return cell


async def boot(cell, name, host):
    batch = await cell.client.create_instances(vm(name, image="tiny", host=host))
    assert (batch.instances[0].state, batch.instances[0].host) == ("running", host)


async def failure_to_boot(cell, name, host):
    with pytest.raises(Failed):
        await cell.client.create_instances(vm(name, image="tiny", host=host))
    return repr((await cell.client.instance(name)).failures)


async def test_hosts_download_with_the_secret_and_nothing_shows_it(cell, bucket, logs):
    await boot(cell, "web", "node-1")
    with pytest.raises(Conflict) as refused:
        await cell.add_image(source=url_of(bucket))
    bucket.signature = "s3cret-2"
    expired = await failure_to_boot(cell, "db", "node-2")

    assert "disk.img?***: HTTP 403" in expired
    (image,) = await cell.client.images()
    assert image.source == f"http://***@127.0.0.1:{bucket.server_port}/disk.img?***"
    everything = [
        (refused.value, expired, logs, await cell.stored(), await exported(cell)),
        [await each.machine.notebook.read() for each in cell.machines.values()],
        [await cell.desired(each) for each in cell.machines.values()],
    ]
    assert "s3cret" not in repr(everything)


async def test_adding_the_image_again_renews_its_signature(cell, bucket):
    await boot(cell, "web", "node-1")
    bucket.signature = "s3cret-2"

    await cell.add_image(source=url_of(bucket), **DESCRIBED)

    await boot(cell, "db", "node-2")


async def test_neither_a_refusal_nor_a_listed_source_replaces_the_secret(cell, bucket):
    (listed,) = await cell.client.images()

    await cell.add_image(source=listed.source, **DESCRIBED)
    with pytest.raises(Conflict):
        await cell.add_image(source=url_of(bucket) + "0", os="windows", **DESCRIBED)

    await boot(cell, "web", "node-1")


async def test_after_a_default_export_a_cached_copy_serves_and_others_name_the_cure(cell, bucket):
    await boot(cell, "web", "node-1")
    await recover(cell, await exported(cell))
    await resume(cell)

    await boot(cell, "web-2", "node-1")
    cure = "`moorage image add tiny` again, with the whole URL"
    assert cure in await failure_to_boot(cell, "db", "node-2")

    await cell.add_image(source=url_of(bucket), **DESCRIBED)
    await boot(cell, "db-2", "node-2")


async def test_export_with_user_data_carries_the_secret(cell):
    await recover(cell, await exported(cell, with_user_data=True))
    await resume(cell)

    await boot(cell, "web", "node-1")


async def test_only_the_host_of_a_volume_gets_the_url(cell):
    await boot(cell, "web", "node-1")
    (disk,) = await cell.client.volumes()

    reply = await cell.send("from-host.node-2.image-url", {"volume": disk.id})

    assert reply["error"]["code"] == "not_found"


async def test_secret_outlasts_the_sweep_and_goes_with_its_image(cell, monkeypatch):
    store = CloudInitStore(cell.bus)
    kept = await store.names()
    await store.put_url("0" * 64, "left by a crash")
    monkeypatch.setattr(user_data, "_SWEEP_EVERY_S", 0.02)
    monkeypatch.setattr(user_data, "_ORPHANED_AFTER", -user_data._ORPHANED_AFTER)
    await cell.stop_service("scheduler")
    await cell.start_service("scheduler")

    async def is_swept():
        with contextlib.suppress(Busy):  # nats-py may not end a list that meets a deletion.
            return "0" * 64 not in await store.names()

    await eventually(is_swept)
    await cell.stop_service("scheduler")
    assert await store.names() == kept != set()

    await cell.client.delete_image("tiny")

    assert await store.names() == set()


@pytest.mark.parametrize(
    "source",
    [
        "ftp://me:s3cret@mirror.example/a",
        "HTTPS://mirror.example/a?s3cret",
        "https://mirror.example/a?s3cret\n",
        "https://me:s3cret/x@mirror.example/a",
        "https://me:s3cret?x@mirror.example/a",
    ],
)
def test_refusal_of_a_bad_url_does_not_quote_its_secret(source):
    with pytest.raises(Invalid) as refused:
        replace(AddImage(name="a", source="/a", **DESCRIBED), source=source)

    assert "s3cret" not in refused.value.message


async def test_failed_download_does_not_quote_the_secret(bucket):
    with pytest.raises(Invalid, match=r"\?\*\*\*: HTTP 403") as refused:
        await describe_image("tiny", url_of(bucket) + "0")

    assert "s3cret" not in refused.value.message
