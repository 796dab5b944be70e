"""A simulated machine with its agent, its power switch and its network cable."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from nats.aio.msg import Msg

from moorage.agent.agent import Agent
from moorage.bus.connection import Bus
from moorage.simulation.hardware.machine import SimMachine


class _Cable(Bus):
    """One host's share of a connection, which can be cut without the others noticing."""

    is_cut = False

    @property
    def connected(self) -> bool:
        return super().connected and not self.is_cut

    @contextlib.asynccontextmanager
    async def subscribed(
        self, subject: str, receive: Callable[[Msg], Awaitable[None]], queue: str = ""
    ) -> AsyncIterator[None]:
        async def unless_cut(message: Msg) -> None:
            if not self.is_cut:
                await receive(message)

        async with super().subscribed(subject, unless_cut, queue):
            yield


class RackedHost:
    def __init__(self, bus: Bus, sim: SimMachine, tasks: asyncio.TaskGroup) -> None:
        self.sim = sim
        self.cable = _Cable(bus.nats, bus.subjects)
        self._tasks = tasks
        self._running: asyncio.Task[None] | None = None
        self.agent = self._new_agent()

    @property
    def is_on(self) -> bool:
        return self._running is not None

    def power_on(self) -> None:
        if self._running is None:
            self.sim.transfers.is_reachable = True
            self._running = self._tasks.create_task(self.agent.run())

    async def power_off(self) -> None:
        if (running := self._running) is None:
            return
        running.cancel()
        await asyncio.wait([running])
        if self._running is running:
            self.sim.reboot()
            self.sim.transfers.is_reachable = False
            self._running, self.agent = None, self._new_agent()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[SimMachine]:
        """The machine is off meanwhile, and boots again if it was on."""
        was_on = self.is_on
        await self.power_off()
        yield self.sim
        self.agent = self._new_agent()
        if was_on:
            self.power_on()

    def _new_agent(self) -> Agent:
        sim = self.sim
        return Agent(self.cable, sim.host.settings, sim.machine, sim.gpus, inert=sim.host.inert)
