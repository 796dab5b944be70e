"""Starting a control service from the ledger, and starting it again when its state is of no use."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial

import structlog

from moorage.bus.responder import responding
from moorage.bus.tasks import cancellable, first_error
from moorage.domain.errors import Busy, OutcomeUnknown, Unavailable
from moorage.domain.restores import HistoryPoint
from moorage.ledger.clock import Clock, nats_time
from moorage.ledger.follower import FellBehind, Follower, WentBack
from moorage.ledger.points import holds
from moorage.ledger.side_stores.checkpointing import Checkpointer
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.side_stores.refusals import Refusals
from moorage.ledger.stream import NoLedger, Stream, check_server
from moorage.ledger.writer import Writer
from moorage.messages.records import FORMAT, Compacted
from moorage.runtime.service import Service
from moorage.state.deciding.context import DEFAULT_POLICY
from moorage.state.deciding.rollbacks import ROLLBACKS, Witness
from moorage.state.fold import fold
from moorage.state.history.moments import Moment

_RETRY_S = 1

log = structlog.get_logger()


async def run_service(
    stream: Stream,
    start: Callable[[Service], Awaitable[None]],
    now: Callable[[], datetime] | None = None,
    *,
    policy: str = DEFAULT_POLICY,
    waiting: Callable[[str], None] = lambda cause: None,
    ledger_only: bool = False,
) -> None:
    """Wait for the ledger, read it, let `start` say what is served, and serve it until cancelled.

    With `ledger_only` it does without what lies beside the ledger: checkpoints and refusals.
    `now` stands in for NATS's clock. If the records that it needs are compacted, or those that it
    has read are lost, it starts again, and calls `start` again.
    """

    async def ask_the_time() -> datetime:
        return now() if now else await nats_time(stream.bus)

    async def serve(tasks: asyncio.TaskGroup, moment: Moment) -> None:
        follower = Follower(stream, moment.cell)
        if checkpoints:
            checkpointer = Checkpointer(checkpoints, moment)
            follower.folding = checkpointer.fold
            tasks.create_task(checkpointer.keep_storing())
        tasks.create_task(follower.run())
        await _patiently(follower.catch_up)
        if not follower.cell.seq:
            raise NoLedger("the ledger was replaced while this service started; start it again")
        await _wait_for_format(follower, waiting)
        clock = Clock(follower, ask_the_time)
        await _patiently(clock.set)
        tasks.create_task(clock.run())
        writer = Writer(follower, clock.now)
        tasks.create_task(writer.run())
        async with responding(stream.bus) as responder:
            service = Service(
                follower, clock, writer, responder, tasks, refusals, checkpoints, policy
            )
            # The store may have gone back since, to before the compaction and what was read.
            lost.extend(point for point in behind if follower.cell.last_cut <= point.seq)
            behind.clear()
            while lost:
                await _patiently(partial(_pause_if_lost, service, lost[0]))
                del lost[0]
            await start(service)
            if not service.makes_checkpoints:
                follower.folding = fold
            await asyncio.Future()

    refusals = None if ledger_only else Refusals(stream.bus)
    checkpoints = None if ledger_only else Checkpoints(stream)
    lost: list[HistoryPoint] = []  # Records that it had read, and that the store may have lost.
    behind: list[HistoryPoint] = []  # The same, but a compaction may explain these.
    check_server(stream.bus)
    while True:
        await _patiently(lambda: _require_records(stream))
        try:
            with cancellable():  # A task group drops a cancellation that comes with an error.
                async with first_error(), asyncio.TaskGroup() as tasks:
                    await serve(tasks, await checkpoints.newest() if checkpoints else Moment())
        except (FellBehind, Compacted) as error:
            log.warning("starting again from a checkpoint", cause=error.message)
            waiting("it is behind a compaction, and needs a checkpoint")
            if isinstance(error, FellBehind) and error.point.seq:
                behind.append(error.point)
            await asyncio.sleep(_RETRY_S)
        except WentBack as error:
            log.warning("starting again from what the store holds", cause=error.message)
            waiting(error.message)
            lost.append(error.point)


async def _pause_if_lost(service: Service, point: HistoryPoint) -> None:
    if await holds(service.follower, point) is False:
        await service.record(ROLLBACKS.propose(Witness(point), service.context("service")))


async def _wait_for_format(follower: Follower, waiting: Callable[[str], None]) -> None:
    """A release writes only its own format. It follows meanwhile, so that it can serve at once."""
    if follower.cell.format == FORMAT:
        return
    cause = (
        f"the ledger has format {follower.cell.format}, and this release writes format {FORMAT}; "
        "run `moorage init` of this release to raise it"
    )
    log.warning("waiting for the ledger", cause=cause)
    waiting(cause)
    grown = asyncio.Event()
    follower.listen(lambda record: grown.set())
    while follower.cell.format < FORMAT:
        grown.clear()
        await grown.wait()


async def _require_records(stream: Stream) -> None:
    if not await stream.head():
        raise NoLedger("the ledger is empty; run `moorage init` first")


async def _patiently(call: Callable[[], Awaitable[object]]) -> None:
    cause = None
    while True:
        try:
            await call()
            return
        except (Unavailable, Busy, OutcomeUnknown) as error:
            if error.message != cause:
                cause = error.message
                log.warning("waiting for the ledger", cause=cause)
            await asyncio.sleep(_RETRY_S)
