"""What simulated hardware keeps across a restart of the process that simulates it."""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from moorage.domain.errors import Failed

T = TypeVar("T")


class Kept(Generic[T]):
    """A value that `save` writes to `path`. With no path it lives in memory only."""

    def __init__(self, kind: type[T], path: Path | None) -> None:
        self._path = path
        self._written = b""
        self.value = kind()
        if path is not None and path.exists():
            try:
                self.value = msgspec.json.decode(path.read_bytes(), type=kind)
            except msgspec.DecodeError as error:
                raise Failed(f"{path} is damaged ({error}); start with a new folder") from error

    def save(self) -> None:
        if self._path is not None and (data := msgspec.json.encode(self.value)) != self._written:
            replace_file(self._path, data)
            self._written = data


def replace_file(path: Path, data: bytes) -> None:
    """A killed process leaves the old contents or the new. Nothing is flushed to the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_bytes(data)
    draft.replace(path)
