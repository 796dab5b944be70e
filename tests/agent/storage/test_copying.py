"""Packing and unpacking, with plain reads in place of the connection between the hosts."""

import asyncio
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.storage import threads
from moorage.agent.storage.copying import Copier, describe
from moorage.agent.transfers.progress import pulsing
from moorage.domain.guests.transfers import PackedVolume, TransferManifest
from moorage.domain.sizes import MIB
from tests.agent.storage.rig import host_storage, pool, until, volume


def carry_on():
    pass


def read_whole(source, write):
    write(0, Path(source.path).read_bytes())


COPIER = Copier(read_whole, carry_on)


def digest_of(path, data):
    path.write_bytes(data)
    return describe(path, carry_on)


@pytest.fixture
def target(tmp_path):
    (tmp_path / "new").mkdir()
    return host_storage(tmp_path / "new", pool(tmp_path / "new"))


def test_a_digest_is_of_the_bytes_and_their_places_however_they_are_stored(tmp_path):
    with (tmp_path / "thin").open("wb") as file:
        file.seek(2 * MIB + 5000)
        file.write(b"x")
        file.truncate(4 * MIB)
    thin, data = describe(tmp_path / "thin", carry_on), (tmp_path / "thin").read_bytes()

    assert digest_of(tmp_path / "thick", data).sha256 == thin.sha256
    assert digest_of(tmp_path / "shifted", data[MIB:] + bytes(MIB)).sha256 != thin.sha256


def test_nothing_that_a_device_held_shows_through_the_holes(tmp_path):
    source = digest_of(tmp_path / "disk", bytes(MIB + 7) + b"data" + bytes(MIB))
    (tmp_path / "device").write_bytes(b"\xff" * source.size_bytes)

    Copier(lambda _, write: write(MIB + 7, b"data"), carry_on).to_device(
        source, tmp_path / "device"
    )

    assert (tmp_path / "device").read_bytes() == (tmp_path / "disk").read_bytes()


async def test_a_guest_with_no_disk_brings_its_folder_in_place_of_a_stale_one(tmp_path, target):
    source = host_storage(tmp_path)
    files = await source.ensure_guest_files("web", "web", (), None, None)
    state = Path(files.folder, "tpm/tpm2")
    state.mkdir(parents=True)
    (state / ".lock").touch()
    (state / "tpm2-00.permall").write_bytes(b"keys")
    stale = Path((await target.ensure_guest_files("web", "web", (), None, None)).folder)
    (stale / "nvram.fd").write_bytes(b"from an earlier stay")

    await target.unpack("web", await source.pack("web", (), files, carry_on), (), None, COPIER)

    folder = Path((await target.ensure_guest_files("web", "web", (), None, None)).folder)
    found = {each.name: each.read_bytes() for each in folder.rglob("*") if each.is_file()}
    assert found == {".lock": b"", "tpm2-00.permall": b"keys"}
    assert (folder / "tpm/tpm2/tpm2-00.permall").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["../out", "a/../../out", "{root}/out", "", ".", "a//b", "a\n"])
async def test_a_manifest_names_nothing_outside_the_guests_folder(tmp_path, target, name):
    manifest = TransferManifest(
        guest_files={name.format(root=tmp_path): digest_of(tmp_path / "file", b"x")}
    )

    with pytest.raises(HostError, match="cannot be moved with"):
        await target.unpack("web", manifest, (), None, COPIER)

    assert [each.name for each in tmp_path.rglob("*") if each.is_file()] == ["file"]


async def test_a_link_in_a_guests_folder_is_not_followed(tmp_path, target):
    files = await target.ensure_guest_files("web", "web", (), None, None)
    Path(files.folder, "nvram.fd").symlink_to(digest_of(tmp_path / "other", b"x").path)

    with pytest.raises(HostError, match="no plain file"):
        await target.pack("web", (), files, carry_on)


async def test_a_volume_that_is_not_what_it_was_said_to_be_is_not_kept(tmp_path, target):
    copy, disk = volume(), digest_of(tmp_path / "disk", b"x" * MIB)

    for packed, fault in (
        ({}, "did not pack the volume data"),
        ({copy.id: PackedVolume("qcow2", disk)}, "not the qcow2 file"),
        ({copy.id: PackedVolume("raw", disk, base=disk)}, "came with a base"),
        ({copy.id: PackedVolume("raw", replace(disk, sha256="0" * 64))}, "is corrupt"),
    ):
        with pytest.raises(HostError, match=fault):
            await target.unpack("web", TransferManifest(packed), (copy,), None, COPIER)
        assert list(tmp_path.glob("new/local/volumes/*")) == []


async def test_work_has_a_pulse_only_while_it_advances_and_ends_when_nobody_waits():
    steps, pulses, faults = threading.Semaphore(0), [], []

    def copy(advance):
        try:
            while steps.acquire():
                advance()
        except HostError as error:
            faults.append(str(error))

    async def work(advance):
        await threads.run(lambda: copy(advance))

    task = asyncio.create_task(pulsing(work, lambda: not pulses.append(1), every_s=0))
    steps.release()
    await until(lambda: pulses)
    for _ in range(20):
        await asyncio.sleep(0)
    assert pulses == [1]

    task.cancel()
    await asyncio.wait([task])
    steps.release()
    await until(lambda: faults)
    assert faults == ["it is no longer wanted"]
