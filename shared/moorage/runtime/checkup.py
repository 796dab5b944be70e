"""A service's answer to `moorage doctor`. It answers even when JetStream does not."""

import asyncio
import socket
from collections.abc import Iterable
from datetime import UTC, datetime

from nats.js import api

from moorage.bus.connection import Bus
from moorage.bus.responder import Call
from moorage.domain.errors import Unavailable, first_and_more
from moorage.domain.gpus.cards import profile_key
from moorage.domain.guests.instances import Instance
from moorage.ledger.cuts import is_cutting
from moorage.ledger.jetstream import jetstream
from moorage.ledger.names import checkpoint_stream, user_data_stream
from moorage.ledger.stream import CODE_VERSION, WHY_SILENT
from moorage.messages.checkups import MOST_NAMED, Checkup, Clocks, Copies, Fleet, Sample, Storage
from moorage.messages.commands import Request
from moorage.planning.explain.census import UnhealthyCard, held_up, paused_guests, unhealthy_cards
from moorage.runtime.service import Service
from moorage.state import mismatches
from moorage.state.cell import Cell
from moorage.state.sharing.shares import Account
from moorage.state.views.hosts import show_rival
from moorage.state.views.instances import instance_view, shown_state
from moorage.state.views.sharing import why_not_honoured


async def check_up(service: Service, query: Request, call: Call) -> Checkup:
    storage = None
    try:
        async with asyncio.timeout_at(call.deadline):
            storage = await _storage(service.bus)
            await service.follower.catch_up()
            clocks = await _clocks(service)
    except (Unavailable, TimeoutError) as error:
        problem = str(error) or f"JetStream does not answer: {WHY_SILENT}"
        return Checkup(version=CODE_VERSION, problem=problem, storage=storage)
    return Checkup(version=CODE_VERSION, storage=storage, fleet=_fleet(service.cell), clocks=clocks)


async def _clocks(service: Service) -> Clocks:
    nats = await service.clock.read_nats()
    return Clocks(
        machine=socket.gethostname(), own=datetime.now(UTC), nats=nats, cell=service.clock.now()
    )


async def _storage(bus: Bus) -> Storage:
    async with jetstream(bus, "the ledger") as js:
        ledger = await js.stream_info(bus.subjects.stream)
        user_data = await js.stream_info(user_data_stream(bus))
        checkpoints = await js.stream_info(checkpoint_stream(bus))
    return Storage(
        copies=(
            _copies("the ledger", ledger),
            _copies("user data", user_data),
            _copies("the stream of checkpoints", checkpoints),
        ),
        hazards=_hazards(ledger.config),
        ledger_bytes=ledger.state.bytes,
    )


def _copies(of: str, info: api.StreamInfo) -> Copies:
    cluster = info.cluster or api.ClusterInfo()
    return Copies(
        of=of,
        replicas=info.config.num_replicas or 1,
        clustered=bool(cluster.name),
        leader=cluster.leader or None,
        behind=tuple(
            peer.name or "a node"
            for peer in cluster.replicas or ()
            if peer.offline or not peer.current
        ),
    )


def _hazards(config: api.StreamConfig) -> tuple[str, ...]:
    is_bounded = (config.max_msgs or 0) > 0 or (config.max_bytes or 0) > 0
    holds = {
        "deny_delete is off": not config.deny_delete,
        "deny_purge is off": not config.deny_purge,
        "allow_rollup_hdrs is on": config.allow_rollup_hdrs,
        "max_age is set": config.max_age,
        "max_msgs_per_subject is set": (config.max_msgs_per_subject or 0) > 0,
        "it has a limit, and discard is old": is_bounded
        and config.discard != api.DiscardPolicy.NEW
        and not is_cutting(config),
        "retention is not limits": config.retention != api.RetentionPolicy.LIMITS,
        "storage is not file": config.storage != api.StorageType.FILE,
    }
    return tuple(hazard for hazard, is_so in holds.items() if is_so)


def _fleet(cell: Cell) -> Fleet:
    hosts, holdups = cell.hosts.values(), list(held_up(cell))

    def held(kind: str) -> Sample:
        return Sample.of(
            f"{what} on {host}: {holdup.cause}"
            for what, host, holdup in holdups
            if holdup.kind == kind
        )

    return Fleet(
        seq=cell.seq,
        paused=cell.is_paused,
        hosts=len(hosts),
        not_ready=Sample.of(
            f"{host.name} is {host.state}" for host in hosts if host.state != "ready"
        ),
        impaired=Sample.of(
            f"{host.name}: {host.problem}"
            for host in hosts
            if host.state == "ready" and host.problem
        ),
        disputed=Sample.of(f"{host.name}: {show_rival(host)}" for host in hosts if host.rival),
        stuck=held("stuck"),
        busy=held("busy"),
        mismatched=Sample.of(
            f"{host.name}: {', and '.join(lines)}"
            for host in hosts
            if host.state == "ready" and (lines := mismatches.of_host(cell, host))
        ),
        unhealthy_cards=Sample.of(map(_show_card, unhealthy_cards(cell))),
        failed=_explained(
            cell, (each for each in cell.instances.values() if shown_state(cell, each) == "failed")
        ),
        paused_guests=_explained(cell, (instance for instance, _ in paused_guests(cell))),
        shares=sum(len(cell.projects[name].share) for name in cell.projects_with_shares),
        shares_not_honoured=Sample.of(
            f"{name}'s share of {model} {why}"
            for name in cell.projects_with_shares
            for model in cell.projects[name].share
            if (why := why_not_honoured(cell, Account(profile_key(model), name)))
        ),
    )


def _explained(cell: Cell, instances: Iterable[Instance]) -> Sample:
    """Only those that are named are explained, since a whole batch may have failed."""
    named = {each.full_name: each for each in instances}
    lines = (
        f"{name}: {instance_view(cell, named[name]).detail}" for name in sorted(named)[:MOST_NAMED]
    )
    return Sample(len(named), Sample.of(lines).first)


def _show_card(card: UnhealthyCard) -> str:
    under = f", under {first_and_more(card.instances)}" if card.instances else ""
    return f"{card.id} of {card.host}{under}: {card.problem}"
