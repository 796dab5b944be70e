"""What must hold of whatever a decision adds, checked just after each event is applied.

Observations are never judged: a card that vanishes under its claims is a fact to be recorded.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import room_left
from moorage.domain.gpus.card_use import CardUse, Held, held_on, taking, without
from moorage.domain.gpus.cards import Vgpu, profile_key
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import TOMBSTONES, ClaimRole
from moorage.domain.ids import HostName
from moorage.domain.storage.volumes import Volume
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.groups import group_key, place_of, places_taken
from moorage.state.nics import holders_of

_CARD = attrgetter("card")


def violations(cell: Cell, event: e.Event) -> Iterator[str]:
    match event:
        case e.InstancesQueued(members=members):
            for member in members:
                yield from _of_name(cell, cell.instances[member.id])
                yield from _of_addresses(cell, cell.instances[member.id])
                yield from _of_disks(cell, cell.instances[member.id])
        case e.InstanceProvisioned(new_volumes=volumes):
            for volume in volumes:
                yield from _of_new_volume(cell, cell.volumes[volume])
        case e.InstanceEvicted(instance=id) if not cell.instances[id].is_evictable:
            yield f"{cell.instances[id].name} may not be evicted"
        case e.InstanceMakesWay(instance=id, live=False) if not cell.instances[id].spec.may_restart:
            yield f"{cell.instances[id].name} has not agreed to a restart"
        case e.RoomReserved(instance=id) if not cell.instances[id].waiting:
            yield f"{cell.instances[id].name} waits for no room"
        case e.InstancesCreated(members=members):
            instances = [cell.instances[member.id] for member in members]
            yield from _of_new_claims(cell, instances)
            for member, instance in zip(members, instances, strict=True):
                yield from _of_name(cell, instance)
                if instance.addresses:
                    yield from _of_addresses(cell, instance)
                for volume in member.new_volumes:
                    yield from _of_new_volume(cell, cell.volumes[volume])
        case e.InstanceAdopted(instance=id) | e.InstanceRenamed(instance=id):
            yield from _of_name(cell, cell.instances[id])
        case e.InstanceUpdated(instance=id) if not cell.is_paused:
            yield from _of_addresses(cell, cell.instances[id])
        case e.ProjectDeleted(project=name) if cell.instances_in[name] or cell.volumes_in[name]:
            yield f"project {name} still owns instances or volumes"
        case e.ClaimPlaced(instance=id):
            yield from _of_new_claims(cell, [cell.instances[id]])
        case e.MoveBegun(instance=id):
            yield from _of_new_claims(cell, [cell.instances[id]])
            for copy in cell.instances[id].claims[-1].copies:
                yield from _of_pool(cell, copy)
        case e.MoveSwitched(instance=id):
            yield from _of_disks(cell, cell.instances[id])
            for disk in cell.instances[id].disks:
                if cell.volumes[disk.volume].state != "ready":
                    yield f"volume {cell.volumes[disk.volume].name} has not arrived"
        case e.DiskReplaced(instance=id, volume=volume, loss_accepted=loss_accepted):
            if not (cell.instances[id].pristine or loss_accepted):
                yield f"the disks of {cell.instances[id].name} may hold data"
            yield from _of_new_volume(cell, cell.volumes[volume])
        case e.VolumePlaced(volume=volume) | e.VolumeRetried(volume=volume):
            yield from _of_new_volume(cell, cell.volumes[volume])
        case e.VolumeResized(volume=volume) if cell.volumes[volume].state == "resizing":
            yield from _of_pool(cell, cell.volumes[volume])
        case e.ClaimLeftBehind(instance=id, epoch=epoch):
            host = cell.hosts[cell.stale[id, epoch].claims[0].host]
            if host.state != "fenced":
                yield f"{host.name} is {host.state}, so it may still be running the instance"
        case e.HostRecovered(host=name) if cell.stale_on[name]:
            yield f"{name} still holds instances that have moved away"
        case e.HostRemoved(host=name) if cell.instances_on[name] or cell.volumes_on[name]:
            yield f"{name} still holds instances or volumes"
        case e.SnapshotBegun(volume=volume):
            yield from _of_new_volume(cell, cell.volumes[volume])
        case e.ReplacementBegun(replacement=replacement):
            for new in replacement.volumes:
                yield from _of_new_volume(cell, cell.volumes[new.disk.volume])
        case e.DisksSwapped(instance=id):
            yield from _of_disks(cell, cell.instances[id])
            for disk in cell.instances[id].disks:
                if cell.volumes[disk.volume].status.stored is None:
                    yield f"volume {cell.volumes[disk.volume].name} has not been made"
        case e.DiskAttached(instance=id):
            yield from _of_disks(cell, cell.instances[id])


def _of_name(cell: Cell, instance: Instance) -> Iterator[str]:
    if len(cell.instances_named[instance.full_name]) > 1:
        yield f"two instances are named {instance.full_name}"
    if instance.spec.project not in cell.projects:
        yield f"{instance.full_name} is in no project"


def _of_addresses(cell: Cell, instance: Instance) -> Iterator[str]:
    for address in instance.addresses:
        if address and (
            len(holders_of(cell, address)) > 1 or instance.addresses.count(address) > 1
        ):
            yield f"two NICs have the address {address}"


def _of_new_claims(cell: Cell, instances: Sequence[Instance]) -> Iterator[str]:
    """The instances are all of one group, or of none."""
    claims = [instance.claims[-1] for instance in instances]
    added: defaultdict[HostName, list[Vgpu]] = defaultdict(list)
    for instance, claim in zip(instances, claims, strict=True):
        if instance.deleting or claim.epoch != instance.last_epoch or claim.role in TOMBSTONES:
            yield f"{instance.name} may not take a claim of epoch {claim.epoch}"
        earlier = instance.claims[:-1]
        is_active = earlier and claim.role is ClaimRole.ACTIVE
        if is_active and not all(_gives_way(each, claim) for each in earlier):
            yield f"{instance.name} may still be running under an earlier claim"
        yield from _of_gpus(instance, claim)
        if instance.disks:
            yield from _of_disks(cell, instance)
        if not (earlier and any(_inherits(claim, each) for each in earlier)):
            added[claim.host] += claim.gpus
    for name, vgpus in added.items():
        host, room = cell.hosts[name], cell.rooms[name]
        if len(instances[0].claims) > 1:  # What a predecessor on this host holds passes to it.
            gone = [each for each in instances[0].claims if each.role in TOMBSTONES]
            held = (each for _, each in cell.claims_on(name) if not any(each is g for g in gone))
            room = room_left(host.offered, held)
        if host.state != "ready" or host.cordoned:
            yield f"{name} takes no new claims"
        if (room.vcpus < 0 or room.memory_points < 0) and not instances[0].is_changing_cards:
            yield f"the CPUs or memory of {name} are oversold"
        uses = {
            card.id: use for (card, _), use in zip(host.inventory.cards, room.cards, strict=True)
        }
        for id, on_card in groupby(sorted(vgpus, key=_CARD), key=_CARD):
            new = (held_on(uses[id].model, vgpu) for vgpu in on_card)
            if id not in uses or not _had_room(uses[id], tuple(new)):
                yield f"card {id} of {name} is oversold, unhealthy or missing"
    if group := instances[0].spec.group:
        yield from _of_group(cell, group, [cell.hosts[claim.host] for claim in claims])


def _inherits(later: Claim, earlier: Claim) -> bool:
    """It takes only what its predecessor holds, so it adds nothing even to a host that shrank."""
    is_in_its_place = (earlier.host, earlier.gpus) == (later.host, later.gpus)
    return (
        earlier.role is ClaimRole.ENDED and is_in_its_place and later.shape.is_within(earlier.shape)
    )


def _gives_way(earlier: Claim, later: Claim) -> bool:
    """A standby does not run, and one host removes a claim before it takes up the next."""
    return earlier.role is ClaimRole.DISCARDED or (
        earlier.role is ClaimRole.ENDED and earlier.host == later.host
    )


@lru_cache(maxsize=1 << 12)
def _had_room(card: CardUse, new: tuple[Held, ...]) -> bool:
    """Whether the card took its new vGPUs by the planner's own rule. What it held before is not
    judged: it may have come back with lower limits."""
    use: CardUse | None = without(card, new)
    for profile, _, start in new:
        use = use and taking(use, profile, start)
    return use == card


def _of_gpus(instance: Instance, claim: Claim) -> Iterator[str]:
    shape = claim.shape
    held, asked = [gpu.profile for gpu in claim.gpus], shape.profiles
    if held != asked and [*map(profile_key, held)] != [*map(profile_key, asked)]:
        yield f"{instance.name} has other vGPUs than it asked for"
    if shape.gpu_policy == "any":
        return
    cards = len({gpu.card for gpu in claim.gpus})
    if (shape.gpu_policy == "same-card" and cards > 1) or (
        shape.gpu_policy == "distinct-cards" and cards < len(claim.gpus)
    ):
        yield f"the vGPUs of {instance.name} break its policy {shape.gpu_policy}"


def _of_group(cell: Cell, group: str, hosts: Sequence[Host]) -> Iterator[str]:
    key = group_key(cell, group)
    taken = places_taken(cell, group, key)
    for host in hosts:
        place = place_of(host, key)
        if place is None or taken[place] > 1:
            yield f"group {group} has no {key} of its own for the instance on {host.name}"


def _of_disks(cell: Cell, instance: Instance) -> Iterator[str]:
    slots = {
        disk.slot for disk in instance.disks if disk.slot < instance.spec.platform.topology.disks
    }
    if len(slots) < len(instance.disks):
        yield f"a disk of {instance.name} has no slot of its own"
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        if len(cell.instances_holding[volume.id]) > 1:
            yield f"volume {volume.name} is attached twice"
        if volume.project != instance.spec.project:
            yield f"{instance.name} has a volume of another project"
        if volume.deleting or (instance.claim and instance.claim.host != volume.host):
            yield f"{instance.name} cannot reach volume {volume.name}"


def _of_new_volume(cell: Cell, volume: Volume) -> Iterator[str]:
    if volume.pool not in cell.hosts[volume.host].pools:
        yield f"{volume.host} has no pool {volume.pool}"
        return
    if volume.project not in cell.projects:
        yield f"volume {volume.full_name} is in no project"
    namesakes = (cell.volumes[id] for id in cell.volumes_named[volume.full_name])
    if sum(each.scope == volume.scope and not each.deleting for each in namesakes) > 1:
        yield f"two volumes are named {volume.name} in {volume.scope}"
    yield from _of_pool(cell, volume)


def _of_pool(cell: Cell, volume: Volume) -> Iterator[str]:
    if cell.free_mib(volume.pool) < 0:
        yield f"pool {volume.pool} is past its headroom"
