"""A volume on its way in from another host. Everything here blocks.

That host says only what the bytes are. The names of the files are this host's own, and a qcow2
header may refer to nothing but the base beside it.
"""

import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from moorage.agent.errors import HostError
from moorage.agent.storage.copying import Copier
from moorage.agent.storage.disks import BASE_NAMES, DISK_NAMES, Base, backing_name
from moorage.domain.errors import Invalid
from moorage.domain.guests.transfers import PackedVolume
from moorage.domain.storage.headers import HEADER_BYTES, read_header
from moorage.domain.storage.images import DiskFormat, Image
from moorage.messages.reports import DesiredVolume

_VERSION_AND_LENGTH = struct.Struct(">4xI92xI")
_V2_HEADER_BYTES = 72
_EXTENSION = struct.Struct(">II")
_BACKING_FORMAT = 0xE2792ACA
_MAX_EXTENSIONS = 16

LinkBase = Callable[[Image, Path, Callable[[], None]], None]
"""Puts the pool's copy of an image at a path. If there is none, the last argument fetches it."""


class Arrival(NamedTuple):
    volume: DesiredVolume
    packed: PackedVolume
    copier: Copier
    link_base: LinkBase

    def into(self, folder: Path) -> Base:
        """Fill an empty folder as a volume's is filled, and return the disk."""
        packed, disk = self.packed, folder / DISK_NAMES[self.packed.format]
        base_format = None
        if (source := packed.base) is not None:
            if (image := self.volume.image) is None or packed.format != "qcow2":
                raise HostError(f"the volume {self.volume.name} came with a base, but has none")
            base_format, base = image.format, folder / BASE_NAMES[image.format]
            self.link_base(image, base, lambda: self.copier.to_file(source, base))
        self.copier.to_file(packed.disk, disk)
        if packed.format == "qcow2":
            _require_contained(disk, base_format, f"the volume {self.volume.name}")
        return Base(disk, packed.format)


def _require_contained(disk: Path, base_format: DiskFormat | None, what: str) -> None:
    with disk.open("rb") as file:
        header = file.read(HEADER_BYTES)
        # Its backing file apart, it is held to all that an image is.
        alone = header[:8] + bytes(8) + header[16:]
        try:
            format, _ = read_header(alone, len(header), what)
        except Invalid as error:
            raise HostError(error.message) from error
        if format != "qcow2" or len(header) < HEADER_BYTES:
            raise HostError(f"{what} is not the qcow2 file that it was said to be")
        if backing_name(disk) != (base_format and BASE_NAMES[base_format]) or (
            base_format and _backing_formats(file, header) != [base_format.encode()]
        ):
            raise HostError(f"{what} names a backing file other than its own base")


def _backing_formats(file: BinaryIO, header: bytes) -> list[bytes]:
    version, length = _VERSION_AND_LENGTH.unpack_from(header)
    at = length if version == 3 else _V2_HEADER_BYTES
    found: list[bytes] = []
    for _ in range(_MAX_EXTENSIONS):
        start = os.pread(file.fileno(), 32, at).ljust(32, b"\0")
        kind, length = _EXTENSION.unpack_from(start)
        if kind == 0:
            return found
        if kind == _BACKING_FORMAT:
            found.append(start[_EXTENSION.size :][:length])
        at += _EXTENSION.size + -(-length // 8) * 8
    return []
