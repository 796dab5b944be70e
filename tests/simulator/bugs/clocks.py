"""Mistakes in telling the time."""

from unittest.mock import patch

from moorage.ledger.clock import Clock
from tests.simulator import workload
from tests.simulator.bugs.planting import caught_as
from tests.simulator.clocks import wall_clock
from tests.simulator.faults import clocks, network, processes


@caught_as("wrong time", [clocks.wrong_clock], [workload.cordon])
def reading_the_machines_own_clock():
    return patch.object(Clock, "now", lambda clock: wall_clock())


@caught_as("wrong time", [clocks.wrong_clock_of_nats], [workload.cordon])
def following_nats_back_in_time():
    return patch.object(Clock, "_notice", lambda clock, record: None)


@caught_as(
    "request done twice",
    [clocks.wrong_clock_of_nats, processes.service_restart, network.echoes],
    [workload.cordon],
)
def forgetting_requests_when_the_clock_jumps():
    return patch("moorage.state.requests._gap", lambda earlier, later: later.time - earlier.time)
