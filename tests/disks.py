"""Small disk images, laid out as the real tools lay them out."""

import struct

from moorage.domain.sizes import MIB

CLUSTER = 64 * 1024


def mbr_disk(size=MIB, kind=0x83):
    partition = struct.pack("<B3xB3xII", 0x80, kind, 1, size // 512 - 1)
    return (b"boot".ljust(446, b"\0") + partition.ljust(64, b"\0") + b"\x55\xaa").ljust(size, b"\0")


def gpt_disk(size=MIB):
    header = struct.pack("<8s16xQQ", b"EFI PART", 1, size // 512 - 1)
    return (mbr_disk(size, kind=0xEE)[:512] + header).ljust(size, b"\0")


def qcow2_disk(clusters=20, size=10 * MIB):
    """The header, the refcounts' table and block, L1, L2 and the data, in that order."""
    header = struct.pack(
        ">4sI12xIQ4xIQQI", b"QFI\xfb", 3, 16, size, 1, 3 * CLUSTER, CLUSTER, 1
    ).ljust(96, b"\0") + struct.pack(">II", 4, 104)
    parts = [
        header,
        struct.pack(">Q", 2 * CLUSTER),
        b"\0\1" * (5 + clusters),
        struct.pack(">Q", 1 << 63 | 4 * CLUSTER),
        b"".join(struct.pack(">Q", 1 << 63 | (5 + n) * CLUSTER) for n in range(clusters)),
        *[b"data"] * clusters,
    ]
    return b"".join(part.ljust(CLUSTER, b"\0") for part in parts)
