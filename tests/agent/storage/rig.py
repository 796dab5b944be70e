"""Volumes, images and plugins for the storage tests."""

import asyncio
import hashlib
import textwrap
import uuid

from msgspec.structs import replace

from moorage.agent.storage.limits import TimeLimits
from moorage.agent.storage.pools import HostStorage
from moorage.agent.storage.settings import PoolSettings
from moorage.domain.storage.headers import HEADER_BYTES, read_header
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import VolumeStatus
from moorage.messages.reports import DesiredVolume

MAKE_DIRECTORY = """
    mkdir -p "$DHV_VOLUMES_DIR/$DHV_VOLUME_ID"
    printf '{"path": "%s", "bytes": 0}' "$DHV_VOLUMES_DIR/$DHV_VOLUME_ID"
"""


def new_id():
    return str(uuid.uuid4())


def volume(pool="gpu-1/local", size_mib=8, **fields):
    fields = {"id": new_id(), "name": "data"} | fields
    return DesiredVolume(pool=pool, size_mib=size_mib, request_id="r1", generation=1, **fields)


async def created(storage, *args, **fields):
    """A volume as the desired state has it once its creation has been reported."""
    wanted = volume(*args, **fields)
    return replace(wanted, status=VolumeStatus(await storage.create(wanted)))


def pool(root, name="local", **fields):
    return PoolSettings(**{"name": name, "path": str(root / name), "format": "raw"} | fields)


def host_storage(root, *pools, host="gpu-1", listed=None, **limits):
    """pytest's folders are private, so `root` is listed as a folder of images."""
    (root / "plugins").mkdir(exist_ok=True)
    return HostStorage(
        host,
        "render",
        pools or [pool(root)],
        root / f"state-{host}",
        root / "plugins",
        image_folders=[root] if listed is None else listed,
        limits=TimeLimits(**limits),
    )


def image_at(path, **fields):
    data = path.read_bytes()
    format, size_mib = read_header(data[:HEADER_BYTES], len(data), str(path))
    sha256 = hashlib.sha256(data).hexdigest()
    image = Image(name="debian", source=str(path), sha256=sha256, format=format, size_mib=size_mib)
    return replace(image, **fields)


def raw_image(root, data=b"a boot sector", **fields):
    (root / "debian.img").write_bytes(data)
    return image_at(root / "debian.img", **fields)


def write_plugin(
    root,
    name="mkdir",
    *,
    fingerprint="""echo '{"version": "0.1.0"}'""",
    create=MAKE_DIRECTORY,
    delete='rm -rf "$DHV_CREATED_PATH"',
):
    cases = {"fingerprint": fingerprint, "create": create, "delete": delete}
    body = "".join(f"{verb})\n{textwrap.dedent(code)}\n;;\n" for verb, code in cases.items())
    path = root / "plugins" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nset -eu\ncase "$1" in\n{body}esac\n')
    path.chmod(0o755)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)
