"""Serving the cell's past to clients, which never touch JetStream themselves."""

import asyncio
import contextlib

from msgspec import Raw

from moorage.bus.responder import Call
from moorage.domain.times import CellTime
from moorage.ledger.pages import read_page
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages import operations
from moorage.messages.history import LedgerPage, ListRefusals, ReadLedger, ReadUserData, RefusalPage
from moorage.messages.reports import CloudInit
from moorage.runtime.service import Service
from moorage.state.deciding.authorization import sees_refusal
from moorage.supervisor.checkpoints import serve_checkpoints
from moorage.supervisor.project_history import ProjectHistory
from moorage.supervisor.usage import Usage

_LONGEST_WAIT_S = 2


async def serve_history(service: Service) -> None:
    async def read_user_data(query: ReadUserData, call: Call) -> CloudInit:
        return await CloudInitStore(service.bus).get(query.digest)

    pages = _Pages(service)
    await service.serve(operations.READ_LEDGER, pages.answer)
    await service.serve(operations.READ_WHOLE_LEDGER, pages.answer)
    await service.serve(
        operations.READ_PROJECT_HISTORY, ProjectHistory(service, pages.wait_beyond).answer
    )
    await service.serve(operations.READ_USER_DATA, read_user_data)
    if service.checkpoints:
        await serve_checkpoints(service, service.checkpoints)
        await service.serve(operations.LIST_USAGE, Usage(service, service.checkpoints).answer)
    if refusals := service.refusals:

        async def list_refusals(query: ListRefusals, call: Call) -> RefusalPage:
            page = await refusals.page(query.before)
            seen = (each for each in page.items if sees_refusal(service.cell, call.member, each))
            return RefusalPage(tuple(seen), page.next)

        await service.serve(operations.LIST_REFUSALS, list_refusals)


class _Pages:
    def __init__(self, service: Service) -> None:
        self._follower = service.follower
        self._clock = service.clock
        self._grown = asyncio.Event()
        service.follower.listen(lambda record: self._grown.set())

    async def answer(self, query: ReadLedger, call: Call) -> LedgerPage:
        follower = self._follower
        await follower.catch_up()
        if query.wait:
            await self.wait_beyond(query.after, call)
        head = follower.cell.seq
        if query.after + 1 == head and follower.last_stored:  # As for a client that follows.
            records = [follower.last_stored]
        else:
            records = await read_page(follower.stream, query.after, head)
        time = None if records else CellTime(self._clock.now(), follower.cell.time_settings)
        return LedgerPage(head, tuple(map(Raw, records)), time)

    async def wait_beyond(self, seq: int, call: Call) -> None:
        """Wait a moment for a later record, unless there is one."""
        if self._follower.cell.seq <= seq:
            until = min(call.deadline, asyncio.get_running_loop().time() + _LONGEST_WAIT_S)
            self._grown.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._grown.wait()
