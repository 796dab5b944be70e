"""Assembling control services. Roles that share a process share one copy of the state."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from moorage.bus.connection import Bus
from moorage.bus.responder import Call
from moorage.control.tables import TABLES
from moorage.messages.checkups import Checkup
from moorage.messages.commands import Request
from moorage.messages.operations import CHECKS, Role
from moorage.runtime.checkup import check_up
from moorage.runtime.metrics import WatchedStream, measure_cell, measure_service
from moorage.runtime.service import Service
from moorage.runtime.sharing_metrics import measure_sharing
from moorage.runtime.starting import run_service
from moorage.runtime.vitals import Vitals
from moorage.scheduler import service as scheduler
from moorage.state.deciding.context import DEFAULT_POLICY
from moorage.supervisor import service as supervisor
from moorage.supervisor.fence_agents import FencingSettings
from moorage.supervisor.fence_checks import FenceChecks
from moorage.volume_placer import service as volume_placer


async def start_role(service: Service, role: Role, fencing: FencingSettings | None = None) -> None:
    match role:
        case "scheduler":
            await scheduler.start(service)
        case "volume-placer":
            await volume_placer.start(service)
        case "supervisor":
            await supervisor.start(service, fencing)
        case _:  # It does no I/O beyond its tables.
            await service.run_tables(role, TABLES[role])


async def _check_fencing_too(service: Service, fencing: FencingSettings, vitals: Vitals) -> None:
    checks = FenceChecks(service.cell, fencing)
    service.keep_running(checks.watch())
    vitals.add(checks.measure)

    async def answer(query: Request, call: Call) -> Checkup:
        return replace(await check_up(service, query, call), fence_agents=checks.report())

    await service.serve(CHECKS["supervisor"], answer)


async def serve_roles(
    bus: Bus,
    roles: Sequence[Role],
    ready: Callable[[], None],
    fencing: FencingSettings | None = None,
    policy: str = DEFAULT_POLICY,
    vitals: Vitals | None = None,
) -> None:
    """Serve until cancelled, and then answer the requests that are in progress."""
    started: list[Service] = []
    was_ready = asyncio.Event()
    stream, vitals = WatchedStream(bus), vitals or Vitals()
    vitals.own_obstacle = stream.obstacle

    async def start(service: Service) -> None:
        started[:] = [service]
        vitals.start_afresh()
        if vitals.is_scraped:
            measure_service(vitals, service, stream)
            if "supervisor" in roles:
                measure_cell(vitals, service.cell)
                measure_sharing(vitals, service)
        for role in roles:
            await start_role(service, role, fencing)
            if role == "supervisor":
                await _check_fencing_too(service, fencing or FencingSettings(), vitals)
            else:
                await service.serve(CHECKS[role], partial(check_up, service))
        await bus.flush()
        stream.service = service
        if not was_ready.is_set():
            was_ready.set()
            ready()

    def wait_for(cause: str) -> None:
        stream.service = None
        stream.wait_for(cause)

    serving = asyncio.create_task(run_service(stream, start, policy=policy, waiting=wait_for))
    try:
        await asyncio.shield(serving)
    except asyncio.CancelledError:
        vitals.stopping.set()
        try:
            for service in started:
                await service.responder.finish()
        finally:
            serving.cancel()
            await serving
        raise
