"""Mistakes in making room, and in maintenance."""

from functools import partial
from unittest.mock import patch

from moorage.domain.fleet.hosts import Host
from moorage.domain.guests.specs import Spec
from moorage.messages import events
from moorage.scheduler.decisions.hosts import maintenance
from moorage.scheduler.decisions.queueing import queue
from tests.simulator import room, workload
from tests.simulator.bugs import planting
from tests.simulator.bugs.planting import changing
from tests.simulator.faults import devices

caught_as = partial(
    planting.caught_as,
    faults=[devices.guest_ends],
    commands=[room.ask_for_room, room.clear_away],
    first_seed=room.FIRST_SEED,
)


@caught_as("restarted unasked")
def moving_what_never_agreed():
    return patch.object(Spec, "may_restart", True)


@caught_as("does not converge", commands=[room.ask_for_room, workload.cordon])
def keeping_a_reservation_whatever_comes_of_its_moves():
    def next_step(cell, gang, context, real=queue.next_step):
        return [] if gang.ground == "moves" else real(cell, gang, context)

    return patch.object(queue, "next_step", next_step)


@caught_as("started unasked", commands=[workload.stop, room.maintain, room.end_maintenance])
def starting_every_guest_after_a_maintenance():
    def decide(cell, id, context):
        instance = cell.instances.get(id)
        claim = instance and instance.claim
        if claim and cell.hosts[claim.host].maintenance and not instance.is_suspended:
            return [events.InstanceSuspended(id)]
        return maintenance.follow_its_host(cell, id, context)

    return changing(maintenance.MAINTENANCE, decide=decide)


@caught_as("cordon ignored", commands=[room.cordon_card, room.scatter])
def placing_on_a_cordoned_card():
    return patch.object(Host, "offered", property(lambda host: host.inventory))
