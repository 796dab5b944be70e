"""Serving usage. Members may read no records, so it is added up here."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from moorage.bus.responder import Call
from moorage.domain.errors import Busy
from moorage.domain.times import CellTime
from moorage.ledger.pages import read_records
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.side_stores.readings import Readings
from moorage.messages.paging import page_of
from moorage.messages.records import Record
from moorage.messages.usage import ListUsage, UsageRow
from moorage.messages.views import Page
from moorage.runtime.service import Service
from moorage.state.deciding.authorization import require_member
from moorage.state.sharing.usage import Period, usage_rows

_MOST_SUMS = 8

_Sum = asyncio.Future[Period | Exception]


class Usage:
    """One sum at a time. It may outlast its request, whose repeat then waits for the same one."""

    def __init__(self, service: Service, checkpoints: Checkpoints) -> None:
        self._service = service
        self._checkpoints = checkpoints
        self._readings = Readings(self._records, checkpoints.part)
        self._adding = asyncio.Lock()
        self._sums: dict[tuple[str, ListUsage], _Sum] = {}

    async def answer(self, query: ListUsage, call: Call) -> Page[UsageRow]:
        cell = self._service.cell
        if query.project:
            require_member(cell, call.member, query.project)
        period = await self._period(query, call)
        # After the wait, so that a member who was taken out meanwhile gets nothing.
        rows = usage_rows(cell, period, query, call.member)
        return page_of(rows, lambda row: row.name, lambda row: row, after=query.after, seq=cell.seq)

    async def _period(self, query: ListUsage, call: Call) -> Period:
        key = call.request_id, query
        if key not in self._sums:
            if len(self._sums) >= _MOST_SUMS:
                self._sums = {key: each for key, each in self._sums.items() if not each.done()}
            if len(self._sums) >= _MOST_SUMS:
                raise Busy("usage is being added up for others")
            self._sums[key] = asyncio.get_running_loop().create_future()
            self._service.keep_running(self._add_up(query, self._sums[key]))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(call.deadline):
                outcome = await asyncio.shield(self._sums[key])
                self._sums.pop(key, None)
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        raise Busy("usage is being added up from the ledger")

    async def _add_up(self, query: ListUsage, result: _Sum) -> None:
        service = self._service
        try:
            async with self._adding:
                await service.follower.catch_up()
                time = CellTime(service.clock.now(), service.cell.time_settings)
                headers = await self._checkpoints.headers()
                result.set_result(await self._readings.period(headers, query, time, is_live=True))
        except Exception as error:  # It is the caller's, and must not end the service.
            result.set_result(error)

    async def _records(self, after: int) -> AsyncIterator[Record]:
        async for record in read_records(self._service.follower.stream, after):
            yield record
            await asyncio.sleep(0)  # This process also hears the hosts' heartbeats.
