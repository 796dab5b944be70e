"""Seeing a move through, on what its two hosts say. `moorage.domain.guests.moves` has the phases.

Two rules keep the guest from running twice. The instance is switched to the target only when the
source has said that the guest no longer runs there, or is fenced. And once the target may have
started it, the source gets it back only if the target says that it did not or has stopped it, or
is fenced.
"""

from collections.abc import Iterator

from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import TOMBSTONES
from moorage.domain.guests.moves import Handover, Move
from moorage.domain.ids import InstanceId
from moorage.domain.reasons import (
    Cancelled,
    Cause,
    Deleted,
    GuestDown,
    HostFailed,
    HostSilent,
    WhyNotMoved,
)
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler
from moorage.state.mismatches import is_out_of_reach, target_lacks_copy


def advance(cell: Cell, id: InstanceId, context: Context) -> Iterator[e.Event]:
    instance = cell.instances.get(id)
    if instance is None or (move := instance.move) is None:
        return
    source, target = instance.claim_at(move.source), instance.claim_at(move.target)
    step: e.Event | None
    if source is None or target is None or source.role in TOMBSTONES or target.role in TOMBSTONES:
        step = interrupted(instance, move, Deleted() if instance.deleting else GuestDown())
    elif move.is_switched:
        yield from _after_the_switch(cell, instance, move, source, target)
        return
    elif move.is_in_flight:
        step = _while_migrating(cell, instance, source)
    else:
        step = _before_the_switch(cell, instance, move, source, target)
    if step:
        yield step


def interrupted(instance: Instance, move: Move, cause: WhyNotMoved) -> e.Event | None:
    """End a move whose guest is wanted on neither host, unless it may yet land on the target."""
    if move.is_switched:
        return e.MoveFinished(instance.id)
    if move.is_in_flight and instance.claim_at(move.source):
        return None
    return e.MoveAbandoned(instance.id, cause)


def _before_the_switch(
    cell: Cell, instance: Instance, move: Move, source: Claim, target: Claim
) -> e.Event | None:
    """The target has nothing running, so giving up is always safe."""
    actor = source if move.phase == "sending" else target
    said = _said(actor, move)
    if cause := _trouble(cell, instance, move, source, target):
        return e.MoveAbandoned(instance.id, cause)
    if said is None:
        return None
    if said.problem:
        return e.MoveAbandoned(instance.id, HostFailed(actor.host, said.problem))
    if move.phase == "receiving":
        return e.MoveSwitched(instance.id)
    return e.MoveAdvanced(instance.id, "sending" if move.phase == "preparing" else "receiving")


def _trouble(
    cell: Cell, instance: Instance, move: Move, source: Claim, target: Claim
) -> WhyNotMoved | None:
    if move.cancelled:
        return Cancelled()
    if move.live and instance.order.action == "stop":
        return GuestDown()
    if target.status.holdup:
        return HostFailed(target.host, target.status.holdup.cause)
    # Once all has arrived, the source is needed no more.
    has_arrived = move.phase == "receiving" and _said(target, move)
    for claim in (target,) if has_arrived else (target, source):
        if cell.hosts[claim.host].state != "ready":
            return HostSilent(claim.host)
    return None


def _while_migrating(cell: Cell, instance: Instance, source: Claim) -> e.Event | None:
    said = source.status.handover
    if said and said.problem:
        return e.MoveAbandoned(instance.id, HostFailed(source.host, said.problem))
    # If the guest went down on its way, the target starts it again.
    if said or cell.hosts[source.host].state == "fenced":
        return e.MoveSwitched(instance.id)
    return None


def _after_the_switch(
    cell: Cell, instance: Instance, move: Move, source: Claim, target: Claim
) -> Iterator[e.Event]:
    """A local disk has two copies now. The copy on the only live host is never the one dropped."""
    status = target.status
    of_source = cell.hosts[source.host].state
    if status.order != instance.order.number or status.holdup:
        if not source.copies and _needs_no_answer(cell, instance, source, target):
            yield e.MoveFinished(instance.id)
    elif status.state != "running" and target_lacks_copy(cell, instance):
        # If the guest has run on the target, the source's copy is older, and so needs consent.
        may_go_back = move.given_up == target.epoch or not status.has_run
        if may_go_back and of_source == "ready" and not is_out_of_reach(cell, source):
            cause = HostFailed(target.host, status.detail or "it has lost a disk")
            yield e.MoveAbandoned(instance.id, cause)
        elif move.given_up == source.epoch:
            yield e.MoveFinished(instance.id)
    elif status.state != "failed" or status.has_run:
        yield e.MoveFinished(instance.id)
    elif of_source == "ready":
        yield e.MoveAbandoned(instance.id, HostFailed(target.host, status.detail))
    elif of_source == "fenced":
        yield e.MoveFinished(instance.id)
        if not instance.keeps_its_claim_on_failure:
            yield e.StartFailed(instance.id, target.epoch)


def _needs_no_answer(cell: Cell, instance: Instance, source: Claim, target: Claim) -> bool:
    """With shared disks, the instance can be moved on once the move has ended. It need not wait for
    a target that is fenced or lacks hardware, unless the source may have its only TPM state."""
    if cell.hosts[target.host].state == "fenced":
        return not instance.has_tpm_state_on_its_host
    is_source_fenced = cell.hosts[source.host].state == "fenced"
    return target.status.can_run_again or (is_source_fenced and not instance.has_tpm_state)


def _said(claim: Claim, move: Move) -> Handover | None:
    handover = claim.status.handover
    return handover if handover and handover.phase == move.phase else None


def _cause(cell: Cell, id: InstanceId) -> Cause | None:
    instance = cell.instances.get(id)
    target = instance and instance.move and instance.claim_at(instance.move.target)
    return Cause("move", target.host, instance.request_id) if instance and target else None


HANDOVERS = Reconciler("handovers", lambda cell: cell.instances_moving, advance, _cause)
