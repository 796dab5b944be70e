"""The one planner. It finds placements for as many members as fit.

Placing members one by one, each in the best place, nearly always places them all. Where it does
not, an early member may have taken what a later one needed, so before anything is refused the
planner counts exactly what each host can take.
"""

from collections.abc import Sequence
from itertools import islice

from moorage.domain.errors import Undecided
from moorage.domain.fleet.hosts import Host
from moorage.domain.ids import HostName, PoolId
from moorage.planning.bids import bids
from moorage.planning.explain.survey import show_member, show_watcher
from moorage.planning.fits import Fit, NoFit
from moorage.planning.flow import FlowGraph
from moorage.planning.gpus.packing import Choice, most_members
from moorage.planning.trial import Need, Placement, Trial
from moorage.state.cell import Cell
from moorage.state.groups import place_of


def plan(
    cell: Cell,
    need: Need,
    policy: str,
    *,
    name: str,
    count: int = 1,
    min_count: int = 1,
    earlier: Sequence[Placement] = (),
) -> Fit | NoFit:
    """Place up to `count` members, of which `min_count` must fit.

    Members keep their `earlier` placements where they can.
    """
    trial = Trial(cell, need, policy)
    try:
        show_watcher(trial, name)
        kept = sum(trial.retake(placement) for placement in earlier)
        _place_one_by_one(trial, count)
        if kept and len(trial.placements) < count:
            trial, kept = Trial(cell, need, policy), 0
            _place_one_by_one(trial, count)
        # Where not even one member fits, no order of placing could have done better.
        if 0 < len(trial.placements) < count:
            exact = Trial(cell, need, policy)
            at_most = _place_exactly(exact, count)
            trial = max(trial, exact, key=lambda each: len(each.placements))
            if len(trial.placements) < min_count <= at_most:
                raise Undecided(
                    f"the planner found volumes for {len(trial.placements)} x {name}, and cannot "
                    "rule out that more fit; create them one at a time, naming each volume by "
                    "its id"
                )
    except Undecided as bound:
        return NoFit(trial, name, count, min_count, bound)
    if len(trial.placements) < min_count:
        return NoFit(trial, name, count, min_count)
    if count > 1:
        show_member(trial)
    return Fit(trial.placements, kept)


def _place_one_by_one(trial: Trial, count: int) -> None:
    if len(trial.placements) < count:
        for bid in bids(trial):
            trial.take(trial.cell.hosts[bid.host], bid.choice)
            if len(trial.placements) == count:
                return


def _place_exactly(trial: Trial, count: int) -> int:
    """Place the most members that hosts, groups and pools allow, and return that number.

    Members flow from a group's places through hosts into pools. Fewer are placed than flow only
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
