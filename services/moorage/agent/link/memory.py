"""What a host can tell a ledger that has lost its last records."""

import hashlib
from collections.abc import Container, Iterable
from itertools import accumulate, pairwise
from typing import TypeVar

from msgspec.structs import replace

from moorage.agent.domains import Domain
from moorage.domain.fleet.trimming import trimmed_claim
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.claims import Order
from moorage.domain.guests.descriptions import Description
from moorage.domain.guests.slots import Disk
from moorage.domain.guests.specs import Shape, Spec
from moorage.domain.restores import HeldClaim, HeldVolume, HostMemory, LastDesired, SeenDomain
from moorage.domain.storage.images import Image
from moorage.domain.storage.urls import masked
from moorage.messages.codec import encode
from moorage.messages.paging import in_parts
from moorage.messages.reports import Desired, DesiredClaim, DesiredVolume

Item = TypeVar("Item")


def gist_of(desired: Desired) -> LastDesired:
    standbys = (claim for claim in desired.claims if claim.standby and not claim.ended)
    return LastDesired(
        desired.ledger,
        desired.generation,
        claims=tuple(map(_claim, desired.claims)),
        volumes=tuple(map(_volume, desired.volumes)),
        point=desired.point,
        standby_disks=tuple(_volume(disk.volume) for each in standbys for disk in each.disks),
    )


def host_memory_of(
    memory: LastDesired, domains: Iterable[Domain], migrating: Container[str]
) -> HostMemory:
    seen = (
        SeenDomain(
            each.id,
            each.name,
            each.active,
            tuple(sorted(each.disks.values())),
            migrating=each.id in migrating,
            migrated=each.migrated,
        )
        for each in sorted(domains, key=lambda each: each.id)
    )
    return HostMemory(memory, tuple(seen))


def pages_of(whole: HostMemory) -> list[HostMemory]:
    memory = whole.memory
    items = (*memory.claims, *memory.volumes, *memory.standby_disks, *whole.domains)
    parts = in_parts(items, lambda item: len(encode(item))) or [[]]
    digest = hashlib.sha256(encode(whole)).hexdigest()[:32]
    bounds = pairwise(accumulate(map(len, parts), initial=0))
    return [
        replace(_between(whole, start, end), page=number, pages=len(parts), digest=digest)
        for number, (start, end) in enumerate(bounds, 1)
    ]


def _between(whole: HostMemory, start: int, end: int) -> HostMemory:
    """A slice of its four lists, counted as one."""

    def cut(items: tuple[Item, ...], first: int) -> tuple[Item, ...]:
        return items[max(start - first, 0) : max(end - first, 0)]

    memory = whole.memory
    first_volume = len(memory.claims)
    first_disk = first_volume + len(memory.volumes)
    first_domain = first_disk + len(memory.standby_disks)
    part = replace(
        memory,
        claims=cut(memory.claims, 0),
        volumes=cut(memory.volumes, first_volume),
        standby_disks=cut(memory.standby_disks, first_disk),
    )
    return HostMemory(part, cut(whole.domains, first_domain))


def _claim(claim: DesiredClaim) -> HeldClaim:
    return HeldClaim(
        instance=claim.instance,
        epoch=claim.epoch,
        vcpus=claim.vcpus,
        memory_mib=claim.memory_mib,
        gpus=tuple(Vgpu(gpu.card, gpu.profile, gpu.size, gpu.start) for gpu in claim.gpus),
        gpu_policy=claim.gpu_policy if claim.created_at else None,
        disks=tuple(
            Disk(disk.volume.id, disk.slot, disk.boot, disk.owned, disk.detaching)
            for disk in claim.disks
        ),
        order=_order_without_its_move(claim),
        status=trimmed_claim(replace(claim.status, handover=None, holdup=None)),
        ended=claim.ended,
        standby=claim.standby,
        left_behind=claim.left_behind,
        deleting=claim.deleting,
        generation=claim.generation,
        description=_description(claim),
    )


def _description(claim: DesiredClaim) -> Description | None:
    if claim.created_at is None:  # Release 0.1 told its hosts too little.
        return None
    spec = Spec(
        shape=Shape(claim.vcpus, claim.memory_mib),
        rules=claim.rules,
        platform=claim.platform,
        networks=tuple(nic.network for nic in claim.nics),
        labels=claim.labels,
        cloud_init=claim.cloud_init,
        project=claim.project,
        owner=claim.owner,
        queue=claim.queue,
        priority=claim.priority,
        preemptible=claim.preemptible,
        restartable=claim.restartable,
        make_room=claim.make_room,
        lease_s=claim.lease_s,
        cdroms=tuple(map(_without_secrets, claim.cdroms)),
        protected=claim.protected,
        abilities=claim.abilities,
    )
    addresses = tuple(nic.address for nic in claim.nics)
    return Description(
        name=claim.name,
        spec=spec,
        machine=claim.machine,
        macs=tuple(nic.mac for nic in claim.nics),
        created_at=claim.created_at,
        addresses=addresses if any(addresses) else (),
        subnets=tuple(nic.subnet for nic in claim.nics if nic.subnet),
        seed_id=claim.seed_id,
    )


def _order_without_its_move(claim: DesiredClaim) -> Order:
    """Resuming ends a move. A guest that its source has stopped for it is then to run again, and
    so is one that has been asked to stop, and may yet do so."""
    move = claim.move
    if not move or move.task == "starting" or claim.standby or claim.order.action == "stop":
        return claim.order
    return claim.order.then("reboot" if move.task == "sending" and not move.live else "start")


def _volume(volume: DesiredVolume) -> HeldVolume:
    return HeldVolume(
        id=volume.id,
        name=volume.name,
        pool=volume.pool,
        size_mib=volume.size_mib,
        image=_without_secrets(volume.image),
        parameters=volume.parameters,
        instance=volume.instance,
        deleting=volume.deleting,
        stored=volume.status.stored,
        own_serial=volume.own_serial,
        set_aside_by=volume.set_aside_by,
        snapshot=volume.snapshot,
        generation=volume.generation,
    )


def _without_secrets(image: Image | None) -> Image | None:
    return image and replace(image, source=masked(image.source))
