"""Bringing a ledger that has lost records up to what its hosts know.

A host that has seen the lost records is believed over the ledger. Where nobody knows, nothing is
started and nothing is deleted.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.guests.claims import Claim
from moorage.domain.guests.descriptions import Description
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ClaimRole
from moorage.domain.guests.slots import Disk
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.names import spare_name
from moorage.domain.projects import full_name, name_from_host, split_name
from moorage.domain.restores import HeldClaim, HeldVolume, HostMemory, Restore
from moorage.domain.storage.volumes import Volume, VolumeStatus, serial_of
from moorage.messages import events as e
from moorage.planning.finalizing import finalize
from moorage.planning.slots import lowest_free_slot
from moorage.state.cell import Cell
from moorage.state.copies import captured_image


class Sighting(NamedTuple):
    host: HostName
    held: HeldClaim
    is_news: bool
    ledger: str

    def is_resized_to(self, other: "Sighting") -> bool:
        return self.held.ended and not self.held.standby and self.held.epoch < other.held.epoch

    def has_outrun(self, other: "Sighting") -> bool:
        """This is a move's source, which has heard of the switch before the other, its target."""
        return (
            other.held.standby
            and not other.held.ended
            and self.ledger == other.ledger
            and self.held.epoch < other.held.epoch
            and self.held.generation > other.held.generation
        )

    def overrules(self, other: "Sighting") -> bool:
        """The other's host fell silent, and never heard that the instance went back."""
        return (
            not (self.held.standby or self.held.ended)
            and self.ledger == other.ledger
            and self.held.generation > other.held.generation
        )


class VolumeSighting(NamedTuple):
    host: HostName
    held: HeldVolume
    is_news: bool
    user: str | None
    """The id of the active domain that has it."""

    @property
    def weight(self) -> tuple[bool, int]:
        return self.user is not None, self.held.generation


class RestoreMerge:
    """The hosts' memories, by what they speak of."""

    def __init__(self, cell: Cell, restore: Restore) -> None:
        self.knowing: set[HostName] = set()
        """The hosts that have seen lost records."""
        self.domains: defaultdict[str, dict[HostName, bool]] = defaultdict(dict)
        """Where each domain is, and whether it is active there."""
        self.volumes: dict[VolumeId, VolumeSighting] = {}
        self.claims: defaultdict[InstanceId, list[Sighting]] = defaultdict(list)
        self._domain_names: dict[str, str] = {}
        self._standby_disks: dict[tuple[HostName, VolumeId], VolumeSighting] = {}
        for host, reported in sorted(cell.host_memories.items()):
            if reported.is_whole:
                self._take_in(host, reported, _known_until(cell, host, restore))
        self._epochs = {
            id: claim.epoch
            for id in self.claims
            if id in cell.instances and (claim := cell.instances[id].claim)
        }
        deleted = {each.id for each in cell.stale.values() if each.id not in cell.instances}
        self._add_disks_of_switched_moves(deleted)
        self._drop_deleted_disks(cell)
        unknown = [id for id in self.claims if id not in cell.instances and id not in deleted]
        self.adoptions = {
            id: best
            for id in unknown
            if (best := self._best(id, self.claims[id])) and best.is_news and best.held.description
        }
        """The instances that the ledger has never heard of."""
        self.attachments = {
            id: instance
            for id, seen in self.volumes.items()
            if seen.host in self.knowing and (instance := seen.held.instance)
            if not self._best(instance, self.claims[instance])
        }
        """The disks of released instances, which have no claim to list them."""
        self.unmade = [
            each.id
            for each in cell.volumes.values()
            if each.state == "pending" and each.host in self.knowing and each.id not in self.volumes
        ]
        """The volumes that were placed in ignorance of what their hosts know."""

    def _take_in(self, host: HostName, reported: HostMemory, known_until: int) -> None:
        memory = reported.memory
        users: dict[str, str] = {}
        if memory.generation > known_until:
            self.knowing.add(host)
        for domain in reported.domains:
            self.domains[domain.id][host] = domain.active
            self._domain_names[domain.id] = domain.name
            users |= dict.fromkeys(domain.serials if domain.active else (), domain.id)
        for claim in memory.claims:
            is_news = claim.generation > known_until
            self.claims[claim.instance].append(Sighting(host, claim, is_news, memory.ledger))

        def sighting(volume: HeldVolume) -> VolumeSighting:
            serial = volume.own_serial or serial_of(volume.id)
            user = None if volume.set_aside_by else users.get(serial)
            return VolumeSighting(host, volume, volume.generation > known_until, user)

        self._standby_disks |= {(host, each.id): sighting(each) for each in memory.standby_disks}
        for volume in memory.volumes:
            self._weigh(sighting(volume))

    def _weigh(self, seen: VolumeSighting) -> None:
        if seen.held.id not in self.volumes or seen.weight > self.volumes[seen.held.id].weight:
            self.volumes[seen.held.id] = seen

    def _add_disks_of_switched_moves(self, deleted: Container[InstanceId]) -> None:
        """Once a move is switched, no host lists its disks until the target has heard so."""
        for seen in self._standby_disks.values():
            id = seen.held.instance
            best = self._best(id, self.claims[id]) if id and id not in deleted else None
            if best and best.host == seen.host:
                self._weigh(seen)

    def _drop_deleted_disks(self, cell: Cell) -> None:
        """A disk that is left only in a tombstone is not unheard of."""
        for tombstone in cell.stale.values():
            for disk in tombstone.disks:
                if disk.volume not in cell.volumes:
                    self.volumes.pop(disk.volume, None)

    def descriptions(self) -> dict[InstanceId, Description]:
        """Of the instances that changed in the lost records, as a host last had them."""
        newest = (
            self._best(id, [s for s in seen if s.is_news]) for id, seen in self.claims.items()
        )
        return {s.held.instance: s.held.description for s in newest if s and s.held.description}

    def of_volume(self, cell: Cell, id: VolumeId) -> Iterator[e.Event]:
        host, held, is_news, user = self.volumes[id]
        is_strange = user and InstanceId(user) not in cell.instances and user not in self.adoptions
        stranger = self._domain_names[user] if user and is_strange else None
        holder = cell.holder(id)
        # Changing hands is no new generation of a volume, but it is one of its host.
        if holder and holder.id != held.instance and (host in self.knowing or stranger):
            yield e.DiskDetached(holder.id, id)
            is_news = True
        if is_news or stranger:
            if held.image and held.image.key not in cell.images and not held.deleting:
                yield e.ImageAdded(held.image)
            # An instance's own disk goes only if the instance is found to be going too.
            is_doomed = held.deleting or (not (holder or user) and _is_deleting(cell, id))
            is_owned = held.instance and (user or self._may_exist(cell, held.instance))
            held = replace(held, deleting=is_doomed and not is_owned)
            yield from _adopt_project(cell, split_name(name_from_host(held.name))[0])
            yield e.VolumeFound(id, host, held, stranger)
            is_whole = held.snapshot and held.snapshot.is_finished and not held.deleting
            image = captured_image(cell.volumes[id], cell.snapshots[id]) if is_whole else None
            if image and cell.images.get(image.key) != image:
                yield e.ImageAdded(image)

    def _may_exist(self, cell: Cell, id: InstanceId) -> bool:
        return id in cell.instances or bool(self.claims.get(id))

    def of_instance(self, cell: Cell, id: InstanceId) -> Iterator[e.Event]:
        """After `of_volume` for all."""
        if instance := cell.instances.get(id):
            if found := self.found(cell, instance):
                yield found
            yield from finalize(cell, id)

    def of_adoption(self, cell: Cell, id: InstanceId) -> Iterator[e.Event]:
        """After `of_instance` for all, so that a namesake that was deleted holds nothing."""
        description = self.adoptions[id].held.description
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
        yield from self.of_instance(cell, id)

    def of_attachment(self, cell: Cell, id: VolumeId) -> Iterator[e.Event]:
        """After `of_instance` for all. No host remembers the disk's slot."""
        instance, volume = cell.instances.get(self.attachments[id]), cell.volumes.get(id)
        if not instance or instance.claim or instance.deleting:
            return
        if not volume or volume.state != "ready" or cell.holder(id):
            return
        pools = {volume.pool, *(cell.volumes[disk.volume].pool for disk in instance.disks)}
        topology, taken = instance.spec.platform.topology, instance.slots_taken
        is_reachable = any(pools <= host.pools.keys() for host in cell.hosts.values())
        if is_reachable and len(taken) < topology.disks:
            yield e.DiskAttached(instance.id, id, lowest_free_slot(topology, taken, instance.name))

    def of_unmade_volume(self, cell: Cell, id: VolumeId) -> Iterator[e.Event]:
        """After `of_volume` for all. It may have been given room that was taken already."""
        volume = cell.volumes.get(id)
        if volume and volume.state == "pending" and cell.free_mib(volume.pool) < 0:
            problem = "its pool is full of volumes that the ledger had lost"
            yield e.VolumeObserved(id, VolumeStatus(problem=problem))

    def of_tombstone(self, cell: Cell, key: tuple[InstanceId, int]) -> Iterator[e.Event]:
        """Carried out a second time, it would end a guest that has since moved back."""
        if (stale := cell.stale.get(key)) and self._is_forgotten(stale.id, stale.claims[0]):
            yield e.StaleClaimRemoved(*key)

    def found(self, cell: Cell, instance: Instance) -> e.InstanceFound | None:
        sightings = self.claims[instance.id]
        if not (
            any(each.is_news for each in sightings)
            or any(self._is_forgotten(instance.id, claim) for claim in instance.claims)
            or (instance.awaits_a_host and self.knowing)
            # A copy may have become the only one, and would be deleted when its move is given up.
            or any(claim.copies and cell.is_unheard(claim.host) for claim in instance.claims)
        ):
            return None
        best = self._best(instance.id, [s for s in sightings if _is_current(instance, s)])
        own = instance.claim
        if best or (own and self._has_left(instance, own)):
            own = None
        # On the guest's own host, a tombstone would end it: claims of one instance share a domain.
        # That is right only for a resize that is still under way, by the account that is believed.
        home = best.host if best else own.host if own else None
        ended = tuple(
            claim.epoch
            for claim in instance.claims
            if (claim.host != home or (own and claim.role is ClaimRole.ENDED))
            and claim.epoch != (best and best.held.epoch)
            and not self._is_forgotten(instance.id, claim)
            and not self._has_lost_twin(cell, instance.id, claim)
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
                else not self.domains[instance.id].get(each.host)
            )
        }
        return e.InstanceFound(
            instance.id,
            instance.name,
            last_epoch=max([instance.last_epoch, *(each.held.epoch for each in sightings)]),
            host=best.host if best else None,
            held=_as_found(cell, instance, best.held) if best else None,
            kept=own.epoch if own else None,
            ended=ended,
            leftovers=tuple(leftovers.values()),
        )

    def is_missing(self, cell: Cell, volume: Volume) -> bool:
        """Its host has seen lost records, and remembers it neither by itself nor in a claim."""
        if volume.host not in self.knowing or volume.id in self.volumes or volume.deleting:
            return False
        holder = cell.holder(volume.id)
        sightings = self.claims[holder.id] if holder else []
        claims = (each.held for each in sightings if each.host == volume.host)
        disks = (disk for claim in claims if not claim.ended for disk in claim.disks)
        return all(disk.volume != volume.id for disk in disks)

    def expecting(self, cell: Cell, id: InstanceId) -> list[HostName]:
        """The targets of its move that may have power, if only the source has reported it."""
        if len(self.domains[id]) > 1:
            return []
        return [
            each.host
            for each in self.claims[id]
            if each.held.standby and not each.held.ended and each.host not in self.domains[id]
            if cell.hosts[each.host].state != "fenced"
        ]

    def _best(self, id: InstanceId, candidates: list[Sighting]) -> Sighting | None:
        """The claim under which it runs, or else the newest one that may run."""
        active = self.domains[id]
        return max(
            filter(self._may_run, candidates),
            key=lambda each: (
                active.get(each.host, False),
                not any(other.overrules(each) for other in self.claims[id]),
                each.held.epoch,
            ),
            default=None,
        )

    def _may_run(self, sighting: Sighting) -> bool:
        held = sighting.held
        if held.left_behind or (held.standby and held.ended):
            return False
        # The target of a live move has the guest before it is told so.
        if not held.standby or self.domains[held.instance].get(sighting.host):
            return True
        # An agent of release 0.1 does not remember these disks, so they could not be brought back.
        if any((sighting.host, disk.volume) not in self._standby_disks for disk in held.disks):
            return False
        # If the ledger has lost a switch that the target never heard of, it did not happen.
        return any(
            sighting.has_outrun(target) and target.held.epoch > self._epochs.get(held.instance, 0)
            for target in self.claims[held.instance]
        )

    def _has_left(self, instance: Instance, claim: Claim) -> bool:
        """A move's source remembers the claim until it has cleaned up, but the disks are gone."""
        disks = (self.volumes.get(disk.volume) for disk in instance.disks)
        is_moved = any(seen and seen.is_news and seen.host != claim.host for seen in disks)
        return is_moved or self._is_forgotten(instance.id, claim, but_for_its_domain=True)

    def _has_lost_twin(self, cell: Cell, id: InstanceId, claim: Claim) -> bool:
        """A lost record gave its epoch to another host, which needs the tombstone. Its own host
        has never heard of it."""
        hosts = {each.host for each in self.claims[id] if each.held.epoch == claim.epoch}
        return bool(hosts) and claim.host not in hosts and not cell.is_unheard(claim.host)

    def _is_forgotten(
        self, id: InstanceId, claim: Claim, *, but_for_its_domain: bool = False
    ) -> bool:
        """Its host has been told since that the claim is over."""
        if claim.host not in self.knowing:
            return False
        if but_for_its_domain and not self.claims[id] and claim.host in self.domains[id]:
            return False
        sightings = self.claims[id]
        return not any((s.host, s.held.epoch) == (claim.host, claim.epoch) for s in sightings)


def _adopt_project(cell: Cell, name: str) -> Iterator[e.Event]:
    """No host knows its members, so it has none until an operator adds them again."""
    if name not in cell.projects:
        yield e.ProjectCreated(name)


def _known_until(cell: Cell, host: HostName, restore: Restore) -> int:
    """The last of the host's generations that the ledger surely has."""
    reported = cell.host_memories[host]
    memory = reported.memory
    if reported.is_in_ledger or cell.has_accounted_for(memory.ledger, host):
        return memory.generation
    is_beyond = reported.is_in_ledger is None or memory.generation > restore.seq
    return restore.seq if memory.ledger == restore.exported and is_beyond else 0


def _is_deleting(cell: Cell, id: VolumeId) -> bool:
    """The ledger took requests until it was paused, and the host may not have heard this one."""
    return id in cell.volumes and cell.volumes[id].deleting


def _is_current(instance: Instance, sighting: Sighting) -> bool:
    """Whether the ledger has not gone past it. After the store went back, the ledger may have a
    later claim that no host has heard of, so one that it has not seen released counts too."""
    epoch = sighting.held.epoch
    if epoch >= (instance.claim.epoch if instance.claim else instance.last_epoch):
        return True
    claim = instance.claim_at(epoch)
    return sighting.is_news and claim is not None and claim.host == sighting.host


def _as_found(cell: Cell, instance: Instance, held: HeldClaim) -> HeldClaim:
    # Only its host knows the machine type of one that left the queue in the lost records.
    description = held.description if instance.unmade else None
    held = replace(held, disks=_disks(cell, instance, held), description=description)
    # That was asked after the store went back, or waited for the end of a migration.
    if (instance.deleting and not held.deleting) or (held.deleting and not held.ended):
        return replace(held, ended=True, deleting=True, order=held.order.then("stop", force=True))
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
