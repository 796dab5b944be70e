"""A host gives a guest no file that its own users could not read."""

import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.config import load_config
from moorage.agent.errors import HostError
from moorage.agent.storage.images import sources
from moorage.domain.errors import Invalid
from tests.agent.storage.rig import created, host_storage, image_at, pool, volume

KEY = b"stands for a private key"
PRIVATE = "not a file that everyone on the host may read.*image_folders"


@pytest.fixture
def public():
    """Unlike `tmp_path`, a folder that everyone may enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def file_at(path, mode, folder_mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.parent.chmod(folder_mode)
    path.write_bytes(KEY)
    path.chmod(mode)
    return path


async def boots(storage, image):
    boot = await created(storage, image=image)
    return Path((await storage.open(boot)).path).read_bytes().startswith(KEY)


async def refusal(storage, image):
    with pytest.raises(HostError) as refused:
        await storage.create(volume(image=image))
    return str(refused.value).replace(image.source, "SOURCE")


@pytest.mark.parametrize(
    ("mode", "folder_mode"), [(0o600, 0o755), (0o640, 0o755), (0o604, 0o755), (0o644, 0o750)]
)
async def test_private_file_is_no_image(tmp_path, public, mode, folder_mode):
    key = file_at(public / "ssh" / "key", mode, folder_mode)

    with pytest.raises(HostError, match=PRIVATE):
        await host_storage(tmp_path).create(volume(image=image_at(key)))

    assert list((tmp_path / "local" / "images").iterdir()) == []


async def test_file_that_everyone_may_read_is_an_image_also_through_a_link(tmp_path, public):
    (public / "latest").symlink_to(file_at(public / "builds" / "1.img", 0o444, 0o711))

    assert await boots(host_storage(tmp_path), image_at(public / "latest"))


async def test_any_file_under_a_listed_folder_is_an_image(tmp_path, public):
    licensed = file_at(public / "images" / "windows.img", 0o600, 0o700)
    (public / "alias").symlink_to(public / "images")

    assert await boots(host_storage(tmp_path, listed=[public / "alias"]), image_at(licensed))


@pytest.mark.parametrize("way", ["images/link", "images/../images-old/key", "images-old/key"])
async def test_no_path_leads_out_of_a_listed_folder(tmp_path, public, way):
    key = file_at(public / "images-old" / "key", 0o600)
    (public / "images").mkdir()
    (public / "images" / "link").symlink_to(key)
    storage = host_storage(tmp_path, listed=[public / "images"])

    with pytest.raises(HostError, match=PRIVATE):
        await storage.create(volume(image=image_at(public / way)))


async def test_listed_folder_does_not_open_the_volumes_or_notes_in_it(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "local").symlink_to(tmp_path / "real")
    storage = host_storage(tmp_path, pool(tmp_path), listed=[tmp_path])
    disk = Path((await storage.open(await created(storage))).path).resolve()

    for path in (disk, file_at(tmp_path / "state-gpu-1" / "notes.json", 0o600)):
        with pytest.raises(HostError, match=PRIVATE):
            await storage.create(volume(image=image_at(path)))


async def test_refusal_tells_nothing_of_what_a_private_folder_holds(tmp_path, public):
    image = image_at(file_at(public / "ssh" / "key", 0o600, 0o700))
    guesses = [
        image,
        replace(image, sha256="0" * 64),
        replace(image, format="qcow2"),
        replace(image, source=f"{public}/ssh/absent"),
        replace(image, source=f"{public}/ssh/key/below"),
    ]
    storage = host_storage(tmp_path)

    assert len({await refusal(storage, guess) for guess in guesses}) == 1


async def test_what_proc_shows_to_root_is_no_image(tmp_path, public):
    image = image_at(key := file_at(public / "key", 0o600))
    storage = host_storage(tmp_path)

    with key.open() as held:
        for source in ("/proc/self/status", f"/proc/self/fd/{held.fileno()}"):
            with pytest.raises(HostError, match=PRIVATE):
                await storage.create(volume(image=replace(image, source=source)))


@pytest.mark.parametrize("swapped", ["images/disk.img", "images"])
async def test_link_that_appears_after_the_path_is_resolved_is_not_followed(
    tmp_path, public, monkeypatch, swapped
):
    image = image_at(file_at(public / "images" / "disk.img", 0o644))
    key = file_at(public / "ssh" / "disk.img", 0o600)
    (public / swapped).rename(public / "aside")
    (public / swapped).symlink_to(key.parent if swapped == "images" else key)
    # The path as it was resolved just before the swap.
    monkeypatch.setattr(sources, "_resolved", lambda path: path)

    with pytest.raises(HostError, match=r"[Nn]ot a (regular file|directory)"):
        await host_storage(tmp_path, listed=[public / "images"]).create(volume(image=image))


async def test_cached_copy_serves_for_a_file_that_is_gone_and_not_for_a_private_one(
    tmp_path, public
):
    image = image_at(path := file_at(public / "disk.img", 0o644))
    storage = host_storage(tmp_path)
    assert await boots(storage, image)

    path.chmod(0o600)
    with pytest.raises(HostError, match=PRIVATE):
        await storage.create(volume(image=image))

    path.unlink()
    assert await boots(storage, image)


def test_listed_folders_must_be_absolute(tmp_path):
    (file := tmp_path / "agent.yaml").write_text("image_folders: [/srv/images, images]")

    with pytest.raises(Invalid, match="image_folders must be an absolute path, not 'images'"):
        load_config(file, name="gpu-1")


@pytest.mark.parametrize("source", ["/dev/null", "file://{public}/key"])
async def test_device_or_file_url_is_no_image(tmp_path, public, source):
    image = image_at(file_at(public / "key", 0o600))
    image = replace(image, source=source.format(public=public))

    with pytest.raises(HostError, match=r"not a regular file|neither an absolute path"):
        await host_storage(tmp_path, listed=[Path("/")]).create(volume(image=image))
