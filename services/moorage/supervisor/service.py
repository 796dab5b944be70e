"""The supervisor's I/O beyond its tables: heartbeats, reports, fence agents and history."""

from functools import partial

from msgspec.structs import replace

from moorage.bus.responder import Call
from moorage.ledger.side_stores.revocations import newest_revocations
from moorage.messages.history import Resume, Resumption
from moorage.messages.operations import FENCE_HOST, OPEN_CONSOLE, READ_CONSOLE, RESUME, SHOW_LOAD
from moorage.messages.reports import FetchRevocations, Report, Revocations
from moorage.runtime.service import Service
from moorage.supervisor import table
from moorage.supervisor.agents import Agents
from moorage.supervisor.cloud_init import serve_cloud_init
from moorage.supervisor.consoles import Consoles
from moorage.supervisor.decisions import resuming
from moorage.supervisor.fence_agents import FencingSettings
from moorage.supervisor.fencer import Fencer
from moorage.supervisor.history import serve_history
from moorage.supervisor.image_urls import serve_image_urls
from moorage.supervisor.liveness import Liveness
from moorage.supervisor.roll_call import RollCall


async def start(service: Service, fencing: FencingSettings | None = None) -> None:
    liveness = Liveness(service)
    roll_call = RollCall(service, liveness.heartbeats)
    agents = Agents(service, liveness, roll_call)
    fencer = Fencer(service, liveness, fencing or FencingSettings())
    service.keep_running(liveness.watch())
    service.keep_running(fencer.watch())
    service.keep_running(agents.send_hints())

    responder, from_host = service.responder, service.bus.subjects.from_host
    await responder.hear(from_host("*", "beat"), agents.hear_beat)
    service.keep_running(roll_call.call())
    await responder.answer(from_host("*", "report"), Report, agents.answer_report, "supervisor")
    await serve_cloud_init(service)
    await serve_image_urls(service)
    revocations = from_host("*", "revocations")
    await responder.answer(revocations, FetchRevocations, partial(_revoked, service), "supervisor")
    await service.serve(READ_CONSOLE, agents.read_console)
    await service.serve(SHOW_LOAD, agents.show_load)
    consoles = Consoles(service)
    await consoles.serve()
    await serve_history(service)
    await service.run_tables(
        "supervisor",
        table,
        {FENCE_HOST: fencer.answer, OPEN_CONSOLE: consoles.open, RESUME: partial(_resume, service)},
    )


async def _revoked(service: Service, request: FetchRevocations, call: Call) -> Revocations:
    return Revocations(await newest_revocations(service.bus))


async def _resume(service: Service, command: Resume, call: Call) -> Resumption:
    """Agents change nothing until the last record, so this may be cut short and run again."""
    await service.follower.catch_up()
    cell, context = service.cell, service.context_of(call)
    planned = Resumption(seq=cell.seq, hosts=len(cell.hosts))
    if cell.is_paused:
        planned = resuming.preview(cell, command, context)
        resuming.refuse(planned.obstacles)
        for steps in resuming.merge_steps(cell):
            await service.record(table.RESTORE_MERGE.propose(steps, service.context("supervisor")))
    seq, _ = await service.obey(RESUME, command, context, call.deadline)
    return replace(planned, seq=seq)
