"""Holding what a host fetches to what was pinned.

Nothing is said of a file until it has the pinned digest, not even the digest that it has instead.
With that, a user could boot whatever the host reaches.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from moorage.agent.errors import HostError
from moorage.domain.errors import Invalid
from moorage.domain.sizes import MIB, show_mib
from moorage.domain.storage.headers import read_header
from moorage.domain.storage.images import Image, longest_file_mib
from moorage.domain.storage.whole_disks import what_it_is, whole_disk
from moorage.fetching.blocks import Tally, TooLong
from moorage.fetching.unpacking import CannotUnpack, is_compressed, unpacked

_IF_CHANGED = "if the file has changed, add it under a new name"


def fetched_blocks(image: Image, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The disk, from the blocks of the image's source. Raises `ValueError` or `HostError`."""
    blocks = _verified(image, blocks, image.sha256)
    if image.unpacked_sha256:
        blocks = disk_blocks(image, unpacked(blocks))
    try:
        # To pin a format is to vouch for it: the client has recognised it, or a user has said so.
        yield from whole_disk(blocks, f"the image {image.name}", vouched=True)
    except CannotUnpack as error:
        raise ValueError(f"it does not unpack as the pinned file does; {_IF_CHANGED}") from error
    except Invalid as error:
        raise HostError(f"{error.message}, and add it under a new name") from error


def disk_blocks(image: Image, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Pass on the blocks of the disk as hosts keep it. Raises `ValueError`."""
    return _verified(image, blocks, image.disk_sha256)


def _verified(image: Image, blocks: Iterator[bytes], sha256: str) -> Iterator[bytes]:
    most_mib = longest_file_mib(image.size_mib)
    tally = Tally("sha256", most_mib=most_mib)
    try:
        yield from tally.through(blocks)
    except TooLong as error:
        raise ValueError(
            f"it goes on past {show_mib(most_mib)}, too long for its disk; {_IF_CHANGED}"
        ) from error
    if tally.digest() != sha256:
        raise ValueError(f"its SHA-256 is not the pinned one; {_IF_CHANGED}")


def require_as_pinned(image: Image, path: Path) -> None:
    """Whoever added the image described it, and may have been wrong or lying."""
    with path.open("rb") as file:
        start, length = file.read(MIB), file.seek(0, os.SEEK_END)
    what = f"the image {image.name}"
    try:
        format, size_mib = read_header(start, length, what)
    except Invalid as error:
        if is_compressed(start) and not image.unpacked_sha256:
            raise HostError(
                f"{what} is compressed, but was added without unpacked_sha256; add it under a "
                "new name with that, or with no --size so that it is read"
            ) from error
        raise HostError(error.message) from error
    if (format, size_mib) == (image.format, image.size_mib):
        return
    if format == "raw" != image.format and (lookalike := what_it_is(start)):
        raise HostError(f"{what} was added as qcow2, but is {lookalike}")
    raise HostError(
        f"{what} is {format} of {size_mib} MiB, but was added as {image.format} of "
        f"{image.size_mib} MiB; add it under a new name, as what it is"
    )
