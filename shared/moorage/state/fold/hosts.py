"""What events do to hosts."""

from typing import assert_never

from msgspec.structs import replace

from moorage.domain.fleet.hosts import Claimant, Fencing, Host, Maintenance
from moorage.domain.ids import HostName
from moorage.domain.reasons import Cause
from moorage.domain.restores import HostMemory
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.stamp import Stamp

_MOST_QUOTABLE = 16


def new_generation(cell: Cell, name: HostName, seq: int, id: str) -> None:
    """A host that is heard quotes a recent generation, and a silent one what it had by then."""
    cell.generations[name] = seq
    quotable = cell.quotable.setdefault(name, [])
    if (host := cell.hosts.get(name)) and host.is_heard:
        del quotable[: 1 - _MOST_QUOTABLE]
    else:  # It may go on for a while, or come back, until a fencing has cut its power.
        del quotable[2 * _MOST_QUOTABLE - 1 : 1 - _MOST_QUOTABLE]
    quotable.append((seq, id))


def apply(cell: Cell, event: e.HostEvent, stamp: Stamp) -> None:
    match event:
        case e.HostReported(name, identity, inventory):
            host = cell.hosts.get(name) or Host(
                name, Claimant(identity), inventory, stamp.seq, joined=stamp.seq
            )
            host = replace(
                host,
                bound_to=replace(host.bound_to, identity=identity),
                inventory=inventory,
                inventory_generation=stamp.seq,
            )
            for id, pool in host.pools.items():
                cell.pools.put(id, pool)
        case e.HostBound(name, claimant):
            host = cell.hosts[name]
            rival = None if host.rival and host.rival.is_same_machine(claimant) else host.rival
            host = replace(host, bound_to=claimant, rival=rival)
        case e.HostDisputed(name, rival):
            host = replace(cell.hosts[name], rival=rival)
        case e.HostDisputeEnded(name):
            host = replace(cell.hosts[name], rival=None)
        case e.HostFellBehind(name, generation):
            host = replace(cell.hosts[name], stuck_at=generation)
        case e.HostCaughtUp(name):
            host = replace(cell.hosts[name], stuck_at=None)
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
                known = cell.host_memories.get(name)
                cell.host_memories.put(name, known.powered_off() if known else HostMemory())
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
        case e.HostCordoned(name, reason):
            host = _cordoned(cell.hosts[name], reason)
        case e.HostUncordoned(name):
            host = replace(cell.hosts[name], cordoned=False, cordon_reason="", draining=0)
            _forget_obstacles(cell, name)
        case e.CardCordoned(name, card, reason):
            cards = cell.hosts[name].cordoned_cards
            cards = cards | {card: reason or cards.get(card, "")}
            host = replace(cell.hosts[name], cordoned_cards=cards)
        case e.CardUncordoned(name, card):
            cards = {id: why for id, why in cell.hosts[name].cordoned_cards.items() if id != card}
            host = replace(cell.hosts[name], cordoned_cards=cards)
        case e.MaintenanceBegun(name, reason, grace_s):
            host = cell.hosts[name]
            stays = host.maintenance.stays_cordoned if host.maintenance else host.cordoned
            maintenance = Maintenance(stays, grace_s, reason or host.maintenance_reason)
            host = replace(host, cordoned=True, draining=0, maintenance=maintenance)
            _forget_obstacles(cell, name)
        case e.MaintenanceEnded(name):
            host = cell.hosts[name]
            stays = host.maintenance.stays_cordoned if host.maintenance else host.cordoned
            reason = host.cordon_reason * stays
            host = replace(host, cordoned=stays, cordon_reason=reason, maintenance=None)
        case e.DrainOrdered(name, parallel, grace_s):
            by = Cause("drain", name, stamp.request_id, stamp.actor)
            host = replace(
                _cordoned(cell.hosts[name], ""),
                draining=parallel,
                drained_by=by,
                drain_grace_s=grace_s,
            )
            _forget_obstacles(cell, name)
        case e.HostDrained(name):
            host = replace(cell.hosts[name], draining=0)
        case _:
            assert_never(event)
    cell.hosts.put(host.name, host)


def _cordoned(host: Host, reason: str) -> Host:
    maintenance = host.maintenance and replace(host.maintenance, stays_cordoned=True)
    reason = reason or host.cordon_reason
    return replace(host, cordoned=True, cordon_reason=reason, maintenance=maintenance)


def _forget_obstacles(cell: Cell, host: HostName, *, failed_moves_too: bool = True) -> None:
    for id in list(cell.instances_on[host]):
        instance = cell.instances[id]
        if instance.failed_moves or any(claim.obstacle for claim in instance.claims):
            claims = tuple(replace(claim, obstacle=None) for claim in instance.claims)
            failed = () if failed_moves_too else instance.failed_moves
            cell.instances.put(id, replace(instance, claims=claims, failed_moves=failed))
