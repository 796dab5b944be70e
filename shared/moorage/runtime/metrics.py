"""A control service's readiness and metrics. Every label's values come from the code."""

import asyncio
import functools
import time
import typing
from collections import Counter
from collections.abc import Iterable, Mapping

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from moorage.bus.connection import Bus
from moorage.domain.errors import Unavailable
from moorage.domain.fleet.hosts import HostState
from moorage.domain.guests.pauses import PauseCause
from moorage.ledger.stream import Stream
from moorage.planning.explain.census import (
    GpuCensus,
    held_up,
    instance_states,
    paused_guests,
    unhealthy_cards,
)
from moorage.planning.gpus.stranding import total
from moorage.runtime.service import Service
from moorage.runtime.vitals import DURATION_BUCKETS_S, Vitals
from moorage.state.cell import Cell

MOST_BEHIND_S = 2.0

_USUAL_STATES = (
    "pending",
    "running",
    "paused",
    "stopped",
    "moving",
    "deleting",
    "failed",
    "unknown",
)
_TURN_S = 0.002


class WatchedStream(Stream):
    """A follower looks at the head every two seconds anyway. This keeps what it saw."""

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus)
        self.service: Service | None = None
        self.last_head = 0
        self._fault = ""
        self._waiting_for = "it is reading the ledger"
        self._awaited = 0, 0.0
        """The oldest head that the state may not have reached, and when it was seen."""

    async def head(self) -> int:
        try:
            self.last_head = await super().head()
        except Unavailable as error:
            self._fault = error.message
            raise
        self._fault = ""
        if self.service and self.service.cell.seq >= self._awaited[0]:
            self._awaited = self.last_head, time.monotonic()
        return self.last_head

    def wait_for(self, cause: str) -> None:
        """Say why a service that has read the ledger is not serving yet."""
        self._waiting_for = cause

    def obstacle(self) -> str:
        if self._fault or self.service is None:
            return self._fault or self._waiting_for
        if self.service.follower.in_doubt:
            return "NATS was away, and the ledger has not been checked since"
        seq, (awaited, since) = self.service.cell.seq, self._awaited
        if seq < awaited and time.monotonic() - since > MOST_BEHIND_S:
            return f"it has read {seq} of the ledger's {self.last_head} records"
        return ""


def measure_service(vitals: Vitals, service: Service, stream: WatchedStream) -> None:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    answers = prometheus_client.Counter(
        "moorage_requests",
        "Requests answered. `code` is ok or the error's. Agents' reports are from-host.report.",
        ("verb", "code"),
        registry=vitals.registry,
    )
    durations = prometheus_client.Histogram(
        "moorage_request_seconds",
        "How long a request took to answer. ledger.read includes a follower's wait for news.",
        ("verb",),
        buckets=DURATION_BUCKETS_S,
        registry=vitals.registry,
    )
    answers_of, durations_of = functools.cache(answers.labels), functools.cache(durations.labels)

    def answered(verb: str, code: str, took_s: float) -> None:
        answers_of(verb, code).inc()
        durations_of(verb).observe(took_s)

    def measure() -> Iterable[Metric]:
        seq = service.cell.seq
        head = max(stream.last_head, seq)
        yield GaugeMetricFamily(
            "moorage_requests_in_progress", "Requests being answered.", service.responder.load
        )
        yield GaugeMetricFamily(
            "moorage_ledger_head", "The last record that the service knows of.", head
        )
        yield GaugeMetricFamily(
            "moorage_ledger_lag",
            "Records that it has yet to read, as of two seconds ago.",
            head - seq,
        )
        yield CounterMetricFamily(
            "moorage_ledger_conflicts",
            "Appends that were tried again because another writer came first. Some are normal.",
            service.writer.conflicts,
        )
        yield CounterMetricFamily(
            "moorage_ledger_unknown_appends",
            "Appends that got no answer, and had to be resolved.",
            service.writer.unknown_appends,
        )

    service.responder.answered = answered
    vitals.add(measure)


def measure_cell(vitals: Vitals, cell: Cell) -> None:
    gpus = GpuCensus(cell)

    async def prepare() -> None:
        """Judge the hosts that have changed, in short turns between those of requests."""
        gpus.review()
        until = time.monotonic() + _TURN_S
        for name in [host.name for host in cell.hosts.values()]:
            if name in cell.hosts:
                gpus.of(name)
            if time.monotonic() > until:
                await asyncio.sleep(0)
                until = time.monotonic() + _TURN_S

    def measure() -> Iterable[Metric]:
        hosts = cell.hosts.values()
        states = Counter[str](host.state for host in hosts)
        yield _gauges(
            "moorage_hosts",
            "Hosts, as the list shows them.",
            "state",
            typing.get_args(HostState),
            states,
        )
        yield GaugeMetricFamily(
            "moorage_hosts_impaired",
            "Ready hosts that can start nothing, as when libvirtd is down.",
            sum(host.state == "ready" and bool(host.problem) for host in hosts),
        )
        yield GaugeMetricFamily(
            "moorage_hosts_disputed",
            "Hosts that a second machine claims to be.",
            sum(host.rival is not None for host in hosts),
        )
        yield GaugeMetricFamily(
            "moorage_paused", "Whether the cell waits for `ledger resume`.", cell.is_paused
        )
        states = instance_states(cell)
        yield _gauges(
            "moorage_instances",
            "Instances, as the list shows them.",
            "state",
            _USUAL_STATES,
            states,
        )
        causes = Counter[str](cause for _, cause in paused_guests(cell))
        yield _gauges(
            "moorage_guests_paused",
            "Paused guests on ready hosts.",
            "cause",
            typing.get_args(PauseCause),
            causes,
        )
        kinds = Counter[str](each.holdup.kind for each in held_up(cell))
        yield _gauges(
            "moorage_holdups",
            "Operations that are busy or stuck.",
            "kind",
            ("busy", "stuck"),
            kinds,
        )
        use = total(gpus.of(host.name) for host in hosts)
        yield GaugeMetricFamily("moorage_gpu_cards", "Cards on all hosts.", use.cards)
        yield GaugeMetricFamily(
            "moorage_gpu_allocated_cards", "Cards in use. Half a card counts 0.5.", use.allocated
        )
        yield GaugeMetricFamily(
            "moorage_gpu_stranded_cards",
            "Cards that are free, but fit no shape that the cell has placed.",
            use.stranded,
        )
        unhealthy = list(unhealthy_cards(cell))
        yield GaugeMetricFamily(
            "moorage_gpu_unhealthy_cards",
            "Cards of ready hosts that have a problem.",
            len(unhealthy),
        )
        yield GaugeMetricFamily(
            "moorage_instances_on_unhealthy_cards",
            "Instances that have a claim on an unhealthy card.",
            len({name for card in unhealthy for name in card.instances}),
        )

    vitals.add(measure, prepare)


def _gauges(
    name: str, text: str, label: str, always: Iterable[str], counts: Mapping[str, int]
) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[label])
    for value in sorted({*always, *counts}):
        family.add_metric([value], counts.get(value, 0))
    return family
