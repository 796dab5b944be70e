"""Reading a cell's ledger, as `Client.history`."""

import asyncio
from collections.abc import AsyncIterator

from msgspec.structs import replace

from moorage.bus.connection import Bus
from moorage.client.waiting import Patience, ask
from moorage.domain.errors import Conflict, Forbidden, Unavailable
from moorage.domain.times import CellTime
from moorage.messages import history, operations
from moorage.messages.checkpoints import (
    CheckpointHeader,
    Compaction,
    CompactLedger,
    ListCheckpoints,
    ListedCheckpoint,
    PartName,
    ReadCheckpoint,
)
from moorage.messages.history import LedgerPage, ProjectHistoryPage, Refusal
from moorage.messages.records import Record, decode_record, is_masked_record
from moorage.messages.reports import CloudInit

_RETRY_S = 1
_BEYOND_ALL = 2**63 - 1


class History:
    """Nothing here changes the cell, but `compact`."""

    def __init__(self, bus: Bus, patience: Patience, project: str | None = None) -> None:
        self._bus = bus
        self._patience = patience
        self.project = project

    @property
    def is_for_member(self) -> bool:
        """A member may use only `of_project`, `end_of_project` and `refusals`."""
        return self._bus.subjects.as_member

    async def head(self) -> int:
        """The number of the ledger's last record."""
        return (await self._page(_BEYOND_ALL, wait=False)).head

    async def time(self) -> CellTime:
        """The cell's time, which is NATS's, whatever this machine's clock says."""
        if time := (await self._page(_BEYOND_ALL, wait=False)).time:
            return time
        raise Conflict("a supervisor of 0.1.0 cannot tell the time; give a record's number")

    async def records(self, after: int = 0, *, follow: bool = False) -> AsyncIterator[Record]:
        """The records beyond `after`, up to the head as it is now; with `follow`, for ever.

        Once it has begun, following outlasts any outage of the cell. A record that is compacted
        raises `NotFound`, whose `detail["first"]` is the first that is left.
        """
        async for data in self._read(after, follow=follow, whole=False):
            after += 1
            yield decode_record(data, after, may_be_masked=True)

    def stored(self, after: int = 0, *, follow: bool = False) -> AsyncIterator[bytes]:
        """Like `records`, as the bytes that the ledger holds. Where release 0.1 stored a URL's
        query, which `records` masks, this is for operators only."""
        return self._read(after, follow=follow, whole=True)

    async def _read(self, after: int, *, follow: bool, whole: bool) -> AsyncIterator[bytes]:
        page = await self._page(after, wait=False)
        end = page.head
        while True:
            if whole and any(is_masked_record(bytes(raw)) for raw in page.records):
                page = await self._whole_page(after)
            for raw in page.records if follow else page.records[: end - after]:
                yield bytes(raw)
            after += len(page.records)
            if not follow and after >= end:
                return
            head = page.head
            page = await (self._next_page(after) if follow else self._page(after, wait=True))
            if page.head < head:
                raise Conflict("the ledger was replaced by a shorter one; start reading again")

    async def of_project(
        self, project: str | None = None, after: int = 0, *, follow: bool = False
    ) -> AsyncIterator[ProjectHistoryPage]:
        """What happened to a project's instances and volumes beyond record `after`.

        Members may read this, and no records. Following ends in `Forbidden` once they are out.
        """
        page = await self._project_page(project, after, wait=False)
        end = page.head
        yield page
        while follow or page.last < end:
            try:
                page = await self._project_page(page.project, page.last, wait=True)
            except Unavailable:
                if not follow:
                    raise
                await asyncio.sleep(_RETRY_S)
            else:
                yield page

    async def end_of_project(self, project: str | None = None) -> ProjectHistoryPage:
        """A page with no entries, which tells the project, the ledger's head and the time."""
        return await self._project_page(project, _BEYOND_ALL, wait=False)

    async def refusals(self) -> AsyncIterator[Refusal]:
        """The refused commands that the cell still remembers, newest first."""
        before = None
        while True:
            query = history.ListRefusals(before=before)
            page = await ask(self._bus, operations.LIST_REFUSALS, query, self._patience)
            for refusal in page.items:
                yield refusal
            if (before := page.next) is None:
                return

    async def checkpoints(self, about: str | None = None) -> list[ListedCheckpoint]:
        """Oldest first. If the first is a base, history starts after it."""
        found: list[ListedCheckpoint] = []
        after: int | None = 0
        while after is not None:
            query = ListCheckpoints(about=about, after=after)
            page = await ask(self._bus, operations.LIST_CHECKPOINTS, query, self._patience)
            found, after = [*found, *page.items], page.next
        return found

    async def checkpoint_part(self, header: CheckpointHeader, name: PartName) -> bytes:
        part, pages = header.parts[name], []
        read = (
            operations.READ_WHOLE_CHECKPOINT
            if name == "whole-state"
            else operations.READ_CHECKPOINT
        )
        for number in range(part.pages):
            query = ReadCheckpoint(key=header.key, part=name, digest=part.digest, page=number)
            pages.append((await ask(self._bus, read, query, self._patience)).data)
        return header.joined(name, pages)

    async def compact(self, before: int, archived_id: str) -> Compaction:
        """Drop the records before a number. You vouch that you have archived them, by giving the
        id of the last; `moorage.replay.archiving.compact` writes the archive and then calls this.
        """
        request = CompactLedger(before=before, archived_id=archived_id)
        return await ask(self._bus, operations.COMPACT_LEDGER, request, self._patience)

    async def user_data(self, digest: str) -> CloudInit:
        """The user data and keys that a record names by their digest."""
        query = history.ReadUserData(digest=digest)
        return await ask(self._bus, operations.READ_USER_DATA, query, self._patience)

    async def _page(self, after: int, *, wait: bool) -> LedgerPage:
        query = history.ReadLedger(after=after, wait=wait)
        return await ask(self._bus, operations.READ_LEDGER, query, self._patience)

    async def _project_page(
        self, project: str | None, after: int, *, wait: bool
    ) -> ProjectHistoryPage:
        """One that ends with a whole record, however many messages that takes."""
        query = history.ReadProjectHistory(project=project or self.project, after=after, wait=wait)
        entries: tuple[history.Entry, ...] = ()
        while True:
            page = await ask(self._bus, operations.READ_PROJECT_HISTORY, query, self._patience)
            entries += page.entries
            if not page.skip:
                return replace(page, entries=entries)
            query = replace(query, project=page.project, after=page.last, skip=page.skip)

    async def _whole_page(self, after: int) -> LedgerPage:
        query = history.ReadLedger(after=after)
        try:
            return await ask(self._bus, operations.READ_WHOLE_LEDGER, query, self._patience)
        except Forbidden as error:
            raise Forbidden(
                "this ledger holds the query of an image's URL, as 0.1.0 stored it, so only an "
                "operator may export it"
            ) from error

    async def _next_page(self, after: int) -> LedgerPage:
        while True:
            try:
                return await self._page(after, wait=True)
            except Unavailable:
                await asyncio.sleep(_RETRY_S)
