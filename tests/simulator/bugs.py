"""Real mistakes, each patched into the product to show that a checker catches it."""

from collections.abc import Callable
from dataclasses import dataclass
from unittest.mock import patch

from msgspec.structs import replace

from moorage.agent.devices import Devices
from moorage.agent.gpus.custody import Custody
from moorage.agent.moves import Moves
from moorage.agent.workers import Found
from moorage.domain.volumes import is_shared
from moorage.ledger.stream import Stream
from moorage.messages import events, operations
from moorage.scheduler import table as scheduler
from moorage.scheduler.decisions import drain, evacuation, handovers, power
from moorage.supervisor import fencer
from moorage.supervisor.table import REPORTS
from tests.simulator import faults, workload

BUGS = []


@dataclass(frozen=True)
class Bug:
    plant: Callable
    rule: str
    """The checker that must catch it."""
    faults: tuple
    commands: tuple
    """With only these, it shows within a few seeds."""


def caught_as(rule, faults=(), commands=()):
    return lambda plant: BUGS.append(Bug(plant, rule, faults, commands))


def changing(row, **fields):
    """A row of a table is frozen."""
    return patch.dict(vars(row), fields)


@caught_as("oversold", commands=[workload.release, workload.create_instances])
def releasing_before_confirmation():
    def stop(cell, command, context):
        for event in power.stop(cell, command, context):
            yield event
            if isinstance(event, events.ClaimEnded):
                yield events.ClaimReleased(event.instance, event.epoch)

    return patch.dict(scheduler.COMMANDS, {operations.STOP_INSTANCES: stop})


@caught_as("runs twice", [faults.host_partition], [workload.create_instances, workload.fence])
def evacuating_without_fencing():
    async def take_silence_for_death(fence, timeout_s):
        return ""

    return patch.object(fencer, "power_off", take_silence_for_death)


@caught_as("stopped unasked", [faults.echoes], [workload.stop, workload.start])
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


@caught_as("request lost", [faults.unsure_appends], [workload.cordon, workload.create_volume])
def taking_no_answer_for_success():
    async def append(stream, data, after):
        outcome = await real(stream, data, after)
        return "stored" if outcome == "unknown" else outcome

    real = Stream.append
    return patch.object(Stream, "append", append)


@caught_as("slot moved")
def numbering_disks_at_each_start():
    async def build(devices, claim):
        by_id = sorted(claim.disks, key=lambda disk: disk.volume.id)
        disks = tuple(replace(disk, slot=slot) for slot, disk in enumerate(by_id))
        await real(devices, replace(claim, disks=disks))

    real = Devices.build
    return patch.object(Devices, "build", build)


@caught_as("data lost")
def deleting_disks_with_their_claim():
    async def remove(devices, claim):
        await real(devices, claim)
        for disk in claim.disks:
            await devices._storage.delete(disk.volume)

    real = Devices.remove
    return patch.object(Devices, "remove", remove)


@caught_as("data lost", commands=[workload.move_cold, workload.create_instances])
def deleting_the_source_before_its_copy_is_verified():
    async def pack(moves, claim, pulse):
        handover = await real(moves, claim, pulse)
        for disk in claim.disks:
            if not is_shared(disk.volume.pool):
                await moves._storage.delete(disk.volume)
        return handover

    real = Moves._pack
    return patch.object(Moves, "_pack", pack)


@caught_as("data lost", commands=[workload.move_cold, workload.create_instances])
def copying_disks_before_the_guest_has_stopped():
    async def step(moves, claim, move, pulse):
        if move.task != "sending" or move.live:
            return await real(moves, claim, move, pulse)
        if (key := (claim.instance, move.number)) not in packed:
            packed[key] = await moves._pack(claim, pulse)
        await moves._hypervisor.cut_power(claim.instance)
        return Found(replace(claim.status, handover=packed[key]))

    real, packed = Moves.step, {}
    return patch.object(Moves, "step", step)


@caught_as("does not converge", commands=[workload.release, workload.create_instances])
def keeping_the_vgpus_of_a_released_claim():
    async def keep_them(custody, owner, vgpus):
        pass

    return patch.object(Custody, "release", keep_them)


@caught_as("does not converge", [faults.host_death], [workload.create_volume])
def never_evacuating():
    return changing(evacuation.EVACUATIONS, decide=lambda *_: ())


@caught_as("does not converge", [faults.guest_ends], [workload.create_volume])
def never_draining():
    return changing(drain.DRAINS, decide=lambda *_: ())


@caught_as(
    "sleeps with work left", [faults.guest_ends], [workload.create_instances, workload.drain]
)
def sleeping_through_a_change_on_the_drained_host():
    return changing(drain.DRAINS, version=lambda cell: cell.last_opening)


@caught_as("sleeps with work left", [faults.host_death], [workload.create_volume])
def leaving_keys_out_of_an_index():
    return changing(evacuation.EVACUATIONS, pending=lambda cell: ())


@caught_as("replay differs", commands=[workload.create_instances])
def placing_under_a_policy_that_is_not_recorded():
    def create(cell, command, context):
        return real(cell, command, replace(context, policy="spread"))

    real = scheduler.COMMANDS[operations.CREATE_INSTANCES]
    return patch.dict(scheduler.COMMANDS, {operations.CREATE_INSTANCES: create})


@caught_as("makes no progress", [faults.guest_ends], [workload.create_volume])
def abandoning_every_move():
    def advance(cell, id, context):
        if (instance := cell.instances.get(id)) and instance.move:
            yield events.MoveAbandoned(id, "it is too much trouble")

    return changing(handovers.HANDOVERS, decide=advance)


@caught_as("leaked")
def forgetting_the_seed_image():
    async def keep_them(storage, id, *, only_seed=False):
        pass

    return patch("moorage.simulation.hardware.storage.SimStorage.remove_guest_files", keep_them)
