"""Where a host no longer has what its claims and volumes were given.

All of it follows from what the host last reported, so a mismatch ends when the hardware is back.
"""

from collections import defaultdict
from collections.abc import Iterator

from moorage.domain.errors import Conflict, first_and_more
from moorage.domain.fleet import shortages
from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room, room_left
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import TOMBSTONES
from moorage.domain.sizes import show_mib
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.state.cell import Cell

_MOST_LINES = 20


def why_missing(cell: Cell, volume: Volume) -> str:
    """Why no host can get at a volume that was made, if none can."""
    if volume.status.stored is None or volume.deleting:
        return ""
    if volume.pool in cell.hosts[volume.host].pools:
        return f"its pool {cell.pools[volume.pool].name} no longer holds it" * volume.status.missing
    name = cell.pools[volume.pool].name
    if not is_shared(volume.pool):
        return f"{volume.host} no longer has its pool {name}"
    is_reached = any(volume.pool in host.pools for host in cell.hosts.values())
    return "" if is_reached else f"no host has its shared pool {name}"


def require_present(cell: Cell, volume: Volume) -> None:
    if why := why_missing(cell, volume):
        raise Conflict(f"volume {volume.name} is missing: {why}; bring that back, or delete it")


def missing_disks(cell: Cell, instance: Instance) -> list[Volume]:
    volumes = (cell.volumes[disk.volume] for disk in instance.disks if not disk.detaching)
    return [volume for volume in volumes if why_missing(cell, volume)]


def target_lacks_copy(cell: Cell, instance: Instance) -> bool:
    """Whether a move has switched to a host that has since lost some of what it was sent. An agent
    of release 0.1 says so only through its pools."""
    move, target = instance.move, instance.claim
    if not (move and move.is_switched and target and (source := instance.claim_at(move.source))):
        return False
    volumes = (cell.volumes[copy.id] for copy in source.copies)
    return target.status.copy_lost or any(why_missing(cell, volume) for volume in volumes)


def is_out_of_reach(cell: Cell, standby: Claim) -> bool:
    """Whether the host of a move's other copy is fenced, or has lost a pool that it lay in."""
    host = cell.hosts[standby.host]
    return host.state == "fenced" or any(copy.pool not in host.pools for copy in standby.copies)


def host_lacks(cell: Cell, instance: Instance, claim: Claim) -> list[str]:
    """What keeps the claim's guest from starting there, though it could start on another host."""
    host = cell.hosts[claim.host]
    volumes = [cell.volumes[disk.volume] for disk in instance.disks if not disk.detaching]
    unreached = [v for v in volumes if is_shared(v.pool) and v.pool not in host.pools]
    return [
        *_lacks_of_room(cell, host, claim),
        *_lacks_of_hardware(host, instance, claim),
        *dict.fromkeys(
            f"no pool {cell.pools[each.pool].name}"
            for each in unreached
            if not why_missing(cell, each)
        ),
    ]


def of_instance(cell: Cell, instance: Instance) -> Iterator[str]:
    for volume in missing_disks(cell, instance):
        yield f"disk {volume.name} is missing: {why_missing(cell, volume)}"
    if (claim := instance.claim) and (lacks := host_lacks(cell, instance, claim)):
        yield f"host {claim.host} has {', and '.join(lacks)}"


def of_host(cell: Cell, host: Host) -> list[str]:
    """What is oversold, and then a line for each thing that the host lacks."""
    needing: defaultdict[str, list[str]] = defaultdict(list)
    for lack, name in (*_needs_of_claims(cell, host), *_needs_of_volumes(cell, host)):
        needing[lack].append(name)
    lacks = (
        f"{lack} for {first_and_more(sorted(names))}" for lack, names in sorted(needing.items())
    )
    return [*_oversold(cell, host), *lacks][:_MOST_LINES]


def _oversold(cell: Cell, host: Host) -> Iterator[str]:
    room = cell.rooms[host.name]
    is_overdrawn = _is_short(room) or any(card.free < 0 for card in room.cards)
    # An instance that is being resized has two claims for a moment, so tombstones do not count.
    if is_overdrawn and (claims := [claim for _, claim in _live_claims(cell, host)]):
        room = room_left(host.inventory, claims)
        if room.vcpus < 0:
            yield f"guests claim {-room.vcpus} more of its vCPUs than it has"
        if room.memory_points < 0:
            yield f"guests claim {show_mib(-room.free_mib(pinned=False))} more memory than it has"
        for (card, _), use in zip(host.inventory.cards, room.cards, strict=True):
            if use.free < 0:
                yield f"guests claim more than all of card {card.id}"
    for id, pool in host.pools.items():
        if (over_mib := cell.claimed_mib[id] - pool.size_mib) > 0:
            yield f"volumes claim {show_mib(over_mib)} more than all of pool {pool.name}"


def _needs_of_claims(cell: Cell, host: Host) -> Iterator[tuple[str, str]]:
    for instance, claim in _live_claims(cell, host):
        for lack in _lacks_of_hardware(host, instance, claim):
            yield f"it has {lack}", instance.full_name
        for card in host.inventory.sick_cards(vgpu.card for vgpu in claim.gpus):
            yield f"it has no working card {card}", instance.full_name
        if not cell.rooms[host.name].terms.allow(claim.shape):
            yield "it is too small", instance.full_name
        if claim.status.tpm_missing:
            yield "it has no TPM state", instance.full_name


def _needs_of_volumes(cell: Cell, host: Host) -> Iterator[tuple[str, str]]:
    pools = host.pools
    for volume in (cell.volumes[id] for id in cell.volumes_on[host.name]):
        if volume.pool in pools:
            if volume.status.missing and not volume.deleting:
                yield f"pool {pools[volume.pool].name} has no disk", volume.full_name
        elif why_missing(cell, volume) or ((holder := cell.holder(volume.id)) and holder.claim):
            yield f"it has no pool {cell.pools[volume.pool].name}", volume.full_name


def _lacks_of_room(cell: Cell, host: Host, claim: Claim) -> Iterator[str]:
    """Once there is not enough for all, a stopped guest leaves its share to the others."""
    room, shape = cell.rooms[host.name], claim.shape
    if _is_short(room) or not room.terms.allow(shape):
        others = (
            other
            for instance, other in _live_claims(cell, host)
            if other is not claim and _takes_its_share(instance, other)
        )
        left = room_left(host.inventory, others)
        yield from shortages.of_room(left, shape.vcpus, shape.memory_mib, pinned=bool(shape.gpus))


def _takes_its_share(instance: Instance, claim: Claim) -> bool:
    """It runs, or is about to. One that waits for its host takes nothing yet."""
    is_starting = instance.order.action != "stop" and not claim.status.is_waiting
    return is_starting or claim.status.state == "running"


def _lacks_of_hardware(host: Host, instance: Instance, claim: Claim) -> Iterator[str]:
    spec = instance.spec
    yield from shortages.of_platform(host.inventory, instance.machine, spec.platform, spec.networks)
    yield from shortages.of_cards(host.inventory, claim.gpus)


def _live_claims(cell: Cell, host: Host) -> Iterator[tuple[Instance, Claim]]:
    return (pair for pair in cell.claims_on(host.name) if pair[1].role not in TOMBSTONES)


def _is_short(room: Room) -> bool:
    return room.vcpus < 0 or room.memory_points < 0
