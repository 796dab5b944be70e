"""A new claim for an instance that has none, with some of its disks made anew."""

from collections.abc import Collection, Iterator

from moorage.domain.errors import Conflict
from moorage.domain.ids import HostName, VolumeId, derive_uuid
from moorage.domain.instances import Instance
from moorage.domain.volumes import Volume, name_scope
from moorage.messages.events import ClaimPlaced, DiskReplaced, Event, VolumeDeletionOrdered
from moorage.planning.batch import plan_batch
from moorage.planning.trial import Need
from moorage.state.cell import Cell


def place_again(
    cell: Cell,
    instance: Instance,
    *,
    remade: Collection[Volume],
    host: HostName | None = None,
    tried: frozenset[HostName] = frozenset(),
    loss_accepted: bool = False,
) -> Iterator[Event]:
    """Any refusal is raised before the first event."""
    volumes = [cell.volumes[disk.volume] for disk in instance.disks]
    need = Need(
        spec=instance.spec,
        host=host,
        machine=instance.machine,
        pools=frozenset(volume.pool for volume in volumes if volume not in remade),
        new_disks_mib=sum(volume.size_mib for volume in remade),
        storage=next((volume.rules.storage for volume in remade), None),
        tried=tried,
    )
    (seat,) = plan_batch(cell, need, name=instance.name, count=1, min_count=1).seats
    epoch = instance.last_epoch + 1
    if seat.pool is not None:
        scope = name_scope(seat.host, seat.pool)
        namesakes = (cell.volumes[id] for old in remade for id in cell.volumes_named[old.name])
        if rivals := [v for v in namesakes if v.scope == scope and not (v.deleting or v in remade)]:
            raise Conflict(f"{seat.host} has a volume named {rivals[0].name} already")
        for old in remade:
            yield VolumeDeletionOrdered(old.id)
            new = VolumeId(derive_uuid(old.id, f"replacement/{epoch}"))
            yield DiskReplaced(instance.id, new, old.id, seat.host, seat.pool, loss_accepted)
    yield ClaimPlaced(instance.id, epoch, seat.host, seat.gpus)
