"""Making a cell from an export."""

import contextlib
import uuid
from itertools import chain, islice
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from moorage.bus.connection import Bus
from moorage.domain.errors import Failed, Invalid
from moorage.ledger.clock import nats_time
from moorage.ledger.initialising import lone_record
from moorage.ledger.refill import append_all, refilling, require_empty
from moorage.ledger.side_stores.checkpointing import Checkpointer
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.ledger.side_stores.refusals import Refusals
from moorage.messages.checkpoints import CheckpointHeader, PartName
from moorage.messages.events import CellRestored
from moorage.messages.history import Refusal
from moorage.messages.points import Point
from moorage.messages.records import decode_record
from moorage.replay.exports import Export, UserData
from moorage.replay.seeking import (
    advance,
    base_in,
    beginning,
    headers_of,
    nearest,
    require_reached,
    start_in,
    take,
)
from moorage.state.history.checkpoint_parts import Packed, key_of
from moorage.state.secrets import images_lacking, instances_lacking


class Restored(Struct, frozen=True):
    ledger: str
    """Its new id."""
    seq: int
    """The last record that came from the export."""
    without_user_data: tuple[str, ...]
    """The instances whose user data and keys the export lacks."""
    without_urls: tuple[str, ...]
    """The images whose URLs' queries or logins the export lacks."""


async def restore(
    bus: Bus, export: Export, *, until: Point | None = None, replicas: int | None = None
) -> Restored:
    """The export is checked before the cell is touched. The cell ends up paused."""
    await require_empty(bus)
    headers = await headers_of(export)
    cell = (await advance(export, await nearest(export, headers, until), until)).cell
    require_reached(cell, until)
    start, seq, last_id = start_in(headers), cell.seq, cell.head_id
    user_data: list[UserData] = []
    refusals: list[Refusal] = []
    # To stop short of a damaged record is a reason to name a point.
    with contextlib.suppress(Invalid) if until is not None else contextlib.nullcontext():
        user_data = list(export.user_data())
        refusals = [each async for each in export.refusals() if each.saw <= seq]
    async with refilling(bus, replicas, after=start) as stream:
        restored = CellRestored(uuid.uuid4().hex)
        last = lone_record(restored, "restore", seq + 1, last_id, await nats_time(bus))
        take(cell, decode_record(last, seq + 1))
        checkpoints = Checkpoints(stream)
        if base := base_in(headers):
            await checkpoints.save(await _packed(export, base))
        checkpointer = Checkpointer(checkpoints, await beginning(export, remembering=True))
        await append_all(stream, chain(islice(export.stored(start), seq - start), [last]), start)
        if seq > start and decode_record(await stream.read(seq), seq).id != last_id:
            raise Failed(f"{export.name} changed while it was being restored")
        for number, data in enumerate(islice(export.stored(start), seq - start), start + 1):
            await checkpointer.take(decode_record(data, number))
        stored = {await CloudInitStore(bus).put(line.content, line.digest) for line in user_data}
        for refusal in reversed(refusals):
            await Refusals(bus).note(refusal)
    return Restored(cell.ledger, seq, instances_lacking(cell, stored), images_lacking(cell, stored))


async def _packed(export: Export, base: CheckpointHeader) -> Packed:
    names = (name for name in get_args(PartName) if name in base.parts)
    parts = {name: await export.checkpoint_part(base, name) for name in names}
    return Packed(replace(base, key=key_of(base.seq, base.id, is_base=True)), parts)
