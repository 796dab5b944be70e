"""The figures with which a simulation ends: waits, use and restarts."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import accumulate
from typing import NamedTuple

from moorage.domain.projects import DEFAULT_PROJECT
from moorage.simulation.timeline import Member, Run

PERIODS = 10

_HOUR_S = 3600


class ProjectUsage(NamedTuple):
    started: int
    refused: int
    mean_wait_s: float
    longest_wait_s: float
    restarts: int
    """Starts after an instance's first, with those that are part of a move."""
    card_hours: float
    vcpu_hours: float
    gpu_share: float
    """Of the fleet's cards, averaged over the whole time."""


class Usage(NamedTuple):
    """The whole time is from the first start to the last end."""

    projects: dict[str, ProjectUsage]
    from_s: float
    until_s: float
    cards: int
    peak_gpu_share: float
    gpu_shares: list[float]
    """The average in each of `PERIODS` equal parts of the time; none without cards or time."""


def measure(members: Collection[Member], refused: Counter[str], cards: int) -> Usage:
    """`refused` is by project."""
    runs = [run for member in members for run in member.runs]
    from_s = float(min((run.from_s for run in runs), default=0))
    until_s = float(max((run.until_s for run in runs), default=0))
    by_project: dict[str, list[Member]] = {name: [] for name in refused}
    for member in members:
        by_project.setdefault(member.project, []).append(member)
    projects = {
        name: _of_project(own, refused[name], cards, from_s, until_s)
        for name, own in sorted((by_project or {DEFAULT_PROJECT: []}).items())
    }
    peak = _most_cards(runs) / max(cards, 1)
    return Usage(projects, from_s, until_s, cards, peak, _shares(runs, cards, from_s, until_s))


def _of_project(
    members: Sequence[Member], refused: int, cards: int, from_s: float, until_s: float
) -> ProjectUsage:
    runs = [run for member in members for run in member.runs]
    waits = [member.waited_s for member in members]
    return ProjectUsage(
        started=len(members),
        refused=refused,
        mean_wait_s=sum(waits) / max(len(waits), 1),
        longest_wait_s=max(waits, default=0),
        restarts=len(runs) - len(members),
        card_hours=_card_s(runs, from_s, until_s) / _HOUR_S,
        vcpu_hours=float(sum(run.vcpus * (run.until_s - run.from_s) for run in runs)) / _HOUR_S,
        gpu_share=sum(_shares(runs, cards, from_s, until_s)) / PERIODS,
    )


def _shares(runs: Sequence[Run], cards: int, from_s: float, until_s: float) -> list[float]:
    if not (cards and (period_s := (until_s - from_s) / PERIODS)):
        return []
    starts = (from_s + number * period_s for number in range(PERIODS))
    return [_card_s(runs, at_s, at_s + period_s) / period_s / cards for at_s in starts]


def _card_s(runs: Sequence[Run], from_s: float, until_s: float) -> float:
    return sum(
        run.cards * max(min(float(run.until_s), until_s) - max(float(run.from_s), from_s), 0)
        for run in runs
    )


def _most_cards(runs: Sequence[Run]) -> float:
    changes: defaultdict[Decimal, float] = defaultdict(float)
    for run in runs:
        changes[run.from_s] += run.cards
        changes[run.until_s] -= run.cards
    return max(accumulate((changes[at_s] for at_s in sorted(changes)), initial=0.0))
