"""Verified copies of images: one in each pool that needs it, and one download for them all."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from moorage.agent.errors import HostError, ImageUrlLost
from moorage.agent.storage.copying import Advance
from moorage.agent.storage.files import blocks_of, create_private, is_present, publish, write_sparse
from moorage.agent.storage.folders import PoolFolder
from moorage.agent.storage.images.pins import disk_blocks, fetched_blocks, require_as_pinned
from moorage.agent.storage.images.sources import PrivateFile, open_image_file
from moorage.agent.storage.threads import Locks
from moorage.domain.ids import HostName
from moorage.domain.storage.images import Image
from moorage.domain.storage.urls import is_masked, masked
from moorage.fetching.sources import open_source

_SHA256 = re.compile(r"[0-9a-f]{64}")
_ENTRY = re.compile(r"[0-9a-f]{64}|\.[0-9a-f]{64}\..+\.draft")
_CAPTURED = ".captured"
_UNUSED_CAPTURE_S = 600
"""Members make such images at will, and their copies count against no quota."""


class ImageCache:
    def __init__(
        self, host: HostName, pools: Sequence[PoolFolder], state_dir: Path, listed: Sequence[Path]
    ) -> None:
        self._host = host
        self._pools = pools
        self._state_dir = state_dir
        self._listed = listed
        self._locks = Locks()
        self._failures: dict[Path, tuple[float, str]] = {}

    def ensure(self, image: Image, pool: PoolFolder) -> Path:
        entry, asked_at = _entry(image, pool), time.monotonic()
        self._refuse_private(image)
        if not is_present(entry):
            with self._locks.holding(image.disk_sha256):
                if not is_present(entry):
                    self._fetch_once(image, entry, asked_at)
        # This renews its lease, so that no host prunes it before it is linked or copied.
        os.utime(entry)
        require_as_pinned(image, entry)
        return entry

    def _refuse_private(self, image: Image) -> None:
        """A cached copy makes up for a file that is gone, but not for one that is private."""
        if image.source.startswith("/"):
            try:
                with self._open_file(image.source):
                    pass
            except PrivateFile as error:
                raise _cannot_fetch(image, error) from error
            except (OSError, ValueError):
                pass

    def _fetch_once(self, image: Image, entry: Path, asked_at: float) -> None:
        # Those who waited for a download share its failure: a batch would time out one by one.
        failed_at, message = self._failures.get(entry, (asked_at, ""))
        if failed_at > asked_at:
            raise HostError(message)
        try:
            self._fetch(image, entry)
        except HostError as error:
            self._failures[entry] = time.monotonic(), str(error)
            raise
        self._failures.pop(entry, None)

    def _fetch(self, image: Image, entry: Path) -> None:
        for pool in self._pools:
            with suppress(HostError, OSError):
                if pool.usable and is_present(sibling := pool.images / image.disk_sha256):
                    # A copy, since a link between two caches would keep both for ever.
                    return self._copy(image, open_source(str(sibling)), disk_blocks, entry)
        if image.volume:
            raise HostError(f"the image {image.name} is missing from the pool that it was made in")
        if is_masked(image.source):
            raise ImageUrlLost(image.name)
        return self._copy(image, self._open(image.source), fetched_blocks, entry)

    @contextmanager
    def _open(self, source: str) -> Iterator[Iterator[bytes]]:
        if source.startswith("/"):
            with self._open_file(source) as file:
                yield blocks_of(file)
        else:
            with open_source(source) as blocks:
                yield blocks

    def _open_file(self, source: str) -> AbstractContextManager[BinaryIO]:
        own = [folder for pool in self._pools for folder in (pool.volumes, pool.images)]
        return open_image_file(Path(source), self._listed, [self._state_dir, *own])

    def _copy(
        self,
        image: Image,
        source: AbstractContextManager[Iterator[bytes]],
        verify: Callable[[Image, Iterator[bytes]], Iterator[bytes]],
        entry: Path,
    ) -> None:
        # The hosts of a shared pool may fetch at once, so each has a draft of its own.
        draft = entry.with_name(f".{entry.name}.{self._host}.draft")
        try:
            with source as blocks, create_private(draft) as file:
                write_sparse(verify(image, blocks), file)
            require_as_pinned(image, draft)
            if not is_present(entry):
                publish(draft, entry)
        except (OSError, ValueError) as error:
            raise _cannot_fetch(image, error) from error
        finally:
            draft.unlink(missing_ok=True)


def keep_copy(
    pool: PoolFolder, advance: Advance, image: Image, host: HostName, fetch: Callable[[Path], None]
) -> None:
    """See to it that the pool has the image. If it has not, `fetch` puts one at a path."""
    draft = pool.images / f".{_entry(image, pool).name}.{host}.fetched.draft"
    draft.unlink(missing_ok=True)
    try:
        link_base(pool, advance, image, draft, lambda: fetch(draft))
    finally:
        draft.unlink(missing_ok=True)


def link_base(
    pool: PoolFolder, advance: Advance, image: Image, base: Path, fetch: Callable[[], None]
) -> None:
    """Link `base` to the pool's copy of the image. If it has none, `fetch` puts one at `base`."""
    entry = _entry(image, pool)
    if image.volume:
        entry.with_suffix(_CAPTURED).touch()
    with suppress(FileNotFoundError):
        base.hardlink_to(entry)
        require_as_pinned(image, base)
        return
    fetch()
    try:
        with base.open("rb") as file:
            for _ in disk_blocks(image, blocks_of(file)):
                advance()
    except ValueError as error:
        raise HostError(f"the other host's copy of the image {image.name} is damaged") from error
    require_as_pinned(image, base)
    with suppress(FileExistsError):
        entry.hardlink_to(base)


def prune(images: Path, unused_s: float) -> None:
    """Remove the copies that no volume has linked to, or been made from, for that long."""
    for entry in images.iterdir():
        with suppress(FileNotFoundError):
            status = entry.lstat()
            mark = entry.with_suffix(_CAPTURED)
            kept_s = min(unused_s, _UNUSED_CAPTURE_S) if is_present(mark) else unused_s
            # Making or removing a link sets the change time.
            idle = status.st_nlink == 1 and time.time() - status.st_ctime >= kept_s
            if idle and _ENTRY.fullmatch(entry.name):
                entry.unlink()
                mark.unlink(missing_ok=True)


def _cannot_fetch(image: Image, error: Exception) -> HostError:
    cause = getattr(error, "strerror", None) or error
    return HostError(f"cannot fetch the image {image.name} from {masked(image.source)}: {cause}")


def _entry(image: Image, pool: PoolFolder) -> Path:
    if not _SHA256.fullmatch(image.disk_sha256):
        raise HostError(f"the image {image.name} has a malformed SHA-256; add it again")
    return pool.images / image.disk_sha256
