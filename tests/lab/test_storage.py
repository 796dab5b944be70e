"""Storage with the real qemu-img and real block devices."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.domains import DiskSource
from moorage.agent.errors import HostError
from moorage.domain.sizes import MIB
from tests.agent.storage import rig
from tests.agent.storage.rig import created, host_storage, new_id, pool

DATA = b"boot".ljust(2 * MIB - 4, b"\0") + b"root"

ATTACH = """
    file="$DHV_VOLUMES_DIR/$DHV_VOLUME_ID.img"
    truncate -s "$DHV_CAPACITY_MIN_BYTES" "$file"
    device=$(/sbin/losetup -nO NAME -j "$file")
    [ -n "$device" ] || device=$(/sbin/losetup --find --show "$file")
    /sbin/losetup --set-capacity "$device"
    printf '{"path": "%s", "bytes": %s}' "$device" "$DHV_CAPACITY_MIN_BYTES"
"""
DETACH = """
    /sbin/losetup --detach "$DHV_CREATED_PATH"
    rm "$DHV_VOLUMES_DIR/$DHV_VOLUME_ID.img"
"""


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def image_of(root, format):
    raw = rig.raw_image(root, DATA)
    run("qemu-img", "convert", "-f", "raw", "-O", format, raw.source, root / "image")
    return rig.image_at(root / "image")


def seen_by_guest(root, source):
    run("qemu-img", "convert", "-f", source.format, "-O", "raw", source.path, root / "seen")
    return (root / "seen").read_bytes()


@pytest.mark.parametrize("plugin", [None, "mkdir"])
@pytest.mark.parametrize("pool_format", ["qcow2", "raw"])
@pytest.mark.parametrize("image_format", ["qcow2", "raw", None])
async def test_guest_sees_its_image_on_a_disk_that_grows(
    tmp_path, plugin, pool_format, image_format
):
    rig.write_plugin(tmp_path)
    path = tmp_path / "a pool, with: $odd 'text'"
    storage = host_storage(
        tmp_path, pool(tmp_path, path=str(path), format=pool_format, plugin=plugin)
    )
    image, data = (image_of(tmp_path, image_format), DATA) if image_format else (None, b"")

    boot = await created(storage, image=image)
    source = await storage.open(boot)
    assert seen_by_guest(tmp_path, source) == data.ljust(8 * MIB, b"\0")

    await storage.grow(replace(boot, size_mib=16), in_use=False)
    assert seen_by_guest(tmp_path, source) == data.ljust(16 * MIB, b"\0")
    assert source.format == pool_format
    assert (source.backing is not None) == bool(image and pool_format == "qcow2" and not plugin)
    assert Path(source.path).stat().st_mode & 0o777 == 0o600

    await storage.delete(boot)
    assert list((path / "volumes").iterdir()) == []


@pytest.mark.parametrize("format", ["qcow2", "raw"])
async def test_overlay_keeps_its_base_whatever_happens_around_it(tmp_path, format):
    storage = host_storage(tmp_path, pool(tmp_path, format="qcow2"))
    boot = await created(storage, image=image_of(tmp_path, format))

    Path(boot.image.source).unlink()
    shutil.rmtree(tmp_path / "local" / "images")
    (tmp_path / "local").rename(tmp_path / "moved")
    storage = host_storage(tmp_path, pool(tmp_path, path=str(tmp_path / "moved"), format="qcow2"))

    source = await storage.open(boot)
    info = json.loads(run("qemu-img", "info", "--output=json", "-f", "qcow2", source.path))
    assert source.backing == DiskSource(
        info["full-backing-filename"], info["backing-filename-format"]
    )
    assert seen_by_guest(tmp_path, source).startswith(DATA)

    Path(source.backing.path).unlink()
    with pytest.raises(HostError, match="the base of the volume data is missing"):
        await storage.open(boot)


def reboot(root):
    """Detach the loop devices of this test's files, and no others."""
    for file in root.glob("local/volumes/*.img"):
        for device in run("losetup", "-nO", "NAME", "-j", file).split():
            run("losetup", "--detach", device)


@pytest.fixture
def devices(tmp_path):
    if not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("this user cannot set up loop devices")
    rig.write_plugin(tmp_path, "loop", create=ATTACH, delete=DETACH)
    yield host_storage(tmp_path, pool(tmp_path, plugin="loop"))
    reboot(tmp_path)


@pytest.mark.parametrize("format", ["qcow2", "raw"])
async def test_block_device_is_the_disk_and_the_guests_folder_is_on_the_host(
    tmp_path, devices, format
):
    boot = await created(devices, image=image_of(tmp_path, format))

    stored = await devices.grow(replace(boot, size_mib=16), in_use=False)
    source = await devices.open(boot)
    files = await devices.ensure_guest_files(new_id(), "web", (boot,), boot, None)

    assert source == DiskSource(stored.plugin_path, "raw", block=True)
    assert Path(source.path).read_bytes() == DATA.ljust(16 * MIB, b"\0")
    assert Path(files.folder).is_relative_to(tmp_path / "state-gpu-1")


async def test_devices_that_trade_names_at_a_reboot_are_not_mixed_up(tmp_path, devices):
    doomed = await created(devices)
    kept = await created(devices, image=image_of(tmp_path, "raw"))
    reboot(tmp_path)

    source = await devices.open(kept)
    await devices.delete(doomed)

    assert Path(source.path).read_bytes().startswith(DATA)
    assert [file.stem for file in tmp_path.glob("local/volumes/*.img")] == [kept.id]


async def test_unused_device_survives_a_reboot_and_a_lost_one_is_not_replaced(tmp_path, devices):
    data = await created(devices)
    reboot(tmp_path)
    assert (await devices.open(data)).block

    reboot(tmp_path)
    (tmp_path / "local" / "volumes" / f"{data.id}.img").unlink()

    for _ in range(2):
        with pytest.raises(HostError, match="data is missing"):
            await devices.open(data)


async def test_guest_may_erase_its_own_device(devices):
    data = await created(devices)
    source = await devices.open(data)

    Path(source.path).write_bytes(bytes(8 * MIB))

    assert await devices.open(data) == source
