"""How a long-running process is doing, as its endpoints and systemd tell it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from moorage.bus.connection import Bus

DURATION_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

Measure = Callable[[], Iterable[Metric]]


class Vitals:
    """Whoever runs the process fills it in as the process starts. Nothing here has a thread."""

    def __init__(self) -> None:
        self.bus: Bus | None = None
        self.own_obstacle: Callable[[], str] = lambda: "it is starting"
        self.stopping = asyncio.Event()
        self.is_scraped = False
        """Without a scraper, nothing need be counted."""
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget what was added, since what it measured is gone."""
        self.registry = CollectorRegistry()
        self._measures: list[Measure] = [self._measure]
        self._preparations: list[Callable[[], Awaitable[None]]] = []
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    @property
    def obstacle(self) -> str:
        """Why it is not ready, if it is not."""
        if self.stopping.is_set():
            return "it is stopping"
        if self.bus is None:
            return "it is waiting for NATS"
        return self.own_obstacle() if self.bus.connected else "the connection to NATS is down"

    def add(self, measure: Measure, prepare: Callable[[], Awaitable[None]] | None = None) -> None:
        """All measures are taken in one turn of the loop, so `prepare` must do what takes long."""
        self._measures.append(measure)
        if prepare:
            self._preparations.append(prepare)

    async def scrape(self) -> bytes:
        for prepare in self._preparations:
            await prepare()
        return generate_latest(self.registry)

    def collect(self) -> list[Metric]:
        return [metric for measure in self._measures for metric in measure()]

    def _measure(self) -> Iterable[Metric]:
        yield GaugeMetricFamily("moorage_ready", "Whether /readyz answers 200.", not self.obstacle)
        yield CounterMetricFamily(
            "moorage_nats_reconnects",
            "How often the connection to NATS came back.",
            self.bus.reconnects if self.bus else 0,
        )
