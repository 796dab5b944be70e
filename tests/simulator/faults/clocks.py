"""Clocks that are days wrong."""

from tests.simulator.clocks import MOST_WRONG_S
from tests.simulator.faults.storm import fault


@fault(1)
async def wrong_clock(storm):
    node = storm.dice.choice([storm.any_replica(), storm.any_host()])
    await _jump(storm, node.clock, "jumps of a machine's clock", node.name)


@fault(1)
async def wrong_clock_of_nats(storm):
    await _jump(storm, storm.world.network.store.clock, "jumps of NATS's clock", "NATS")


async def _jump(storm, clock, what, where):
    """Half of them are never put right."""
    dice = storm.dice
    clock.ahead_s = dice.uniform(-1, 1) * dice.choice([300, MOST_WRONG_S, MOST_WRONG_S])
    await storm.lasting(what, f"{where}, to {clock.ahead_s:+.0f} s", 40)
    if dice.random() < 0.5:
        clock.ahead_s = 0
