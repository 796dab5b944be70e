"""What the hosts remember of records that a ledger has lost, and which of them is believed."""

from collections import defaultdict
from typing import NamedTuple

from moorage.domain.guests.claims import Claim
from moorage.domain.guests.descriptions import Description
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ClaimRole
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.restores import HeldClaim, HeldVolume, HostMemory, Restore
from moorage.domain.storage.volumes import Volume, is_shared, serial_of
from moorage.state.cell import Cell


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
            and self.held.epoch != other.held.epoch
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

    def is_passed_by(self, cell: Cell) -> bool:
        """The ledger knows that the volume has left this host, and may know of later moves too."""
        known = cell.volumes.get(self.held.id)
        return known is not None and known.host != self.host and not self.is_news


class Evidence:
    """The hosts' memories, by what they speak of."""

    def __init__(self, cell: Cell, restore: Restore) -> None:
        self.knowing: set[HostName] = set()
        """The hosts that have seen lost records."""
        self.domains: defaultdict[str, dict[HostName, bool]] = defaultdict(dict)
        """Where each domain is, and whether it is active there."""
        self.volumes: dict[VolumeId, VolumeSighting] = {}
        self.claims: defaultdict[InstanceId, list[Sighting]] = defaultdict(list)
        self.domain_names: dict[str, str] = {}
        self._standby_disks: dict[tuple[HostName, VolumeId], VolumeSighting] = {}
        self._copies: defaultdict[tuple[str, VolumeId], list[VolumeSighting]] = defaultdict(list)
        """The local disks that hold data, by the ledger that numbered their generations."""
        self._listed: set[tuple[HostName, VolumeId]] = set()
        self._outdated: set[tuple[HostName, VolumeId]] = set()
        self._disks: defaultdict[tuple[str, InstanceId], list[VolumeSighting]] = defaultdict(list)
        """The disks in a host's care, by that ledger and by their instance."""
        for host, reported in sorted(cell.host_memories.items()):
            if reported.is_whole:
                self._take_in(host, reported, _known_until(cell, host, restore))
        self._pass_over_outdated_copies(cell)
        self._recorded = {
            id: claim
            for id in self.claims
            if id in cell.instances and (claim := cell.instances[id].claim)
        }
        self._released = {
            (id, each.last_epoch)
            for id in self.claims
            if (each := cell.instances.get(id)) and each.order.action == "stop"
            if all(claim.role is ClaimRole.DISCARDED for claim in each.claims)
        }
        self._deleted = {each.id for each in cell.stale.values() if each.id not in cell.instances}
        self._add_disks_of_switched_moves()
        self._drop_deleted_disks(cell)
        unknown = [id for id in self.claims if id not in cell.instances and id not in self._deleted]
        self.adoptions = {
            id: best
            for id in unknown
            if (best := self.best(id, self.claims[id])) and best.is_news and best.held.description
        }
        """The instances that the ledger has never heard of."""
        self.attachments = {
            id: instance
            for id, seen in self.volumes.items()
            if seen.host in self.knowing and (instance := seen.held.instance)
            if not self.best(instance, self.unreleased(instance))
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
            self.domain_names[domain.id] = domain.name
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
            self._listed.add((host, volume.id))
            self._weigh(sighting(volume))
            if volume.instance:
                self._disks[memory.ledger, volume.instance].append(sighting(volume))
        for volume in (*memory.volumes, *memory.standby_disks):
            if volume.stored and not is_shared(volume.pool):
                self._copies[memory.ledger, volume.id].append(sighting(volume))

    def _weigh(self, seen: VolumeSighting) -> None:
        if seen.held.id not in self.volumes or seen.weight > self.volumes[seen.held.id].weight:
            self.volumes[seen.held.id] = seen

    def _pass_over_outdated_copies(self, cell: Cell) -> None:
        """A host that fell silent during a move still takes its copy of a disk for the disk."""
        for (_, id), copies in self._copies.items():
            newest = max(copies, key=lambda each: each.weight)
            older = [c for c in copies if c.host != newest.host and c.weight < newest.weight]
            self._outdated |= {(each.host, id) for each in older}
            believed = self.volumes.get(id)
            if believed is None or believed not in older:
                continue
            if believed.is_passed_by(cell):
                del self.volumes[id]
            else:
                self.volumes[id] = newest

    def _add_disks_of_switched_moves(self) -> None:
        """Once a move is switched, no host lists its disks until the target has heard so."""
        for seen in self._standby_disks.values():
            id = seen.held.instance
            best = self.best(id, self.claims[id]) if id and id not in self._deleted else None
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
        newest = (self.best(id, [s for s in seen if s.is_news]) for id, seen in self.claims.items())
        return {s.held.instance: s.held.description for s in newest if s and s.held.description}

    def may_exist(self, cell: Cell, id: InstanceId) -> bool:
        return id in cell.instances or (bool(self.claims.get(id)) and id not in self._deleted)

    def is_missing(self, cell: Cell, volume: Volume) -> bool:
        """Its host has seen lost records, and remembers it neither by itself nor in a claim."""
        seen = self.volumes.get(volume.id)
        is_there = is_shared(volume.pool) or (volume.host, volume.id) in self._listed
        is_seen = seen and (is_there or not seen.is_passed_by(cell))
        if volume.host not in self.knowing or is_seen or volume.deleting:
            return False
        if (copy := self._standby_disks.get((volume.host, volume.id))) and not copy.held.stored:
            return True  # It was only to be moved back there.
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

    def _is_active(self, sighting: Sighting) -> bool:
        return self.domains[sighting.held.instance].get(sighting.host, False)

    def unreleased(self, id: InstanceId) -> list[Sighting]:
        """A store that went back gives epochs out again, and may have released one since."""
        return [
            each
            for each in self.claims[id]
            if (id, each.held.epoch) not in self._released or self._is_active(each)
        ]

    def best(self, id: InstanceId, candidates: list[Sighting]) -> Sighting | None:
        """The claim under which it runs, or else the newest one that may run. If a store that went
        back has given an epoch out twice, the ledger's own claim is the newer."""
        own = self._recorded.get(id)
        return max(
            filter(self._may_run, candidates),
            key=lambda each: (
                self._is_active(each),
                not any(other.overrules(each) for other in self.claims[id]),
                each.held.epoch,
                own is not None and own.host == each.host,
            ),
            default=None,
        )

    def _may_run(self, sighting: Sighting) -> bool:
        held = sighting.held
        if held.left_behind or (held.standby and held.ended):
            return False
        if any((sighting.host, disk.volume) in self._outdated for disk in held.disks):
            return False
        # The target of a live move has the guest before it is told so.
        if not held.standby or self._is_active(sighting):
            return True
        # An agent of release 0.1 does not remember these disks, so they could not be brought back.
        if any((sighting.host, disk.volume) not in self._standby_disks for disk in held.disks):
            return False
        # If the ledger has lost a switch that the target never heard of, it did not happen.
        own = self._recorded.get(held.instance)
        return any(
            sighting.has_outrun(target) and target.held.epoch > (own.epoch if own else 0)
            for target in self.claims[held.instance]
        )

    def was_released_since(self, best: Sighting) -> bool:
        """Its host fell silent, and another has had a disk of the instance since, with no claim."""
        claimants = self._hosts_given(best.held.instance, best.held.epoch)
        return not self._is_active(best) and any(
            disk.host not in claimants and disk.held.generation > best.held.generation
            for disk in self._disks.get((best.ledger, best.held.instance), ())
            # A store that went back gives the numbers of lost records out again.
            if disk.is_news or not best.is_news
        )

    def has_left(self, instance: Instance, claim: Claim) -> bool:
        """A move's source remembers the claim until it has cleaned up, but the disks are gone."""
        disks = (self.volumes.get(disk.volume) for disk in instance.disks)
        is_moved = any(seen and seen.is_news and seen.host != claim.host for seen in disks)
        return is_moved or self.is_forgotten(instance.id, claim, but_for_its_domain=True)

    def has_lost_twin(self, cell: Cell, id: InstanceId, claim: Claim) -> bool:
        """A lost record gave its epoch to another host, which needs the tombstone. Its own host
        has never heard of it."""
        hosts = self._hosts_given(id, claim.epoch)
        return bool(hosts) and claim.host not in hosts and not cell.is_unheard(claim.host)

    def _hosts_given(self, id: InstanceId, epoch: int) -> set[HostName]:
        return {each.host for each in self.claims[id] if each.held.epoch == epoch}

    def is_forgotten(
        self, id: InstanceId, claim: Claim, *, but_for_its_domain: bool = False
    ) -> bool:
        """Its host has been told since that the claim is over."""
        if claim.host not in self.knowing:
            return False
        if but_for_its_domain and not self.claims[id] and claim.host in self.domains[id]:
            return False
        sightings = self.claims[id]
        return not any((s.host, s.held.epoch) == (claim.host, claim.epoch) for s in sightings)


def _known_until(cell: Cell, host: HostName, restore: Restore) -> int:
    """The last of the host's generations that the ledger surely has."""
    reported = cell.host_memories[host]
    memory = reported.memory
    if reported.is_in_ledger or cell.has_accounted_for(memory.ledger, host):
        return memory.generation
    is_beyond = reported.is_in_ledger is None or memory.generation > restore.seq
    return restore.seq if memory.ledger == restore.exported and is_beyond else 0
