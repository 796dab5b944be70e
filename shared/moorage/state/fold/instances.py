"""What events do to instances and their claims."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import assert_never

from msgspec.structs import replace

from moorage.domain.guests.claims import Action, Claim, Failure
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ROLE_ONCE_ENDED, ClaimRole, Phase, Trigger, after
from moorage.domain.guests.queueing import Tenure
from moorage.domain.storage.volumes import is_shared
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.boot_disks import mark_if_unknown
from moorage.state.fold.stamp import Stamp
from moorage.state.mismatches import is_out_of_reach

_ASKED_FOR = {
    e.PowerOrdered,
    e.InstanceDeletionOrdered,
    e.InstanceResized,
    e.InstanceQueued,
    e.ReplacementBegun,
    e.EvacuationOrdered,
    e.MoveBegun,
    e.MoveCancelled,
    e.DiskAttached,
    e.BootDiskChosen,
    e.DiskDetachOrdered,
}
"""Events that begin a piece of work on an instance, as opposed to those that continue it."""

_ORDERS = {"start": Trigger.START, "stop": Trigger.STOP, "reboot": Trigger.REBOOT}
_REPORTS = {
    "pending": Trigger.STARTS_OVER,
    "running": Trigger.COMES_UP,
    "stopped": Trigger.GOES_DOWN,
    "failed": Trigger.FAILS,
}


def apply(cell: Cell, event: e.InstanceEvent, stamp: Stamp) -> None:
    instance = cell.instances[event.instance]
    claims = {claim.epoch: claim for claim in instance.claims}
    triggers: tuple[Trigger, ...] = ()
    if isinstance(event, e.ClaimObserved | e.ClaimReleased) and event.power_cut_after_s is not None:
        instance = replace(instance, power_cut_after_s=event.power_cut_after_s)
    match event:
        case e.ClaimObserved(epoch=epoch, status=status):
            if claims[epoch].status.state == "pending" != status.state:
                instance = replace(instance, started_at=stamp.time)
            claims[epoch] = replace(claims[epoch], status=status)
            if instance.pristine and (status.has_run or status.state in ("running", "stopped")):
                instance = replace(instance, pristine=False)
            if status.shows_a_run:
                instance = seen_running(instance, epoch, stamp.time)
            if status.state == "running" and claims[epoch].role is ClaimRole.ACTIVE:
                instance = _with_files_beside_the_boot_disk(instance)
        case e.ClaimShifted(epoch=epoch, gpus=gpus):
            claims[epoch] = replace(claims[epoch], gpus=gpus)
        case e.InstanceRemoved():
            cell.instances.put(instance.id, None)
            return
        case e.PowerOrdered(action=action, force=force, grace_s=grace_s):
            instance = ordered(instance, action, force, grace_s)
            instance = replace(
                instance,
                failed_moves=(),
                failed_copy=None,
                power_cut_after_s=None,
                is_suspended=False,
            )
        case e.InstanceSuspended(grace_s=grace_s):
            instance = ordered(instance, "stop", grace_s=grace_s)
            instance = replace(instance, power_cut_after_s=None, is_suspended=True)
        case e.InstanceMakesWay():
            instance = replace(instance, made_way_in=stamp.seq)
        case e.GuestPoweredOff():
            instance = replace(instance, order=replace(instance.order, action="stop", force=False))
        case e.StartFailed(epoch=epoch, card=card):
            failure = Failure(claims[epoch].host, claims[epoch].status.detail, card)
            instance = replace(instance, failures=(*instance.failures, failure))
            claims[epoch], triggers = ended(claims[epoch]), (Trigger.STARTS_OVER,)
        case e.StartAbandoned(reason=reason):
            instance = replace(instance, gave_up_because=reason)
            triggers = (Trigger.FAILS,)
        case e.InstanceDeletionOrdered():
            if claim := instance.claim:
                claims[claim.epoch] = ended(claim)
            instance = replace(ordered(instance, "stop", force=True), is_suspended=False)
            triggers = (Trigger.DELETE,)
        case e.InstanceResized(shape=shape):
            instance = replace(instance, spec=replace(instance.spec, shape=shape), reservation=None)
        case e.InstanceUpdated():
            instance = _updated(instance, event, stamp.time)
        case e.OwnerChanged(owner=owner):
            instance = replace(instance, spec=replace(instance.spec, owner=owner))
            _hand_snapshots_over(cell, instance)
        case e.LeaseChanged(lease_s=lease_s, ends=ends):
            spec = replace(instance.spec, lease_s=lease_s)
            instance = replace(instance, spec=spec, lease_ends=ends, lease_is_over=False)
        case e.LeaseEnded():
            instance = replace(with_hosts_grace(instance), lease_is_over=True)
        case e.ClaimPlaced(epoch=epoch, host=host, gpus=gpus):
            if instance.spec.preemptible and not claims:
                instance = replace(instance, tenure=_new_tenure(instance, stamp.time))
            shape = instance.spec.shape
            claims[epoch] = Claim(epoch=epoch, host=host, shape=shape, gpus=gpus, generation=0)
            instance = replace(instance, last_epoch=epoch, failed_moves=())
        case e.ClaimEnded(epoch=epoch):
            if instance.spec.preemptible:
                instance = with_hosts_grace(instance)
            instance = with_any_unheard_run(cell, instance, claims[epoch])
            claims[epoch], triggers = ended(claims[epoch]), (Trigger.STARTS_OVER,)
        case e.ClaimReleased(epoch=epoch):
            if claims.pop(epoch).role is ClaimRole.ENDED and instance.has_tpm_state_to_move:
                instance = replace(instance, has_tpm_state_to_move=False)
        case e.ClaimLeftBehind(epoch=epoch):
            instance = with_any_unheard_run(cell, instance, claims[epoch])
            tombstone = replace(ended(claims.pop(epoch)), generation=stamp.seq)
            stale = replace(ordered(instance, "stop", force=True), claims=(tombstone,), move=None)
            cell.stale.put((instance.id, epoch), stale)
            instance = replace(instance, pristine=False)  # The guest may have run unheard.
            triggers = (Trigger.STARTS_OVER,)
        case e.EvacuationBlocked(epoch=epoch, obstacle=obstacle):
            claims[epoch] = replace(claims[epoch], obstacle=obstacle)
        case e.EvacuationOrdered() if move := instance.move:
            source = claims.get(move.source)
            given_up = move.source if source and is_out_of_reach(cell, source) else move.target
            instance = replace(instance, move=replace(move, given_up=given_up))
        case e.EvacuationOrdered():
            # Giving up a missing data disk is no consent to a blank TPM.
            claim = instance.claim
            if claim and (claim.status.tpm_missing or cell.hosts[claim.host].state == "fenced"):
                instance = replace(instance, tpm_lost_in_epoch=instance.last_epoch)
        case _:
            assert_never(event)
    store(cell, instance, claims.values(), event, stamp, *triggers)


def _updated(instance: Instance, event: e.InstanceUpdated, now: datetime) -> Instance:
    tenure = instance.tenure or Tenure(now, has_run=instance.phase is Phase.RUNNING)
    return replace(
        instance,
        spec=event.spec,
        macs=event.macs,
        addresses=event.addresses,
        seed_id=event.seed_id,
        tenure=tenure if event.spec.preemptible else None,
    )


def forget_stale(cell: Cell, event: e.StaleClaimRemoved, stamp: Stamp) -> None:
    cell.stale.put((event.instance, event.epoch), None)


def store(
    cell: Cell,
    instance: Instance,
    claims: Iterable[Claim],
    event: e.Event,
    stamp: Stamp,
    *triggers: Trigger,
) -> None:
    """Take the instance through the event's triggers, and then to where its order has come.

    Any change of an instance is a new generation of all its claims.
    """
    instance = replace(
        instance,
        claims=tuple([replace(claim, generation=stamp.seq) for claim in claims]),
        request_id=stamp.request_id if type(event) in _ASKED_FOR else instance.request_id,
    )
    phase = after(instance.phase, *triggers) if triggers else instance.phase
    if instance.gave_up_because is None:
        phase = after(phase, _progress(instance))
    if phase is not instance.phase:
        instance = replace(instance, phase=phase)
    cell.instances.put(instance.id, instance)
    mark_if_unknown(cell, instance)
    gather_volumes(cell, instance, stamp)


def _progress(instance: Instance) -> Trigger:
    """The host's answer to the instance's present order, or else the order itself."""
    claim, order = instance.claim, instance.order
    if claim and claim.status.order == order.number:
        return _REPORTS[claim.status.state]
    if claim and any(each.role is ClaimRole.ENDED for each in instance.claims):
        return Trigger.RESIZE
    if not instance.claims and order.action == "stop":
        return Trigger.WAITS if instance.waiting else Trigger.GOES_DOWN
    return _ORDERS[order.action]


def ended(claim: Claim) -> Claim:
    return replace(claim, role=ROLE_ONCE_ENDED[claim.role])


def ordered(
    instance: Instance, action: Action, force: bool = False, grace_s: float | None = None
) -> Instance:
    # After a stop, the cell may never hear that the guest had been running.
    pristine = instance.pristine and action == "start"
    if grace_s is None and instance.phase is Phase.STOPPING:  # Nobody has asked for less time.
        grace_s = instance.order.grace_s
    order = instance.order.then(action, force=force, grace_s=grace_s)
    # The search for another host goes on, and must be able to say why it began.
    is_seeking = action != "stop" and not (instance.claim or instance.gave_up_because)
    return replace(
        instance,
        order=order,
        failures=instance.failures if is_seeking else (),
        gave_up_because=None,
        pristine=pristine,
        waiting=None,
        reservation=None,
    )


def with_hosts_grace(instance: Instance) -> Instance:
    """Whoever must give up room does not choose how long that takes."""
    return replace(instance, order=replace(instance.order, grace_s=None))


def _hand_snapshots_over(cell: Cell, instance: Instance) -> None:
    """Or a restore would give a deleted instance back to one who had lost the right to it."""
    for id in sorted(cell.snapshots_of[instance.full_name]):
        if (snapshot := cell.snapshots[id]).instance == instance.id:
            spec = replace(snapshot.description.spec, owner=instance.spec.owner)
            described = replace(snapshot.description, spec=spec)
            cell.snapshots.put(id, replace(snapshot, description=described))


def seen_running(instance: Instance, epoch: int, now: datetime) -> Instance:
    """A lease and a minimum run count from when the guest is first known to run."""
    if epoch > instance.ran_in_epoch:
        instance = replace(instance, ran_in_epoch=epoch, started_at=now)
    if instance.spec.lease_s and instance.lease_ends is None:
        instance = replace(instance, lease_ends=now + timedelta(seconds=instance.spec.lease_s))
    if instance.spec.preemptible and not (tenure := instance.tenure or Tenure(now)).has_run:
        instance = replace(instance, tenure=replace(tenure, since=now, has_run=True))
    return instance


def _new_tenure(instance: Instance, now: datetime) -> Tenure:
    since = instance.waiting.since if instance.waiting else now
    return Tenure(now, waited_s=(now - since).total_seconds())


def having_run(instance: Instance, epoch: int) -> Instance:
    return replace(instance, ran_in_epoch=epoch) if epoch > instance.ran_in_epoch else instance


def has_its_disks(cell: Cell, instance: Instance) -> bool:
    """No host starts a guest before the ledger knows that all of its disks are made."""
    volumes = (cell.volumes[disk.volume] for disk in instance.disks)
    return all(volume.status.stored is not None for volume in volumes)


def with_any_unheard_run(cell: Cell, instance: Instance, claim: Claim) -> Instance:
    """The claim is over, so its host will never say what came of a start that it was sent."""
    status, order = claim.status, instance.order
    unanswered = order.number - status.order
    # Of several orders, any but the last may have been a start.
    may_have_started = unanswered > 1 or (unanswered == 1 and order.action != "stop")
    if claim.role is ClaimRole.ACTIVE and may_have_started and has_its_disks(cell, instance):
        return instance if status.is_waiting else having_run(instance, claim.epoch)
    return instance


def _with_files_beside_the_boot_disk(instance: Instance) -> Instance:
    """A host moves a guest's UEFI variables and TPM state there before each start."""
    if not (instance.has_tpm_state_to_move or any(disk.former_boot for disk in instance.disks)):
        return instance
    disks = tuple(replace(disk, former_boot=False) for disk in instance.disks)
    return replace(instance, disks=disks, has_tpm_state_to_move=False)


def gather_volumes(cell: Cell, instance: Instance, stamp: Stamp) -> None:
    """The host that runs an instance looks after its shared volumes."""
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        if is_shared(volume.pool) and (claim := instance.claim) and volume.host != claim.host:
            cell.volumes.put(volume.id, replace(volume, host=claim.host, generation=stamp.seq))
