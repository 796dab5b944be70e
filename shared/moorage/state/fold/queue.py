"""What events do to instances that wait, or are made to."""

from datetime import timedelta
from typing import assert_never

from msgspec.structs import replace

from moorage.domain.guests.lifecycle import Trigger
from moorage.domain.guests.queueing import Reservation, Waiting
from moorage.domain.ids import InstanceId, derive_uuid
from moorage.domain.reasons import NoRoomMade
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.boot_disks import mark_at_creation
from moorage.state.fold.creation import with_new_disks
from moorage.state.fold.instances import (
    ended,
    ordered,
    store,
    with_any_unheard_run,
    with_hosts_grace,
)
from moorage.state.fold.stamp import Stamp


def apply(cell: Cell, event: e.QueueEvent, stamp: Stamp) -> None:
    instance = cell.instances[event.instance]
    claims = list(instance.claims)
    triggers: tuple[Trigger, ...] = ()
    match event:
        case e.InstanceQueued(gang=gang, make_room=make_room):
            waiting = instance.waiting or Waiting(gang, stamp.time)
            if make_room and not instance.reservation:
                waiting = replace(waiting, make_room=True, plans=())
            # After failed starts its order is still to start, which would have it placed.
            if instance.waiting is None and instance.order.action != "stop":
                instance = ordered(instance, "stop")
            instance = replace(instance, waiting=waiting, gave_up_because=None, is_suspended=False)
        case e.WaitAbandoned():
            instance = replace(
                instance, waiting=None, reservation=None, gave_up_because=NoRoomMade()
            )
            triggers = (Trigger.FAILS,)
        case e.InstanceProvisioned(host=host, machine=machine, pool=pool, new_volumes=ids):
            if instance.unmade and pool:
                instance = with_new_disks(cell, instance, instance.unmade, ids, host, pool, stamp)
            instance = replace(instance, machine=machine, unmade=None)
            mark_at_creation(cell, instance)
        case e.InstanceEvicted():
            waited = timedelta(seconds=instance.tenure.waited_s if instance.tenure else 0)
            alone = InstanceId(derive_uuid(instance.id, f"gang/{instance.last_epoch}"))
            waiting = Waiting(alone, stamp.time - waited, was_evicted=True)
            was_to_run = instance.order.action != "stop" or instance.is_suspended
            instance = replace(with_hosts_grace(ordered(instance, "stop")), is_suspended=False)
            instance = replace(instance, waiting=waiting if was_to_run else None)
            for claim in claims:
                instance = with_any_unheard_run(cell, instance, claim)
            claims, triggers = list(map(ended, claims)), (Trigger.STARTS_OVER,)
        case e.RoomReserved(host=host, gpus=gpus, ground=ground):
            instance = replace(instance, reservation=Reservation(host, gpus, ground))
            if ground == "moves" and (waits := instance.waiting):
                instance = replace(
                    instance, waiting=replace(waits, plans=(*waits.plans, stamp.seq))
                )
        case e.ReservationEnded():
            instance = replace(instance, reservation=None)
        case _:
            assert_never(event)
    store(cell, instance, claims, event, stamp, *triggers)
