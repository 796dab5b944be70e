import os
import stat
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from moorage.agent.errors import HostError
from moorage.agent.storage.folders import MARKER_FILE, mark_shared
from moorage.agent.storage.pools import HostStorage
from moorage.agent.storage.settings import PoolSettings
from moorage.agent.storage.space import Usage, apportion, measure
from moorage.domain.errors import Invalid
from moorage.domain.sizes import MIB
from moorage.messages.reports import CloudInit
from tests.agent.storage.rig import created, host_storage, new_id, pool, raw_image, volume


async def names(storage):
    return [each.name for each in (await storage.probe())[0]]


async def test_create_never_overwrites_a_finished_volume(tmp_path):
    storage, data = host_storage(tmp_path), volume(image=raw_image(tmp_path))
    await storage.create(data)
    disk = Path((await storage.open(data)).path)
    with disk.open("r+b") as file:
        file.write(b"the guest's work")

    await storage.create(data)

    assert disk.read_bytes() == b"the guest's work".ljust(8 * MIB, b"\0")


async def test_create_starts_over_after_a_crash(tmp_path):
    storage, data = host_storage(tmp_path), volume()
    draft = tmp_path / "local" / "volumes" / f".{data.id}.draft"
    draft.mkdir(parents=True)
    (draft / "disk.raw").write_bytes(b"half")

    await storage.create(data)

    assert Path((await storage.open(data)).path).read_bytes() == bytes(8 * MIB)
    assert not draft.exists()


async def test_raw_disk_stays_raw_whatever_its_guest_writes_or_its_pool_becomes(tmp_path):
    data = await created(storage := host_storage(tmp_path))
    with Path((await storage.open(data)).path).open("r+b") as file:
        file.write(b"QFI\xfb\0\0\0\3")

    source = await host_storage(tmp_path, pool(tmp_path, format="qcow2")).open(data)

    assert source.format == "raw"


async def test_file_that_a_guest_holds_is_left_for_the_hypervisor_to_grow(tmp_path):
    data = replace(await created(storage := host_storage(tmp_path)), size_mib=16)
    disk = Path((await storage.open(data)).path)

    await storage.grow(data, in_use=True)
    assert disk.stat().st_size == 8 * MIB

    await storage.grow(data, in_use=False)
    assert disk.stat().st_size == 16 * MIB


@pytest.mark.parametrize("umask", [0o000, 0o077])
async def test_qemu_can_pass_through_folders_and_others_can_read_nothing(tmp_path, umask):
    storage, before = host_storage(tmp_path), os.umask(umask)
    try:
        boot = await created(storage, image=raw_image(tmp_path))
        files = await storage.ensure_guest_files(new_id(), "web", (boot,), boot, CloudInit("x"))
    finally:
        os.umask(before)

    local = tmp_path / "local"
    for path in (local, *local.rglob("*"), Path(files.seed), *Path(files.seed).parents[:2]):
        assert stat.S_IMODE(path.stat().st_mode) == (0o711 if path.is_dir() else 0o600), path


async def test_id_cannot_lead_out_of_the_pool(tmp_path):
    storage = host_storage(tmp_path)
    await storage.probe()

    with pytest.raises(HostError, match="cannot be the name of a file"):
        await storage.delete(volume(id="../images"))

    assert (tmp_path / "local" / "images").exists()


async def test_unmounted_shared_pool_is_left_out_with_one_warning_until_it_returns(tmp_path):
    (nfs := tmp_path / "nfs").mkdir()
    storage = host_storage(tmp_path, pool(tmp_path), pool(tmp_path, "nfs", shared=True))
    data = await created(storage, f"shared:{mark_shared(nfs)}")
    nfs.rename(tmp_path / "server")
    nfs.mkdir()

    for call in (storage.create, storage.open, storage.delete):
        with pytest.raises(HostError, match="no marker"):
            await call(data)
    with capture_logs() as logs:
        assert await names(storage) == await names(storage) == ["local"]
    [warning] = logs
    assert f"moorage agent mark-shared {nfs}" in warning["cause"]
    assert list(nfs.iterdir()) == []

    (tmp_path / "server").rename(nfs)
    assert await names(storage) == ["local", "nfs"]


async def test_another_share_at_the_same_path_is_another_pool(tmp_path):
    (nfs := tmp_path / "nfs").mkdir()
    storage = host_storage(tmp_path, pool(tmp_path, "nfs", shared=True))
    data = await created(storage, f"shared:{mark_shared(nfs)}")
    (nfs / MARKER_FILE).unlink()
    mark_shared(nfs)

    with pytest.raises(HostError, match="cannot reach the pool"):
        await storage.delete(data)


async def test_unmounted_local_pool_does_not_pass_for_an_empty_one(tmp_path):
    data = await created(host_storage(tmp_path))
    (tmp_path / "local").rename(tmp_path / "disk")
    (tmp_path / "local").mkdir()
    storage = host_storage(tmp_path)

    with pytest.raises(HostError, match="mount its disk"):
        await storage.delete(data)
    assert await names(storage) == []

    (tmp_path / "local" / "volumes").mkdir()
    assert await names(storage) == ["local"]


async def test_marked_folder_is_not_counted_as_a_local_pool(tmp_path):
    (tmp_path / "local").mkdir()
    mark_shared(tmp_path / "local")

    with pytest.raises(HostError, match="shared: true"):
        await host_storage(tmp_path).create(volume())


async def test_pool_that_hangs_costs_the_others_nothing(tmp_path):
    (tmp_path / "nfs").mkdir()
    # Opening a pipe that has no writer blocks, as a dead file server does.
    os.mkfifo(marker := tmp_path / "nfs" / MARKER_FILE)
    pools = pool(tmp_path, "nfs", shared=True), pool(tmp_path)
    storage = host_storage(tmp_path, *pools, survey_s=2)

    with capture_logs() as logs:
        assert await names(storage) == await names(storage) == ["local"]
    assert (await created(storage)).status.stored.size_mib == 8

    assert [warning["cause"] for warning in logs] == ["no answer within 2 s"]
    marker.write_text("")


async def test_qcow2_pool_needs_qemu_img(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    storage = host_storage(tmp_path, pool(tmp_path), pool(tmp_path, "thin", format="qcow2"))

    with capture_logs() as logs:
        assert await names(storage) == ["local"]

    assert "qemu-img" in logs[0]["cause"]


def test_marking_is_repeatable_and_needs_a_folder(tmp_path):
    assert mark_shared(tmp_path) == mark_shared(str(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == [MARKER_FILE]
    with pytest.raises(Invalid, match="not a folder"):
        mark_shared(tmp_path / "typo")


def test_volumes_count_by_what_they_have_allocated_and_bases_do_not(tmp_path):
    (folder := tmp_path / new_id()).mkdir()
    for name in ("disk.qcow2", "base.raw"):
        with (folder / name).open("wb") as file:
            file.write(os.urandom(3 * MIB))
            os.fsync(file.fileno())

    assert measure(tmp_path, None).allocated_mib == 3


def disk(size_mib=None, *, free, ours=0, device=1):
    return Usage(size_mib, device, total_mib=1000, free_mib=free, allocated_mib=ours)


@pytest.mark.parametrize(
    ("usages", "shares"),
    [
        ([disk(free=700)], [(1000, 300)]),
        ([disk(free=500, ours=200)], [(1000, 300)]),
        ([disk(400, free=700)], [(400, 0)]),
        ([disk(400, free=100, ours=50)], [(400, 250)]),
        ([disk(5000, free=700)], [(5000, 4300)]),
        ([disk(free=700), disk(free=700)], [(500, 150), (500, 150)]),
        ([disk(200, free=400, ours=100), disk(free=400)], [(200, 100), (800, 400)]),
        ([disk(free=700), disk(free=900, device=2)], [(1000, 300), (1000, 100)]),
        ([Usage(9000), disk(free=700)], [(9000, 0), (1000, 300)]),
    ],
    ids=[
        "other files count",
        "writes to volumes do not",
        "a small pool ignores a disk with room to spare",
        "until the disk runs short",
        "a size beyond the disk promises no more than it has",
        "pools on one disk split it",
        "a pool with no size takes the rest",
        "pools on two disks are apart",
        "a plugin's pool is as large as it is said to be",
    ],
)
def test_no_free_byte_is_promised_twice(usages, shares):
    by_name = apportion(dict(enumerate(usages)))

    assert [by_name[index] for index in range(len(usages))] == shares


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"name": "Fast SSD"}, "as in fast-ssd"),
        ({"path": "pool"}, "must be absolute"),
        ({"path": "/a\0"}, "cannot be printed"),
        ({"size": "500"}, "a number and a unit"),
        ({"headroom_percent": 100}, "from 0 to 99"),
        ({"plugin": "../lvm"}, "a file in plugin_dir"),
        ({"plugin": "lvm", "shared": True}, "remove shared or plugin"),
    ],
)
def test_mistake_in_a_pool_gets_its_cure(fields, cure):
    with pytest.raises(Invalid, match=cure):
        msgspec.convert({"name": "local", "path": "/pool"} | fields, PoolSettings)


@pytest.mark.parametrize(
    ("second", "cure"),
    [
        (PoolSettings(name="a", path="/b"), "rename one"),
        (PoolSettings(name="b", path="/a/"), "a folder of its own"),
        (PoolSettings(name="b", path="/b", plugin="lvm"), "set plugin_dir"),
    ],
)
def test_pools_must_agree_with_each_other(tmp_path, second, cure):
    with pytest.raises(Invalid, match=cure):
        HostStorage("gpu-1", "default", [PoolSettings(name="a", path="/a"), second], tmp_path, None)
