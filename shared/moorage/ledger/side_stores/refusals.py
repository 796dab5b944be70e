"""Refused commands, in a stream of bounded size. They change nothing, so the ledger has none."""

import asyncio
import contextlib

import msgspec
import nats.js.errors
from msgspec.structs import replace
from nats.js import JetStreamContext, api

from moorage.bus.connection import Bus
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.domain.sizes import MIB
from moorage.ledger import stores
from moorage.ledger.jetstream import jetstream
from moorage.ledger.names import refusal_stream
from moorage.messages.history import Refusal, RefusalPage
from moorage.messages.paging import PAGE_BYTES

MOST_KEPT = 10_000
MOST_BYTES = 16 * MIB

_LARGEST_BYTES = MAX_MESSAGE_BYTES - 1024
_MOST_ON_A_PAGE = 64


class Refusals:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._stream = refusal_stream(bus)
        self._subject = f"moorage.{bus.subjects.cell}.refusals"

    async def note(self, refusal: Refusal) -> None:
        """Waits for no acknowledgement and never fails: the caller's answer matters more."""
        if len(data := msgspec.json.encode(refusal)) > _LARGEST_BYTES:
            data = msgspec.json.encode(replace(refusal, detail={}))
        if len(data) <= _LARGEST_BYTES:
            await self._bus.publish(self._subject, data)

    async def ensure_exists(self, replicas: int) -> None:
        config = api.StreamConfig(
            name=self._stream, subjects=[self._subject], max_msgs=MOST_KEPT, max_bytes=MOST_BYTES
        )
        await stores.ensure_stream(self._bus, config, replicas)

    async def page(self, before: int | None) -> RefusalPage:
        async with jetstream(self._bus, "refusals") as js:
            try:
                state = (await js.stream_info(self._stream)).state
            except nats.js.errors.NotFoundError:
                return RefusalPage((), None)
            oldest = max(state.first_seq, 1)
            newest = state.last_seq if before is None else min(before - 1, state.last_seq)
            numbers = range(newest, oldest - 1, -1)[:_MOST_ON_A_PAGE]
            stored = await asyncio.gather(*(self._read(js, number) for number in numbers))
        items, size, last = [], 0, oldest
        for number, data in zip(numbers, stored, strict=True):
            if size and size + len(data) > PAGE_BYTES:
                break
            size, last = size + len(data), number
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                items.append(msgspec.json.decode(data, type=Refusal))
        return RefusalPage(tuple(items), last if last > oldest else None)

    async def _read(self, js: JetStreamContext, number: int) -> bytes:
        try:
            return (await js.get_msg(self._stream, number)).data or b""
        except nats.js.errors.NotFoundError:  # A newer one has just pushed it out.
            return b""
