"""Bringing a ledger that has lost records up to what its hosts know.

A host that has seen the lost records is believed over the ledger. Where nobody knows, nothing is
started and nothing is deleted.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ClaimRole
from moorage.domain.guests.slots import Disk
from moorage.domain.ids import InstanceId, VolumeId
from moorage.domain.names import spare_name
from moorage.domain.projects import full_name, name_from_host, split_name
from moorage.domain.restores import HeldClaim
from moorage.domain.storage.volumes import VolumeStatus
from moorage.messages import events as e
from moorage.planning.finalizing import finalize
from moorage.planning.slots import lowest_free_slot
from moorage.state.cell import Cell
from moorage.state.copies import captured_image
from moorage.supervisor.decisions.restore_evidence import Evidence, Sighting


def of_volume(cell: Cell, evidence: Evidence, id: VolumeId) -> Iterator[e.Event]:
    host, held, is_news, user = evidence.volumes[id]
    is_strange = user and InstanceId(user) not in cell.instances and user not in evidence.adoptions
    stranger = evidence.domain_names[user] if user and is_strange else None
    holder = cell.holder(id)
    # Changing hands is no new generation of a volume, but it is one of its host.
    if holder and holder.id != held.instance and (host in evidence.knowing or stranger):
        yield e.DiskDetached(holder.id, id)
        is_news = True
    if is_news or stranger:
        if held.image and held.image.key not in cell.images and not held.deleting:
            yield e.ImageAdded(held.image)
        # An instance's own disk goes only if the instance is found to be going too.
        is_doomed = held.deleting or (not (holder or user) and _is_deleting(cell, id))
        is_owned = held.instance and (user or evidence.may_exist(cell, held.instance))
        held = replace(held, deleting=is_doomed and not is_owned)
        yield from _adopt_project(cell, split_name(name_from_host(held.name))[0])
        yield e.VolumeFound(id, host, held, stranger)
        is_whole = held.snapshot and held.snapshot.is_finished and not held.deleting
        image = captured_image(cell.volumes[id], cell.snapshots[id]) if is_whole else None
        if image and cell.images.get(image.key) != image:
            yield e.ImageAdded(image)


def of_instance(cell: Cell, evidence: Evidence, id: InstanceId) -> Iterator[e.Event]:
    """After `of_volume` for all."""
    if instance := cell.instances.get(id):
        if event := found(cell, evidence, instance):
            yield event
        yield from finalize(cell, id)


def of_adoption(cell: Cell, evidence: Evidence, id: InstanceId) -> Iterator[e.Event]:
    """After `of_instance` for all, so that a namesake that was deleted holds nothing."""
    description = evidence.adoptions[id].held.description
    if id in cell.instances or description is None:
        return
    name, project = description.name, description.spec.project
    yield from _adopt_project(cell, project)
    namesakes = cell.instances_named[full_name(project, name)]
    for other in [cell.instances[each] for each in namesakes]:
        if other.claim:
            description = replace(description, name=spare_name(name, id))
        else:
            yield e.InstanceRenamed(other.id, spare_name(name, other.id))
    yield e.InstanceAdopted(id, description)
    yield from of_instance(cell, evidence, id)


def of_attachment(cell: Cell, evidence: Evidence, id: VolumeId) -> Iterator[e.Event]:
    """After `of_instance` for all. No host remembers the disk's slot."""
    instance, volume = cell.instances.get(evidence.attachments[id]), cell.volumes.get(id)
    if not instance or instance.claim or instance.deleting:
        return
    if not volume or volume.state != "ready" or cell.holder(id):
        return
    pools = {volume.pool, *(cell.volumes[disk.volume].pool for disk in instance.disks)}
    topology, taken = instance.spec.platform.topology, instance.slots_taken
    is_reachable = any(pools <= host.pools.keys() for host in cell.hosts.values())
    if is_reachable and len(taken) < topology.disks:
        yield e.DiskAttached(instance.id, id, lowest_free_slot(topology, taken, instance.name))


def of_unmade_volume(cell: Cell, id: VolumeId) -> Iterator[e.Event]:
    """After `of_volume` for all. It may have been given room that was taken already."""
    volume = cell.volumes.get(id)
    if volume and volume.state == "pending" and cell.free_mib(volume.pool) < 0:
        problem = "its pool is full of volumes that the ledger had lost"
        yield e.VolumeObserved(id, VolumeStatus(problem=problem))


def of_tombstone(cell: Cell, evidence: Evidence, key: tuple[InstanceId, int]) -> Iterator[e.Event]:
    """Carried out a second time, it would end a guest that has since moved back."""
    if (stale := cell.stale.get(key)) and evidence.is_forgotten(stale.id, stale.claims[0]):
        yield e.StaleClaimRemoved(*key)


def found(cell: Cell, evidence: Evidence, instance: Instance) -> e.InstanceFound | None:
    sightings = evidence.claims[instance.id]
    if not (
        any(each.is_news for each in sightings)
        or any(evidence.is_forgotten(instance.id, claim) for claim in instance.claims)
        or (instance.awaits_a_host and evidence.knowing)
        # A copy may have become the only one, and would be deleted when its move is given up.
        or any(claim.copies and cell.is_unheard(claim.host) for claim in instance.claims)
    ):
        return None
    current = [each for each in evidence.unreleased(instance.id) if _is_current(instance, each)]
    best = evidence.best(instance.id, current)
    own = instance.claim
    if best or (own and evidence.has_left(instance, own)):
        own = None
    # On the guest's own host, a tombstone would end it: claims of one instance share a domain.
    # That is right only for a resize that is still under way, by the account that is believed.
    home = best.host if best else own.host if own else None
    ended = tuple(
        claim.epoch
        for claim in instance.claims
        if (claim.host != home or (own and claim.role is ClaimRole.ENDED))
        and claim.epoch != (best and best.held.epoch)
        and not evidence.is_forgotten(instance.id, claim)
        and not evidence.has_lost_twin(cell, instance.id, claim)
    )
    taken = {*ended, best and best.held.epoch, own and own.epoch}
    leftovers = {
        each.held.epoch: (each.host, replace(each.held, disks=(), description=None))
        for each in sightings
        if each.held.epoch not in taken
        and (instance.id, each.held.epoch) not in cell.stale
        and (
            best and each.is_resized_to(best)
            if each.host == home
            else not evidence.domains[instance.id].get(each.host)
        )
    }
    return e.InstanceFound(
        instance.id,
        instance.name,
        last_epoch=max([instance.last_epoch, *(each.held.epoch for each in sightings)]),
        host=best.host if best else None,
        held=_as_found(cell, evidence, instance, best) if best else None,
        kept=own.epoch if own else None,
        ended=ended,
        leftovers=tuple(leftovers.values()),
    )


def _adopt_project(cell: Cell, name: str) -> Iterator[e.Event]:
    """No host knows its members, so it has none until an operator adds them again."""
    if name not in cell.projects:
        yield e.ProjectCreated(name)


def _is_deleting(cell: Cell, id: VolumeId) -> bool:
    """The ledger took requests until it was paused, and the host may not have heard this one."""
    return id in cell.volumes and cell.volumes[id].deleting


def _is_current(instance: Instance, sighting: Sighting) -> bool:
    """Whether the ledger has not gone past it. After the store went back, the ledger may have a
    later claim that no host has heard of, so one that it has not seen released counts too."""
    epoch = sighting.held.epoch
    claim = instance.claim_at(epoch)
    if claim and claim.role is ClaimRole.DISCARDED and not sighting.is_news:
        return False
    if epoch >= (instance.claim.epoch if instance.claim else instance.last_epoch):
        return True
    return sighting.is_news and claim is not None and claim.host == sighting.host


def _as_found(cell: Cell, evidence: Evidence, instance: Instance, best: Sighting) -> HeldClaim:
    held = best.held
    # Only its host knows the machine type of one that left the queue in the lost records.
    description = held.description if instance.unmade else None
    held = replace(held, disks=_disks(cell, instance, held), description=description)
    # That was asked after the store went back, or waited for the end of a migration.
    deleting = instance.deleting or held.deleting
    is_over = deleting or evidence.was_released_since(best)
    if deleting != held.deleting or (is_over and not held.ended):
        stop = held.order.then("stop", force=True)
        return replace(held, ended=True, deleting=deleting, order=stop)
    return held


def _disks(cell: Cell, instance: Instance, held: HeldClaim) -> tuple[Disk, ...]:
    disks = []
    for disk in held.disks:
        holder = cell.holder(disk.volume)
        volume = cell.volumes.get(disk.volume)
        if volume is None or (holder.id != instance.id if holder else volume.deleting):
            continue
        if known := instance.disk(disk.volume):
            # Either may know of a detachment: the ledger took requests until it was paused.
            owned = known.owned and (disk.owned if held.description else not disk.detaching)
            former_boot = known.former_boot or (known.boot and not disk.boot)
            disk = replace(disk, owned=owned, former_boot=former_boot)
        elif instance.last_epoch:  # It is no adoption, so the ledger may have detached this.
            disk = replace(disk, owned=False)
        disks.append(disk)
    return tuple(disks)
