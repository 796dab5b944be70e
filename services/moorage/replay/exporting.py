"""Writing a live cell's history to an export."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import IO, Protocol, get_args

from msgspec import Struct

from moorage.domain.errors import NotFound
from moorage.ledger.stream import CODE_VERSION
from moorage.messages.checkpoints import CheckpointHeader, PartName, pages_of
from moorage.messages.points import Point, is_beyond
from moorage.messages.records import decode_record
from moorage.messages.reports import CloudInit
from moorage.replay.exports import (
    FORMAT,
    FORMAT_WITH_BASE,
    Base,
    BasePage,
    ExportWriter,
    Header,
    Refused,
    UserData,
)
from moorage.replay.seeking import base_in, headers_of, nearest, require_reached, take
from moorage.replay.source import Source
from moorage.state.cell import Cell
from moorage.state.secrets import digests_in_use, own_copy_name, url_names


class Live(Source, Protocol):
    def stored(self, after: int = 0) -> AsyncIterator[bytes]: ...
    async def user_data(self, digest: str) -> CloudInit: ...


class Exported(Struct, frozen=True):
    ledger: str
    seq: int
    refusals: int
    user_data: int
    """How many batches' user data, and images' URLs, it holds."""
    user_data_left_out: int


async def export(
    live: Live,
    file: IO[bytes],
    *,
    until: Point | None = None,
    with_user_data: bool = False,
    is_archive: bool = False,
) -> Exported:
    """Each record is folded on its way out, so an export that was finished can be read."""
    writer, base = ExportWriter(file), base_in(await headers_of(live))
    format = FORMAT_WITH_BASE if base else FORMAT
    writer.line(Header(format, CODE_VERSION, datetime.now(UTC), is_archive))
    cell = await _write_base(live, writer, base, until) if base else Cell()
    async for data in live.stored(cell.seq):
        record = decode_record(data, cell.seq + 1)
        if is_beyond(record, until):
            break
        take(cell, record)
        writer.record(data)
        if cell.seq == until:
            break
    require_reached(cell, until)
    names, kept, refusals = sorted({*digests_in_use(cell), *url_names(cell)}), 0, 0
    for name in names if with_user_data else ():
        if await _write_secret(live, writer, name):
            kept += 1
        elif own := sorted(map(own_copy_name, cell.instances_seeded_by[name])):
            written = [await _write_secret(live, writer, each) for each in own]
            kept += all(written)
    async for refusal in live.refusals():
        if refusal.saw <= cell.seq:
            writer.line(Refused(refusal))
            refusals += 1
    writer.end(cell.seq, cell.head_id)
    return Exported(cell.ledger, cell.seq, refusals, kept, len(names) - kept)


async def _write_secret(live: Live, writer: ExportWriter, name: str) -> bool:
    try:
        writer.line(UserData(name, await live.user_data(name)))
    except NotFound:  # It was lost, or what needed it has gone since.
        return False
    return True


async def _write_base(
    live: Live, writer: ExportWriter, base: CheckpointHeader, until: Point | None
) -> Cell:
    cell = (await nearest(live, [base], until)).cell
    writer.line(Base(base))
    for name in get_args(PartName):
        for page in pages_of(await live.checkpoint_part(base, name)) if name in base.parts else ():
            writer.line(BasePage(name, page))
    return cell
