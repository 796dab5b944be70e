"""Output that cannot be held back, kept until it is read."""

import asyncio

from moorage.agent.errors import HostError
from moorage.domain.guests.consoles import MAX_BACKLOG_BYTES


class Backlog:
    """Rather than grow without bound, or leave a gap, it fails a reader who falls far behind."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._has_ended = self._has_overflowed = False
        self._changed = asyncio.Event()

    def add(self, data: bytes) -> None:
        if self._has_ended:
            return
        self._data += data
        self._changed.set()
        if len(self._data) > MAX_BACKLOG_BYTES:
            self._data.clear()
            self._has_ended = self._has_overflowed = True

    def end(self) -> None:
        self._has_ended = True
        self._changed.set()

    async def read(self, limit: int) -> bytes:
        while not (self._data or self._has_ended):
            self._changed.clear()
            await self._changed.wait()
        if self._has_overflowed:
            raise HostError(
                f"the guest has written over {MAX_BACKLOG_BYTES >> 20} MiB that was not read"
            )
        data = bytes(self._data[:limit])
        del self._data[:limit]
        return data
