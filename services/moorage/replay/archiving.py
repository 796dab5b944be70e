"""Compacting a cell: its oldest records go to an archive, and are dropped once that is sure."""

import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from msgspec import Struct

from moorage.client.history import History
from moorage.domain.errors import Conflict, Invalid, NotFound
from moorage.messages.checkpoints import CheckpointHeader, ListedCheckpoint, PartName
from moorage.messages.history import Refusal
from moorage.messages.points import Point
from moorage.messages.records import Record, decode_record
from moorage.messages.reports import CloudInit
from moorage.replay.exporting import export
from moorage.replay.exports import Export, is_archive, open_export
from moorage.replay.replacing import replacing
from moorage.replay.seeking import (
    advance,
    beginning,
    headers_of,
    nearest,
    not_before_start,
    start_in,
)


class Archived(Struct, frozen=True):
    first: int
    """The record with which the cell's history starts now."""
    archived: int
    """How many records this call took out of it."""


async def compact(history: History, before: Point, path: Path) -> Archived:
    """Move the records before a number, or up to a time, to the archive. The last always stays.

    An archive that is there already is continued, so a repeat loses nothing.
    """
    with _locked_folder(path) as folder:
        headers, head = await headers_of(history), await history.head()
        if not isinstance(before, int):
            point = not_before_start(headers, before)
            moment = await advance(history, await nearest(history, headers, point), point)
            before = moment.cell.seq + 1
        elif before > head + 1:
            raise NotFound(f"there is no record {before}: the last is {head}")
        start, last = start_in(headers), min(before, head) - 1
        if last > start:
            await _write(history, path, start, last)
            os.fsync(folder)
            done = await history.compact(last + 1, await _read_back(path, start, last))
            return Archived(done.first, last - start)
        if start:  # An earlier compaction may have been cut short before NATS dropped its records.
            await history.compact(start + 1, headers[0].id)
        return Archived(start + 1, 0)


async def _write(history: History, path: Path, start: int, last: int) -> None:
    if _is_empty(path):
        with replacing(path) as file:
            await export(history, file, until=last, is_archive=True)
        return
    with open_export(path) as old:
        try:
            moment = await beginning(old)
            first = moment.cell.seq
            end = (await advance(old, moment, None)).cell
        except Invalid as error:
            raise _taken(path, error.message) from error
        if not is_archive(path):
            raise _taken(path, "it is an export, which the next export would replace")
        if not first <= start <= end.seq:
            cause = (
                f"it holds records {first + 1} to {end.seq}, and the cell's start at {start + 1}"
            )
            raise _taken(path, cause)
        if end.seq < last:
            if (await anext(history.records(end.seq))).previous != end.head_id:
                raise _taken(path, "it holds another history")
            with replacing(path) as file:
                await export(Continued(old, end.seq, history), file, until=last, is_archive=True)


async def _read_back(path: Path, start: int, last: int) -> str:
    """Check every line of the file, and give the id of its record `last`."""
    with open_export(path) as archive:
        first = (await beginning(archive, remembering=True)).cell.seq
        ids = [record.id async for record in archive.records(first) if record.seq == last]
    if first > start or not ids:
        raise Conflict(f"{path} lacks some of records {start + 1} to {last}; nothing was dropped")
    return ids[0]


def _is_empty(path: Path) -> bool:
    return not path.exists() or not path.stat().st_size


def _taken(path: Path, cause: str) -> Conflict:
    return Conflict(f"{path} exists, and cannot be continued ({cause}); name a new archive")


@contextlib.contextmanager
def _locked_folder(path: Path) -> Iterator[int]:
    """Of two compactions at once, the shorter archive could replace the longer."""
    try:
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise Invalid(f"an archive must be a file that can be read back, and {path} is none")
        folder = os.open(path.resolve().parent, os.O_RDONLY)
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}") from error
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise Conflict(f"another compaction is writing beside {path}; wait for it") from error
        yield folder
    finally:
        os.close(folder)


class Continued:
    """An archive, and then what the cell has beyond its end."""

    def __init__(self, old: Export, end: int, history: History) -> None:
        self._old = old
        self._end = end
        self._history = history

    async def checkpoints(self, about: str | None = None) -> list[ListedCheckpoint]:
        return await self._old.checkpoints(about)

    async def checkpoint_part(self, header: CheckpointHeader, name: PartName) -> bytes:
        return await self._old.checkpoint_part(header, name)

    async def stored(self, after: int = 0) -> AsyncIterator[bytes]:
        for data in self._old.stored(after):
            yield data
        async for data in self._history.stored(max(after, self._end)):
            yield data

    async def records(self, after: int = 0) -> AsyncIterator[Record]:
        async for data in self.stored(after):
            after += 1
            yield decode_record(data, after)

    async def refusals(self) -> AsyncIterator[Refusal]:
        newer = set()
        async for refusal in self._history.refusals():
            newer.add((refusal.time, refusal.request_id))
            yield refusal
        async for refusal in self._old.refusals():
            if (refusal.time, refusal.request_id) not in newer:
                yield refusal

    async def user_data(self, digest: str) -> CloudInit:
        return await self._history.user_data(digest)
