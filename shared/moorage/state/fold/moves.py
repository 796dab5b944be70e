"""What events do to a move, and to its two claims."""

from typing import assert_never

from msgspec.structs import replace

from moorage.domain.guests.claims import Claim, ClaimStatus
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import TOMBSTONES, ClaimRole, Trigger
from moorage.domain.guests.moves import MAX_MOVE_ATTEMPTS, Move
from moorage.domain.ids import HostName
from moorage.domain.reasons import FailedMove, HostSilent, WhyNotMoved
from moorage.domain.storage.volumes import VolumeStatus
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.instances import ended, ordered, store
from moorage.state.fold.stamp import Stamp

Claims = dict[int, Claim]


def apply(cell: Cell, event: e.MoveEvent, stamp: Stamp) -> None:
    instance = cell.instances[event.instance]
    claims = {claim.epoch: claim for claim in instance.claims}
    if isinstance(event, e.MoveBegun):
        instance = _begin(cell, instance, claims, event)
    elif move := instance.move:
        match event:
            case e.MoveAdvanced(phase=phase):
                instance = replace(instance, move=replace(move, phase=phase))
            case e.MoveCancelled():
                instance = replace(instance, move=replace(move, cancelled=True))
            case e.MoveSwitched():
                instance = _swap(cell, instance, claims, move.source, move.target, stamp)
                order = instance.order
                instance = ordered(
                    instance, "stop" if order.action == "stop" else "start", order.force
                )
                instance = replace(instance, move=replace(move, phase="starting"))
            case e.MoveFinished():
                claims[move.source] = ended(claims[move.source])
                instance = replace(instance, move=None, failed_moves=())
            case e.MoveAbandoned(cause=cause):
                instance = _abandon(cell, instance, claims, move, cause, stamp)
            case _:
                assert_never(event)
    trigger = Trigger.MOVE if instance.move else Trigger.MOVE_ENDS
    store(cell, instance, claims.values(), event, stamp, trigger)


def _begin(cell: Cell, instance: Instance, claims: Claims, event: e.MoveBegun) -> Instance:
    (source,) = (claim for claim in instance.claims if claim.role not in TOMBSTONES)
    claims[source.epoch] = replace(source, obstacle=None)
    claims[event.epoch] = Claim(
        epoch=event.epoch,
        host=event.host,
        shape=event.shape,
        gpus=event.gpus,
        # Start at the present order, or the target would repeat a reboot that the source did.
        status=ClaimStatus(order=instance.order.number),
        role=ClaimRole.STANDBY,
        copies=tuple(
            replace(cell.volumes[id], host=event.host, pool=pool, status=VolumeStatus())
            for id, pool in event.copies.items()
        ),
        generation=0,
    )
    move = Move(source=source.epoch, target=event.epoch, live=event.live, grace_s=event.grace_s)
    return replace(
        instance, move=move, last_epoch=event.epoch, named_host=None, power_cut_after_s=None
    )


def _abandon(
    cell: Cell, instance: Instance, claims: Claims, move: Move, cause: WhyNotMoved, stamp: Stamp
) -> Instance:
    if move.is_switched:
        instance = _swap(cell, instance, claims, move.target, move.source, stamp)
    if source := claims.get(move.source):
        claims[move.source] = replace(source, status=replace(source.status, handover=None))
    target = claims[move.target] = ended(claims[move.target])
    is_untouched = move.phase == "preparing" or move.is_in_flight
    if not is_untouched and instance.order.action != "stop":
        instance = ordered(instance, "reboot", grace_s=move.grace_s)
    failed_moves = (*instance.failed_moves, FailedMove(target.host, _as_value(cause)))[
        -MAX_MOVE_ATTEMPTS:
    ]
    return replace(instance, move=None, failed_moves=failed_moves)


def _as_value(cause: WhyNotMoved) -> WhyNotMoved:
    """Migrate the one sentence of format 1 on which a later decision depends."""
    if isinstance(cause, str) and cause.endswith(" fell silent"):
        return HostSilent(HostName(cause.removesuffix(" fell silent")))
    return cause


def _swap(
    cell: Cell, instance: Instance, claims: Claims, active: int, standby: int, stamp: Stamp
) -> Instance:
    """The standby's copies become the volumes, and the volumes the other claim's copies."""
    old, new = claims[active], claims[standby]
    fetched = new.status.handover.stored if new.status.handover else {}
    originals = tuple(cell.volumes[copy.id] for copy in new.copies)
    for copy in new.copies:
        status = VolumeStatus(fetched.get(copy.id, copy.status.stored))
        cell.volumes.put(copy.id, replace(copy, status=status, generation=stamp.seq))
    claims[active] = replace(
        old,
        role=ClaimRole.STANDBY,
        copies=originals,
        obstacle=None,
        status=replace(old.status, handover=None),
    )
    claims[standby] = replace(
        new, role=ClaimRole.ACTIVE, copies=(), status=replace(new.status, handover=None)
    )
    return replace(instance, spec=replace(instance.spec, shape=new.shape))
