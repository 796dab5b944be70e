"""Beginning a move, and what must hold of an instance before it can have one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from moorage.domain.errors import Busy, Conflict
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, Phase, Trigger, allows
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import HostName
from moorage.domain.reasons import FailedDisk
from moorage.messages import events as e
from moorage.messages.commands import CancelMove, MoveInstance
from moorage.messages.wording import show_reason
from moorage.planning.batch import plan
from moorage.planning.fits import Fit, NoFit, require_fit
from moorage.planning.moving import local_volumes, need_to_move, older_driver, why_not_live
from moorage.planning.trial import Placement
from moorage.scheduler.decisions.instances.grace import require_grace_honoured
from moorage.scheduler.decisions.placing.changed_hosts import require_disks
from moorage.scheduler.decisions.placing.steering import like_its_host_first
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context


def move(cell: Cell, command: MoveInstance, context: Context) -> Iterator[e.Event]:
    instance = cell.instance(command.name, command.project)
    claim = require_settled(cell, instance)
    require_no_failed_disk(cell, instance, "move")
    require_disks(cell, instance, "move")
    require_grace_honoured(cell, claim.host, command.grace_s)
    if command.to == claim.host:
        raise Conflict(f"{instance.name} is on {claim.host} already")
    if command.live and (why := why_not_live(cell, instance)):
        raise Conflict(f"{instance.name} cannot move live: {why}; leave out --live to move it cold")
    answer = plan_move(cell, instance, claim, context, to=command.to)
    (placement,) = require_fit(answer).placements
    yield begin_move(
        cell, instance, placement, claim.shape, live=command.live, grace_s=command.grace_s
    )


def cancel(cell: Cell, command: CancelMove, context: Context) -> Iterator[e.Event]:
    instance = cell.instance(command.name, command.project)
    if instance.move is None:
        raise Conflict(f"{instance.name} is not moving")
    if instance.move.is_switched:
        raise Conflict(
            f"{instance.name} may be running on its new host already; move it back later"
        )
    yield e.MoveCancelled(instance.id, instance.name)


def require_settled(cell: Cell, instance: Instance) -> Claim:
    """The instance's one claim, if its host has done all that it can of what it was told."""
    claim = instance.claim
    if instance.deleting:
        raise Conflict(f"{instance.name} is being deleted")
    instance.require_uncopied()
    if not instance.claims:
        local = local_volumes(cell, instance)
        raise Conflict(
            f"{instance.name} is released, and its disk {local[0].name} is on {local[0].host}; "
            "start it there, which a cordon prevents, and then move it"
            if local
            else f"{instance.name} is on no host; it is placed anew when it starts"
        )
    if claim and (state := cell.hosts[claim.host].state) != "ready":
        raise Conflict(
            f"{claim.host}, which has {instance.name}, is {state}; instances leave a dead host "
            "by themselves, once it is fenced"
        )
    is_at_rest = instance.phase in (Phase.RUNNING, Phase.STOPPED, Phase.FAILED)
    is_waiting = claim and claim.status.is_waiting and allows(instance.phase, Trigger.MOVE)
    if claim is None or not (is_at_rest or is_waiting):
        raise Busy(f"{instance.name} is {instance.phase}")
    if claim.status.holdup:
        raise Busy(f"{instance.name} is held up: {claim.status.holdup.cause}")
    for other in instance.claims:
        # A discarded claim on a silent or stuck host may stay for long, so it is not waited for.
        if other is not claim and (cell.is_prompt(other) or other.role in MAY_BE_RUNNING):
            raise Busy(f"{other.host} has yet to clean up after the last move of {instance.name}")
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        is_attaching = instance.phase is Phase.RUNNING and disk.slot not in claim.status.slots
        if disk.detaching or is_attaching or not volume.is_at_rest:
            raise Busy(f"{claim.host} is still working on disk {volume.name} of {instance.name}")
    return claim


def failed_disk(cell: Cell, instance: Instance) -> FailedDisk | None:
    volumes = (cell.volumes[disk.volume] for disk in instance.disks)
    return next(
        (FailedDisk(v.name, instance.full_name) for v in volumes if v.state == "failed"), None
    )


def require_no_failed_disk(cell: Cell, instance: Instance, verb: str) -> None:
    if reason := failed_disk(cell, instance):
        raise Conflict(f"cannot {verb} {instance.name}: {show_reason(reason)}")


def plan_move(
    cell: Cell,
    instance: Instance,
    claim: Claim,
    context: Context,
    *,
    to: str | None = None,
    shape: Shape | None = None,
    tried: frozenset[HostName] = frozenset(),
) -> Fit | NoFit:
    need = replace(need_to_move(cell, instance, claim, shape), host=to, tried=tried)
    alone = partial(plan, cell, policy=context.policy, name=instance.name)
    return like_its_host_first(cell, need, claim, alone)


def begin_move(
    cell: Cell,
    instance: Instance,
    placement: Placement,
    shape: Shape,
    *,
    live: bool,
    grace_s: float | None,
) -> e.MoveBegun:
    assert instance.claim
    source, target = cell.hosts[instance.claim.host], cell.hosts[placement.host]
    pools = {pool.name: id for id, pool in target.pools.items()}
    local = local_volumes(cell, instance)
    return e.MoveBegun(
        instance.id,
        instance.name,
        instance.last_epoch + 1,
        placement.host,
        shape,
        placement.gpus,
        live,
        copies={volume.id: pools[cell.pools[volume.pool].name] for volume in local},
        grace_s=grace_s,
        older_driver=older_driver(shape, source, target),
    )
