"""Compaction at any moment, and a crash at any step of it."""

import contextlib
import itertools

from moorage.client import Client, Patience
from moorage.domain.errors import MoorageError
from tests.simulator.faults.storm import fault

_PATIENCE = Patience(busy_s=5, reply_s=12, absent_s=1)
_STEPS = 14
"""About as many changes as one compaction makes in JetStream."""


@fault(3)
async def compaction(storm):
    world, dice, records = storm.world, storm.dice, storm.world.history.records
    if len(records) < 2:
        return
    last = dice.choice([len(records) - 1, dice.randrange(1, len(records))])
    world.history.archived[id := records[last - 1]["id"]] = last
    storm.note("compactions asked for", f"up to record {last}")
    if dice.random() < 0.5:
        world.network.store.on_change = _trap(storm, dice.randrange(_STEPS))
    with contextlib.suppress(MoorageError):
        await Client(world.users_bus, _PATIENCE).history.compact(last + 1, id)
        world.counts["compactions done"] += 1
    world.network.store.on_change = None


def _trap(storm, at):
    """The one who makes that change dies or stands still before it has the answer, or NATS does."""
    world, steps = storm.world, itertools.count()

    def on_change(process):
        replica = next((each for each in world.replicas if each.process is process), None)
        if replica and replica.is_supervisor and next(steps) == at and not storm.is_over:
            strike = storm.dice.choice([_crash, _crash, _freeze, _crash_nats])
            pause_s = storm.dice.uniform(0, 8)
            world.network.later(pause_s, strike(storm, replica))

    return on_change


def _crash(storm, replica):
    storm.note("crashes of a service in a compaction", replica.name)
    replica.crash()
    return replica.start


def _freeze(storm, replica):
    storm.note("freezes of a service in a compaction", replica.name)
    replica.process.freeze()
    return replica.process.thaw


def _crash_nats(storm, replica):
    storm.note("crashes of NATS in a compaction", "NATS")
    storm.world.network.go_down()
    storm.world.network.store.bring_back_dropped_records()
    return storm.world.network.come_up
