"""How a batch becomes instances, and their new disks volumes."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.domain.guests.claims import Claim, Order
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import Phase
from moorage.domain.guests.queueing import Tenure, Unmade, Waiting
from moorage.domain.guests.slots import Disk
from moorage.domain.ids import HostName, PoolId, VolumeId
from moorage.domain.storage.volumes import Volume, VolumeRules
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.boot_disks import mark_at_creation
from moorage.state.fold.disks import by_slot
from moorage.state.fold.instances import gather_volumes
from moorage.state.fold.stamp import Stamp

_FIRST_ORDER = Order(1, "start")


def create(cell: Cell, batch: e.InstancesCreated, stamp: Stamp) -> None:
    for member in batch.members:
        _create(cell, batch, member, stamp)


def _create(cell: Cell, batch: e.InstancesCreated, member: e.Member, stamp: Stamp) -> None:
    spec, host = batch.spec, member.host
    if member.owner or member.labels:
        spec = replace(spec, owner=member.owner or spec.owner, labels=spec.labels | member.labels)
    claim = host and Claim(
        epoch=1, host=host, shape=spec.shape, gpus=member.gpus, generation=stamp.seq
    )
    instance = Instance(
        id=member.id,
        name=member.name,
        phase=Phase.PENDING,
        spec=spec,
        machine=member.machine,
        macs=member.macs,
        addresses=member.addresses,
        disks=_existing_disks(batch, member) if batch.existing_disks else (),
        order=_FIRST_ORDER,
        claims=(claim,) if claim else (),
        last_epoch=1,
        named_host=batch.named_host,
        tenure=Tenure(stamp.time) if spec.preemptible else None,
        request_id=stamp.request_id,
        created_at=stamp.time,
    )
    if host is None:
        instance = replace(
            instance,
            phase=Phase.QUEUED,
            order=Order(0, "stop"),
            last_epoch=0,
            unmade=Unmade(batch.new_disks, batch.storage),
            waiting=Waiting(batch.members[0].id, stamp.time),
        )
    elif member.pool is not None:
        unmade, ids = Unmade(batch.new_disks, batch.storage), member.new_volumes
        instance = with_new_disks(cell, instance, unmade, ids, host, member.pool, stamp)
    cell.instances.put(instance.id, instance)
    if instance.disks:
        mark_at_creation(cell, instance)
        gather_volumes(cell, instance, stamp)


def _existing_disks(batch: e.InstancesCreated, member: e.Member) -> tuple[Disk, ...]:
    existing = zip(member.existing_volumes, batch.existing_disks, strict=True)
    return tuple(Disk(id, disk.slot, boot=disk.boot) for id, disk in existing)


def with_new_disks(
    cell: Cell,
    instance: Instance,
    unmade: Unmade,
    ids: Iterable[VolumeId],
    host: HostName,
    pool: PoolId,
    stamp: Stamp,
) -> Instance:
    """Add their volumes to the cell."""
    disks = list(instance.disks)
    for id, new in zip(ids, unmade.disks, strict=True):
        boot = new.boots and not instance.has_boot_disk
        disks.append(Disk(id, new.slot, boot=boot, owned=True))
        volume = Volume(
            id=id,
            name=f"{instance.name}-{new.suffix}",
            project=instance.spec.project,
            pool=pool,
            host=host,
            size_mib=new.size_mib,
            image=new.image,
            rules=VolumeRules(storage=unmade.storage),
            request_id=instance.request_id,
            generation=stamp.seq,
        )
        cell.volumes.put(id, volume)
    return replace(instance, disks=by_slot(*disks))
