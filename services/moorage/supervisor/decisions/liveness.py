"""Who is alive. Every supervisor hears every heartbeat, so replicas come to the same answer."""

from collections.abc import Iterator
from itertools import islice

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.liveness import Heartbeats
from moorage.messages.events import (
    Event,
    HostCaughtUp,
    HostDisputed,
    HostDisputeEnded,
    HostFellBehind,
    HostQuarantined,
    HostRecovered,
    HostSuspected,
)
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context

# The most events that fit in one record. The rest follow at the next tick.
_MOST_AT_ONCE = 2000


def judge(cell: Cell, heartbeats: Heartbeats, context: Context) -> list[Event]:
    changes = (each for host in cell.hosts.values() for each in _change(cell, host, heartbeats))
    return list(islice(changes, _MOST_AT_ONCE))


def heard_again(cell: Cell, host: Host) -> Iterator[Event]:
    is_clean = not cell.stale_on[host.name]
    if host.state == "fenced" or (host.state == "suspect" and not is_clean):
        yield HostQuarantined(host.name)
    elif host.state in ("suspect", "quarantined") and is_clean:
        yield HostRecovered(host.name)


def _change(cell: Cell, host: Host, heartbeats: Heartbeats) -> Iterator[Event]:
    if heartbeats.is_silent(host):
        if host.is_heard:
            yield HostSuspected(host.name)
    elif host.state != "ready" and heartbeats.has_spoken(host):
        yield from heard_again(cell, host)
    if (stuck_at := heartbeats.stuck_at(host)) != host.stuck_at:
        yield HostCaughtUp(host.name) if stuck_at is None else HostFellBehind(host.name, stuck_at)
    if host.rival:
        if heartbeats.has_left(host, host.rival):
            yield HostDisputeEnded(host.name)
    elif rival := heartbeats.rival_of(host):
        yield HostDisputed(host.name, rival)
