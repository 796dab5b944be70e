"""Serving the cell's past to clients, which never touch JetStream themselves."""

import asyncio
import contextlib

from msgspec import Raw

from moorage.bus.responder import Call
from moorage.domain.times import CellTime
from moorage.ledger.cloud_init import CloudInitStore
from moorage.ledger.pages import read_page
from moorage.messages import operations
from moorage.messages.history import LedgerPage, ReadLedger, ReadUserData
from moorage.messages.reports import CloudInit
from moorage.runtime.service import Service
from moorage.supervisor.checkpoints import serve_checkpoints

_LONGEST_WAIT_S = 2


async def serve_history(service: Service) -> None:
    async def read_user_data(query: ReadUserData, call: Call) -> CloudInit:
        return await CloudInitStore(service.bus).get(query.digest)

    pages = _Pages(service)
    await service.serve(operations.READ_LEDGER, pages.answer)
    await service.serve(operations.READ_WHOLE_LEDGER, pages.answer)
    await service.serve(operations.READ_USER_DATA, read_user_data)
    if service.checkpoints:
        await serve_checkpoints(service, service.checkpoints)
    if refusals := service.refusals:
        await service.serve(
            operations.LIST_REFUSALS, lambda query, call: refusals.page(query.before)
        )


class _Pages:
    def __init__(self, service: Service) -> None:
        self._follower = service.follower
        self._clock = service.clock
        self._grown = asyncio.Event()
        service.follower.listen(lambda record: self._grown.set())

    async def answer(self, query: ReadLedger, call: Call) -> LedgerPage:
        follower = self._follower
        await follower.catch_up()
        if query.wait and follower.cell.seq <= query.after:
            until = min(call.deadline, asyncio.get_running_loop().time() + _LONGEST_WAIT_S)
            self._grown.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._grown.wait()
        head = follower.cell.seq
        records = await read_page(follower.stream, query.after, head)
        time = None if records else CellTime(self._clock.now(), follower.cell.time_settings)
        return LedgerPage(head, tuple(map(Raw, records)), time)
