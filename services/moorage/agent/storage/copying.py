"""Describing a file for another host, and making a verified copy of one. Everything here blocks."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from moorage.agent.errors import HostError
from moorage.agent.storage.files import BLOCK_BYTES, create_private, is_blank
from moorage.domain.guests.transfers import FileDigest

Advance = Callable[[], None]
"""Called after each bit of progress. It raises `HostError` if the work is no longer wanted."""


class Copier(NamedTuple):
    download: Callable[[FileDigest, Callable[[int, bytes], None]], None]
    """Hands over each piece with its offset, in order. What lies between pieces is zeros."""
    advance: Advance

    def to_file(self, source: FileDigest, path: Path) -> None:
        def write(at: int, piece: bytes) -> None:
            if not is_blank(piece):
                file.seek(at)
                file.write(piece)
            self.advance()

        with create_private(path) as file:
            self.download(source, _syncing(file.fileno(), write))
            file.truncate(source.size_bytes)
        self._verify(source, path)

    def to_device(self, source: FileDigest, path: Path) -> None:
        """It may hold anything. Only what differs is written, so a thin device stays thin."""
        done = 0

        def put(data: bytes) -> None:
            nonlocal done
            if os.pread(device.fileno(), len(data), done) != data:
                device.seek(done)
                device.write(data)
            done += len(data)
            self.advance()

        def write(at: int, piece: bytes) -> None:
            while done < at:
                put(bytes(min(at - done, BLOCK_BYTES)))
            put(piece)

        with path.open("r+b") as device:
            self.download(source, _syncing(device.fileno(), write))
            write(source.size_bytes, b"")
        self._verify(source, path)

    def _verify(self, source: FileDigest, path: Path) -> None:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            # What is checked is what the disk holds, not what the kernel remembers of it.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if source.sha256 and _digest(path, source.size_bytes, self.advance) != source.sha256:
            raise HostError(f"the copy of {source.path} is corrupt: its SHA-256 does not match")


def describe(path: Path, advance: Advance) -> FileDigest:
    with path.open("rb") as file:
        size_bytes = file.seek(0, os.SEEK_END)
    return FileDigest(str(path), size_bytes, _digest(path, size_bytes, advance))


def data_blocks(path: Path, size_bytes: int, advance: Advance) -> Iterator[tuple[int, bytes]]:
    """Each block that is not all zeros, with its offset. Holes are not read."""
    with path.open("rb", buffering=0) as file:
        at = 0
        while (at := _next_block(file.fileno(), at, size_bytes)) < size_bytes:
            block = os.pread(file.fileno(), min(BLOCK_BYTES, size_bytes - at), at)
            advance()
            if not is_blank(block):
                yield at, block
            at += BLOCK_BYTES


def _digest(path: Path, size_bytes: int, advance: Advance) -> str:
    digest = hashlib.sha256()
    for at, block in data_blocks(path, size_bytes, advance):
        digest.update(at.to_bytes(8))
        digest.update(block)
    return digest.hexdigest()


def _next_block(descriptor: int, at: int, end: int) -> int:
    try:
        return os.lseek(descriptor, at, os.SEEK_DATA) // BLOCK_BYTES * BLOCK_BYTES
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.EINVAL):
            raise
        # Either only a hole is left, or it is a device, which cannot tell.
        return end if error.errno == errno.ENXIO else at


def _syncing(descriptor: int, write: Callable[[int, bytes], None]) -> Callable[[int, bytes], None]:
    """A single sync at the end could take minutes, and pass for a call that is stuck."""
    unsynced = 0

    def write_and_sync(at: int, piece: bytes) -> None:
        nonlocal unsynced
        write(at, piece)
        unsynced += len(piece)
        if unsynced >= 256 * BLOCK_BYTES:
            os.fdatasync(descriptor)
            unsynced = 0

    return write_and_sync
