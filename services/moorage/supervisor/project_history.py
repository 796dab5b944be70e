"""Serving one project's past. Records hold every project's, so members get entries instead."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable

from moorage.bus.responder import Call
from moorage.domain.times import CellTime
from moorage.ledger.pages import read_records
from moorage.messages.codec import encode
from moorage.messages.history import Entry, ProjectHistoryPage, ReadProjectHistory
from moorage.messages.operations import READ_PROJECT_HISTORY
from moorage.messages.paging import PAGE_BYTES
from moorage.runtime.service import Service
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import authorize
from moorage.state.fold import fold
from moorage.state.history.checkpoint_parts import unpack
from moorage.state.history.entries import entries_by_project

_RECORDS_A_PAGE = 2000
_RECORDS_KEPT = 256
_CELLS_KEPT = 2

Told = tuple[int, dict[str, list[Entry]]]
"""A record's number, and its entries by project."""


class ProjectHistory:
    """Only a state knows whose an event is, so this folds the past again, on cells of its own."""

    def __init__(self, service: Service, wait_beyond: Callable[[int, Call], Awaitable[None]]):
        self._service = service
        self._wait_beyond = wait_beyond
        self._reading = asyncio.Lock()
        self._cells: list[Cell] = []
        """Where the last readers stopped, since their next pages start there."""
        self._recent: dict[int, dict[str, list[Entry]]] = {}
        """The newest records' entries, for all who follow."""

    async def answer(self, query: ReadProjectHistory, call: Call) -> ProjectHistoryPage:
        service, cell = self._service, self._service.cell
        await service.follower.catch_up()
        if query.wait:
            await self._wait_beyond(query.after, call)
        base = await service.checkpoints.base() if service.checkpoints else None
        # After the wait, so that a member who was taken out meanwhile gets nothing more.
        authorize(cell, READ_PROJECT_HISTORY, query, call.member)
        project, head, start = cell.project(query.project), cell.seq, base.seq if base else 0
        last = min(max(query.after, project.created - 1, start), head)
        skip, end = query.skip * (last == query.after), min(head, last + _RECORDS_A_PAGE)
        entries: list[Entry] = []
        room = PAGE_BYTES
        async with self._reading, contextlib.aclosing(self._told(last, end)) as records:
            async for seq, by_project in records:
                own = by_project.get(project.name, [])
                if seq == project.created:
                    own = _from_creation(own)
                for entry in own[skip:]:
                    room -= len(encode(entry))
                    if entries and room < 0:
                        break
                    entries.append(entry)
                    skip += 1
                if skip < len(own):
                    break
                last, skip = seq, 0
        return ProjectHistoryPage(
            project=project.name,
            entries=tuple(entries),
            last=last,
            skip=skip,
            head=head,
            first=start + 1,
            time=CellTime(service.clock.now(), cell.time_settings),
        )

    async def _told(self, after: int, end: int) -> AsyncGenerator[Told]:
        while after < end and after + 1 in self._recent:
            after += 1
            yield after, self._recent[after]
        if after == end:
            return
        cell = await self._cell_before(after)
        async for record in read_records(self._service.follower.stream, cell.seq):
            if record.seq <= after:
                fold(cell, record, remembering=False)
            else:
                yield self._keep(record.seq, entries_by_project(cell, record))
            if record.seq == end:
                return
            await asyncio.sleep(0)  # This process also hears the hosts' heartbeats.

    def _keep(self, seq: int, by_project: dict[str, list[Entry]]) -> Told:
        self._recent[seq] = by_project
        if len(self._recent) > _RECORDS_KEPT:
            del self._recent[min(self._recent)]
        return seq, by_project

    async def _cell_before(self, seq: int) -> Cell:
        """The latest state that is not past the record: one at hand, or a checkpoint's."""
        at_hand = (each for each in self._cells if each.seq <= seq)
        cell = max(at_hand, key=lambda each: each.seq, default=None) or Cell()
        if cell.seq < seq and (store := self._service.checkpoints):
            nearer = [each for each in await store.headers() if cell.seq < each.seq <= seq]
            if nearer:
                state = await store.part(nearer[-1], "state")
                cell = await asyncio.to_thread(unpack, nearer[-1], state)
        self._cells = [*(each for each in self._cells if each is not cell), cell][-_CELLS_KEPT:]
        return cell


def _from_creation(entries: list[Entry]) -> list[Entry]:
    """One record may hold the end of a project, and the start of its namesake."""
    return entries[max(at for at, each in enumerate(entries) if each.kind == "project.created") :]
