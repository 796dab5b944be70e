"""Images that boot disks start from, and how to read an image's header safely."""

import struct
from typing import Literal

from msgspec import Struct

from moorage.domain.abilities import COMPRESSED_IMAGES, SNAPSHOTS
from moorage.domain.errors import Invalid
from moorage.domain.ids import VolumeId
from moorage.domain.sizes import MIB

DiskFormat = Literal["qcow2", "raw"]
GuestOs = Literal["linux", "windows"]
Firmware = Literal["uefi", "bios"]

HEADER_BYTES = 512
QCOW2_MAGIC = b"QFI\xfb"
MAX_UNPACKED_MIB = 128 * 1024
"""Of a compressed image whose size nobody has stated."""

_QCOW2 = struct.Struct(">4sIQIIQI36xQ")
_EXTERNAL_DATA_FILE = 1 << 2
_SPARE_MIB = 64
_CONVERT = "convert it with `qemu-img convert -O qcow2`"
# Nothing is added here, since an earlier release may have pinned such a file as a raw disk.
_OTHER_FORMATS = {
    b"KDMV": f"a VMDK image; {_CONVERT}",
    b"# Disk DescriptorFile": f"a VMDK image; {_CONVERT}",
    b"vhdxfile": f"a VHDX image; {_CONVERT}",
    b"conectix": f"a VHD image; {_CONVERT}",
    b"<<< ": f"a VDI image; {_CONVERT}",
    b"QED\0": f"a QED image; {_CONVERT}",
    b"\x1f\x8b": "still compressed with gzip; unpack it",
    b"\xfd7zXZ\0": "still compressed with xz; unpack it",
    b"\x28\xb5\x2f\xfd": "still compressed with zstd; unpack it",
    b"BZh": "still compressed with bzip2; unpack it",
    b"PK\x03\x04": "a zip archive; unpack it, and add the disk in it",
}


class Image(Struct, frozen=True, kw_only=True):
    name: str
    source: str
    """An absolute path that the hosts can read, or an http(s) URL."""
    sha256: str
    """Of the file at `source`, compressed or not."""
    format: DiskFormat
    size_mib: int
    """The size of the disk that the guest sees, rounded up."""
    os: GuestOs = "linux"
    firmware: Firmware = "uefi"
    secure_boot: bool = False
    tpm: bool = False
    unpacked_sha256: str | None = None
    """Set if the file is compressed: the digest of what it unpacks to."""
    iso: bool = False
    """It goes into a CD-ROM drive, and no disk starts from it."""
    project: str | None = None
    volume: VolumeId | None = None
    """For one that was captured from an instance: whose it is, and where it lies."""
    file_id: str | None = None
    """Set if `moorage apply` made it: which file asked for it."""

    @property
    def key(self) -> str:
        return image_key(self.project, self.name)

    @property
    def disk_sha256(self) -> str:
        """Of the file that hosts keep, and that `format` and `size_mib` describe."""
        return self.unpacked_sha256 or self.sha256

    @property
    def abilities(self) -> tuple[str, ...]:
        """What an agent needs to fetch it, or to take over a copy from another host."""
        return (COMPRESSED_IMAGES,) if self.unpacked_sha256 else (SNAPSHOTS,) * bool(self.volume)


def image_key(project: str | None, name: str) -> str:
    """Those of the project `default` differ from those of the whole cell too."""
    return f"{project}/{name}" if project else name


def longest_file_mib(size_mib: int) -> int:
    """A qcow2 file may be larger than its disk, by its tables and snapshots."""
    return 2 * size_mib + _SPARE_MIB


def read_header(header: bytes, file_bytes: int, source: str) -> tuple[DiskFormat, int]:
    """The format and the disk size in MiB of an image that starts with `header`.

    An image that refers to another file is refused: QEMU would read that file from the host and
    show it to the guest.
    """
    if not file_bytes:
        raise Invalid(f"{source} is empty")
    for magic, description in _OTHER_FORMATS.items():
        if header.startswith(magic):
            raise Invalid(f"{source} is {description}")
    if not header.startswith(QCOW2_MAGIC):
        return "raw", -(-file_bytes // MIB)
    if len(header) < _QCOW2.size:
        raise Invalid(f"{source} is a qcow2 image that was cut short; fetch it again")
    _, version, backing_at, _, _, disk_bytes, encryption, features = _QCOW2.unpack_from(header)
    for present, fault in (
        (version not in (2, 3), f"has qcow version {version}"),
        (backing_at, "names a backing file"),
        (version == 3 and features & _EXTERNAL_DATA_FILE, "names an external data file"),
        (encryption, "is encrypted"),
    ):
        if present:
            raise Invalid(
                f"{source} {fault}; make a plain image of it with `qemu-img convert -O qcow2`"
            )
    return "qcow2", max(-(-disk_bytes // MIB), 1)
