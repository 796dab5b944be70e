"""What runs on the network, and can be crashed, frozen or cut off: services, agents and users."""

import asyncio
from abc import ABC, abstractmethod

from moorage.bus.connection import Bus
from moorage.control.roles import start_role
from moorage.ledger.stream import Stream
from moorage.messages.subjects import Subjects
from moorage.runtime.starting import run_service
from tests.simulator.clocks import Clock
from tests.simulator.loop import Process

SUBJECTS = Subjects("default")

# Three of nats-py's pings, as the product sets them.
_NOTICED_IN_S = 15


class Node(ABC):
    """A place on the network, where one process after another runs `main`."""

    def __init__(self, name, network):
        self.name = name
        self.process = None
        self.clock = Clock(network.dice.uniform(-2, 2))
        self._network = network
        self._connection = None
        self._is_cut = False

    @property
    def is_up(self):
        return self.process is not None and self.process.is_alive

    @abstractmethod
    async def main(self, bus):
        """The life of one process."""

    def start(self):
        if not self.is_up:
            self.process = Process(self.name, self.clock)
            self._connection = self._network.connect(self.process)
            if self._is_cut:
                self._connection.is_connected = False
                self._connection.cut(0)
            self.process.spawn(self._run(self._connection))

    def crash(self, *, silently=False):
        """A killed process has its socket closed. One whose machine has died just falls silent."""
        if self.is_up:
            self.process.kill()
            self._connection.cut(_NOTICED_IN_S if silently else 0)

    def cut(self):
        if not self._is_cut:
            self._is_cut = True
            self._connection.cut(_NOTICED_IN_S)

    def mend(self):
        if self._is_cut:
            self._is_cut = False
            self._connection.mend()

    def silence_s(self, boot):
        """For how long it has been connected, and has heard no beat of that boot."""
        connection = self._connection
        since = max(connection.connected_at, connection.heard_at.get(boot, 0))
        return self._network.loop.time() - since if connection.is_connected else 0

    async def _run(self, connection):
        while not connection.is_connected:
            await asyncio.sleep(1)
        try:
            await self.main(Bus(connection, SUBJECTS))
        except Exception as error:
            error.add_note(f"This ended {self.name}.")
            self._network.loop.fail(error)


class Replica(Node):
    """Control services that share a process, with their own state."""

    def __init__(self, name, network, roles, fencing):
        super().__init__(name, network)
        self.is_supervisor = "supervisor" in roles
        self._roles = roles
        self._fencing = fencing
        self.service = None
        self.on_starting_again = None
        """Called with the state that a process has given up, once it serves from another."""

    async def main(self, bus):
        async def start(service):
            if self.service:
                self.on_starting_again(self.service.cell)
            for role in self._roles:
                await start_role(service, role, self._fencing)
            self.service = service

        self.service = None
        await run_service(Stream(bus), start)

    def upgrade(self):
        """As on SIGTERM, it answers what it has been asked. Then another takes its place."""

        async def finish(responder):
            await responder.finish()
            self.crash()
            self.start()

        if self.is_up and self.service:
            self.process.spawn(finish(self.service.responder))
            self.service = None
