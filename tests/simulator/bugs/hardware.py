"""Mistakes in the guards against a host that returns changed."""

import contextlib
from unittest.mock import patch

from moorage.agent.errors import PoolUnreachable
from moorage.agent.guests.admission import Admission
from moorage.agent.volumes.leftovers import Leftovers
from moorage.agent.volumes.steps import Volumes
from moorage.agent.workers import Found
from moorage.domain.storage.volumes import VolumeStatus
from tests.simulator import workload
from tests.simulator.bugs.planting import caught_as
from tests.simulator.faults import hardware


@caught_as("oversold", [hardware.changed_hardware], [workload.create_instances])
def starting_whatever_is_claimed():
    async def nothing(admission, machine, claim):
        return []

    return patch.object(Admission, "_lacks_of_room", nothing)


@caught_as("data lost", [hardware.wiped_disks], [workload.create_instances, workload.start])
def making_a_missing_disk_again():
    async def look_for(volumes, volume):
        found = await real(volumes, volume)
        return Found(VolumeStatus()) if found.status.missing else found

    real = Volumes._look_for
    return patch.object(Volumes, "_look_for", look_for)


@caught_as(
    "does not converge", [hardware.changed_hardware], [workload.create_instances, workload.delete]
)
def forgetting_what_was_deleted_while_its_pool_was_gone():
    async def delete(leftovers, volume):
        with contextlib.suppress(PoolUnreachable):
            await leftovers._storage.delete(volume)

    return patch.object(Leftovers, "delete", delete)
