"""What events do to hosts."""

from typing import assert_never

from msgspec.structs import replace

from moorage.domain.hosts import Fencing, Host
from moorage.domain.ids import HostName
from moorage.domain.reasons import Cause
from moorage.domain.restores import HostMemory
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.stamp import Stamp


def apply(cell: Cell, event: e.HostEvent, stamp: Stamp) -> None:
    match event:
        case e.HostReported(name, identity, inventory):
            host = Host(name, identity, inventory, inventory_generation=stamp.seq)
            if known := cell.hosts.get(name):
                host = replace(
                    known, identity=identity, inventory=inventory, inventory_generation=stamp.seq
                )
            for id, pool in host.pools.items():
                cell.pools.put(id, pool)
        case e.HostSuspected(name):
            host = replace(cell.hosts[name], state="suspect")
        case e.HostRecovered(name):
            host = replace(cell.hosts[name], state="ready", fencing=None)
            _forget_obstacles(cell, name, failed_moves_too=False)
        case e.FencingBegun(name, attempt, timeout_s):
            begun = Fencing(attempt, stamp.time, timeout_s)
            by = Cause("fencing", name, stamp.request_id, stamp.actor)
            host = replace(cell.hosts[name], state="fencing", fencing=begun, fenced_by=by)
        case e.FencingFailed(name, cause):
            host = cell.hosts[name]
            fencing = host.fencing and replace(host.fencing, problem=cause)
            host = replace(host, state="suspect", fencing=fencing)
        case e.HostFenced(name, attested):
            # A fencing from before the export does not prove that the host is off now.
            if cell.is_paused and (attested or cell.hosts[name].state != "fenced"):
                cell.host_memories.put(name, HostMemory())
            host = cell.hosts[name]
            if attested and host.state != "fenced":
                host = replace(
                    host, fenced_by=Cause("fencing", name, stamp.request_id, stamp.actor)
                )
            host = replace(host, state="fenced")
        case e.HostQuarantined(name):
            host = replace(cell.hosts[name], state="quarantined")
        case e.HostRemoved(name):
            for key in list(cell.stale_on[name]):
                cell.stale.put(key, None)
            cell.hosts.put(name, None)
            cell.host_memories.put(name, None)
            return
        case e.HostCordoned(name):
            host = replace(cell.hosts[name], cordoned=True)
        case e.HostUncordoned(name):
            host = replace(cell.hosts[name], cordoned=False, draining=0)
            _forget_obstacles(cell, name)
        case e.DrainOrdered(name, parallel):
            by = Cause("drain", name, stamp.request_id, stamp.actor)
            host = replace(cell.hosts[name], cordoned=True, draining=parallel, drained_by=by)
            _forget_obstacles(cell, name)
        case e.HostDrained(name):
            host = replace(cell.hosts[name], draining=0)
        case _:
            assert_never(event)
    cell.hosts.put(host.name, host)


def _forget_obstacles(cell: Cell, host: HostName, *, failed_moves_too: bool = True) -> None:
    for id in list(cell.instances_on[host]):
        instance = cell.instances[id]
        if instance.failed_moves or any(claim.obstacle for claim in instance.claims):
            claims = tuple(replace(claim, obstacle=None) for claim in instance.claims)
            failed = () if failed_moves_too else instance.failed_moves
            cell.instances.put(id, replace(instance, claims=claims, failed_moves=failed))
