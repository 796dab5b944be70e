"""How long a qcow2 file must be, worked out from its tables as the file streams by."""

import heapq
import struct
from collections.abc import Iterator

_HEADER = struct.Struct(">4xI12xI12xIQQ16xQ")
_OFFSET = (1 << 56) - (1 << 9)
_COMPRESSED = 1 << 62
_EXTENDED_L2 = 1 << 4
_MAX_L1_ENTRIES = 1 << 22
_SECTOR = 512


class Qcow2Length:
    """QEMU reads zeros past the end of a file, so one that is cut short opens, and is corrupt.

    A table that lies before the one which names it has passed by then, and is not followed.
    A writer need not fill its last cluster, so a cut within that one goes unnoticed.
    """

    def __init__(self, header: bytes) -> None:
        fields = _HEADER.unpack_from(header.ljust(_HEADER.size, b"\0"))
        version, bits, l1_entries, l1_at, refcounts_at, features = fields
        self._bits = min(max(bits, 9), 21)
        self._l1 = l1_at, l1_at + 8 * min(l1_entries, _MAX_L1_ENTRIES)
        self._l2_entry = ">Q8x" if version == 3 and features & _EXTENDED_L2 else ">Q"
        self._l2_tables: list[int] = []
        """A heap of where those start that are not read yet."""
        self.least_bytes = max(self._l1[1], refcounts_at + 1)

    def read(self, at: int, block: bytes) -> None:
        """Take the file's next block, which starts at a multiple of 512 bytes."""
        tables, size, last = self._l2_tables, 1 << self._bits, None
        for entry in _entries(">Q", at, block, *self._l1):
            if table := (entry & _OFFSET) // size * size:
                heapq.heappush(tables, table)
                self.least_bytes = max(self.least_bytes, table + 1)
        while tables and tables[0] < at + len(block):
            if (table := tables[0]) != last:
                entries = _entries(self._l2_entry, at, block, table, table + size)
                farthest = max(map(self._last_start, entries), default=0)
                self.least_bytes = max(self.least_bytes, farthest + 1)
            if table + size > at + len(block):
                return
            last = heapq.heappop(tables)

    def _last_start(self, entry: int) -> int:
        """Where a cluster starts, or the last sector of one that is compressed."""
        if not entry & _COMPRESSED:
            return entry & _OFFSET
        more_sectors, offset = divmod(entry % _COMPRESSED, 1 << (70 - self._bits))
        return (offset // _SECTOR + more_sectors) * _SECTOR


def _entries(layout: str, at: int, block: bytes, start: int, end: int) -> Iterator[int]:
    """Those entries of the table from `start` to `end` that are in the block, and in use."""
    part = block[max(start - at, 0) : max(end - at, 0)]
    whole = len(part) - len(part) % struct.calcsize(layout)
    return (entry for (entry,) in struct.iter_unpack(layout, part[:whole]) if entry)
