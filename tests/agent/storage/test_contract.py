"""What the agent may rely on, whether its storage is real or simulated."""

import asyncio
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from moorage.agent.errors import GuestFilesMissing, HostError
from moorage.agent.storage.folders import mark_shared
from moorage.domain.storage.volumes import Pool
from moorage.messages.reports import CloudInit
from moorage.simulation.hardware.storage import SimFiles, SimStorage
from tests.agent.storage import rig
from tests.agent.storage.rig import created, new_id, volume

CLOUD_INIT = CloudInit(user_data="#cloud-config\n")


class Simulated:
    """Each new storage starts from what was saved, so a change that goes unsaved is lost."""

    shared_pool = "shared:nfs"

    def __init__(self):
        self.saved = {}
        self.shared = SimFiles()

    def storage(self, host="gpu-1"):
        files = msgspec.json.decode(self.saved.get(host, b"{}"), type=SimFiles)
        pools = [Pool(name="local", size_mib=64), Pool(name="nfs", size_mib=64, marker="nfs")]
        return SimStorage(
            host,
            pools,
            files,
            self.shared,
            saved=lambda: self.saved.update({host: msgspec.json.encode(files)}),
            saved_shared=lambda: None,
        )

    def exists(self, path):
        return self.storage().has_file(path)


class Real:
    def __init__(self, root, plugin):
        self.root = root
        self.plugin = plugin
        (root / "nfs").mkdir()
        self.shared_pool = f"shared:{mark_shared(root / 'nfs')}"
        rig.write_plugin(root)

    def storage(self, host="gpu-1"):
        return rig.host_storage(
            self.root,
            rig.pool(self.root / host, "local", size="64MiB", plugin=self.plugin),
            rig.pool(self.root, "nfs", size="64MiB", shared=True),
            host=host,
        )

    def exists(self, path):
        return Path(path).exists()


@pytest.fixture(params=["simulated", "directory", "plugin"])
def site(request, tmp_path):
    if request.param == "simulated":
        return Simulated()
    return Real(tmp_path, "mkdir" if request.param == "plugin" else None)


@pytest.fixture
def storage(site):
    return site.storage()


async def test_probe_gives_the_ids_that_volumes_are_placed_by(site, storage):
    pools, _ = await storage.probe()

    assert [pool.id_on("gpu-1") for pool in pools] == ["gpu-1/local", site.shared_pool]
    assert [(pool.size_mib, pool.outside_mib) for pool in pools] == [(64, 0), (64, 0)]


async def test_volume_is_found_again_after_a_restart(site, storage):
    data = await created(storage)

    source = await site.storage().open(data)

    assert data.status.stored.size_mib == 8
    assert source.format == data.status.stored.format
    assert site.exists(source.path)


async def test_repeated_creates_make_one_volume(storage):
    data = volume()

    answers = await asyncio.gather(*(storage.create(data) for _ in range(4)))

    assert len(set(answers)) == 1


async def test_repeated_create_reports_the_size_that_was_made(storage):
    data = volume()
    await storage.create(data)

    assert (await storage.create(replace(data, size_mib=16))).size_mib == 8


@pytest.mark.parametrize("in_use", [False, True])
async def test_volume_grows(storage, in_use):
    data = replace(await created(storage), size_mib=16)

    for _ in range(2):
        assert (await storage.grow(data, in_use=in_use)).size_mib == 16


async def test_volume_never_shrinks(storage):
    data = replace(await created(storage), size_mib=4)

    assert (await storage.grow(data, in_use=False)).size_mib == 8


async def test_volume_that_has_gone_is_never_made_anew(site, storage):
    data = await created(storage)
    path = (await storage.open(data)).path

    await storage.delete(data)
    await storage.delete(data)

    for call in (storage.open, storage.create, lambda data: storage.grow(data, in_use=False)):
        with pytest.raises(HostError, match="data is missing"):
            await call(data)
    assert not site.exists(path)


async def test_volume_that_was_never_created_can_be_deleted_but_not_opened(storage):
    await storage.delete(data := volume())

    with pytest.raises(HostError, match="data is missing"):
        await storage.open(data)


@pytest.mark.parametrize("pool", ["gpu-1/other", "gpu-2/local", "shared:other"])
async def test_pool_out_of_reach_does_not_pass_for_an_empty_one(storage, pool):
    for call in (storage.create, storage.open, storage.delete):
        with pytest.raises(HostError, match=f"gpu-1 cannot reach the pool {pool}"):
            await call(volume(pool))


async def test_image_must_fit_its_volume(storage, tmp_path):
    image = rig.raw_image(tmp_path, bytes(2 << 20))

    with pytest.raises(HostError, match="needs 2 MiB, and the volume has only 1 MiB"):
        await storage.create(volume(size_mib=1, image=image))


async def test_shared_volume_and_its_guests_folder_are_the_same_on_every_host(site, storage):
    boot, id, other = await created(storage, site.shared_pool), new_id(), site.storage("gpu-2")

    files = await storage.ensure_guest_files(id, "web", (boot,), boot, CLOUD_INIT)

    assert await other.open(boot) == await storage.open(boot)
    assert await other.ensure_guest_files(id, "web", (boot,), boot, None) == replace(
        files, seed=None
    )


async def test_guests_folder_follows_the_boot_disk(site, storage):
    id, disks = new_id(), (await created(storage), await created(storage, site.shared_pool))
    folders = []

    for boot in (None, *disks, None):
        folders.append((await storage.ensure_guest_files(id, "web", disks, boot, None)).folder)
        assert {folder for folder in folders if site.exists(folder)} == {folders[-1]}

    assert len(set(folders)) == 3


async def test_guests_folder_beside_a_volume_goes_only_with_the_volume(site, storage):
    boot, id = await created(storage), new_id()
    files = await storage.ensure_guest_files(id, "web", (boot,), boot, None)

    await storage.remove_guest_files(id)
    assert site.exists(files.folder)

    await storage.delete(boot)
    assert not site.exists(files.folder)


async def test_guest_files_need_the_boot_disk(storage):
    boot = volume()

    with pytest.raises(HostError, match="data is missing"):
        await storage.ensure_guest_files(new_id(), "web", (boot,), boot, None)


async def test_guest_files_that_must_exist_are_moved_but_never_made(storage):
    id, boot = new_id(), await created(storage)

    for _ in range(2):
        with pytest.raises(GuestFilesMissing):
            await storage.ensure_guest_files(id, "web", (boot,), boot, None, must_exist=True)

    on_host = await storage.ensure_guest_files(id, "web", (), None, None)
    moved = await storage.ensure_guest_files(id, "web", (boot,), boot, None, must_exist=True)
    assert moved.folder != on_host.folder


async def test_seed_is_kept_until_the_guests_files_are_removed(site, storage):
    id = new_id()
    assert not await storage.has_seed(id)

    files = await storage.ensure_guest_files(id, "web", (), None, CLOUD_INIT)
    assert site.exists(files.seed)
    assert await site.storage().has_seed(id)
    assert await storage.ensure_guest_files(id, "web", (), None, None) == files

    await storage.remove_guest_files(id)
    await storage.remove_guest_files(id)
    assert not await storage.has_seed(id)
    assert not site.exists(files.seed)
    assert not site.exists(files.folder)


@pytest.mark.parametrize(
    "given",
    [
        CloudInit("\ufeff#cloud-config\r\nnote: é ⚓\0", ("ssh-rsa AAAA a: é #b", "no"), "5a17"),
        CloudInit(ssh_keys=("ssh-rsa AAAA",)),
    ],
)
async def test_seed_gives_back_what_it_was_written_from(site, storage, given):
    id = new_id()
    assert await storage.read_seed(id) is None

    await storage.ensure_guest_files(id, "web", (), None, given)

    assert await site.storage().read_seed(id) == given


async def test_image_whose_url_is_masked_is_not_fetched(storage, tmp_path):
    image = rig.raw_image(tmp_path, source="http://127.0.0.1:1/disk.img?***")

    with pytest.raises(HostError, match="again, with the whole URL"):
        await storage.create(volume(image=image))


async def test_simulated_failure_leaves_remains_until_they_are_deleted():
    storage, data = Simulated().storage(), volume()
    storage.refuse("create", "disk full")

    with pytest.raises(HostError, match="disk full"):
        await storage.create(data)
    assert storage.inspect() == [data.id]

    await storage.delete(data)
    assert storage.inspect() == []


async def test_simulated_shared_pool_fills_for_every_host():
    site = Simulated()

    site.storage().fill("nfs", 40)

    pools, _ = await site.storage("gpu-2").probe()
    assert [pool.outside_mib for pool in pools] == [0, 40]
