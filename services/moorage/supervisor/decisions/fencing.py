"""Making sure that a host is off. Silence never proves it, and nothing moves before it is proved.

The attempt is recorded first, so one replica owns it and the host starts nothing meanwhile. Its
result counts only while that attempt still stands: after another replica has given it up, the host
may have been let start its guests again.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from moorage.domain.errors import Busy, Conflict
from moorage.domain.fleet.hosts import MISSED_BEATS, Host
from moorage.domain.fleet.liveness import Heartbeats
from moorage.domain.ids import HostName, RequestId
from moorage.messages.commands import FenceHost
from moorage.messages.events import Event, FencingBegun, FencingFailed, HostFenced
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler

# Beyond its agent's time limit, an attempt's owner gets this long to record the result.
_GRACE_S = 30
_NEVER = datetime.min.replace(tzinfo=UTC)


class Result(NamedTuple):
    """How a fence agent's run ended."""

    host: HostName
    attempt: RequestId
    problem: str


def fence(cell: Cell, command: FenceHost, context: Context) -> Iterator[Event]:
    host = cell.host(command.name)
    if command.already_off and may_be_on(host, context.heartbeats):
        raise Busy(f"{host.name} has not missed {MISSED_BEATS} heartbeats yet")
    if command.already_off or host.state == "fenced":
        yield HostFenced(host.name, attested=command.already_off)
    elif host.name not in context.fencing.hosts:
        raise Conflict(
            f"the supervisor has no fence agent for {host.name}; power the host off yourself, "
            "and then add --already-off"
        )
    elif host.state == "fencing":
        raise Busy(f"{host.name} is being fenced already")
    else:
        yield _begin(host, context)


def may_be_on(host: Host, heartbeats: Heartbeats) -> bool:
    if host.state == "fencing":  # No heartbeat leads out of this state.
        return not heartbeats.is_silent(host)
    return host.state in ("ready", "quarantined")


def fence_the_silent(cell: Cell, heartbeats: Heartbeats, context: Context) -> Iterator[Event]:
    policy, silence_s = context.fencing, heartbeats.silence_s
    suspects = (cell.hosts[name] for name in cell.hosts_in_state["suspect"])
    dead = [
        host
        for host in suspects
        if host.name in policy.hosts and not host.cordoned and silence_s(host) >= policy.after_s
    ]
    if not (policy.automatic and dead):
        return
    # Many hosts seldom die together. More likely the fault is in the network, or here.
    live = [host for host in cell.hosts.values() if host.state != "fenced" and not host.cordoned]
    silent = sum(silence_s(host) > 2 * host.inventory.heartbeat_s for host in live)
    if silent > policy.most_silent or 2 * silent > len(live):
        return
    if cell.last_fencing and _is_within(context.now, cell.last_fencing, policy.interval_s):
        return
    # The host whose last attempt is oldest goes first, so one that resists blocks no other.
    yield _begin(min(dead, key=lambda host: (_last_attempt(host, context.now), host.name)), context)


def _last_attempt(host: Host, now: datetime) -> datetime:
    return host.fencing.began_at if host.fencing and host.fencing.began_at <= now else _NEVER


def _begin(host: Host, context: Context) -> FencingBegun:
    return FencingBegun(host.name, RequestId(context.seed), context.fencing.timeout_s)


def conclude(cell: Cell, result: Result, context: Context) -> Iterator[Event]:
    host = cell.hosts.get(result.host)
    if host and host.state == "fencing" and host.fencing and host.fencing.attempt == result.attempt:
        yield FencingFailed(host.name, result.problem) if result.problem else HostFenced(host.name)


def give_up(cell: Cell, name: HostName, context: Context) -> Iterator[Event]:
    fencing = cell.hosts[name].fencing if name in cell.hosts_in_state["fencing"] else None
    if fencing and not _is_within(context.now, fencing.began_at, fencing.timeout_s + _GRACE_S):
        yield FencingFailed(name, "the supervisor that began it never gave the result")


def _is_within(now: datetime, start: datetime, seconds: float) -> bool:
    """A start in the future is from before an upgrade or a restore, and a wrong clock wrote it."""
    return start <= now < start + timedelta(seconds=seconds)


def _deadline(cell: Cell, name: HostName) -> datetime:
    fencing = cell.hosts[name].fencing
    return fencing.began_at + timedelta(seconds=fencing.timeout_s + _GRACE_S) if fencing else _NEVER


OVERDUE_FENCINGS = Reconciler(
    "overdue-fencings",
    pending=lambda cell: cell.hosts_in_state["fencing"],
    decide=give_up,
    cause=lambda cell, name: cell.hosts[name].fenced_by if name in cell.hosts else None,
    due=lambda cell, name: [_deadline(cell, name)],
    while_paused=True,
)
