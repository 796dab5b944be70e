"""Mistakes with positioned cards."""

from functools import partial
from unittest.mock import patch

from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.nvidia import health
from moorage.supervisor.decisions import desired
from tests.simulator import partitions, room, workload
from tests.simulator.bugs import planting
from tests.simulator.faults import devices

caught_as = partial(
    planting.caught_as,
    faults=[devices.guest_ends],
    commands=[room.scatter, workload.delete],
    first_seed=partitions.FIRST_SEED,
)


@caught_as("does not converge")
def leaving_a_partition_when_its_vgpu_goes():
    return patch.object(Gpus, "tidy", lambda *_: ())


@caught_as("oversold")
def telling_a_host_the_first_start_for_every_vgpu():
    def at_zero(id, card, profile, size, start, real=desired.DesiredVgpu):
        return real(id, card, profile, size, 0)

    return patch.object(desired, "DesiredVgpu", at_zero)


@caught_as("does not converge", faults=[partitions.xid])
def marking_a_card_for_an_applications_xid():
    return patch.object(health, "_OF_APPLICATIONS", frozenset())
