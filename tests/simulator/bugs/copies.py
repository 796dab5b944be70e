"""Mistakes in snapshots, restores and addresses."""

from functools import partial
from unittest.mock import patch

from msgspec.structs import replace

from moorage.messages import events
from moorage.scheduler.decisions.instances import replacements
from moorage.state import nics
from moorage.supervisor.decisions import desired
from moorage.volume_placer.decisions import snapshots
from tests.simulator import keepers, workload
from tests.simulator.bugs import planting
from tests.simulator.bugs.planting import changing
from tests.simulator.faults import devices

caught_as = partial(
    planting.caught_as,
    faults=[devices.guest_ends],
    commands=[keepers.take_snapshot, keepers.restore_snapshot],
    first_seed=keepers.FIRST_SEED,
)


@caught_as("data lost")
def offering_a_snapshot_before_it_is_whole():
    def decide(cell, id, context):
        if (snapshot := cell.snapshots.get(id)) and not snapshot.is_finished:
            yield events.SnapshotFinished(snapshot.instance, id)

    return changing(snapshots.SNAPSHOTS, decide=decide)


@caught_as("data lost")
def pruning_snapshots_that_are_of_no_series():
    def past_keeping(cell, newest):
        others = (
            id for id in cell.snapshots_of[newest.subject] if cell.snapshots[id].name != newest.name
        )
        return [id for id in sorted(others) if newest.keep and not cell.volumes[id].deleting]

    return patch.object(snapshots, "_past_keeping", past_keeping)


@caught_as("data lost")
def restoring_a_blank_disk():
    def desired_volume(cell, volume, real=desired.desired_volume):
        return replace(real(cell, volume), origin=None, is_restored=False)

    return patch.object(desired, "desired_volume", desired_volume)


@caught_as("does not converge")
def keeping_the_disks_that_a_restore_has_replaced():
    def decide(cell, id, context):
        decided = replacements.go_on(cell, id, context)
        return (each for each in decided if not isinstance(each, events.VolumeDeletionOrdered))

    return changing(replacements.REPLACEMENTS, decide=decide)


@caught_as("address held twice", commands=[workload.create_instances])
def forgetting_who_has_which_address():
    return patch.object(nics, "_held", lambda instance: [])
