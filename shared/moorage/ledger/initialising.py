"""Making a cell's ledger, and raising an older one to this release's format."""

import asyncio
import contextlib
import uuid
from datetime import datetime
from typing import NamedTuple

from moorage.bus.connection import Bus
from moorage.domain.errors import Unavailable
from moorage.domain.ids import RequestId
from moorage.ledger.clock import nats_time
from moorage.ledger.jetstream import jetstream
from moorage.ledger.names import bucket_stream
from moorage.ledger.side_stores.checkpointing import bring_up_to_date
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.stores import TooFewNodes
from moorage.ledger.stream import CODE_VERSION, NoLedger, Stream, check_server
from moorage.messages.events import CellCreated, Event, FormatRaised
from moorage.messages.records import (
    FORMAT,
    Compacted,
    Decision,
    Record,
    decode_record,
    encode_record,
)

_ELECTION_S = 20
# Older services that still run may get their records in first. They stop at the raise.
_RACES = 200


class Initialised(NamedTuple):
    created: bool
    raised_from: int | None
    """The format that the ledger had, if this call raised it."""


async def initialise(bus: Bus, replicas: int | None = None) -> Initialised:
    check_server(bus)
    created = CellCreated(bus.subjects.cell, uuid.uuid4().hex)
    # A cluster that has just started, or whose replicas change, first elects its leaders.
    clock = asyncio.get_running_loop().time
    give_up = clock() + (_ELECTION_S if len(bus.nats.servers) > 1 else 0)
    while True:
        try:
            stream = Stream(bus)
            is_new = await _begin(stream, created, replicas)
            return Initialised(is_new, await _raise_format(stream))
        except (Unavailable, TooFewNodes):
            if clock() >= give_up:
                raise
            await asyncio.sleep(0.5)


def lone_record(event: Event, actor: str, seq: int, previous: str, time: datetime) -> bytes:
    """A record that no service writes, because none can run before it is stored."""
    request_id = RequestId(uuid.uuid4().hex)
    decision = Decision(request_id=request_id, actor=actor, decider=actor, events=(event,))
    return encode_record(
        Record(
            format=FORMAT,
            seq=seq,
            previous=previous,
            time=time,
            code=CODE_VERSION,
            decisions=(decision,),
        )
    )


async def _begin(stream: Stream, created: CellCreated, replicas: int | None) -> bool:
    with contextlib.suppress(NoLedger):
        await stream.head()  # Refuses a cell that is half restored.
    await stream.ensure_exists(replicas)
    first = lone_record(created, "init", 1, "", await nats_time(stream.bus))
    if await stream.append(first, after=0) not in ("stored", "conflict"):
        raise Unavailable("JetStream does not confirm the first record; run `moorage init` again")
    with contextlib.suppress(Compacted):
        return decode_record(await stream.read(1), 1).decisions[0].events == (created,)
    return False


async def _raise_format(stream: Stream) -> int | None:
    # Older services serve meanwhile, and the new ones then need not read the whole ledger.
    await bring_up_to_date(Checkpoints(stream))
    for _ in range(_RACES):
        head = await stream.head()
        last = decode_record(await stream.read(head), head)
        if last.format == FORMAT:
            return None
        time = await nats_time(stream.bus)
        raising = lone_record(FormatRaised(FORMAT), "init", head + 1, last.id, time)
        match await stream.append(raising, after=head):
            case "stored":
                await _drop_old_checkpoints(stream.bus)
                return last.format
            case "unsent" | "unknown":
                raise Unavailable("JetStream does not confirm the raise; run `moorage init` again")
    raise Unavailable("older services keep writing; stop them, and run `moorage init` again")


async def _drop_old_checkpoints(bus: Bus) -> None:
    """Only release 0.1 can read its own. If this fails, they expire within a week."""
    with contextlib.suppress(Unavailable):
        async with jetstream(bus, "checkpoints") as js:
            await js.delete_stream(bucket_stream(bus.subjects.checkpoint_bucket))
