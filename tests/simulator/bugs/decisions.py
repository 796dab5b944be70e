"""Mistakes in what the services decide."""

from unittest.mock import patch

from msgspec.structs import replace

from moorage.messages import events, operations
from moorage.scheduler import table as scheduler
from moorage.scheduler.decisions.hosts import drain, evacuation
from moorage.scheduler.decisions.instances import power
from moorage.scheduler.decisions.moving import handovers
from moorage.supervisor import fencer
from moorage.supervisor.table import REPORTS
from tests.simulator import workload
from tests.simulator.bugs.planting import caught_as, changing
from tests.simulator.faults import devices, hosts, network


@caught_as("oversold", commands=[workload.release, workload.create_instances])
def releasing_before_confirmation():
    def stop(cell, command, context):
        for event in power.stop(cell, command, context):
            yield event
            if isinstance(event, events.ClaimEnded):
                yield events.ClaimReleased(event.instance, event.epoch)

    return patch.dict(scheduler.COMMANDS, {operations.STOP_INSTANCES: stop})


@caught_as("runs twice", [network.host_partition], [workload.create_instances, workload.fence])
def evacuating_without_fencing():
    async def take_silence_for_death(fence, timeout_s):
        return ""

    return patch.object(fencer, "power_off", take_silence_for_death)


@caught_as("stopped unasked", [network.echoes], [workload.stop, workload.start])
def believing_a_stale_report():
    def observe(cell, heard, context):
        host, report = heard
        claims = tuple(_as_if_fresh(cell, report.claims))
        return real(cell, (host, replace(report, claims=claims)), context)

    real = REPORTS.decide
    return changing(REPORTS, decide=observe)


def _as_if_fresh(cell, reports):
    for report in reports:
        instance = cell.instances.get(report.instance)
        if report.status and instance and (claim := instance.claim_at(report.epoch)):
            status = replace(report.status, order=instance.order.number)
            report = replace(report, generation=claim.generation, status=status)
        yield report


@caught_as("does not converge", [hosts.host_death], [workload.create_volume])
def never_evacuating():
    return changing(evacuation.EVACUATIONS, decide=lambda *_: ())


@caught_as("does not converge", [devices.guest_ends], [workload.create_volume])
def never_draining():
    return changing(drain.DRAINS, decide=lambda *_: ())


@caught_as(
    "sleeps with work left", [devices.guest_ends], [workload.create_instances, workload.drain]
)
def sleeping_through_a_change_on_the_drained_host():
    return changing(drain.DRAINS, version=lambda cell: cell.last_opening)


@caught_as("sleeps with work left", [hosts.host_death], [workload.create_volume])
def leaving_keys_out_of_an_index():
    return changing(evacuation.EVACUATIONS, pending=lambda cell: ())


@caught_as("replay differs", commands=[workload.create_instances])
def placing_under_a_policy_that_is_not_recorded():
    def create(cell, command, context):
        return real(cell, command, replace(context, policy="spread"))

    real = scheduler.COMMANDS[operations.CREATE_INSTANCES]
    return patch.dict(scheduler.COMMANDS, {operations.CREATE_INSTANCES: create})


@caught_as("makes no progress", [devices.guest_ends], [workload.create_volume])
def abandoning_every_move():
    def advance(cell, id, context):
        if (instance := cell.instances.get(id)) and instance.move:
            yield events.MoveAbandoned(id, "it is too much trouble")

    return changing(handovers.HANDOVERS, decide=advance)
