"""Serving checkpoints to clients, and compacting the ledger for them."""

import asyncio
import contextlib

import structlog

from moorage.bus.responder import DEFAULT_TIMEOUT_S, Call
from moorage.domain.errors import Busy, Forbidden
from moorage.ledger.compaction import Compactor
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.messages import operations
from moorage.messages.checkpoints import (
    CheckpointList,
    CheckpointPage,
    Compaction,
    CompactLedger,
    ListCheckpoints,
    ReadCheckpoint,
)
from moorage.messages.events import Event
from moorage.runtime.service import Service
from moorage.state.deciding.proposal import Proposal

_MOST_ON_A_PAGE = 512

log = structlog.get_logger()


async def serve_checkpoints(service: Service, checkpoints: Checkpoints) -> None:
    async def list_them(query: ListCheckpoints, call: Call) -> CheckpointList:
        headers = [each for each in await checkpoints.headers() if each.seq > query.after]
        page = await checkpoints.listed(headers[:_MOST_ON_A_PAGE], query.about)
        return CheckpointList(tuple(page), page[-1].header.seq if headers[len(page) :] else None)

    async def read(query: ReadCheckpoint, call: Call) -> CheckpointPage:
        return CheckpointPage(
            await checkpoints.page(query.key, query.part, query.digest, query.page)
        )

    async def read_masked(query: ReadCheckpoint, call: Call) -> CheckpointPage:
        if query.part == "whole-state":
            raise Forbidden(f"that part holds secrets; use {operations.READ_WHOLE_CHECKPOINT.verb}")
        return await read(query, call)

    service.makes_checkpoints = True
    await service.serve(operations.LIST_CHECKPOINTS, list_them)
    await service.serve(operations.READ_CHECKPOINT, read_masked)
    await service.serve(operations.READ_WHOLE_CHECKPOINT, read)
    await service.serve(operations.COMPACT_LEDGER, _Compactions(service).answer)


class _Compactions:
    """One at a time. It may outlast the request, whose repeat then waits for the same one."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._compactor = Compactor(service.follower, self._commit)
        self._last: tuple[CompactLedger, asyncio.Future[Compaction | Exception]] | None = None

    async def answer(self, request: CompactLedger, call: Call) -> Compaction:
        if self._last is None or (self._last[1].done() and self._last[0] != request):
            self._last = request, asyncio.get_running_loop().create_future()
            self._service.keep_running(self._compact(request, call, self._last[1]))
        running, result = self._last
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(call.deadline):
                outcome = await asyncio.shield(result)
                if running == request:
                    self._last = None
                    if isinstance(outcome, Exception):
                        raise outcome
                    return outcome
        raise Busy(f"the records before {running.before} are being compacted")

    async def _compact(
        self, request: CompactLedger, call: Call, result: asyncio.Future[Compaction | Exception]
    ) -> None:
        try:
            done = await self._compactor.compact(request, self._service.context_of(call))
        except Exception as error:  # It is the caller's, and must not end the service.
            result.set_result(error)
        else:
            log.info("compacted the ledger", first=done.first)
            result.set_result(done)

    async def _commit(self, proposal: Proposal) -> tuple[int, tuple[Event, ...]]:
        deadline = asyncio.get_running_loop().time() + DEFAULT_TIMEOUT_S
        return await self._service.writer.commit(proposal, deadline)
