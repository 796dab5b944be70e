"""Reading an image once, to pin it."""

import asyncio
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from moorage.domain.errors import Invalid
from moorage.domain.names import require_name
from moorage.domain.sizes import show_mib
from moorage.domain.storage.checksums import Checksum, parse_checksum
from moorage.domain.storage.headers import read_header
from moorage.domain.storage.images import MAX_UNPACKED_MIB, DiskFormat, longest_file_mib
from moorage.domain.storage.urls import masked
from moorage.domain.storage.whole_disks import is_iso, whole_disk
from moorage.fetching.blocks import Tally, TooLong
from moorage.fetching.sources import open_source
from moorage.messages.commands import AddImage, require_image_source


async def describe_image(
    name: str,
    source: str,
    *,
    checksum: str | None = None,
    format: DiskFormat | None = None,
    size_mib: int | None = None,
) -> AddImage:
    """Read the image at a path or an http(s) URL, and return the command that adds it.

    It is refused unless it is a whole disk or ISO, and has the publisher's `checksum`, the `format`
    and the size that are given. `format="raw"` vouches for a disk that is not recognised.

    Hosts check what they fetch against the command. For an image that only they can read, make
    the `AddImage` yourself.
    """
    require_name(name, "name")
    stated = None if checksum is None else parse_checksum(checksum, "--checksum")
    reading = _Reading(absolute_source(source), stated, format, size_mib)
    try:
        return await asyncio.to_thread(reading.describe, name)
    finally:
        reading.given_up.set()


def absolute_source(source: str) -> str:
    source = source.strip() if "://" in source else str(Path(os.path.expanduser(source)).absolute())  # noqa: PTH111
    require_image_source(source)
    return source


class _Reading:
    def __init__(
        self, source: str, checksum: Checksum | None, format: str | None, size_mib: int | None
    ) -> None:
        self.given_up = threading.Event()
        self._source, self._shown = source, masked(source)
        self._checksum, self._format, self._size_mib = checksum, format, size_mib
        self._algorithms = ["sha256", *([checksum.algorithm] if checksum else [])]
        self._most_mib = longest_file_mib(size_mib) if size_mib else MAX_UNPACKED_MIB

    def describe(self, name: str) -> AddImage:
        try:
            with open_source(self._source) as blocks:
                start, file, disk = self._read(blocks)
        except TooLong as error:
            raise Invalid(
                f"{self._shown} unpacks to more than {show_mib(self._most_mib)}; "
                "if its disk is so large, give its size with --size"
            ) from error
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise Invalid(f"cannot read the image {self._shown}: {cause}") from error
        self._require_checksum(file, disk)
        format, size_mib = read_header(start, disk.length, self._shown)
        if self._format not in (None, format):
            raise Invalid(f"--format says {self._format}, but {self._shown} is {format}")
        if self._size_mib not in (None, size_mib):
            raise Invalid(f"--size says {self._size_mib}MiB, but {self._shown} has {size_mib}MiB")
        return AddImage(
            name=name,
            source=self._source,
            sha256=file.digest(),
            format=format,
            size_mib=size_mib,
            unpacked_sha256=None if disk is file else disk.digest(),
            iso=is_iso(start) and self._format is None,
        )

    def _read(self, blocks: Iterator[bytes]) -> tuple[bytes, Tally, Tally]:
        """The disk's first block, and the tallies of the file and of the disk that it holds."""
        # Imported late, since the decompressors would slow the start of every command.
        from moorage.fetching.unpacking import is_compressed, unpacked

        file = disk = Tally(*self._algorithms)
        first = next(blocks, b"")
        blocks = file.through(self._while_wanted(itertools.chain([first], blocks)))
        if is_compressed(first):
            disk = Tally(*self._algorithms, most_mib=self._most_mib)
            blocks = disk.through(self._while_wanted(unpacked(blocks)))
        blocks = whole_disk(blocks, self._shown, vouched=self._format == "raw")
        start = next(blocks)
        read_header(start, len(start), self._shown)  # Refuse a bad one before reading it all.
        for _ in blocks:
            pass
        return start, file, disk

    def _while_wanted(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            if self.given_up.is_set():
                raise InterruptedError
            yield block

    def _require_checksum(self, file: Tally, disk: Tally) -> None:
        """Some publishers give the digest of the compressed file, and some that of its disk."""
        if self._checksum is None:
            return
        algorithm, stated = self._checksum
        if stated not in (found := file.digest(algorithm), disk.digest(algorithm)):
            raise Invalid(
                f"the checksum is {stated}, but the {algorithm} of {self._shown} is {found}; "
                "fetch both again, since one is damaged or of another build"
            )
