"""Starting, stopping, rebooting and deleting instances."""

from collections.abc import Iterator

from moorage.domain.errors import Conflict, OverQuota
from moorage.domain.guests.claims import Action, Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, Phase, Trigger
from moorage.domain.ids import InstanceId, derive_uuid
from moorage.domain.projects import as_arguments
from moorage.domain.reasons import Deleted
from moorage.messages import commands
from moorage.messages.events import (
    ClaimEnded,
    Event,
    InstanceDeletionOrdered,
    InstanceQueued,
    PowerOrdered,
)
from moorage.planning.finalizing import finalize
from moorage.planning.fits import NoFit
from moorage.scheduler.decisions.hosts.maintenance import require_unmaintained
from moorage.scheduler.decisions.instances.grace import require_grace_honoured
from moorage.scheduler.decisions.instances.selection import chosen
from moorage.scheduler.decisions.moving.advice import Refusal
from moorage.scheduler.decisions.moving.handovers import interrupted
from moorage.scheduler.decisions.placing.changed_hosts import (
    require_startable,
    require_targets_copy,
    require_tpm_state,
    retry_failed_disks,
)
from moorage.scheduler.decisions.placing.released import (
    place_released,
    require_at_rest,
    require_possible,
)
from moorage.scheduler.decisions.queueing.queue import refused, wait_or_refuse
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.mismatches import target_lacks_copy
from moorage.state.sharing.quotas import excess_of, has_quota, to_start


def start(cell: Cell, command: commands.StartInstances, context: Context) -> Iterator[Event]:
    instances = _ready_for(Trigger.START, cell, command)
    for instance in instances:
        _require_lease(instance, context)
        require_unmaintained(cell, instance)
        if instance.snapshot and instance.phase is not Phase.RUNNING:
            instance.require_uncopied()
        if instance.claim is None:
            require_startable(cell, instance)
    if released := [each for each in instances if not (each.claim or each.waiting)]:
        yield from _place_or_queue(cell, released, context, make_room=command.make_room)
    for instance in instances:
        if instance.waiting:
            yield InstanceQueued(
                instance.id, instance.name, instance.waiting.gang, command.make_room
            )
        if cell.instances[instance.id].waiting:
            continue
        if instance.claim and instance.phase is not Phase.RUNNING:
            require_startable(cell, instance)
        yield from retry_failed_disks(cell, instance)
        yield PowerOrdered(instance.id, instance.name, "start")


def _place_or_queue(
    cell: Cell, released: list[Instance], context: Context, *, make_room: bool
) -> Iterator[Event]:
    project, may_wait = released[0].spec.project, all(each.spec.queue for each in released)
    require_at_rest(cell, released)
    # One that is between two tries of a start still has its part.
    asking = [each for each in released if not each.awaits_a_host]
    refusal: Refusal
    if asking and has_quota(cell, project) and (excess := excess_of(cell, to_start(cell, asking))):
        refusal = excess.refusal(cell)
    elif isinstance(placed := place_released(cell, released, context), NoFit):
        refusal = placed.refusal()
    else:
        yield from placed
        return
    if len(batches := _as_created(released)) > 1 and (may_wait or isinstance(refusal, OverQuota)):
        for batch in batches:
            yield from _place_or_queue(cell, batch, context, make_room=make_room)
        return
    if may_wait:
        require_possible(cell, released, context)
    elif not (cell.projects_with_shares or make_room or any(i.spec.make_room for i in released)):
        raise refused(cell, refusal, released, context, has_asked=False)
    gang = InstanceId(derive_uuid(context.seed, f"gang/{released[0].id}"))
    yield from (InstanceQueued(each.id, each.name, gang, make_room) for each in released)
    yield from wait_or_refuse(cell, gang, None if may_wait else refusal, context)


def _as_created(instances: list[Instance]) -> list[list[Instance]]:
    """Only a batch waits as one, and only what cannot be evicted must keep within a share."""
    batches: dict[object, list[Instance]] = {}
    for each in instances:
        batches.setdefault((each.created_at, each.is_evictable), []).append(each)
    return list(batches.values())


def _require_lease(instance: Instance, context: Context) -> None:
    if (ends := instance.lease_ends) and ends <= context.now:
        raise Conflict(
            f"the lease of {instance.name} ended at {ends.isoformat(' ', 'seconds')}; a member of "
            f"its project can run `moorage instance update {as_arguments(instance.full_name)} "
            "--lease DURATION`"
        )


def stop(cell: Cell, command: commands.StopInstances, context: Context) -> Iterator[Event]:
    for instance in chosen(cell, command):
        if command.release or not _ends_a_stuck_move(cell, instance, force=command.force):
            require_targets_copy(cell, instance, "stop")
            instance.require_allowed(Trigger.STOP)
        is_going = instance.claims and (command.release or instance.claim is None)
        if command.grace_s and instance.spec.preemptible and is_going:
            raise Conflict(
                f"{instance.name} is preemptible, and others may be waiting for its room, so it "
                "gets its host's grace period; leave out --grace, or release it once it has stopped"
            )
        if command.grace_s and instance.lease_is_over:
            raise Conflict(f"the lease of {instance.name} is over; leave out --grace")
        yield _shut_down(cell, instance, "stop", command)
        if command.release and instance.claim:
            require_releasable(cell, instance, instance.claim)
            yield ClaimEnded(instance.id, instance.claim.epoch)


def _ends_a_stuck_move(cell: Cell, instance: Instance, *, force: bool) -> bool:
    """One that hangs on its QEMU, or whose target has started the guest and then lost hardware.
    The source drops its copies when the move ends, so the target must still have its own."""
    if not (instance.move and (claim := instance.claim)):
        return False
    if (status := claim.status).holdup:
        return force
    is_intact = cell.hosts[claim.host].state == "ready" and not target_lacks_copy(cell, instance)
    return instance.move.is_switched and status.is_waiting and status.has_run and is_intact


def reboot(cell: Cell, command: commands.RebootInstances, context: Context) -> Iterator[Event]:
    for instance in _ready_for(Trigger.REBOOT, cell, command):
        if instance.order.action == "stop":  # A stopped instance that is being resized.
            raise Conflict(f"{instance.name} is {instance.phase}; start it instead")
        require_startable(cell, instance)
        yield _shut_down(cell, instance, "reboot", command)


def delete(cell: Cell, command: commands.DeleteInstances, context: Context) -> Iterator[Event]:
    for instance in chosen(cell, command):
        require_unprotected(instance, "deleted")
        if not all(disk.owned for disk in instance.disks):
            require_targets_copy(cell, instance, "delete")
        if instance.move and (end := interrupted(instance, instance.move, Deleted())):
            yield end
        yield InstanceDeletionOrdered(instance.id, instance.name)
        yield from finalize(cell, instance.id)


def require_unprotected(instance: Instance, done: str) -> None:
    if instance.spec.protected and not instance.deleting:
        raise Conflict(
            f"{instance.name} is protected, so it cannot be {done}; lift that with "
            f"`moorage instance update {as_arguments(instance.full_name)} --no-protect`"
        )


def _shut_down(
    cell: Cell, instance: Instance, action: Action, command: commands.ShutdownCommand
) -> PowerOrdered:
    for claim in instance.claims:
        if claim.role in MAY_BE_RUNNING:
            require_grace_honoured(cell, claim.host, command.grace_s)
    return PowerOrdered(instance.id, instance.name, action, command.force, command.grace_s)


def _ready_for(order: Trigger, cell: Cell, command: commands.InstanceCommand) -> list[Instance]:
    instances = chosen(cell, command)
    for instance in instances:
        instance.require_allowed(order)
    return instances


def require_releasable(cell: Cell, instance: Instance, claim: Claim) -> None:
    require_tpm_state(cell, instance, claim, "release")
    if instance.has_tpm_state_on_its_host:
        raise Conflict(
            f"cannot release {instance.name}: it has no boot disk, so its TPM state is only on "
            f"{claim.host} and would be lost. Stop it without --release; to release it then, first "
            "give it a boot disk with "
            f"`moorage volume attach VOLUME {as_arguments(instance.full_name)} --boot`"
        )
    if instance.has_tpm_state_to_move and (state := cell.hosts[claim.host].state) != "ready":
        raise Conflict(
            f"cannot release {instance.name}: {claim.host} is {state}, and has yet to move its TPM "
            "state to its boot disk; wait for the host"
        )
