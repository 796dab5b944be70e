"""Images, which boot disks start from and CD-ROM drives hold."""

from typing import Literal

from msgspec import Struct

from moorage.domain.fleet.abilities import COMPRESSED_IMAGES, SNAPSHOTS
from moorage.domain.ids import VolumeId

DiskFormat = Literal["qcow2", "raw"]
GuestOs = Literal["linux", "windows"]
Firmware = Literal["uefi", "bios"]
MAX_UNPACKED_MIB = 128 * 1024
"""Of a compressed image whose size nobody has stated."""
_SPARE_MIB = 64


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
