"""Listening for heartbeats, and counting the time between them."""

import asyncio
import math

import structlog

from moorage.domain.errors import MoorageError
from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.liveness import TICK_S, Heartbeats
from moorage.messages.events import HostEvent
from moorage.messages.records import Record
from moorage.messages.reports import Heartbeat
from moorage.runtime.service import Service
from moorage.state.views.hosts import show_rival
from moorage.supervisor.table import LIVENESS

log = structlog.get_logger()


class Liveness:
    def __init__(self, service: Service) -> None:
        self.heartbeats = Heartbeats()
        self._service = service
        self._cell = service.cell
        self._calm_until = 0
        """No host can change state before this tick, so a big cell is not searched at each."""
        self._hosts_seen = -1
        for host in self._cell.hosts.values():
            self.heartbeats.follow(host.name, host)
        service.follower.listen(self._follow)

    def hear(self, host: Host, beat: Heartbeat) -> None:
        claimant = beat.claimant
        if is_bound := claimant.is_same_boot(host.bound_to):
            is_behind = beat.generation != self._cell.generations.get(host.name)
            self.heartbeats.hear_generation(host, beat.generation, is_behind=is_behind)
            self.heartbeats.hear(host)
        else:
            self.heartbeats.hear_rival(host, claimant)
        is_stuck_or_freed = self.heartbeats.stuck_at(host) != host.stuck_at
        if host.state != "ready" or is_stuck_or_freed or not (is_bound or host.rival):
            self._calm_until = 0

    async def beats_within(self, host: Host, seconds: float) -> bool:
        await asyncio.sleep(TICK_S)  # A last beat may still be on its way.
        since = self.heartbeats.tick
        for _ in range(math.ceil(seconds / TICK_S)):
            await asyncio.sleep(TICK_S)
            if host.name in self._cell.hosts and self.heartbeats.last_tick(host) > since:
                return True
        return False

    async def watch(self) -> None:
        bus, heartbeats = self._service.bus, self.heartbeats
        reconnects = bus.reconnects
        while True:
            await asyncio.sleep(TICK_S)
            heartbeats.tick += 1
            if not bus.connected or bus.reconnects != reconnects:
                reconnects, heartbeats.listening_since = bus.reconnects, heartbeats.tick
            elif (
                heartbeats.tick >= self._calm_until or self._hosts_seen != self._cell.hosts.changes
            ):
                await self._judge()

    async def _judge(self) -> None:
        cell, service = self._cell, self._service
        proposal = LIVENESS.propose(self.heartbeats, service.context("supervisor"))
        if not proposal.has_work(cell):
            self._calm_until = self.heartbeats.tick + self._calm_ticks()
            self._hosts_seen = cell.hosts.changes
            return
        try:
            events = await service.record(proposal)
        except MoorageError as error:
            log.warning("cannot record who is alive yet", cause=error.message)
            return
        for event in events:
            if isinstance(event, HostEvent) and (host := cell.hosts.get(event.host)):
                log.warning(
                    f"host is {host.state}",
                    host=host.name,
                    rival=show_rival(host) or None,
                    problem=host.problem or None,
                )

    def _calm_ticks(self) -> int:
        cell = self._cell
        if cell.hosts_in_state["quarantined"]:
            return 0
        ready = (cell.hosts[name] for name in cell.hosts_in_state["ready"])
        return int(min(map(self.heartbeats.patience_left_s, ready), default=0) / TICK_S)

    def _follow(self, record: Record) -> None:
        for name in self._cell.touched:
            self.heartbeats.follow(name, self._cell.hosts.get(name))
