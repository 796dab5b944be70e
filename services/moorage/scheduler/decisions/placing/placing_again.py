"""A new claim for an instance, with some of its disks made anew."""

from collections.abc import Collection, Iterator

from moorage.domain.errors import Conflict
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName, VolumeId, derive_uuid
from moorage.domain.storage.volumes import Volume, name_scope
from moorage.messages.events import (
    ClaimEnded,
    ClaimPlaced,
    DiskReplaced,
    Event,
    PowerOrdered,
    VolumeDeletionOrdered,
)
from moorage.planning.batch import plan
from moorage.planning.fits import Fit, NoFit
from moorage.planning.trial import Need, Placement
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context


def new_claim(instance: Instance, placement: Placement) -> ClaimPlaced:
    return ClaimPlaced(instance.id, instance.last_epoch + 1, placement.host, placement.gpus)


def restart_in_place(
    instance: Instance, claim: Claim, placement: Placement, grace_s: float | None = None
) -> Iterator[Event]:
    """Exchange its claim for another on the same host. One that is stopped stays so."""
    yield ClaimEnded(instance.id, claim.epoch)
    yield new_claim(instance, placement)
    is_stopped = instance.order.action == "stop"
    yield PowerOrdered(
        instance.id, instance.name, "stop" if is_stopped else "reboot", grace_s=grace_s
    )


def required_host(cell: Cell, instance: Instance) -> HostName | None:
    """A host that was named holds for the first start, however often that is tried."""
    host = instance.named_host
    return host if host and instance.pristine and host in cell.hosts else None


def plan_again(
    cell: Cell,
    instance: Instance,
    context: Context,
    *,
    remade: Collection[Volume],
    host: HostName | None = None,
    tried: frozenset[HostName] = frozenset(),
) -> Fit | NoFit:
    volumes = [cell.volumes[disk.volume] for disk in instance.disks]
    need = Need(
        spec=instance.spec,
        host=host,
        machine=instance.machine,
        pools=frozenset(volume.pool for volume in volumes if volume not in remade),
        new_disks_mib=sum(volume.size_mib for volume in remade),
        storage=next((volume.rules.storage for volume in remade), None),
        tried=tried,
        image=next((volume.image for volume in remade if volume.image), None),
    )
    return plan(cell, need, context.policy, name=instance.name)


def namesake_in_the_way(
    cell: Cell, remade: Collection[Volume], placement: Placement
) -> Volume | None:
    """Another volume that has the name of a disk where that is to be made anew."""
    scope = placement.pool and name_scope(placement.host, placement.pool)
    namesakes = (cell.volumes[id] for old in remade for id in cell.volumes_named[old.full_name])
    return next(
        (v for v in namesakes if v.scope == scope and not (v.deleting or v in remade)), None
    )


def require_no_namesake(cell: Cell, remade: Collection[Volume], placement: Placement) -> None:
    if namesake := namesake_in_the_way(cell, remade, placement):
        raise Conflict(f"{placement.host} has a volume named {namesake.name} already")


def place_again(
    instance: Instance,
    placement: Placement,
    remade: Collection[Volume],
    *,
    loss_accepted: bool = False,
) -> Iterator[Event]:
    claim = new_claim(instance, placement)
    if (pool := placement.pool) is not None:
        for old in remade:
            yield VolumeDeletionOrdered(old.id)
            new = VolumeId(derive_uuid(old.id, f"replacement/{claim.epoch}"))
            yield DiskReplaced(instance.id, new, old.id, claim.host, pool, loss_accepted)
    yield claim
