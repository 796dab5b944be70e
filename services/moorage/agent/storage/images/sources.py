"""Which of the host's files may be an image.

The agent runs as root, and a guest reads all of its image. So whoever adds an image must get no
more of the host than any of its users could.
"""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

_ALL_READ = 0o444
_ALL_PASS = 0o111


class PrivateFile(ValueError):
    """It has one text, which does not tell whether a private folder holds such a file."""

    def __init__(self) -> None:
        super().__init__(
            "it is not a file that everyone on the host may read; copy it to where they may, "
            "or list its folder under image_folders in the agent's file"
        )


@contextlib.contextmanager
def open_image_file(
    source: Path, listed: Sequence[Path], own: Sequence[Path]
) -> Iterator[BinaryIO]:
    """Open a file that everyone may read, or any under the `listed` folders but for `own` ones.

    Raises `OSError` or `ValueError`.
    """
    path = _resolved(source)
    # `own` is looked at only if it must be, since it may be on a mount that hangs.
    is_listed = (depth := _depth_in(path, listed)) > 0 and depth > _depth_in(path, own)
    with contextlib.ExitStack() as exits:

        def enter(name: str, folder: int | None, flags: int = 0) -> int:
            # Each step starts from the last and follows no link, so what was judged cannot be
            # swapped. O_PATH opens nothing, which matters for a device.
            found = os.open(name, os.O_PATH | os.O_NOFOLLOW | flags, dir_fd=folder)
            exits.callback(os.close, found)
            return found

        folder = None
        for name in path.parent.parts:
            folder = enter(name, folder, os.O_DIRECTORY)
            if not (is_listed or _allows(folder, _ALL_PASS)):
                raise PrivateFile
        file = enter(path.name or ".", folder)
        if not (is_listed or _is_public(file)):
            raise PrivateFile
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise ValueError("it is not a regular file")
        yield exits.enter_context(Path(f"/proc/self/fd/{file}").open("rb"))


def _resolved(path: Path) -> Path:
    """Unlike `Path.resolve`, this raises nothing that would tell of a private folder's links."""
    return Path(os.path.realpath(path))


def _depth_in(path: Path, folders: Sequence[Path]) -> int:
    """How deep the innermost of the folders that hold `path` lies; 0 if none does."""
    holding = (each for each in map(_resolved, folders) if path.is_relative_to(each))
    return max((len(each.parts) for each in holding), default=0)


def _is_public(file: int) -> bool:
    # /proc, /sys and their like have no blocks. Whatever the mode, they show root more than others.
    return _allows(file, _ALL_READ) and os.fstatvfs(file).f_blocks > 0


def _allows(descriptor: int, bits: int) -> bool:
    return os.fstat(descriptor).st_mode & bits == bits
