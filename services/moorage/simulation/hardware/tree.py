"""A file system that is made up as it is walked, and that refuses as sysfs does."""

import errno
import os
from collections.abc import Callable, Collection
from typing import NamedTuple

_LONGEST_TRAIL = 64


class Link(NamedTuple):
    target: str
    """From the root."""


class Attribute(NamedTuple):
    show: Callable[[], object] | None = None
    store: Callable[[str], None] | None = None


class Folder(NamedTuple):
    """One whose entries are too many to make up before they are asked for."""

    names: Collection[str]
    entry: Callable[[str], "Node"]


Node = dict[str, "Node"] | Folder | Link | Attribute | str | bytes
"""Plain text or bytes are an attribute that cannot be written."""


class Tree:
    """`version` changes whenever any folder or link would be made up otherwise."""

    def __init__(self, root: Node, version: Callable[[], int]) -> None:
        self._root = root
        self._version = version
        self._trail: dict[str, tuple[list[str], Node]] = {}
        self._trail_version = version()

    def read(self, path: str) -> str:
        match self._walk(path)[1]:
            case str(text):
                return f"{text}\n"
            case bytes(data):
                return data.decode(errors="replace")
            case Attribute(show=show):
                if show is None:
                    raise refusal(errno.EACCES, path)
                return f"{show()}\n"
        raise refusal(errno.EISDIR, path)

    def peek(self, path: str, count: int) -> bytes:
        node = self._walk(path)[1]
        return (node if isinstance(node, bytes) else self.read(path).encode())[:count]

    def write(self, path: str, text: str) -> None:
        match self._walk(path)[1]:
            case Attribute(store=store) if store is not None:
                store(text.removesuffix("\n"))
            case Attribute() | str() | bytes():
                raise refusal(errno.EACCES, path)
            case _:
                raise refusal(errno.EISDIR, path)

    def entries(self, path: str) -> list[str]:
        match self._walk(path)[1]:
            case dict() as names:
                return sorted(names)
            case Folder() as folder:
                return sorted(folder.names)
        raise refusal(errno.ENOTDIR, path)

    def resolve(self, path: str) -> str:
        return "/".join(self._walk(path)[0])

    def _walk(self, path: str) -> tuple[list[str], Node]:
        """Readers stay in one folder for a while, so the last few steps are remembered."""
        if self._trail_version != self._version() or len(self._trail) > _LONGEST_TRAIL:
            self._trail, self._trail_version = {}, self._version()
        return self._reach(path.strip("/"), path)

    def _reach(self, path: str, asked: str) -> tuple[list[str], Node]:
        if not path:
            return [], self._root
        if (found := self._trail.get(path)) is None:
            parent, _, name = path.rpartition("/")
            walked, node = self._reach(parent.rstrip("/"), asked)
            if not isinstance(node, dict | Folder):
                raise refusal(errno.ENOTDIR, asked)
            if name not in (node if isinstance(node, dict) else node.names):
                raise refusal(errno.ENOENT, asked)
            node = node[name] if isinstance(node, dict) else node.entry(name)
            found = (
                self._reach(node.target, asked)
                if isinstance(node, Link)
                else ([*walked, name], node)
            )
            self._trail[path] = found
        return found


def refusal(code: int, path: str | None = None) -> OSError:
    return OSError(code, os.strerror(code), path)
