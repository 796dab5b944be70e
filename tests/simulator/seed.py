"""One seed, from an empty cell through a storm and back to an empty cell."""

import asyncio
import contextlib
import gc
import hashlib
import random
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from unittest.mock import patch

import structlog

from moorage.bus.tasks import first_error
from moorage.client import Client, Patience
from moorage.ledger.initialising import initialise
from tests.simulator import keepers, partitions, room, teams, workload
from tests.simulator.checks.checkers import Checkers
from tests.simulator.checks.deciders import Idleness, Ledger
from tests.simulator.checks.history import History
from tests.simulator.checks.sharing import Sharing
from tests.simulator.checks.times import require_true_time
from tests.simulator.clocks import wall_clocks
from tests.simulator.ending import Ending
from tests.simulator.faults.storm import Storm
from tests.simulator.loop import VirtualLoop
from tests.simulator.network import LATEST_S
from tests.simulator.randomness import randomness_from
from tests.simulator.recovery import Operator
from tests.simulator.trace import logging_to
from tests.simulator.world import World

STORM_S = 70

log = structlog.get_logger()


@dataclass(frozen=True)
class Outcome:
    failure: Exception | None
    counts: Counter
    """The faults that were injected, and the paths that were reached."""
    events: Counter
    """What the ledger holds, by tag."""
    fingerprint: str
    """Of the ledger's bytes, the time, and the number of callbacks that ran."""


def simulate(seed, *, trace=None, faults=(), commands=()):
    """`trace` is called with each line of the story. The seed chooses among all faults and
    commands, unless some are given."""
    loop, run = VirtualLoop(), _Run(seed)
    with (
        _collecting_afterwards(),
        run.patches,
        randomness_from(seed),
        wall_clocks(),
        logging_to(trace, loop),
    ):
        try:
            loop.run(run.main(faults, commands))
            failure = None
        except Exception as error:
            failure = error
    run.ledger.update(f"{loop.time()} {loop.steps}".encode())
    return Outcome(failure, run.counts, run.history.events, run.ledger.hexdigest()[:16])


class _Run:
    def __init__(self, seed):
        self.counts = Counter()
        self.history = History()
        self.ledger = hashlib.sha256()
        self.patches = contextlib.ExitStack()
        self._dice = random.Random(seed)
        self._is_shared = seed >= teams.FIRST_SEED
        self._has_copies = seed >= keepers.FIRST_SEED
        self._makes_room = seed >= room.FIRST_SEED
        self._is_partitioned = seed >= partitions.FIRST_SEED
        self._sharing = Sharing(self.history, self.counts)

    async def main(self, faults, commands):
        # Simulated hardware saves itself after every change.
        self._patch("moorage.simulation.hardware.kept.Kept.save", lambda _: world.changed())
        cards = partitions.CARDS if self._is_partitioned else room.CARDS
        fitted = {"cards": cards} if self._makes_room else {}
        self._world = world = World(self._dice, self.counts, self.history, **fitted)
        checkers = Checkers(world, self.history)
        world.watcher, world.network.overhear = checkers.look_at_machines, checkers.overhear
        world.network.store.watcher = checkers.look_at_the_ledger
        self._patch("moorage.supervisor.fence_agents._run", world.run_fence_agent)
        self._patch("moorage.agent.gpus.refusals.monotonic", world.network.loop.time)

        self._patch(
            "moorage.ledger.side_stores.checkpointing.EVERY_EVENTS",
            self._dice.choice([30, 90, 4096]),
        )
        self._patch("moorage.ledger.side_stores.checkpointing.EVENTS_PER_ROW", 0)

        bus = world.users_bus
        client = await self._open_cell(bus)
        operator, witnesses = Operator(world, client), checkers.witnesses
        for work in (Idleness(world).watch(), witnesses.watch(), operator.resume_whenever_paused()):
            asyncio.create_task(work).add_done_callback(_fail_the_seed)
        weights, opening = workload.COMMANDS, [workload.create_instances] * 2
        if self._is_shared:
            await self._share(client)
            weights, opening = weights | teams.COMMANDS, [teams.borrow] * 5
        if self._has_copies:
            world.has_copies = True
            await client.create_network(keepers.NETWORK)
            weights, opening = weights | keepers.COMMANDS, [workload.create_instances] * 3
        if self._makes_room:
            weights, opening = weights | room.COMMANDS, [room.scatter] * 6 + opening[:1]
        weights = {each: weights[each] for each in commands or weights}
        users = workload.Users(world, Client(bus, workload.PATIENCE), checkers, weights)
        storm = Storm(world, faults, partitions.FAULTS if self._is_partitioned else None)
        async with first_error():
            await asyncio.gather(storm.rage(STORM_S), users.work(STORM_S, opening))
        await self._heal()
        ending = Ending(world, client, self.history, checkers, operator, self._sharing)
        await ending.converge()
        log.info("the cell has converged")
        await Ledger(self.history.stored).require_folded_alike(world.replicas)
        await ending.work()
        log.info("everything is deleted")
        await ending.empty()
        await Ledger(self.history.stored).require_decided_alike(self.counts)

    def _patch(self, name, stand_in):
        self.patches.enter_context(patch(name, stand_in))

    async def _share(self, client):
        """In half of the seeds, days of waiting pass in seconds."""
        if self._dice.random() < 0.5:
            for module in ("state.sharing.queue", "scheduler.decisions.queueing.queue"):
                self._patch(f"moorage.{module}.PATIENCE", timedelta(seconds=15))
            longest = "moorage.scheduler.decisions.queueing.reserving.LONGEST_WAIT_FOR_A_GUEST"
            self._patch(longest, timedelta(seconds=50))
        await teams.found_projects(self._world, client)

    async def _open_cell(self, bus):
        world, client = self._world, Client(bus, Patience(absent_s=30))
        world.network.store.listeners += [
            self.history.read,
            lambda _: require_true_time(self.history.records, world.network.store),
            self.ledger.update,
        ]
        if self._is_shared:
            world.network.store.listeners.append(self._sharing.read)
        await initialise(bus)
        for replica in world.replicas:
            replica.start()
        await client.add_image(workload.IMAGE)
        for host in world.hosts.values():
            host.power_on()
        while len(await client.hosts()) < len(world.hosts):
            await asyncio.sleep(0.2)
        return client

    async def _heal(self):
        world = self._world
        log.info("the storm is over")
        if any(host.locks - {"dead"} for host in world.hosts.values()):
            # A late request, the time that it may then take, and its late append.
            await asyncio.sleep(LATEST_S + 10 + LATEST_S)
        for name in self.history.removed_hosts:
            if self.history.has_joined_again(name):
                world.dead.add(name)
                world.hosts[name].locks.add("dead")
            else:
                world.scrap(name)
        for host in world.survivors:
            host.locks.clear()
            host.sim.transfers.takes_s = 0.2


def _fail_the_seed(task):
    if not task.cancelled():
        task.get_loop().fail(task.exception())


@contextlib.contextmanager
def _collecting_afterwards():
    """Looking for garbage all along would take a tenth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
