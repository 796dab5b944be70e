import asyncio
import gzip
import hashlib
import os
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.storage.folders import PoolFolder, mark_shared
from moorage.agent.storage.images.copies import link_base
from moorage.domain.sizes import MIB
from moorage.domain.storage.images import Image
from tests.agent.storage.rig import created, host_storage, pool, raw_image, until, volume
from tests.disks import mbr_disk, qcow2_disk

DATA = b"boot".ljust(2 * MIB, b"\0") + b"root"


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.gate.wait()
        if self.path == "/absent":
            return self.send_error(404)
        self.send_response(200)
        if self.path != "/endless":
            self.send_header("Content-Length", str(len(DATA)))
        self.end_headers()
        try:
            while self.path == "/endless":
                self.wfile.write(bytes(MIB))
            return self.wfile.write(DATA[:100] if self.path == "/short" else DATA)
        except ConnectionError:
            return None

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.gate = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.gate.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.gate.set()
        server.shutdown()


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


async def test_image_is_fetched_once_for_a_batch_over_several_pools(tmp_path, mirror):
    (tmp_path / "nfs").mkdir()
    ids = ["gpu-1/local", "gpu-1/fast", f"shared:{mark_shared(tmp_path / 'nfs')}"]
    pools = pool(tmp_path), pool(tmp_path, "fast"), pool(tmp_path, "nfs", shared=True)
    storage = host_storage(tmp_path, *pools)
    image = raw_image(tmp_path, DATA, source=f"{mirror.url}/debian")

    batch = await asyncio.gather(*(created(storage, id, image=image) for id in ids * 3))

    assert mirror.requests == ["/debian"]
    for boot in batch:
        assert Path((await storage.open(boot)).path).read_bytes() == DATA.ljust(8 * MIB, b"\0")


async def test_damaged_copy_in_another_pool_is_passed_over(tmp_path):
    storage = host_storage(tmp_path, pool(tmp_path), pool(tmp_path, "fast"))
    await created(storage, image=(image := raw_image(tmp_path)))
    (tmp_path / "local" / "images" / image.sha256).write_bytes(b"rot")

    boot = await created(storage, "gpu-1/fast", image=image)

    assert Path((await storage.open(boot)).path).read_bytes().startswith(b"a boot sector")


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/absent", "404"), ("/short", "ended .* bytes early"), ("/endless", "goes on past")],
)
async def test_failed_download_leaves_nothing_and_is_tried_again(tmp_path, mirror, path, cause):
    storage = host_storage(tmp_path)
    image = raw_image(tmp_path, DATA, source=mirror.url + path)

    with pytest.raises(HostError, match=f"cannot fetch the image debian.*{cause}"):
        await storage.create(volume(image=image))
    assert files_in(tmp_path / "local") == []

    boot = await created(storage, image=replace(image, source=f"{mirror.url}/debian"))
    assert boot.status.stored.size_mib == 8


async def test_slow_download_holds_up_no_other_volume(tmp_path, mirror):
    storage = host_storage(tmp_path)
    image = raw_image(tmp_path, DATA, source=f"{mirror.url}/debian")
    mirror.gate.clear()
    batch = asyncio.gather(*(created(storage, image=image) for _ in range(40)))
    await until(lambda: mirror.requests)

    await storage.delete(await created(storage))

    assert not batch.done()
    mirror.gate.set()
    await batch


async def test_delete_waits_for_a_create_that_was_cancelled(tmp_path, mirror):
    storage = host_storage(tmp_path)
    boot = volume(image=raw_image(tmp_path, DATA, source=f"{mirror.url}/debian"))
    mirror.gate.clear()
    creating = asyncio.create_task(storage.create(boot))
    await until(lambda: mirror.requests)
    creating.cancel()

    deleting = asyncio.create_task(storage.delete(boot))
    await storage.probe()
    mirror.gate.set()
    await deleting

    assert files_in(tmp_path / "local") == [boot.image.sha256]


async def test_changed_image_is_refused_without_telling_its_digest(tmp_path):
    image = raw_image(tmp_path)
    Path(image.source).write_bytes(b"another build")

    with pytest.raises(HostError, match="not the pinned one") as refusal:
        await host_storage(tmp_path).create(volume(image=image))

    assert hashlib.sha256(b"another build").hexdigest()[:8] not in str(refusal.value)
    assert files_in(tmp_path / "local") == []


@pytest.mark.parametrize(
    ("backing_at", "features", "format", "size_mib", "cause"),
    [
        (104, 0, "qcow2", 1, "names a backing file"),
        (0, 4, "qcow2", 1, "names an external data file"),
        (0, 0, "raw", 1, "is qcow2 of 1 MiB, but was added as raw"),
        (0, 0, "qcow2", 2, "but was added as qcow2 of 2 MiB"),
    ],
)
async def test_host_does_not_take_an_images_description_on_trust(
    tmp_path, backing_at, features, format, size_mib, cause
):
    data = struct.pack(">4sIQIIQI36xQ", b"QFI\xfb", 3, backing_at, 0, 16, MIB, 0, features)
    (path := tmp_path / "crafted").write_bytes(data)
    sha256 = hashlib.sha256(data).hexdigest()
    image = Image(name="odd", source=str(path), sha256=sha256, format=format, size_mib=size_mib)

    with pytest.raises(HostError, match=cause):
        await host_storage(tmp_path).create(volume(image=image))

    assert files_in(tmp_path / "local") == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [("{}/pipe", "not a regular file"), ("{}/absent", "No such file"), ("file://{}", "neither")],
)
async def test_source_must_be_a_file_or_a_web_address(tmp_path, source, cause):
    os.mkfifo(tmp_path / "pipe")
    image = raw_image(tmp_path, source=source.format(tmp_path))

    with pytest.raises(HostError, match=cause):
        await host_storage(tmp_path).create(volume(image=image))


async def test_copy_is_pruned_only_when_old_and_linked_to_nothing(tmp_path):
    await created(host_storage(tmp_path), image=(image := raw_image(tmp_path)))
    entry = tmp_path / "local" / "images" / image.sha256
    impatient = host_storage(tmp_path, unused_image_s=-1)

    await host_storage(tmp_path).probe()
    (tmp_path / "base.raw").hardlink_to(entry)
    await impatient.probe()
    assert entry.exists()

    (tmp_path / "base.raw").unlink()
    await impatient.probe()
    assert not entry.exists()


def compressed_image(root, data):
    packed = gzip.compress(data)
    image = raw_image(root, data)
    Path(image.source).write_bytes(packed)
    return replace(image, sha256=hashlib.sha256(packed).hexdigest(), unpacked_sha256=image.sha256)


async def test_compressed_image_is_unpacked_once_for_all_pools(tmp_path):
    storage = host_storage(tmp_path, pool(tmp_path), pool(tmp_path, "fast"))
    first = await created(storage, image=(image := compressed_image(tmp_path, DATA)))
    Path(image.source).unlink()

    for boot in (first, await created(storage, "gpu-1/fast", image=image)):
        assert Path((await storage.open(boot)).path).read_bytes() == DATA.ljust(8 * MIB, b"\0")


def test_base_that_comes_with_a_move_is_held_to_the_unpacked_image(tmp_path):
    image, base = compressed_image(tmp_path, DATA), tmp_path / "base.raw"
    (folder := PoolFolder("gpu-1", pool(tmp_path), tmp_path)).images.mkdir(parents=True)

    with pytest.raises(HostError, match="is damaged"):
        link_base(folder, lambda: None, image, base, lambda: base.write_bytes(DATA[::-1]))
    link_base(folder, lambda: None, image, base, lambda: base.write_bytes(DATA))

    assert base.samefile(folder.images / image.unpacked_sha256)


@pytest.mark.parametrize(
    ("now", "cause"),
    [
        (lambda: gzip.compress(b"another build"), "not the pinned one"),
        (lambda: gzip.compress(bytes(MIB)) * 1000, "goes on past 70 MiB"),
        (lambda: b"<html>Sign in</html>", "does not unpack"),
    ],
)
async def test_image_that_has_changed_is_to_be_added_under_a_new_name(tmp_path, now, cause):
    image = compressed_image(tmp_path, DATA)
    Path(image.source).write_bytes(now())

    with pytest.raises(HostError, match=f"{cause}.*add it under a new name"):
        await host_storage(tmp_path).create(volume(image=image))

    assert files_in(tmp_path / "local") == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"<html>Sign in</html>", "added as qcow2, but is a web page"),
        (qcow2_disk()[:MIB], "is cut short"),
        (gzip.compress(qcow2_disk()), "added without unpacked_sha256"),
    ],
    ids=["page", "cut", "gz"],
)
async def test_host_recognises_an_image_that_no_client_has_read(tmp_path, data, cause):
    (path := tmp_path / "os.qcow2").write_bytes(data)
    sha256 = hashlib.sha256(data).hexdigest()
    image = Image(name="os", source=str(path), sha256=sha256, format="qcow2", size_mib=10)

    with pytest.raises(HostError, match=cause):
        await host_storage(tmp_path).create(volume(size_mib=10, image=image))

    assert files_in(tmp_path / "local") == []


@pytest.mark.parametrize("data", [b"\0" * 0x8001 + b"CD001", mbr_disk()[:4096]], ids=["iso", "cut"])
async def test_image_that_is_pinned_as_raw_may_hold_anything(tmp_path, data):
    storage = host_storage(tmp_path)

    boot = await created(storage, image=raw_image(tmp_path, data))

    assert Path((await storage.open(boot)).path).read_bytes().startswith(data)
