"""Reading a stretch of the ledger that fits one message."""

import asyncio
from collections.abc import AsyncIterator

from moorage.domain.errors import Unavailable
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.ledger.stream import Stream
from moorage.messages.records import Record, decode_record

_PAGE_BYTES = MAX_MESSAGE_BYTES - 128
# Asking for each of so few is cheaper than making a consumer.
_FEW = 16
_TIMEOUT_S = 3


async def read_page(stream: Stream, after: int, head: int) -> list[bytes]:
    """The records beyond `after`: up to `head` if they fit, and at least one if there is one."""
    page: list[bytes] = []
    size = 0
    done = asyncio.Event()

    async def receive(seq: int, data: bytes) -> None:
        nonlocal size
        size += len(data) + len(",")
        if done.is_set() or seq != after + len(page) + 1 or (page and size > _PAGE_BYTES):
            done.set()
            return
        page.append(data)
        if seq == head:
            done.set()

    if head - after <= _FEW:
        for seq in range(after + 1, head + 1):
            await receive(seq, await stream.read(seq))
        return page
    try:
        async with asyncio.timeout(_TIMEOUT_S), stream.delivering(after + 1, receive):
            await done.wait()
    except TimeoutError as error:
        if not page:
            raise Unavailable(f"NATS does not deliver record {after + 1}") from error
    return page or [await stream.read(after + 1)]


async def read_stored(stream: Stream, after: int, last: int | None = None) -> AsyncIterator[bytes]:
    """The records beyond `after`, up to `last` or else the head."""
    last = await stream.head() if last is None else last
    while after < last:
        page = await read_page(stream, after, last)
        after += len(page)
        for data in page:
            yield data


async def read_records(
    stream: Stream, after: int, last: int | None = None
) -> AsyncIterator[Record]:
    async for data in read_stored(stream, after, last):
        after += 1
        yield decode_record(data, after)
