"""Who is alive. Every supervisor hears every heartbeat, so replicas come to the same answer."""

import asyncio
import math
from collections.abc import Iterator

import structlog

from moorage.domain.errors import MoorageError
from moorage.domain.hosts import MISSED_BEATS, Host, HostState
from moorage.domain.ids import HostName
from moorage.messages.events import (
    Event,
    HostEvent,
    HostQuarantined,
    HostRecovered,
    HostRemoved,
    HostSuspected,
)
from moorage.messages.records import Record
from moorage.runtime.service import Service
from moorage.state.cell import Cell

TICK_S = 0.25
_MOST_AT_ONCE = 2000

log = structlog.get_logger()


class Liveness:
    """Silence is counted in ticks during which this replica was listening. So its own start, a
    stall of its own or an outage of NATS makes no host suspect."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._tick = 0
        self._listening_since = 0
        self._heard: dict[HostName, int] = {}
        self._heard_in: dict[HostName, HostState] = {}
        """The state that each host had at its last beat. Only a beat in a state leads out of it."""
        self._calm_until = 0
        """No host can change state before this tick, so a big cell is not searched at each."""
        service.follower.listen(self._notice)

    def hear(self, host: Host) -> None:
        self._heard[host.name] = self._tick
        self._heard_in[host.name] = host.state
        if host.state != "ready":
            self._calm_until = 0

    def silence_s(self, host: Host) -> float:
        heard = max(self._heard.setdefault(host.name, self._tick), self._listening_since)
        # A tick may have been nearly over when the last beat came, hence the one less.
        return (self._tick - heard - 1) * TICK_S

    def is_silent(self, host: Host) -> bool:
        return self.silence_s(host) > MISSED_BEATS * host.inventory.heartbeat_s

    async def beats_within(self, host: Host, seconds: float) -> bool:
        await asyncio.sleep(TICK_S)  # A last beat may still be on its way.
        since = self._tick
        for _ in range(math.ceil(seconds / TICK_S)):
            await asyncio.sleep(TICK_S)
            if self._heard.get(host.name, 0) > since:
                return True
        return False

    async def watch(self) -> None:
        bus = self._service.bus
        reconnects = bus.reconnects
        while True:
            await asyncio.sleep(TICK_S)
            self._tick += 1
            if not bus.connected or bus.reconnects != reconnects:
                reconnects, self._listening_since = bus.reconnects, self._tick
            elif self._tick < self._calm_until:
                continue
            elif next(self._changes(self._service.cell), None):
                await self._record_changes()
            else:
                self._calm_until = self._tick + self._calm_ticks(self._service.cell)

    def _calm_ticks(self, cell: Cell) -> int:
        if cell.hosts_in_state["quarantined"]:
            return 0
        ready = (cell.hosts[name] for name in cell.hosts_in_state["ready"])
        left_s = (
            MISSED_BEATS * host.inventory.heartbeat_s - self.silence_s(host) for host in ready
        )
        return int(min(left_s, default=0) / TICK_S)

    def _notice(self, record: Record) -> None:
        for decision in record.decisions:
            for event in decision.events:
                if isinstance(event, HostEvent):
                    self._calm_until = 0
                if isinstance(event, HostRemoved):  # If it joins again, it starts with no silence.
                    self._heard.pop(event.host, None)

    async def _record_changes(self) -> None:
        try:
            events = await self._service.record(
                "supervisor", lambda cell: list(self._changes(cell))[:_MOST_AT_ONCE]
            )
        except MoorageError as error:
            log.warning("cannot record who is alive yet", cause=error.message)
            return
        for event in events:
            if isinstance(event, HostEvent) and (host := self._service.cell.hosts.get(event.host)):
                log.warning(f"host is {host.state}", host=host.name)

    def _changes(self, cell: Cell) -> Iterator[Event]:
        for host in cell.hosts.values():
            if self._heard_in.get(host.name) != host.state:
                self._heard_in.pop(host.name, None)
            if self.is_silent(host):
                self._heard_in.pop(host.name, None)
                if host.state in ("ready", "quarantined"):
                    yield HostSuspected(host.name)
            elif host.name in self._heard_in:
                yield from _on_hearing(host, is_clean=not cell.stale_on[host.name])


def _on_hearing(host: Host, *, is_clean: bool) -> Iterator[Event]:
    if host.state == "fenced" or (host.state == "suspect" and not is_clean):
        yield HostQuarantined(host.name)
    elif host.state in ("suspect", "quarantined") and is_clean:
        yield HostRecovered(host.name)
