"""Bringing a restored ledger up to what its hosts know.

A host that has seen records beyond the export is believed over the ledger. Where nobody knows,
nothing is started and nothing is deleted.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.instances import Claim, Instance
from moorage.domain.restores import HeldClaim, HeldVolume, Restore
from moorage.domain.slots import Disk
from moorage.domain.volumes import serial_of
from moorage.messages import events as e
from moorage.planning.finalizing import finalize
from moorage.state.cell import Cell


class _Sighting(NamedTuple):
    host: HostName
    held: HeldClaim
    is_news: bool
    ledger: str

    def overrules(self, other: "_Sighting") -> bool:
        """The other's host fell silent, and never heard that the instance went back."""
        return (
            not (self.held.standby or self.held.ended)
            and self.ledger == other.ledger
            and self.held.generation > other.held.generation
        )


class RestoreMerge:
    """The hosts' memories, by what they speak of."""

    def __init__(self, cell: Cell, restore: Restore) -> None:
        self.knowing: set[HostName] = set()
        """The hosts that have seen records beyond the export."""
        self.domains: defaultdict[str, dict[HostName, bool]] = defaultdict(dict)
        """Where each domain is, and whether it is active there."""
        self.volumes: dict[VolumeId, tuple[HostName, HeldVolume, bool]] = {}
        self._claims: defaultdict[InstanceId, list[_Sighting]] = defaultdict(list)
        self._strangers: dict[tuple[HostName, str], str] = {}
        for host, reported in sorted(cell.host_memories.items()):
            memory = reported.memory
            known_until = restore.seq if memory.ledger == restore.exported else 0
            if memory.generation > known_until:
                self.knowing.add(host)
            for claim in memory.claims:
                is_news = claim.generation > known_until
                self._claims[claim.instance].append(_Sighting(host, claim, is_news, memory.ledger))
            for volume in memory.volumes:
                rival = self.volumes.get(volume.id)
                if rival is None or volume.generation > rival[1].generation:
                    self.volumes[volume.id] = host, volume, volume.generation > known_until
            for domain in reported.domains:
                self.domains[domain.id][host] = domain.active
                if domain.active and InstanceId(domain.id) not in cell.instances:
                    self._strangers |= {(host, each): domain.name for each in domain.serials}

    def of_volume(self, cell: Cell, id: VolumeId) -> Iterator[e.Event]:
        host, held, is_news = self.volumes[id]
        stranger = self._strangers.get((host, serial_of(id)))
        holder = cell.holder(id)
        # Changing hands is no new generation of a volume, but it is one of its host.
        if holder and holder.id != held.instance and (host in self.knowing or stranger):
            yield e.DiskDetached(holder.id, id)
        if (is_news or stranger) and held.pool in cell.pools:
            yield e.VolumeFound(id, host, held, stranger)

    def of_instance(self, cell: Cell, id: InstanceId) -> Iterator[e.Event]:
        """After `of_volume` for all."""
        if (instance := cell.instances.get(id)) and (found := self.found(cell, instance)):
            yield found
            yield from finalize(cell, id)

    def of_tombstone(self, cell: Cell, key: tuple[InstanceId, int]) -> Iterator[e.Event]:
        """Carried out a second time, it would end a guest that has since moved back."""
        if (stale := cell.stale.get(key)) and self._is_forgotten(stale.id, stale.claims[0]):
            yield e.StaleClaimRemoved(*key)

    def found(self, cell: Cell, instance: Instance) -> e.InstanceFound | None:
        sightings = self._claims[instance.id]
        if not (
            any(each.is_news for each in sightings)
            or any(self._is_forgotten(instance.id, claim) for claim in instance.claims)
            or (instance.awaits_a_host and self.knowing)
        ):
            return None
        best, own = self._best(instance), instance.claim
        if best or (own and self._is_forgotten(instance.id, own, but_for_its_domain=True)):
            own = None
        # On the guest's own host, a tombstone would end it: claims of one instance share a domain.
        home = best.host if best else own.host if own else None
        ended = tuple(
            claim.epoch
            for claim in instance.claims
            if claim.host != home
            and claim.epoch != (best and best.held.epoch)
            and not self._is_forgotten(instance.id, claim)
        )
        return e.InstanceFound(
            instance.id,
            instance.name,
            last_epoch=max([instance.last_epoch, *(each.held.epoch for each in sightings)]),
            host=best.host if best else None,
            held=replace(best.held, disks=_disks(cell, instance, best.held)) if best else None,
            kept=own.epoch if own else None,
            ended=ended,
        )

    def _best(self, instance: Instance) -> _Sighting | None:
        """The claim under which it runs, or else the newest one that may run."""
        active, sightings = self.domains[instance.id], self._claims[instance.id]
        oldest = instance.claim.epoch if instance.claim else instance.last_epoch
        return max(
            (
                each
                for each in sightings
                if each.held.epoch >= oldest
                # The target of a live move has the guest before it is told so.
                and (not each.held.standby or (active.get(each.host) and not each.held.ended))
            ),
            key=lambda each: (
                active.get(each.host, False),
                not any(other.overrules(each) for other in sightings),
                each.held.epoch,
            ),
            default=None,
        )

    def _is_forgotten(
        self, id: InstanceId, claim: Claim, *, but_for_its_domain: bool = False
    ) -> bool:
        """Its host has been told since that the claim is over."""
        if claim.host not in self.knowing:
            return False
        if but_for_its_domain and not self._claims[id] and claim.host in self.domains[id]:
            return False
        sightings = self._claims[id]
        return not any((s.host, s.held.epoch) == (claim.host, claim.epoch) for s in sightings)


def _disks(cell: Cell, instance: Instance, held: HeldClaim) -> tuple[Disk, ...]:
    """Hosts are not told which disks go with their instance. Of a new one, it is safer not to."""
    disks = []
    for disk in held.disks:
        holder = cell.holder(disk.volume)
        if disk.volume not in cell.volumes or (holder and holder.id != instance.id):
            continue
        if known := instance.disk(disk.volume):
            owned = known.owned and not disk.detaching
            former_boot = known.former_boot or (known.boot and not disk.boot)
            disk = replace(disk, owned=owned, former_boot=former_boot)
        disks.append(disk)
    return tuple(disks)
