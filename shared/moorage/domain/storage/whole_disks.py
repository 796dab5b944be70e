"""Telling a whole disk from what people take for one, and from one that is cut short."""

import itertools
import re
import struct
from collections.abc import Iterator

from moorage.domain.errors import Invalid
from moorage.domain.storage.headers import QCOW2_MAGIC, read_header
from moorage.domain.storage.qcow2 import Qcow2Length

_SECTOR = 512
_PARTITION = struct.Struct("<B3xB3xII")
_PROTECTS_GPT = 0xEE
_GPT = struct.Struct("<8s24xQ")
_ISO_SIZE = struct.Struct("<32848xI44xH")

_CLOUD_IMAGE = "use the publisher's cloud or KVM image"
_INSTALLER = f"a CD or an installer, not an installed system; {_CLOUD_IMAGE}"
# Each matches the start of a file. The first that does names one that has no partition table.
_LOOKALIKES = {
    rb"(?:\xef\xbb\xbf)?\s*(?=<).{0,999}<(?i:!doctype html|html|head|body)": (
        "a web page, such as a login or a list of downloads; use the link to the file itself"
    ),
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    rb"(?=[^\0]{1,96}\.ovf\0).{257}ustar": (
        "an OVA; unpack it with tar, and convert its VMDK with `qemu-img convert -O qcow2`"
    ),
    rb".{257}ustar": "a tar archive; unpack it, and add the disk in it",
    rb"7z\xbc\xaf|Rar!|\x04\x22\x4d\x18|LZIP": "packed with 7-Zip, RAR, LZ4 or lzip; unpack it",
    rb"MSWIM\0": _INSTALLER,
    rb"d\d+:(?:announce|comment|created by|info)": "a torrent; download the image with it first",
    rb"hsqs|XFSB|...(?:NTFS|EXFAT) |.{54}FAT1|.{82}FAT32|.{1080}\x53\xef|.{65600}_BHRfS_M": (
        f"a bare file system, with no partition table; {_CLOUD_IMAGE}"
    ),
    rb"[\t\n\r -~]{16}[^\0]*\Z": (
        "text, such as an error or a list of checksums; use the link to the image itself"
    ),
}


def whole_disk(blocks: Iterator[bytes], source: str, *, vouched: bool) -> Iterator[bytes]:
    """Pass on an image's blocks of a MiB. Refuse at once what is no disk or CD, and after the last
    block one that is cut short. A raw disk that is `vouched` for may hold anything."""
    first = next(blocks, b"")
    qcow2 = Qcow2Length(first) if first.startswith(QCOW2_MAGIC) else None
    least = 0 if qcow2 or vouched else _partitioned_bytes(first, source)
    length = 0
    for block in itertools.chain([first], blocks):
        if qcow2:
            qcow2.read(length, block)
        length += len(block)
        yield block
    if length < (least := qcow2.least_bytes if qcow2 else least):
        raise Invalid(
            f"{source} is cut short: it has {length:,} bytes, and its tables need at least "
            f"{least:,}; fetch it again"
        )


def what_it_is(start: bytes) -> str | None:
    """If the file is one of those that are taken for a disk: what it is instead, and the cure."""
    if is_iso(start):
        return _INSTALLER
    found = (kind for mark, kind in _LOOKALIKES.items() if re.match(mark, start, re.DOTALL))
    return next(found, None)


def is_iso(start: bytes) -> bool:
    return start.startswith(b"CD001", 0x8001)


def _partitioned_bytes(start: bytes, source: str) -> int:
    read_header(start, len(start), source)
    # An installer's ISO often has a partition table too, so that it boots from a USB stick.
    if is_iso(start):
        sectors, sector_bytes = _ISO_SIZE.unpack_from(start.ljust(_ISO_SIZE.size, b"\0"))
        return int(sectors * sector_bytes)
    if not (sectors := _partitioned_sectors(start)):
        kind = what_it_is(start) or "neither qcow2 nor a disk with a partition table"
        raise Invalid(f"{source} is {kind} (if it does boot as a disk, say so with --format raw)")
    return sectors * _SECTOR


def _partitioned_sectors(start: bytes) -> int:
    """How far the partition table says that the disk reaches; 0 if there is none."""
    if start[510:_SECTOR] != b"\x55\xaa":
        return 0
    slots = list(_PARTITION.iter_unpack(start[446:510]))
    if any(kind == _PROTECTS_GPT for _, kind, _, _ in slots):
        mark, last_sector = _GPT.unpack_from(start[_SECTOR : 2 * _SECTOR].ljust(_SECTOR, b"\0"))
        return last_sector + 1 if mark == b"EFI PART" else 0
    # The boot sector of a FAT or NTFS file system ends alike, with code in the table's place.
    if any(flag not in (0, 0x80) for flag, _, _, _ in slots):
        return 0
    return max((at + size for _, kind, at, size in slots if kind and at and size), default=0)
