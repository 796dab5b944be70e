"""The kernel's own sysfs, and the reading of entries that may be missing from any."""

import errno
import os
from pathlib import Path

from moorage.agent.errors import HostError
from moorage.agent.ports import Sysfs
from moorage.domain.errors import quoted

_SYS = Path("/sys")
_MAX_ATTRIBUTE_BYTES = 64 * 1024
_MAX_LINKS = 40


class RealSysfs:
    def __init__(self, root: Path = _SYS) -> None:
        """Any other `root` is a copy of some host's /sys, out of which no link leads."""
        self._root = root.resolve()
        self._aliases = (self._root, root.absolute(), _SYS)

    def read(self, path: str) -> str:
        with self._find(path).open("rb") as attribute:
            return attribute.read(_MAX_ATTRIBUTE_BYTES).decode(errors="replace")

    def peek(self, path: str, count: int) -> bytes:
        with self._find(path).open("rb", buffering=0) as attribute:
            return attribute.read(count)

    def write(self, path: str, text: str) -> None:
        # A driver takes each write as a whole command, and its refusal is that write's errno.
        attribute = os.open(self._find(path), os.O_WRONLY)
        try:
            os.write(attribute, text.encode())
        finally:
            os.close(attribute)

    def entries(self, path: str) -> list[str]:
        return sorted(entry.name for entry in self._find(path).iterdir())

    def resolve(self, path: str) -> str:
        # Path.resolve would report a loop of links as a RuntimeError.
        return os.path.relpath(os.path.realpath(self._find(path), strict=True), self._root)

    def _find(self, path: str) -> Path:
        if self._root == _SYS:
            return _SYS / path
        at, ahead, links = self._root, list(Path(path).parts), 0
        while ahead:
            step = at / ahead.pop(0)
            if not step.is_symlink():
                at = at.parent if step.name == ".." else step
            elif (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            else:
                target = step.readlink()
                if top := next(filter(target.is_relative_to, self._aliases), None):
                    at, target = self._root, target.relative_to(top)
                ahead[:0] = target.parts
            if not at.is_relative_to(self._root):
                raise OSError(errno.ENOENT, "a link leads out of the folder", path)
        return at


def names_in(sysfs: Sysfs, path: str) -> list[str]:
    """The entries of a folder that need not exist."""
    try:
        return sysfs.entries(path)
    except FileNotFoundError:
        return []


def text_of(sysfs: Sysfs, path: str) -> str:
    """An attribute that need not exist."""
    try:
        return sysfs.read(path).strip()
    except FileNotFoundError:
        return ""


def target_of(sysfs: Sysfs, path: str) -> str:
    """The last name in what a link points to, or nothing if there is no such link."""
    folder, _, name = path.rpartition("/")
    return sysfs.resolve(path).rpartition("/")[2] if name in names_in(sysfs, folder) else ""


def count_in(text: str, what: str) -> int:
    text = text.strip()
    if not (text.isdecimal() and len(text) < 10):
        raise HostError(f"{what} is {quoted(text)}, not a count")
    return int(text)
