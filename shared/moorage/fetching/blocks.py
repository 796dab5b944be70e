"""Streams of an image's bytes, in blocks that are each a MiB but for the last."""

import hashlib
from collections.abc import Iterable, Iterator

from moorage.domain.sizes import MIB


def in_blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= MIB:
            yield bytes(held[:MIB])
            del held[:MIB]
    if held:
        yield bytes(held)


class TooLong(ValueError):
    pass


class Tally:
    """The length and the digests of what has passed through."""

    def __init__(self, *algorithms: str, most_mib: int | None = None) -> None:
        self.length = 0
        self._most_mib = most_mib
        self._hashes = {name: hashlib.new(name, usedforsecurity=False) for name in algorithms}

    def through(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.length += len(block)
            if self._most_mib is not None and self.length > self._most_mib * MIB:
                raise TooLong
            for each in self._hashes.values():
                each.update(block)
            yield block

    def digest(self, algorithm: str = "sha256") -> str:
        return self._hashes[algorithm].hexdigest()
