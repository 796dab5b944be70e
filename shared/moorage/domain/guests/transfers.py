"""What the two hosts of a move tell each other. The control plane only passes it on."""

from msgspec import Struct

from moorage.domain.ids import VolumeId
from moorage.domain.storage.images import DiskFormat


class FileDigest(Struct, frozen=True):
    """A file on the host that a guest is leaving."""

    path: str
    size_bytes: int
    sha256: str
    """Of each MiB that is not all zeros, after its offset. So holes cost nothing to check.

    A snapshot's files have none, since that would double the time that it takes to make one."""


class PackedVolume(Struct, frozen=True, omit_defaults=True):
    format: DiskFormat
    disk: FileDigest
    base: FileDigest | None = None
    """The image under it, if it is an overlay."""


class TransferManifest(Struct, frozen=True, omit_defaults=True):
    """The files of a stopped guest that its next host is to fetch, and how to verify them."""

    volumes: dict[VolumeId, PackedVolume] = {}
    guest_files: dict[str, FileDigest] | None = None
    """By their paths within the guest's folder. None if that folder is on shared storage."""


class TargetPaths(Struct, frozen=True, omit_defaults=True):
    """Where things are on the host that is to receive a running guest."""

    disks: dict[str, tuple[str, ...]] = {}
    """For each serial, the path of the disk, and then that of its base."""
    bridges: dict[str, str] = {}
    """For each MAC address."""
    nvram: str = ""
    console_log: str = ""
