"""A backup that is about to be replaced may be all that is left of a lost store."""

from datetime import datetime
from pathlib import Path

from moorage.domain.errors import Invalid
from moorage.replay.exports import header_of, open_export
from moorage.replay.seeking import headers_of, start_in
from moorage.replay.source import Source


async def place_to_keep(path: Path, live: Source, last: int) -> Path | None:
    """Where an export is to be set aside, if the cell's records up to `last` do not continue it."""
    if (header := header_of(path)) is None or await _is_covered(path, live, last):
        return None
    return _dated(path, header.time)


async def _is_covered(path: Path, live: Source, last: int) -> bool:
    try:
        with open_export(path) as export:
            end = export.end()
    except Invalid:  # The start of a damaged export can still be restored.
        return False
    if not start_in(await headers_of(live)) < end.seq <= last:
        return False
    # A record's id stands for all before it.
    return (await anext(live.records(end.seq - 1))).id == end.id


def _dated(path: Path, time: datetime) -> Path:
    file = path.resolve()
    return file.with_stem(f"{file.stem}.{time:%Y-%m-%dT%H%M%S.%f}")
