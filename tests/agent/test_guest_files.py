"""UEFI variables and TPM state, on real storage under a simulated hypervisor."""

import dataclasses
import hashlib
import shutil
from pathlib import Path

import pytest

from moorage.agent.storage.pools import HostStorage
from moorage.agent.storage.settings import PoolSettings
from moorage.client import Conflict, ResizeInstance
from tests.harness import eventually, vm, volume


@pytest.fixture
async def machine(cell, tmp_path):
    """A host on which `web` is stopped, with a key in its TPM."""
    machine = await cell.add_host("node")
    await cell.stop_agent("node")
    pools = [PoolSettings(name="local", path=str(tmp_path / "pool"), format="raw", size="8GiB")]
    storage = HostStorage(
        "node", "default", pools, tmp_path / "state", None, image_folders=[tmp_path]
    )
    machine.machine = dataclasses.replace(machine.machine, storage=storage)
    machine.hypervisor._has_file = lambda path: Path(path).exists()
    await cell.start_agent("node")
    image = tmp_path / "image"
    image.write_bytes(b"boot")
    await cell.add_image(source=str(image), sha256=hashlib.sha256(b"boot").hexdigest(), size_mib=1)
    await cell.client.create_instances(vm("web", image="tiny", tpm=True))
    key_of(machine).write_text("sealed")
    await cell.client.stop_instances("web")
    return machine


def key_of(machine):
    return Path(machine.hypervisor.spec("web").files.folder, "key")


async def test_state_survives_a_boot_disk_that_leaves_and_returns_before_a_release(cell, machine):
    await cell.client.detach_volume("web-boot")
    await cell.client.attach_volume("web-boot", "web", boot=True)

    await cell.client.stop_instances("web", release=True)
    await cell.client.start_instances("web")

    assert key_of(machine).read_text() == "sealed"


async def test_release_that_would_lose_the_state_is_refused_until_a_disk_boots(cell, machine):
    await cell.client.create_instances(vm("bare", tpm=False))
    await cell.client.create_volume(volume("new", 1))
    await cell.client.detach_volume("web-boot")

    with pytest.raises(Conflict, match=r"TPM state.*volume attach VOLUME web --boot"):
        await cell.client.stop_instances("bare", "web", release=True)
    assert (await cell.client.instance("bare")).state == "running"

    await cell.client.attach_volume("new", "web", boot=True)
    await cell.client.stop_instances("bare", "web", release=True)
    await cell.client.start_instances("web")
    assert key_of(machine).read_text() == "sealed"


async def test_state_without_a_boot_disk_survives_a_resize(cell, machine):
    await cell.client.detach_volume("web-boot")

    await cell.client.resize_instance(ResizeInstance(name="web", vcpus=4))
    await cell.client.start_instances("web")

    assert key_of(machine).read_text() == "sealed"


async def test_disk_that_holds_the_state_stays_until_a_host_has_moved_it(cell, machine):
    await cell.client.create_volume(volume("new", 1))
    await cell.client.stop_instances("web", release=True)
    await cell.client.attach_volume("new", "web", boot=True)

    with pytest.raises(Conflict, match="TPM state"):
        await cell.client.detach_volume("web-boot")

    await cell.client.start_instances("web")
    await cell.client.detach_volume("web-boot")
    await cell.client.delete_volume("web-boot")
    assert key_of(machine).read_text() == "sealed"


async def test_volume_that_has_gone_missing_can_be_detached(cell, machine, tmp_path):
    data = await cell.client.create_volume(volume("data", 1))
    await cell.client.attach_volume("data", "web")
    await cell.client.detach_volume("web-boot")
    shutil.rmtree(tmp_path / "state" / "guests")
    shutil.rmtree(tmp_path / "pool" / "volumes" / data.id)

    assert (await cell.client.detach_volume("data")).instance is None


async def test_nothing_of_a_deleted_instance_stays_on_the_host(cell, machine, tmp_path):
    await cell.client.stop_instances("web", release=True)

    await cell.client.delete_instances("web")

    await eventually(lambda: not list(tmp_path.rglob("guest-*")))
    assert list((tmp_path / "pool" / "volumes").iterdir()) == []
