"""The folder that holds a volume's disk file, and the making and growing of that file.

A file's name gives its format. A guest writes every byte of a raw disk, so one that looks like
qcow2 must never be taken for it.
"""

import os
import struct
import threading
from pathlib import Path
from typing import NamedTuple

from moorage.agent.domains import DiskSource
from moorage.agent.errors import HostError, VolumeMissing
from moorage.agent.storage.copying import Advance
from moorage.agent.storage.files import (
    PRIVATE_FILE,
    blocks_of,
    create_private,
    is_present,
    making,
    write_sparse,
)
from moorage.agent.storage.programs import run_tool
from moorage.domain.sizes import MIB
from moorage.domain.storage.images import DiskFormat
from moorage.runtime.syncing import sync

DISK_NAMES: dict[DiskFormat, str] = {"qcow2": "disk.qcow2", "raw": "disk.raw"}
BASE_NAMES: dict[DiskFormat, str] = {"qcow2": "base.qcow2", "raw": "base.raw"}

_QCOW2_SIZE = struct.Struct(">24xQ")
_QCOW2_BACKING = struct.Struct(">8xQI")
_MAX_NAME_BYTES = 1023
_QUICK_S = 120
_COPY_S = 6 * 3600
_COPIES_AT_ONCE = 4


class Base(NamedTuple):
    """A verified copy of an image, or of a volume from another host."""

    path: Path
    format: DiskFormat


class DiskMaker:
    """Makes one pool's disks, a few at a time, so that a batch leaves bandwidth for the guests."""

    def __init__(self, format: DiskFormat, *, overlays: bool) -> None:
        self._format = format
        self._overlays = overlays and format == "qcow2"
        self._turns = threading.Semaphore(_COPIES_AT_ONCE)

    def make(self, folder: Path, size_mib: int, base: Base | None) -> None:
        """The folder appears whole or not at all."""
        with making(folder) as draft:
            disk = draft / DISK_NAMES[self._format]
            with self._turns:
                self._write(disk, size_mib, base)
                grow_disk(DiskSource(str(disk), self._format), size_mib)
            disk.chmod(PRIVATE_FILE)

    def fill_device(self, device: Path, base: Base) -> None:
        with self._turns:
            convert(base, device, "raw", "-n")
        sync(device)

    def _write(self, disk: Path, size_mib: int, base: Base | None) -> None:
        if base is None and self._format == "raw":
            create_private(disk).close()
        elif base is None:
            _create_qcow2(disk, size_mib)
        elif self._overlays:
            # With a link of its own, the volume keeps its base whatever happens to the cache.
            name = BASE_NAMES[base.format]
            disk.with_name(name).hardlink_to(base.path)
            _create_qcow2(disk, size_mib, "-u", "-b", name, "-F", base.format)
        elif base.format == self._format == "raw":
            with base.path.open("rb") as source, create_private(disk) as file:
                write_sparse(blocks_of(source), file)
        else:
            convert(base, disk, self._format)


def find_disk(folder: Path, name: str) -> DiskSource:
    """The disk in the folder of the volume called `name`."""
    backing = _find(folder, BASE_NAMES)
    if disk := _find(folder, DISK_NAMES):
        return DiskSource(disk.path, disk.format, backing=backing)
    raise VolumeMissing(
        f"the volume {name} is missing from {folder}; restore it there, or delete it"
    )


def disk_mib(disk: DiskSource) -> int:
    return _disk_bytes(disk) // MIB


def grow_disk(disk: DiskSource, size_mib: int) -> None:
    """Grow a file that no guest holds. One that is large enough stays as it is."""
    size = size_mib * MIB
    if _disk_bytes(disk) >= size:
        return
    if disk.format == "raw":
        os.truncate(disk.path, size)
    else:
        run_tool("qemu-img", "resize", "-q", "-f", "qcow2", disk.path, str(size), limit_s=_QUICK_S)
    sync(Path(disk.path))


def backing_name(qcow2: Path) -> str | None:
    with qcow2.open("rb") as file:
        size = _QCOW2_BACKING.size
        at, length = _QCOW2_BACKING.unpack(file.read(size).ljust(size, b"\0"))
        if not at:
            return None
        file.seek(min(at, file.seek(0, os.SEEK_END)))
        return os.fsdecode(file.read(min(length, _MAX_NAME_BYTES)))


def _find(folder: Path, names: dict[DiskFormat, str]) -> DiskSource | None:
    for format, name in names.items():
        if is_present(folder / name):
            return DiskSource(str(folder / name), format)
    return None


def _disk_bytes(disk: DiskSource) -> int:
    with Path(disk.path).open("rb") as file:
        if disk.format == "raw":
            return file.seek(0, os.SEEK_END)
        header = file.read(_QCOW2_SIZE.size)
    if len(header) < _QCOW2_SIZE.size:
        raise HostError(f"{disk.path} was cut short; restore it, or delete the volume")
    return int(_QCOW2_SIZE.unpack(header)[0])


def _create_qcow2(disk: Path, size_mib: int, *options: str) -> None:
    size = str(size_mib * MIB)
    run_tool("qemu-img", "create", "-q", "-f", "qcow2", *options, disk, size, limit_s=_QUICK_S)


def convert(
    base: Base, target: Path, format: DiskFormat, *options: str, advance: Advance | None = None
) -> None:
    arguments = (*options, "-f", base.format, "-O", format, str(base.path), str(target))
    run_tool("qemu-img", "convert", *arguments, limit_s=_COPY_S, advance=advance)
