"""Moving instances off fenced hosts.

A claim is left behind only in the record that gives its instance a new one. So an instance that
cannot move stays its host's own, and is started there again if the host comes back.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from moorage.domain.errors import Busy, Conflict, NoCapacity, Undecided
from moorage.domain.ids import HostName
from moorage.domain.instances import Claim, Instance
from moorage.domain.lifecycle import MAY_BE_RUNNING, TOMBSTONES, ClaimRole
from moorage.domain.slots import Disk
from moorage.domain.volumes import is_shared
from moorage.messages import events as e
from moorage.messages.commands import EvacuateInstance
from moorage.planning.batch import plan_batch
from moorage.planning.finalizing import finalize
from moorage.planning.storage import ensure_keeper
from moorage.planning.trial import Need
from moorage.scheduler.decisions.moves import local_volumes
from moorage.scheduler.decisions.placing_again import place_again
from moorage.state.cell import Cell

# This keeps a record small. It prompts the next round itself, as any change of room does.
_MOST_AT_ONCE = 100

_PROMPTS = (
    e.HostFenced,
    e.HostReported,
    e.HostRecovered,
    e.HostUncordoned,
    e.ClaimEnded,
    e.ClaimReleased,
    e.ClaimLeftBehind,
    e.EvacuationBlocked,
    e.InstanceDeletionOrdered,
    e.VolumeHandedOver,
    e.MoveSwitched,
    e.MoveFinished,
    e.MoveAbandoned,
)


def may_let_one_move(event: e.Event) -> bool:
    return isinstance(event, _PROMPTS)


def evacuate_host(cell: Cell, name: HostName) -> Iterator[e.Event]:
    host = cell.hosts.get(name)
    if host is None or host.state != "fenced":
        return
    for events in islice(_steps(cell, name), _MOST_AT_ONCE):
        yield from events


def _steps(cell: Cell, host: HostName) -> Iterator[Iterator[e.Event]]:
    """One step for each thing that can be done, each worked out after the one before."""
    batches: list[tuple[Need, list[Instance]]] = []
    for instance, claim in sorted(cell.claims_on(host), key=lambda pair: pair[0].name):
        if claim.role in TOMBSTONES:
            yield _let_go(cell, instance, claim)
        elif claim.role is ClaimRole.STANDBY:
            continue  # Its move ends first, and ends it.
        elif local := local_volumes(cell, instance):
            obstacle = (
                f"its disk {local[0].name} is on that host; wait for the host, or run "
                f"`moorage instance evacuate {instance.name} --accept-data-loss`"
            )
            yield from _blocked([instance], obstacle)
        elif instance.move is None:
            pools = frozenset(
                cell.volumes[d.volume].pool for d in instance.disks if _comes_along(cell, d)
            )
            need = Need(spec=instance.spec, machine=instance.machine, pools=pools, leaving=host)
            if (alike := next((each for other, each in batches if other == need), None)) is None:
                batches.append((need, [instance]))
            else:
                alike.append(instance)
    # Those that should be running choose first.
    for need, members in sorted(batches, key=lambda batch: all(map(_is_stopped, batch[1]))):
        yield from _move(cell, need, sorted(members, key=_is_stopped))
    for id in sorted(cell.volumes_on[host]):
        if handover := list(ensure_keeper(cell, cell.volumes[id])):
            yield iter(handover)
        elif (holder := cell.holder(id)) and holder.deleting and not holder.claims:
            yield finalize(cell, holder.id)


def _move(cell: Cell, need: Need, members: Sequence[Instance]) -> Iterator[Iterator[e.Event]]:
    try:
        seats = plan_batch(cell, need, name=members[0].name, count=len(members), min_count=1).seats
    except NoCapacity as refusal:
        yield from _blocked(members, fits_nowhere(refusal))
    except (Undecided, Conflict) as error:
        yield from _blocked(members, error.message)
    else:
        for instance, seat in zip(members, seats, strict=False):
            placed = e.ClaimPlaced(instance.id, instance.last_epoch + 1, seat.host, seat.gpus)
            if claim := instance.claim:
                yield chain(_let_go(cell, instance, claim), [placed])


def fits_nowhere(refusal: NoCapacity) -> str:
    # The nearest misses are left out: they change too often to be recorded each time.
    return f"it fits nowhere ({refusal.message.splitlines()[1].strip()})"


def _let_go(cell: Cell, instance: Instance, claim: Claim) -> Iterator[e.Event]:
    yield e.ClaimLeftBehind(instance.id, claim.epoch)
    left = cell.instances[instance.id]
    # With no disk to boot from, a released instance keeps no UEFI variables on any host.
    if instance.deleting or (
        claim.role in TOMBSTONES and not any(disk.boot for disk in instance.disks)
    ):
        yield from finalize(cell, instance.id)
    elif all(
        each.role not in MAY_BE_RUNNING for each in left.claims
    ):  # No guest is there to let go of a disk.
        dropped = (disk for disk in left.disks if not _comes_along(cell, disk))
        yield from (e.DiskDetached(instance.id, disk.volume) for disk in dropped)


def _comes_along(cell: Cell, disk: Disk) -> bool:
    """One that is detaching does only if the next host must take the guest's files from it."""
    return not disk.detaching or (disk.former_boot and is_shared(cell.volumes[disk.volume].pool))


def _blocked(instances: Sequence[Instance], obstacle: str) -> Iterator[Iterator[e.Event]]:
    for instance in instances:
        if (claim := instance.claim) and claim.obstacle != obstacle:
            yield iter([e.EvacuationBlocked(instance.id, claim.epoch, obstacle)])


def evacuate_instance(cell: Cell, command: EvacuateInstance) -> Iterator[e.Event]:
    """Its own local disks start afresh elsewhere. Other local volumes stay behind, detached."""
    instance = cell.instance(command.name)
    claim = instance.claim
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
        yield e.MoveAbandoned(instance.id, f"{claim.host} was fenced")
        return
    for each in instance.claims:
        if each.host == claim.host:
            yield from _let_go(cell, instance, each)
    owned = {disk.volume for disk in instance.disks if disk.owned}
    local = local_volumes(cell, instance)
    yield from (
        e.DiskDetached(instance.id, volume.id) for volume in local if volume.id not in owned
    )
    remade = [volume for volume in local if volume.id in owned]
    yield from place_again(cell, cell.instances[instance.id], remade=remade, loss_accepted=True)


def _is_stopped(instance: Instance) -> bool:
    return instance.order.action == "stop"
