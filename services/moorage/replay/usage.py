"""Usage from an export or an archive, which ends with its last record."""

from moorage.ledger.side_stores.readings import Readings
from moorage.messages.usage import ListUsage, UsageRow
from moorage.replay.exports import Export
from moorage.replay.seeking import advance, beginning, headers_of
from moorage.state.sharing.usage import usage_rows


async def usage_in(export: Export, query: ListUsage) -> list[UsageRow]:
    # First, since this names a record that cannot be folded.
    cell = (await advance(export, await beginning(export), None)).cell
    readings, headers = Readings(export.records, export.checkpoint_part), await headers_of(export)
    period = await readings.period(headers, query, await export.time(), is_live=False)
    return usage_rows(cell, period, query, None)
