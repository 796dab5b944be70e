"""Checking that the ledger holds what the hosts have acted on, before any host is told more.

A store that has gone back looks like any other, and only a host that has seen the lost records can
tell. So after its start, and whenever NATS was away, a supervisor first hears every host. It also
listens for a while for hosts that it cannot call, since the record of their joining may be lost.
"""

import asyncio
import contextlib

import structlog

from moorage.domain.errors import Busy, MoorageError
from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.liveness import TICK_S, Heartbeats
from moorage.domain.ids import HostName
from moorage.domain.restores import HistoryPoint
from moorage.ledger.points import holds
from moorage.messages.reports import Heartbeat
from moorage.runtime.service import Service
from moorage.state.deciding.rollbacks import ROLLBACKS, Witness, is_unaccounted

_CALL_EVERY_TICKS = 4
# An older state may have a host as silent that has long been back.
_BEATS_FOR_THE_SILENT = 2
_MOST_FOR_STRANGERS_S = 10

log = structlog.get_logger()


class RollCall:
    def __init__(self, service: Service, heartbeats: Heartbeats) -> None:
        self._service = service
        self._cell = service.cell
        self._heartbeats = heartbeats
        self._reconnects: int | None = None
        self._began = 0
        self._missing: set[HostName] = set()
        self._for_strangers_s = 0.0
        """How long to listen for hosts that the ledger lacks; 0 once that is done."""
        self._checking: set[HostName] = set()
        self._told: dict[HostName, HistoryPoint] = {}
        self._is_over = asyncio.Event()

    async def check(self, host: HostName, point: HistoryPoint | None) -> None:
        """Pause the cell if the ledger lacks the point that a host quotes."""
        missing = self._round()
        if (
            point
            and is_unaccounted(self._cell, Witness(point, host))
            and not await self.holds(host, point)
        ):
            context = self._service.context(f"host:{host}")
            if await self._service.record(ROLLBACKS.propose(Witness(point, host), context)):
                log.error("the store has gone back; the cell is paused", host=host, lost=point.seq)
        self._strike(missing, host)

    def hear(self, host: HostName, beat: Heartbeat) -> None:
        missing = self._round()
        if beat.point is None:
            if beat.generation <= self._cell.generations.get(host, 0):
                self._strike(missing, host)
        elif self._is_quotable(host, beat.point):
            self._strike(missing, host)
        elif host not in self._checking:
            self._checking.add(host)
            self._service.keep_running(self._check_beat(host, beat.point))

    def note_told(self, host: HostName, point: HistoryPoint | None) -> None:
        """A busy host is many generations behind when it quotes this, and would cost a read."""
        if point:
            self._told[host] = point

    async def holds(self, host: HostName, point: HistoryPoint) -> bool:
        if not point.id:
            await self._service.follower.catch_up()
            return point.seq <= self._cell.generations.get(host, 0)
        if self._is_quotable(host, point):
            return True
        if (is_held := await holds(self._service.follower, point)) is not None:
            return is_held
        # The cell has caught up meanwhile. A host that has seen lost records is ahead of its oldest
        # quotable one. One that is behind has old notes, as from a backup of its disk.
        quotable = self._cell.quotable.get(host)
        is_behind = quotable is not None and point.seq < quotable[0][0]
        return is_behind or self._is_quotable(host, point)

    async def require_over(self, deadline: float) -> None:
        while (self._round() or self._for_strangers_s) and not self._cell.is_paused:
            try:
                async with asyncio.timeout_at(deadline):
                    await self._is_over.wait()
            except TimeoutError as error:
                raise Busy(
                    "the supervisor has just started, or NATS was away, and it waits to hear from "
                    "the hosts whether the store has gone back"
                ) from error

    async def call(self) -> None:
        bus = self._service.bus
        while True:
            for name in sorted(self._round()):
                await bus.publish(bus.subjects.to_host(name, "roll-call"))
            for _ in range(_CALL_EVERY_TICKS):
                await asyncio.sleep(TICK_S)
                self._give_up_on_the_silent()

    def _give_up_on_the_silent(self) -> None:
        missing = self._round()
        if self._is_over.is_set() or not self._is_listening():
            return
        if self._heartbeats.listened_s >= self._for_strangers_s and not self._checking:
            self._for_strangers_s = 0
        hosts = self._cell.hosts
        self._strike(missing, *(name for name in missing if not self._may_answer(hosts.get(name))))

    def _round(self) -> set[HostName]:
        """The hosts that are yet to be heard."""
        if self._reconnects != self._service.bus.reconnects:
            self._reconnects = self._service.bus.reconnects
            self._missing = {host.name for host in self._cell.hosts.values()}
            beat_s = max((h.inventory.heartbeat_s for h in self._cell.hosts.values()), default=0)
            self._for_strangers_s = min(_BEATS_FOR_THE_SILENT * beat_s, _MOST_FOR_STRANGERS_S)
            self._began = self._heartbeats.tick
            self._is_over.clear()
        return self._missing

    def _strike(self, missing: set[HostName], *hosts: HostName) -> None:
        missing.difference_update(hosts)
        if not (self._missing or self._for_strangers_s):
            self._is_over.set()

    def _is_listening(self) -> bool:
        return self._service.bus.connected and self._heartbeats.tick > self._began

    def _may_answer(self, host: Host | None) -> bool:
        if host is None:
            return False
        if host.is_heard:
            return not self._heartbeats.is_silent(host)
        return self._heartbeats.silence_s(host) < _BEATS_FOR_THE_SILENT * host.inventory.heartbeat_s

    def _is_quotable(self, host: HostName, point: HistoryPoint) -> bool:
        is_recent = (point.seq, point.id) in self._cell.quotable.get(host, ())
        return is_recent or point == self._told.get(host)

    async def _check_beat(self, host: HostName, point: HistoryPoint) -> None:
        with contextlib.suppress(MoorageError):  # The next beat tries again.
            await self.check(host, point)
        self._checking.remove(host)
