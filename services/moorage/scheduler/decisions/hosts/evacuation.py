"""Moving instances off fenced hosts.

A claim is left behind only in the record that gives its instance a new one. So an instance that
cannot move stays its host's own, and is started there again if the host comes back.
"""

from collections.abc import Iterator
from functools import partial

from moorage.domain.errors import Busy, Conflict
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, TOMBSTONES
from moorage.domain.guests.slots import Disk
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.reasons import Cause, HostOff, LocalDisk, LocalTpm
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.messages import events as e
from moorage.messages.commands import EvacuateInstance
from moorage.planning.batch import plan
from moorage.planning.finalizing import finalize
from moorage.planning.fits import Fit, NoFit, require_fit
from moorage.planning.moving import local_volumes
from moorage.planning.storage import ensure_keeper
from moorage.planning.trial import Need
from moorage.scheduler.decisions.hosts.leaving import instances_on, record_obstacle
from moorage.scheduler.decisions.placing.changed_hosts import accept_losses, has_losses
from moorage.scheduler.decisions.placing.placing_again import (
    new_claim,
    place_again,
    plan_again,
    require_no_namesake,
)
from moorage.scheduler.decisions.placing.steering import like_its_host_first
from moorage.scheduler.decisions.queueing.displacing import displacing
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler
from moorage.state.mismatches import target_lacks_copy


def evacuate(cell: Cell, id: InstanceId, context: Context) -> Iterator[e.Event]:
    for claim in _claims_on_fenced_hosts(cell, id):
        if claim.role in TOMBSTONES:
            yield from leave_behind(cell, cell.instances[id], claim)
    instance = cell.instances.get(id)
    if instance is None or (active := instance.claim) is None or not _is_fenced(cell, active.host):
        return
    # The guest is off, so it has let go of any disk that was to be detached.
    leaving = [disk for disk in instance.disks if disk.detaching and not disk.former_boot]
    yield from (e.DiskDetached(id, disk.volume) for disk in leaving)
    instance = cell.instances[id]
    if local := local_volumes(cell, instance) or _local_former_boot_disks(cell, instance):
        yield from record_obstacle(instance, active, LocalDisk(local[0].name, instance.full_name))
    elif instance.has_tpm_state_on_its_host or instance.has_tpm_state_to_move:
        yield from record_obstacle(instance, active, LocalTpm(instance.full_name))
    elif instance.move is None:  # Otherwise the move's end settles which claim is left.
        match displacing(cell, partial(_plan, cell, instance, active.host, context), context):
            case making_way, Fit([placement, *_]):
                yield from making_way
                yield from leave_behind(cell, instance, active)
                yield new_claim(instance, placement)
            case _, NoFit() as no_fit:
                yield from record_obstacle(instance, active, no_fit.reason())


def _local_former_boot_disks(cell: Cell, instance: Instance) -> list[Volume]:
    """Detaching or not, they may have what the guest needs to boot from its new disk."""
    volumes = (cell.volumes[disk.volume] for disk in instance.disks_holding_boot_files)
    return [volume for volume in volumes if not is_shared(volume.pool)]


def _plan(cell: Cell, instance: Instance, host: HostName, context: Context) -> Fit | NoFit:
    """An instance with several GPUs could take cards in a way that leaves less room for others of
    its shape. So it takes the first place of a plan for all of them."""
    need = _need(cell, instance, host)
    place = partial(plan, cell, policy=context.policy, name=instance.name)
    alone = like_its_host_first(cell, need, instance.claim, place)
    if isinstance(alone, NoFit) or len(instance.spec.shape.profiles) < 2:
        return alone
    alike = sum(
        claim is other.claim and not local_volumes(cell, other) and _need(cell, other, host) == need
        for other, claim in cell.claims_on(host)
    )
    together = like_its_host_first(cell, need, instance.claim, partial(place, count=alike))
    return together if isinstance(together, Fit) else alone


def _need(cell: Cell, instance: Instance, host: HostName) -> Need:
    pools = frozenset(cell.volumes[d.volume].pool for d in instance.disks if _comes_along(cell, d))
    return Need(spec=instance.spec, machine=instance.machine, pools=pools, leaving=host)


def leave_behind(cell: Cell, instance: Instance, claim: Claim) -> Iterator[e.Event]:
    yield e.ClaimLeftBehind(instance.id, claim.epoch)
    left = cell.instances[instance.id]
    # With no disk to boot from, a released instance keeps no UEFI variables on any host.
    is_bare = claim.role in TOMBSTONES and not any(disk.boot for disk in instance.disks)
    if instance.deleting or is_bare:
        yield from finalize(cell, instance.id)
    elif not any(each.role in MAY_BE_RUNNING for each in left.claims):
        # No guest is there to let go of a disk.
        dropped = (disk for disk in left.disks if not _comes_along(cell, disk))
        yield from (e.DiskDetached(instance.id, disk.volume) for disk in dropped)


def _comes_along(cell: Cell, disk: Disk) -> bool:
    """A detaching disk comes along only if the next host must take the guest's files from it."""
    return not disk.detaching or (disk.former_boot and is_shared(cell.volumes[disk.volume].pool))


def rescue_volume(cell: Cell, id: VolumeId, context: Context) -> Iterator[e.Event]:
    """Hand a fenced host's shared volume to a live one. A deletion waits for no fenced host."""
    volume = cell.volumes.get(id)
    if volume is None or not _is_fenced(cell, volume.host):
        return
    yield from ensure_keeper(cell, volume)
    if (holder := cell.holder(id)) and holder.deleting:
        yield from finalize(cell, holder.id)


def evacuate_with_loss(
    cell: Cell, command: EvacuateInstance, context: Context
) -> Iterator[e.Event]:
    """The instance's own local disks start afresh elsewhere. Other local volumes are detached."""
    instance = cell.instance(command.name, command.project)
    claim = instance.claim
    if claim and cell.hosts[claim.host].state == "ready" and target_lacks_copy(cell, instance):
        # The target keeps trying to start the guest, so the move ends once it has heard the stop.
        yield e.EvacuationOrdered(instance.id, instance.name)
        yield e.PowerOrdered(instance.id, instance.name, "stop")
        return
    if has_losses(cell, instance):
        yield from accept_losses(cell, instance, context)
        return
    if claim is None:
        raise Conflict(f"{instance.name} is {instance.phase}, and on no host that it could leave")
    if (state := cell.hosts[claim.host].state) != "fenced":
        raise Conflict(
            f"{claim.host} is {state}, so it may still be running {instance.name}; "
            f"run `moorage host fence {claim.host}` first"
        )
    if instance.move and not instance.move.is_switched:
        raise Busy(f"the move of {instance.name} has yet to be given up")
    yield e.EvacuationOrdered(instance.id, instance.name)
    if instance.move:  # The host that it came from still has its disks, as they were then.
        yield e.MoveAbandoned(instance.id, HostOff(claim.host))
        return
    for each in instance.claims:
        if each.host == claim.host:
            yield from leave_behind(cell, instance, each)
    owned = {disk.volume for disk in instance.disks if disk.owned}
    local = local_volumes(cell, instance)
    yield from (e.DiskDetached(instance.id, each.id) for each in local if each.id not in owned)
    instance, remade = cell.instances[instance.id], [each for each in local if each.id in owned]
    anew = partial(plan_again, cell, instance, context, remade=remade)
    making_way, answer = displacing(cell, anew, context)
    (placement,) = require_fit(answer).placements
    yield from making_way
    require_no_namesake(cell, remade, placement)
    yield from place_again(instance, placement, remade, loss_accepted=True)


def _is_fenced(cell: Cell, host: HostName) -> bool:
    return cell.hosts[host].state == "fenced"


def _claims_on_fenced_hosts(cell: Cell, id: InstanceId) -> list[Claim]:
    claims = cell.instances[id].claims if id in cell.instances else ()
    return [claim for claim in claims if _is_fenced(cell, claim.host)]


def _fencing_of_instance(cell: Cell, id: InstanceId) -> Cause | None:
    claims = sorted(_claims_on_fenced_hosts(cell, id), key=lambda each: each.role in TOMBSTONES)
    return cell.hosts[claims[0].host].fenced_by if claims else None


def _fencing_of_volume(cell: Cell, id: VolumeId) -> Cause | None:
    return cell.hosts[cell.volumes[id].host].fenced_by if id in cell.volumes else None


def _version(cell: Cell) -> int:
    return cell.version_for(cell.hosts_in_state["fenced"])


def _rank(cell: Cell, id: InstanceId) -> tuple[bool, str]:
    """Instances that should be running choose first."""
    return cell.instances[id].order.action == "stop", cell.instances[id].full_name


EVACUATIONS = Reconciler(
    "evacuations",
    pending=lambda cell: instances_on(cell, cell.hosts_in_state["fenced"]),
    decide=evacuate,
    cause=_fencing_of_instance,
    version=_version,
    rank=_rank,
)
STRANDED_VOLUMES = Reconciler(
    "stranded-volumes",
    pending=lambda cell: [
        id for host in cell.hosts_in_state["fenced"] for id in cell.volumes_on[host]
    ],
    decide=rescue_volume,
    cause=_fencing_of_volume,
    version=_version,
)
