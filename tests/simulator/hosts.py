"""A real agent on simulated hardware, whose calls take time and sometimes stick.

The machine carries on with a change whose agent has died. As libvirt does, it makes one change at a
time to each thing, and meanwhile answers questions about it from what has happened so far.
"""

import asyncio
import dataclasses
import inspect
from collections import Counter, defaultdict
from functools import partial
from types import SimpleNamespace

import structlog

from moorage.agent.agent import Agent
from tests.simulator.loop import Process
from tests.simulator.nodes import Node

_LONGEST_STICK_S = 60

# The calls that change something, and the longest that each takes on a good day.
_CHANGES_S = {
    "define": 0.1,
    "start": 1,
    "ask_to_stop": 1,
    "retry_writes": 0.1,
    "cut_power": 0.3,
    "undefine": 0.1,
    "plug_disk": 0.3,
    "unplug_disk": 0.3,
    "grow_disk": 0.1,
    "create": 1,
    "grow": 0.3,
    "delete": 0.3,
    "migrate": 0.1,
    "freeze": 0.3,
    "thaw": 0.3,
}

log = structlog.get_logger()


class Host(Node):
    def __init__(self, sim, network, changed):
        super().__init__(sim.host.name, network)
        self.sim = sim
        self.sticks = 0
        """The chance that a call sticks."""
        self.stuck_until = 0
        self.on_next_change = None
        """If set, the next change calls it, and then sticks."""
        self.locks = set()
        """Operators who have said that it is off see to it that it stays so."""
        self.is_to_be_removed = False
        self.orphaned_cuts = Counter()
        """How often each guest's power was cut late, for an agent that had died."""
        self._changed = changed
        self._kernel = None
        self._queues = None
        sim.transfers.takes_s = network.dice.choice([0.5, 2, 8])

    @property
    def is_on(self):
        return self._kernel is not None

    @property
    def boot(self):
        return self.sim.machine.nameplate().boot

    @property
    def hardware(self):
        return self.sim.machine.nameplate().hardware

    async def main(self, bus):
        sim = self.sim
        transfers = self._port(sim.transfers)
        transfers.pack, transfers.migrate = self._pack, self._migrate
        transfers.is_migrating = self._is_migrating
        machine = dataclasses.replace(
            sim.machine,
            hypervisor=self._port(sim.hypervisor),
            storage=self._port(sim.storage),
            transfers=transfers,
            snapshots=self._port(sim.machine.snapshots),
        )
        await Agent(bus, sim.host.settings, machine, sim.gpus).run()

    def start(self):
        if self.is_on:
            super().start()

    def power_on(self):
        if not (self.is_on or self.locks):
            log.info("the power is on", host=self.name)
            self._kernel, self._queues = Process(self.name), defaultdict(asyncio.Lock)
            self.sim.transfers.is_reachable = True
        self.start()

    def power_off(self):
        if self.is_on:
            log.info("the power is off", host=self.name)
            self.crash(silently=True)
            self._kernel.kill()
            self._kernel = None
            self.sim.reboot()
            self.sim.transfers.is_reachable = False

    def _port(self, port):
        calls = {
            name: partial(self._change if name in _CHANGES_S else self._look, method)
            for name, method in inspect.getmembers(port, inspect.iscoroutinefunction)
        }
        return SimpleNamespace(**calls)

    async def _pack(self, *args):
        manifest = await self._look(self.sim.transfers.pack, *args)
        self._changed()  # A guest that still runs has written more by now.
        return manifest

    async def _migrate(self, id, address, paths, pulse):
        agent = self.process
        await self._change(
            self.sim.transfers.migrate, id, address, paths, lambda: not agent.is_running or pulse()
        )

    async def _is_migrating(self, id):
        """libvirt shows a migration as a job from when it is accepted, however slow it is."""
        is_accepted = self._queues["migrate", id].locked()
        return await self._look(self.sim.transfers.is_migrating, id) or is_accepted

    async def _look(self, method, *args, **options):
        found = await method(*args, **options)
        await self._perhaps_stick(method)
        return found

    async def _change(self, method, subject, *args, **options):
        name, id, agent = method.__name__, getattr(subject, "id", subject), self.process
        # Cutting the power waits for no other call, and others are refused during a migration.
        queue = self._queues[(name, id) if name in ("cut_power", "migrate") else id]

        async def carry_out():
            async with queue:
                await asyncio.sleep(self._network.dice.uniform(0, _CHANGES_S[name]))
                trap, self.on_next_change = self.on_next_change, None
                if trap:
                    trap()
                await self._perhaps_stick(method, surely=bool(trap))
                self._network.counts["calls that outlived their agent"] += not agent.is_alive
                self.orphaned_cuts[id] += name == "cut_power" and not agent.is_alive
                log.info(f"the machine does {name}", id=id, orphaned=not agent.is_alive)
                try:
                    return await method(subject, *args, **options), None
                except Exception as error:  # There may be nobody left to take it.
                    return None, error

        result, error = await asyncio.shield(self._kernel.spawn(carry_out()))
        await self._perhaps_stick(method)
        if error:
            raise error
        return result

    async def _perhaps_stick(self, method, surely=False):
        dice = self._network.dice
        if surely or (self.sticks and dice.random() < self.sticks):
            seconds = dice.uniform(1, _LONGEST_STICK_S)
            self.stuck_until = max(self.stuck_until, self._network.loop.time() + seconds)
            self._network.counts["calls stuck"] += 1
            log.info(f"fault: {method.__name__} sticks for {seconds:.0f} s")
            await asyncio.sleep(seconds)
