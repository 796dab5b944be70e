"""An image's bytes, read in the same way by the client that pins it and the hosts that fetch it."""

import contextlib
import functools
import stat
from collections.abc import Iterator
from pathlib import Path

from moorage.domain.sizes import MIB


@contextlib.contextmanager
def open_source(source: str) -> Iterator[Iterator[bytes]]:
    """Gives blocks, each of a MiB but for the last. Raises `OSError` or `ValueError`."""
    if source.lower().startswith(("http://", "https://")):
        # Imported late, since httpx would slow the start of every command.
        from moorage.fetching.downloads import open_download

        with open_download(source) as blocks:
            yield blocks
        return
    if not source.startswith("/"):
        raise ValueError("it is neither an absolute path nor an http(s) URL")
    if not stat.S_ISREG(Path(source).stat().st_mode):
        raise ValueError("it is not a regular file")
    with Path(source).open("rb") as file:
        yield iter(functools.partial(file.read, MIB), b"")
