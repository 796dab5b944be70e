"""The agent's hold on a machine's cards, without the rest of the agent, and a way to kill it."""

import asyncio
import dataclasses
import uuid

from moorage.agent.gpus.custody import Custody
from moorage.agent.notes import Notes
from moorage.messages.reports import DesiredVgpu
from moorage.simulation.fleet import parse_fleet
from moorage.simulation.hardware.machine import SharedPools, SimMachine
from tests.harness import host

OWNER = "0b1c2d3e-0000-4000-8000-00000000000a"

PROFILES = {"S-2": {"size": 2, "max": 3}, "S-3": {"size": 3}, "S-8": {"size": 8}}
CARDS = {
    "locking": {"sharing": "equal-size", "capacity": 16, "profiles": PROFILES},
    "mixing": {"sharing": "pooled", "capacity": 17, "profiles": PROFILES},
}
PARTITIONS = ["A100-1-5C", "A100-1-5C", "A100-2-10C", "A100-3-20C"]


def card(model, kind, **fields):
    """An entry of a fleet file's `gpus`."""
    return {"model": model, "kind": kind} | fields


def simulated(*gpus, fleet=None, **fields):
    file = {"cards": CARDS, "hosts": [host("gpu-1", gpus=list(gpus), **fields)]} | (fleet or {})
    return SimMachine(parse_fleet(file).hosts[0], SharedPools())


def wanted(card, profile, start=None):
    return DesiredVgpu(str(uuid.uuid4()), card, profile, start=start)


def gpus_of(sim, sysfs, fuse=None):
    """A new agent's, on a simulated machine."""
    changes = ("enable_mig", "mix_sizes", "create_partition", "destroy_partition")
    return sim.gpus_on(sysfs, fuse.guard(sim.nvml, *changes) if fuse else sim.nvml)


class Notebook:
    data = None

    async def read(self):
        return self.data

    async def write(self, data):
        self.data = data


class Fuse:
    """Kills whoever makes the `steps`th change to a machine, as soon as that has taken effect."""

    def __init__(self, steps, blown=lambda: None):
        self._left = steps
        self._blown = blown

    @property
    def is_blown(self):
        return self._left <= 0

    def guard(self, port, *changes):
        return _Guarded(port, {name: self._guard(getattr(port, name)) for name in changes})

    def guard_machine(self, machine):
        return dataclasses.replace(
            machine,
            sysfs=self.guard(machine.sysfs, "write"),
            notebook=self.guard(machine.notebook, "write"),
            hypervisor=self.guard(machine.hypervisor, "define", "start", "ask_to_stop", "undefine"),
        )

    def _guard(self, change):
        def step(*arguments):
            self._require_alive()
            change(*arguments)
            self._count()

        async def awaited_step(*arguments):
            self._require_alive()
            await change(*arguments)
            self._count()

        return awaited_step if asyncio.iscoroutinefunction(change) else step

    def _count(self):
        self._left -= 1
        if self._left == 0:
            self._blown()
        self._require_alive()

    def _require_alive(self):
        if self.is_blown:
            raise asyncio.CancelledError


class _Guarded:
    def __init__(self, port, changes):
        self._port = port
        vars(self).update(changes)

    def __getattr__(self, name):
        return getattr(self._port, name)


class Rig:
    """`gpus_on` makes a `Gpus` of a sysfs and a fuse. `reboot` does to the cards what a reboot
    would, and `partitions` lists those of managed cards."""

    def __init__(self, machine, gpus_on, reboot, partitions=list):
        self.partitions = partitions
        self.machine = dataclasses.replace(machine, notebook=Notebook())
        self.sysfs = machine.sysfs
        self.reboot = reboot
        self.claims = None
        self._gpus_on = gpus_on

    async def start(self, fuse=None, driver_timeout_s=30):
        """Start afresh, with nothing but the notebook."""
        machine = fuse.guard_machine(self.machine) if fuse else self.machine
        notes = Notes(machine.notebook)
        await notes.load("gpu-1", None)
        gpus = self._gpus_on(machine.sysfs, fuse)
        self._custody = Custody(
            machine, gpus, notes, driver_timeout_s, lambda: None, lambda: self.claims
        )
        return self

    async def stranger(self):
        """Someone else who makes devices on the same machine."""
        return await Rig(self.machine, self._gpus_on, self.reboot).start()

    async def discover(self):
        return await self._custody.discover(())

    async def cards(self):
        return [(card.id, model) for card, model in (await self.discover()).cards]

    async def held(self):
        return (await self.discover()).vgpus

    async def claim(self, *vgpus):
        return await self._custody.claim(OWNER, vgpus)

    async def release(self, *vgpus):
        await self._custody.release(OWNER, vgpus)
