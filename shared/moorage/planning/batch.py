"""The one planner. It finds seats for as many members as fit.

Seating members one by one, each in the best place, nearly always seats them all. Where it does
not, an early member may have taken what a later one needed, so before anything is refused the
planner counts exactly what each host can take.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from moorage.domain.errors import Undecided
from moorage.domain.hosts import Host
from moorage.domain.ids import HostName, PoolId
from moorage.planning.bids import bids
from moorage.planning.explain.refusal import refuse_batch
from moorage.planning.explain.survey import show_watcher
from moorage.planning.flow import FlowGraph
from moorage.planning.gpus.packing import Choice, most_members
from moorage.planning.trial import Need, Placement, Trial
from moorage.state.cell import Cell
from moorage.state.groups import place_of


class Plan(NamedTuple):
    seats: list[Placement]
    kept: int
    """How many of the first seats come from the earlier attempt."""


def plan_batch(
    cell: Cell,
    need: Need,
    *,
    name: str,
    count: int,
    min_count: int,
    earlier: Sequence[Placement] = (),
) -> Plan:
    """Placement up to `count` members, or raise `NoCapacity` if fewer than `min_count` fit."""
    show_watcher(cell, need, name)
    trial = Trial(cell, need)
    kept = sum(trial.retake(seat) for seat in earlier)
    _seat_one_by_one(trial, count)
    if kept and len(trial.seats) < count:
        trial, kept = Trial(cell, need), 0
        _seat_one_by_one(trial, count)
    # Where not even one member fits, no order of seating could have done better.
    if 0 < len(trial.seats) < count:
        exact = Trial(cell, need)
        at_most = _seat_exactly(exact, count)
        trial = max(trial, exact, key=lambda each: len(each.seats))
        if len(trial.seats) < min_count <= at_most:
            raise Undecided(
                f"the planner found volumes for {len(trial.seats)} x {name}, and cannot rule out "
                "that more fit; create them one at a time, naming each volume by its id"
            )
    if len(trial.seats) < min_count:
        raise refuse_batch(trial, name, count, min_count)
    return Plan(trial.seats, kept)


def _seat_one_by_one(trial: Trial, count: int) -> None:
    if len(trial.seats) < count:
        for bid in bids(trial):
            trial.take(trial.cell.hosts[bid.host], bid.choice)
            if len(trial.seats) == count:
                return


def _seat_exactly(trial: Trial, count: int) -> int:
    """Placement the most members that hosts, groups and pools allow, and return that number.

    Members flow from a group's places through hosts into pools. Fewer are seated than flow only
    if hosts compete for existing volumes in a shared pool.
    """
    need = trial.need
    offers = _what_hosts_take(trial, count)
    graph = FlowGraph()
    for name, choices in offers.items():
        host = trial.cell.hosts[name]
        place = f"place {place_of(host, trial.group_key)}"
        graph.connect("source", place, len(choices))
        graph.connect(place, f"host {name}", len(choices))
        if not need.new_disks_mib:
            graph.connect(f"host {name}", "sink", count)
        for pool, free_mib in _pools(trial, host):
            graph.connect(f"host {name}", f"pool {pool}", count)
            graph.connect(f"pool {pool}", "sink", max(free_mib // need.new_disks_mib, 0))
    supplies = [
        len({volume for reached in for_each_host for volume in reached})
        for for_each_host in zip(*(trial.volumes(trial.cell.hosts[n]) for n in offers), strict=True)
    ]
    members = graph.fill("source", "sink", min([count, *supplies]))

    for name, choices in offers.items():
        host, waiting = trial.cell.hosts[name], iter(choices)
        for choice in islice(waiting, graph.flow(f"host {name}", "sink")):
            trial.take(host, choice)
        for pool, _ in _pools(trial, host):
            for choice in islice(waiting, graph.flow(f"host {name}", f"pool {pool}")):
                trial.take(host, choice, pool)
    return members


def _what_hosts_take(trial: Trial, count: int) -> dict[HostName, tuple[Choice, ...]]:
    """The most members that each host could take if it were the only one, best hosts first."""
    cell, shape = trial.cell, trial.shape
    offers = {}
    for name in trial.ranked_hosts():
        host, room = cell.hosts[name], cell.rooms[name]
        if trial.is_open(host):
            limit = min(
                1 if trial.group else count, room.copies(shape), *map(len, trial.volumes(host))
            )
            if choices := most_members(room.cards, shape.gpus, shape.gpu_policy, limit):
                offers[name] = choices
    return offers


def _pools(trial: Trial, host: Host) -> list[tuple[PoolId, int]]:
    return list(trial.pools(host).items()) if trial.need.new_disks_mib else []
