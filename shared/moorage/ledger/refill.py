"""Filling an empty cell's stream with records, so that nothing reads it before the last is in."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Iterable
from itertools import islice

import nats.js.errors
from nats.js import api

from moorage.bus.connection import Bus
from moorage.domain.errors import Conflict, Unavailable
from moorage.domain.sizes import MIB
from moorage.ledger.jetstream import jetstream
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.stream import RESTORING, Stream, check_server

_MOST_IN_FLIGHT = 128
_BYTES_IN_FLIGHT = 2 * MIB
_FILLERS = 4096


async def require_empty(bus: Bus) -> None:
    """A cell is empty if `init` is all that has happened in it, or a restore that did not end."""
    info = await _info(bus)
    if info and info.state.last_seq > 1 and not _mark(info).startswith(RESTORING):
        raise Conflict(
            f"cell {bus.subjects.cell} has a ledger of {info.state.last_seq:,} records, and a "
            "restore never replaces one; give it an empty NATS"
        )


@contextlib.asynccontextmanager
async def refilling(bus: Bus, replicas: int | None, after: int = 0) -> AsyncIterator[Stream]:
    """An empty stream, which services refuse until this is left without an error. Its first
    record will be the one beyond `after`.

    It is marked rather than removed on failure, so that `init` cannot make a new cell in its place.
    """
    check_server(bus)
    stream, mark = Stream(bus), RESTORING + uuid.uuid4().hex
    await require_empty(bus)
    await stream.ensure_exists(replicas)
    async with jetstream(bus, "the ledger", within_s=30) as js:
        config = (await js.stream_info(bus.subjects.stream)).config
        await require_empty(bus)
        await js.delete_stream(bus.subjects.stream)
        await js.add_stream(config, description=mark, deny_purge=False)
    if after:
        await _skip(stream, after)
    async with jetstream(bus, "the ledger") as js:
        await js.update_stream(config, description=mark, deny_purge=True)
    await Checkpoints(stream).drop_all()
    yield stream
    async with jetstream(bus, "the ledger") as js:
        info = await js.stream_info(bus.subjects.stream)
        if _mark(info) != mark:
            raise Conflict("another restore has taken this cell over")
        await js.update_stream(info.config, description="")


async def append_all(stream: Stream, records: Iterable[bytes], after: int = 0) -> None:
    """Many at a time. That is safe only here, where any append that fails spoils the whole."""
    seq, records = after, iter(records)
    while True:
        appends, size = [], 0
        for data in islice(records, _MOST_IN_FLIGHT):
            appends.append((data, seq))
            seq, size = seq + 1, size + len(data)
            if size > _BYTES_IN_FLIGHT:
                break
        if not appends:
            return
        outcomes = await asyncio.gather(*(stream.append(*each) for each in appends))
        if "conflict" in outcomes and set(outcomes) <= {"stored", "conflict"}:
            raise Conflict("something else is writing to the ledger; stop the cell's services")
        if set(outcomes) != {"stored"}:
            raise Unavailable(f"NATS did not confirm the records up to {seq}; restore again")


async def _skip(stream: Stream, numbers: int) -> None:
    """A purge sets a new stream's first number. NATS 2.9 then goes on guarding appends by its old
    count, so there each number must have been used."""
    bus, server = stream.bus, stream.bus.nats.connected_server_version
    for done in range(0, numbers if (server.major, server.minor) < (2, 10) else 0, _FILLERS):
        async with jetstream(bus, "the ledger", within_s=30) as js:
            for _ in range(min(_FILLERS, numbers - done) - 1):
                await bus.nats.publish(bus.subjects.ledger)
            await js.publish(bus.subjects.ledger)
    async with jetstream(bus, "the ledger", within_s=30) as js:
        await js.purge_stream(bus.subjects.stream, seq=numbers + 1)


async def _info(bus: Bus) -> api.StreamInfo | None:
    async with jetstream(bus, "the ledger") as js:
        try:
            return await js.stream_info(bus.subjects.stream)
        except nats.js.errors.NotFoundError:
            return None


def _mark(info: api.StreamInfo) -> str:
    return info.config.description or ""
