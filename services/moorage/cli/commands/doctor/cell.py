"""Checking a cell, from what its services say that they see."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from moorage.bus.connection import Absent, Bus, connect
from moorage.bus.credentials import Credentials
from moorage.bus.servers import is_loopback
from moorage.cli.commands.doctor.clocks import hearing_clocks, judge_clocks
from moorage.cli.commands.doctor.fencing import judge_fencing
from moorage.cli.commands.doctor.findings import Finding, sampled
from moorage.cli.commands.doctor.nodes import check_nodes
from moorage.cli.render.output import counted
from moorage.domain.errors import Forbidden, MoorageError, Unavailable
from moorage.domain.sizes import MIB
from moorage.messages.checkups import Checkup, Copies, Fleet, Storage
from moorage.messages.commands import Request
from moorage.messages.operations import CHECKS, Role

COMPACT_PAST_BYTES = 256 * MIB
ANSWER_S = 5.0


async def check_cell(
    server: str, cell: str, credentials: Credentials | None, access: Path | None
) -> tuple[list[Finding], bool]:
    """The findings, and whether the cell is unreachable."""
    supervisors: list[Checkup] = []
    try:
        async with connect(server, cell, credentials, name="moorage doctor", patient=False) as bus:
            findings = [*_connection(bus), *await check_nodes(bus, access)]
            subject = bus.subjects.of(CHECKS["supervisor"].verb)
            async with (
                bus.polling(subject, Request(), Checkup, supervisors.append),
                hearing_clocks(bus) as clocks,
            ):
                answers = await asyncio.gather(*(_ask(bus, role) for role in CHECKS))
    except Unavailable as error:
        cause, _, cure = error.message.partition("; ")
        return [Finding("error", "nats", cause, cure or "start NATS")], True
    except Forbidden as error:
        cure = "give --credentials a file that `moorage access add` wrote for this cell"
        return [Finding("error", "credentials", error.message, cure)], False
    if all(isinstance(answer, Forbidden) for answer in answers):
        message = f"{credentials or 'this user of NATS'} may not ask the services"
        cure = "use an operator's or a viewer's credentials; after an upgrade, run `access reload`"
        return [*findings, Finding("unknown", "services", message, cure)], False
    if all(isinstance(answer, Absent) for answer in answers):
        cure = "check --cell; for a new cell, run `moorage init` and `moorage serve all`"
        return [*findings, Finding("error", "services", f"none of cell {cell} runs", cure)], True
    findings += (_service(role, answer) for role, answer in zip(CHECKS, answers, strict=True))
    checkups = [answer for answer in answers if isinstance(answer, Checkup)]
    storage = next((each.storage for each in checkups if each.storage), None)
    fleet = next((each.fleet for each in checkups if each.fleet), None)
    findings += _storage(storage) if storage else _untold("replicas", "ledger")
    findings += _fleet(fleet) if fleet else _untold("hosts", "gpus", "instances", "operations")
    findings += judge_fencing([each.fence_agents for each in supervisors if each.fence_agents])
    findings += judge_clocks(clocks)
    return findings, not checkups


def _connection(bus: Bus) -> Iterator[Finding]:
    url = bus.nats.connected_url
    where = url.netloc.rpartition("@")[2] if url else "NATS"
    yield Finding("ok", "nats", f"{where} answers")
    if bus.credentials:
        yield Finding("ok", "credentials", f"NATS admits {bus.credentials}")
    elif bus.server_info.get("auth_required"):
        yield Finding("ok", "credentials", "NATS admits the user in its URL")
    elif is_loopback(f"nats://{bus.server_info['host']}") or bus.server_info["host"] == "::1":
        yield Finding("ok", "credentials", "none are asked for, but NATS listens only on loopback")
    else:
        message = "whoever reaches NATS can do anything in this cell"
        yield Finding("warning", "credentials", message, "secure it with `moorage access init`")


async def _ask(bus: Bus, role: Role) -> Checkup | MoorageError:
    try:
        return await bus.request(bus.subjects.of(CHECKS[role].verb), Request(), Checkup, ANSWER_S)
    except MoorageError as error:
        return error


def _service(role: Role, answer: Checkup | MoorageError) -> Finding:
    match answer:
        case Checkup(problem=""):
            return Finding("ok", role, f"answers; release {answer.version}")
        case Checkup():
            return Finding("error", role, answer.problem, "read the logs of the NATS nodes")
        case Absent():
            return Finding("error", role, "none runs", f"run `moorage serve {role}`")
    return Finding("error", role, answer.message, "read its log, and restart it if it hangs")


def _untold(*checks: str) -> Iterator[Finding]:
    for check in checks:
        yield Finding("unknown", check, "no service can tell", "cure the errors above first")


def _storage(storage: Storage) -> Iterator[Finding]:
    yield from map(judge_copies, storage.copies)
    if storage.hazards:
        yield Finding(
            "error",
            "ledger",
            f"its stream can lose records: {'; '.join(storage.hazards)}",
            "keep a `moorage ledger export`, and undo that with `nats stream edit`",
        )
    else:
        yield Finding("ok", "ledger", "its stream denies purge and delete, and never expires")
    yield _compaction(storage.ledger_bytes)


def _compaction(ledger_bytes: int) -> Finding:
    holds = f"the ledger holds {ledger_bytes / MIB:,.1f} MiB"
    if ledger_bytes < COMPACT_PAST_BYTES:
        return Finding("ok", "compaction", f"not due: {holds}")
    cure = "run `moorage ledger compact --before 30d --archive FILE`, and do so from a timer"
    return Finding("warning", "compaction", f"it is due: {holds}", cure)


def judge_copies(copies: Copies) -> Finding:
    has = f"{copies.of} has {counted(copies.replicas, 'replica')}"
    if copies.clustered and copies.leader is None:
        return Finding("error", "replicas", f"{has}, and no leader", "start most of their nodes")
    if copies.behind:
        message = f"{has}; not current on {', '.join(copies.behind)}"
        return Finding("warning", "replicas", message, "start NATS there, and stop no other node")
    if copies.clustered and copies.replicas < 3:
        message = f"{has} in a cluster, so the loss of one node can stop the cell"
        return Finding("warning", "replicas", message, "run `moorage init --replicas 3`")
    return Finding(
        "ok", "replicas", f"{has}, {'all current' if copies.clustered else 'on one node'}"
    )


def _fleet(fleet: Fleet) -> Iterator[Finding]:
    if fleet.paused:
        message = "the cell is paused: its ledger was restored, or has lost records"
        yield Finding("error", "restore", message, "run `moorage ledger resume`")
    cure = "start a suspect host's agent, or if the host is dead, run `moorage host fence`"
    yield from sampled("warning", "hosts", fleet.not_ready, "not ready", cure)
    cure = "run `moorage doctor --host` there"
    yield from sampled("warning", "hosts", fleet.impaired, "can start nothing", cure)
    if not fleet.hosts:
        yield Finding("warning", "hosts", "there are none", "run `moorage access invite HOST`")
    elif not (fleet.not_ready.count or fleet.impaired.count):
        yield Finding("ok", "hosts", f"{counted(fleet.hosts, 'host')} ready")
    cure = "stop the other machine's agent, or if it replaces the host, run `moorage host rebind`"
    yield from sampled("error", "machines", fleet.disputed, "disputed", cure)
    cure = "put the hardware back, or move, resize or delete what `moorage host show` names"
    yield from sampled("error", "hardware", fleet.mismatched, "changed", cure)
    if fleet.hosts and not fleet.mismatched.count:
        yield Finding("ok", "hardware", "the ready hosts have all that their claims were given")
    cure = "run `moorage doctor --host` there; `moorage instance move` takes a guest elsewhere"
    yield from sampled("error", "gpus", fleet.unhealthy_cards, "unhealthy", cure)
    if not fleet.unhealthy_cards.count:
        yield Finding("ok", "gpus", "no card of a ready host has a problem")
    cure = "bring cards back, release instances, or lower a share with `moorage project update`"
    yield from sampled("warning", "shares", fleet.shares_not_honoured, "at risk", cure)
    if fleet.shares and not fleet.shares_not_honoured.count:
        yield Finding("ok", "shares", "each can be honoured")
    cure = "end the cause, and run `moorage instance start`; or delete the instance"
    yield from sampled("warning", "instances", fleet.failed, "failed", cure)
    cure = "free space in a pool that is full; `moorage instance show` has the cure for any other"
    yield from sampled("warning", "instances", fleet.paused_guests, "paused", cure)
    if not (fleet.failed.count or fleet.paused_guests.count):
        yield Finding("ok", "instances", "none has failed or is paused")
    cure = "look at libvirtd and the storage on that host; `instance stop --force` ends a guest"
    yield from sampled("error", "operations", fleet.stuck, "stuck", cure)
    cure = "the agent keeps trying; end what keeps the host busy"
    yield from sampled("warning", "operations", fleet.busy, "not accepted", cure)
    if not (fleet.stuck.count or fleet.busy.count):
        yield Finding("ok", "operations", "none is held up")
