"""How the planner sees a cell for one more member: which hosts are out and why, and which lead."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import NamedTuple, Self

from msgspec import Struct

from moorage.domain.gpus.cards import Vgpu
from moorage.domain.ids import HostName, PoolId
from moorage.domain.reasons import Exclusion
from moorage.messages.wording import show_exclusion
from moorage.planning.bids import bids
from moorage.planning.explain.shortfalls import shortfalls
from moorage.planning.scoring import shown_score
from moorage.planning.trial import Trial


class _Part(NamedTuple):
    meaning: str
    merit: str
    """Of the place that is better in it."""


_PARTS = {
    "numa_nodes": _Part("NUMA nodes that its vGPUs span", "the vGPUs span fewer NUMA nodes there"),
    "worth_lost": _Part(
        "GPU that the shapes in demand lose on the host, weighted by how often each was asked for",
        "less of the room that others are likely to need is spoilt there",
    ),
    "free_gpu": _Part(
        "GPU left free on the host, in thousandths of a card",
        "its cards are fuller, which keeps other hosts empty",
    ),
    "cards_used": _Part("cards that its vGPUs are on", "the vGPUs take fewer cards there"),
    "free_on_cards": _Part(
        "GPU left free on the chosen cards, in thousandths of a card",
        "the chosen cards are fuller there",
    ),
    "card_load": _Part(
        "thousandths taken of the chosen cards", "the chosen cards are emptier there"
    ),
    "gpu_load": _Part("thousandths taken of all the host's cards", "its cards are emptier"),
    "cpu_load": _Part("thousandths taken of the host's vCPUs", "fewer of its vCPUs are taken"),
    "free_storage_mib": _Part("MiB free in the pool; more is better", "it has more storage free"),
    "free_vcpus": _Part("vCPUs left free on the host", "its vCPUs are a closer fit"),
    "volumes": _Part("volumes that the host looks after", "it looks after fewer volumes"),
}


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
    """The first is where the member goes, unless its batch needs an exact count."""
    verdict: str = ""
    """Why the first comes before the second."""
    meanings: dict[str, str] = {}
    """Of the parts of the scores."""

    @classmethod
    def of(
        cls,
        excluded: Mapping[HostName, Exclusion],
        able: int,
        best: list[Candidate],
        ranks: Sequence[Sequence[object]],
    ) -> Self:
        """`ranks` has each candidate's score before it was rounded."""
        meanings = {part: _PARTS[part].meaning for each in best[:1] for part in each.score}
        return cls(_by_words(excluded), able, best, _verdict(best, ranks), meanings)


class Member(NamedTuple):
    position: int
    name: str


Watcher = Callable[[str, Survey], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_member: ContextVar[Member | None] = ContextVar("member", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher | None, member: Member | None = None) -> Iterator[None]:
    """Be given the name and the survey of each batch or volume, as a decision plans it, and of
    that member of a batch. None hides the plans on a cell that is only imagined."""
    tokens = _watcher.set(watcher), _member.set(member)
    try:
        yield
    finally:
        _watcher.reset(tokens[0])
        _member.reset(tokens[1])


def show_member(done: Trial) -> None:
    """The hosts as they were once the members before the watched one had their places."""
    if (member := _member.get()) and member.position < len(done.placements):
        trial = Trial(done.cell, done.need, done.policy)
        for placement in done.placements[: member.position]:
            trial.retake(placement)
        show_watcher(trial, member.name)


def show_watcher(trial: Trial, name: str) -> None:
    tell_watcher(name, lambda: survey(trial))


def tell_watcher(name: str, take: Callable[[], Survey]) -> None:
    if watcher := _watcher.get():
        watcher(name, take())


def _by_words(excluded: Mapping[HostName, Exclusion]) -> dict[str, list[HostName]]:
    hosts: dict[str, list[HostName]] = {}
    for name, why in sorted(excluded.items()):
        hosts.setdefault(show_exclusion(why), []).append(name)
    return dict(sorted(hosts.items(), key=lambda pair: (-len(pair[1]), pair[0])))


def survey(trial: Trial, best: int = 3) -> Survey:
    """For the trial's next member."""
    cell, need = trial.cell, trial.need
    misses = {name: miss.why for miss, names in shortfalls(trial).items() for name in names}
    excluded = trial.admission.removed | misses
    candidates, ranks = [], []
    for bid in islice((bid for bid in bids(trial) if bid.host not in misses), best):
        score = shown_score(trial.policy, bid.score)
        if need.new_disks_mib:
            score["free_storage_mib"] = -bid.storage_shortage
        score["free_vcpus"] = bid.free_vcpus
        storage = [bid.storage_shortage] * bool(need.new_disks_mib)
        ranks.append([*bid.score, *storage, bid.free_vcpus])
        candidates.append(Candidate(bid.host, trial.vgpus(cell.hosts[bid.host], bid.choice), score))
    return Survey.of(excluded, len(trial.admission.admitted) - len(misses), candidates, ranks)


def _verdict(best: Sequence[Candidate], ranks: Sequence[Sequence[object]]) -> str:
    if len(best) < 2:
        return ""
    first, second = (each.pool or each.host for each in best[:2])
    if first == second:  # Two hosts of one shared pool.
        first, second = best[0].host, best[1].host
    for part, one, other in zip(best[0].score, ranks[0], ranks[1], strict=True):
        if one != other:
            return f"{first} comes before {second}, since {_PARTS[part].merit}"
    return f"{first} and {second} score the same, and {first} comes first by its name"
