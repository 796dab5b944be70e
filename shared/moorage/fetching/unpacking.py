"""A compressed image's disk, a MiB at a time however well it is packed."""

import bz2
import itertools
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from moorage.domain.sizes import MIB
from moorage.fetching.blocks import in_blocks

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAGIC_BYTES = 6
# Input is copied at the end of each stream, so little is handed over at a time.
_PIECE_BYTES = 16 * 1024
# Twice what `xz -9` and `zstd --ultra -22` need. The file classes of lzma take no such limit.
_MEMORY_LOG = 28


class _Decompressor(Protocol):
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...


class _Compression(NamedTuple):
    name: str
    magic: bytes
    start: Callable[[], _Decompressor]


_COMPRESSIONS = (
    _Compression("gzip", rb"\x1f\x8b", lambda: zlib.decompressobj(16 + zlib.MAX_WBITS)),
    _Compression("xz", rb"\xfd7zXZ\0", lambda: lzma.LZMADecompressor(memlimit=2**_MEMORY_LOG)),
    _Compression("bzip2", rb"BZh", bz2.BZ2Decompressor),
    _Compression(
        "zstd",
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a frame to skip.
        lambda: zstd.ZstdDecompressor(
            options={zstd.DecompressionParameter.window_log_max: _MEMORY_LOG}
        ),
    ),
)


class CannotUnpack(ValueError):
    pass


def is_compressed(start: bytes) -> bool:
    return _compression_of(start) is not None


def unpacked(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Reads all of `blocks`. Like gzip, it ignores what follows the data, such as a signature."""
    first = next(blocks, b"")
    if (compression := _compression_of(first)) is None:
        raise CannotUnpack("it is not compressed")
    pieces = (
        block[at : at + _PIECE_BYTES]
        for block in itertools.chain([first], blocks)
        for at in range(0, len(block), _PIECE_BYTES)
    )
    try:
        yield from in_blocks(_streams(pieces, compression))
    except _Damaged as error:
        raise CannotUnpack(
            f"its {compression.name} data cannot be unpacked ({error}); fetch it again, or "
            "unpack it yourself"
        ) from error
    for _ in blocks:
        pass


class _Damaged(Exception):
    pass


def _compression_of(start: bytes) -> _Compression | None:
    return next((each for each in _COMPRESSIONS if re.match(each.magic, start)), None)


def _streams(pieces: Iterator[bytes], compression: _Compression) -> Iterator[bytes]:
    """Parallel compressors write many streams, one after another, and xz may pad between them."""
    data = b""
    while True:
        while len(data := data.lstrip(b"\0")) < _MAGIC_BYTES and (piece := next(pieces, b"")):
            data += piece
        if not re.match(compression.magic, data):
            return
        stream = compression.start()
        while not stream.eof:
            try:
                output = stream.decompress(data, MIB)
            except (zlib.error, lzma.LZMAError, zstd.ZstdError, OSError) as error:
                raise _Damaged(error) from error
            yield output
            # zlib hands back the input that it has not come to; the others keep it.
            data = getattr(stream, "unconsumed_tail", b"")
            if not (output or data or stream.eof or (data := next(pieces, b""))):
                raise _Damaged("it is cut short")
        data = stream.unused_data
