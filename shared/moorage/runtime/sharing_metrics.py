"""Metrics of the queue and of shares. Only operators create projects, so their names are labels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from moorage.messages.events import InstanceEvicted
from moorage.messages.records import Record
from moorage.runtime.service import Service
from moorage.runtime.vitals import Vitals
from moorage.state.cell import Cell
from moorage.state.sharing.borrowing import debts
from moorage.state.sharing.shares import Account, shares_of
from moorage.state.views.sharing import why_not_honoured


def measure_sharing(vitals: Vitals, service: Service) -> None:
    cell, evicted = service.cell, Counter[str]()

    def count(record: Record) -> None:
        for decision in record.decisions:
            for event in decision.events:
                if isinstance(event, InstanceEvicted):
                    evicted[event.project] += 1

    def measure() -> Iterable[Metric]:
        evictions = CounterMetricFamily(
            "moorage_evictions",
            "Instances that were evicted since this supervisor started.",
            labels=["project"],
        )
        for name, _ in cell.projects.items():
            evictions.add_metric([name], evicted[name])
        yield evictions
        yield from _of_the_queue(cell, service.clock.now())
        if cell.projects_with_shares:
            yield from _of_shares(cell)

    service.follower.listen(count)
    vitals.add(measure)


def _of_the_queue(cell: Cell, now: datetime) -> Iterator[Metric]:
    began: dict[str, list[datetime]] = {name: [] for name, _ in cell.projects.items()}
    for id in cell.instances_waiting:
        if waiting := (instance := cell.instances[id]).waiting:
            began[instance.spec.project].append(waiting.since)
    queued = GaugeMetricFamily(
        "moorage_queue_instances", "Instances that wait in the queue.", labels=["project"]
    )
    longest = GaugeMetricFamily(
        "moorage_queue_longest_wait_seconds",
        "The longest wait in the queue. Waits before an eviction count too.",
        labels=["project"],
    )
    for name, times in began.items():
        queued.add_metric([name], len(times))
        longest.add_metric([name], (now - min([now, *times])).total_seconds())
    yield from (queued, longest)


def _of_shares(cell: Cell) -> Iterator[Metric]:
    shares, labels = shares_of(cell), ["project", "model"]
    owed = debts(cell, shares.given)
    borrowed = GaugeMetricFamily(
        "moorage_gpu_borrowed_cards",
        "Cards held past a share. An empty project stands for all that have no share.",
        labels=labels,
    )
    broken = GaugeMetricFamily(
        "moorage_share_not_honoured", "Whether the project could not get its share.", labels=labels
    )
    for model, given in shares.given.items():
        for project in (*given, None):
            account, values = Account(model, project), [project or "", shares.names[model]]
            borrowed.add_metric(values, float(owed.get(account, 0)))
            if project:
                broken.add_metric(values, bool(why_not_honoured(cell, account)))
    yield from (borrowed, broken)
