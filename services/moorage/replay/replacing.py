"""Writing a file so that a failure does not cost the one that was there."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from moorage.domain.errors import Invalid
from moorage.runtime.syncing import sync


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """The new file is its owner's alone. A pipe or a device is written, and never replaced."""
    with contextlib.ExitStack() as exits:
        try:
            is_special = path.exists() and not path.is_file()
            if is_special:
                file: IO[bytes] = exits.enter_context(path.open("wb"))
            else:
                target = path.resolve()
                folder = exits.enter_context(
                    tempfile.TemporaryDirectory(prefix=".moorage-export-", dir=target.parent)
                )
                draft = Path(folder, "export")
                draft.touch(0o600)
                file = exits.enter_context(draft.open("wb"))
        except OSError as error:
            raise Invalid(f"cannot write {path}: {error.strerror or error}") from error
        yield file
        write_out(file)
        if not is_special:
            draft.replace(target)
            with contextlib.suppress(PermissionError):  # A drop folder cannot be opened.
                sync(target.parent)


def write_out(file: IO[bytes]) -> None:
    """A full disk shows here at the latest."""
    file.flush()
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        os.fsync(file.fileno())
