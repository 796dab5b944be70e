"""How the planner sees a cell for one more member: which hosts are out and why, and which lead."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from itertools import islice

from msgspec import Struct

from moorage.domain.cards import Vgpu
from moorage.domain.ids import HostName, PoolId
from moorage.domain.reasons import Exclusion
from moorage.messages.wording import show_exclusion
from moorage.planning.bids import bids
from moorage.planning.explain.refusal import shortfalls
from moorage.planning.scoring import shown_score
from moorage.planning.trial import Trial


class Candidate(Struct, frozen=True, omit_defaults=True):
    host: HostName
    gpus: tuple[Vgpu, ...]
    score: dict[str, int]
    """In the order in which the parts count. Lower is better, but for `free_storage_mib`."""
    pool: PoolId | None = None
    """For a volume."""


class Survey(Struct, frozen=True):
    removed: dict[str, list[HostName]]
    """By reason, which follows a number of hosts: "3 are cordoned". The commonest comes first."""
    able: int
    """How many hosts could take the member."""
    best: list[Candidate]
    """The first is where a batch's first member goes, unless the batch needs an exact count."""


Watcher = Callable[[str, Survey], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher | None) -> Iterator[None]:
    """Be given the name and the survey of each batch or volume, as a decision plans it. None
    hides the plans on a cell that is only imagined."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def show_watcher(trial: Trial, name: str) -> None:
    tell_watcher(name, lambda: survey(trial))


def tell_watcher(name: str, take: Callable[[], Survey]) -> None:
    if watcher := _watcher.get():
        watcher(name, take())


def by_words(excluded: Mapping[HostName, Exclusion]) -> dict[str, list[HostName]]:
    hosts: dict[str, list[HostName]] = {}
    for name, why in sorted(excluded.items()):
        hosts.setdefault(show_exclusion(why), []).append(name)
    return dict(sorted(hosts.items(), key=lambda pair: (-len(pair[1]), pair[0])))


def survey(trial: Trial, best: int = 3) -> Survey:
    """Of a trial that has placed nothing yet."""
    cell, need, misses = trial.cell, trial.need, shortfalls(trial)
    excluded = trial.admission.removed | {name: miss.why for name, miss in misses.items()}
    candidates = []
    for bid in islice((bid for bid in bids(trial) if bid.host not in misses), best):
        score = shown_score(trial.policy, bid.score)
        if need.new_disks_mib:
            score["free_storage_mib"] = -bid.storage_shortage
        score["free_vcpus"] = bid.free_vcpus
        candidates.append(Candidate(bid.host, trial.vgpus(cell.hosts[bid.host], bid.choice), score))
    return Survey(by_words(excluded), len(trial.admission.admitted) - len(misses), candidates)
