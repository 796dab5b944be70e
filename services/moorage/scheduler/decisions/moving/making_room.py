"""Moving instances out of a request's way: who may be moved, and the events that move them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from moorage.domain.errors import MoorageError
from moorage.domain.gpus.card_use import vgpus_on
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import Phase
from moorage.domain.guests.moves import MAX_MOVE_ATTEMPTS
from moorage.domain.ids import HostName
from moorage.messages import events as e
from moorage.planning.batch import plan
from moorage.planning.explain.survey import watching
from moorage.planning.fits import Fit
from moorage.planning.making_room.batches import moves_for
from moorage.planning.making_room.occupancy import is_leaving
from moorage.planning.making_room.search import Search
from moorage.planning.making_room.sketch import Move, Sketch
from moorage.planning.moving import older_driver
from moorage.planning.trial import Need, Placement, Trial
from moorage.scheduler.decisions.moving.moves import begin_move, failed_disk, require_settled
from moorage.scheduler.decisions.placing.placing_again import restart_in_place
from moorage.scheduler.decisions.placing.steering import steered, within_share_first
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events
from moorage.state.mismatches import host_lacks, missing_disks
from moorage.state.sharing.shares import min_run_s


class RoomPlan(NamedTuple):
    moves: Sequence[Move]
    placements: Sequence[Placement]
    """Of the members, once the moves are over."""


def may_move(cell: Cell, now: datetime, plans: Collection[int], instance: Instance) -> bool:
    """`plans` are the records that have moved instances for the same request before."""
    has_moved = instance.made_way_in in plans and not instance.failed_moves
    return not has_moved and left_alone_until(cell, instance) <= now and can_move(cell, instance)


def left_alone_until(cell: Cell, instance: Instance) -> datetime:
    since = instance.started_at or instance.created_at
    return since + timedelta(seconds=min_run_s(cell, instance.spec.project))


def can_move(cell: Cell, instance: Instance) -> bool:
    """Only a guest that is well, and so is likely to come up again."""
    try:
        claim = require_settled(cell, instance)
    except MoorageError:
        return False
    return instance.phase in (Phase.RUNNING, Phase.STOPPED) and not (
        claim.status.paused
        or claim.status.tpm_missing
        or cell.hosts[claim.host].maintenance
        or len(instance.failed_moves) >= MAX_MOVE_ATTEMPTS
        or failed_disk(cell, instance)
        or missing_disks(cell, instance)
        or host_lacks(cell, instance, claim)
    )


def find_room(
    search: Search,
    need: Need,
    count: int,
    context: Context,
    *,
    name: str,
    most_hosts: int | None = None,
) -> RoomPlan | None:
    """Nothing is moved unless the planner has placed every member on the cell after the moves."""
    cell, fits = search.cell, dict[Sequence[Move], Fit]()
    place = partial(plan, cell, policy=context.policy, name=name, count=count, min_count=count)
    groups = [need.spec.group] if need.spec.group else []
    own = need if need.spec.preemptible else steered(cell, need, count)

    def fits_after(sketch: Sketch) -> bool:
        moves = sketch.moves
        with drafting(cell), watching(None):
            try_events(cell, begin_moves(cell, moves), context)
            try_events(cell, list(as_if_gone(cell, sketch.hosts, groups)), context)
            if isinstance(answer := within_share_first(cell, need, count, place), Fit):
                fits[moves] = answer
        return moves in fits

    trial = Trial(cell, own, context.policy)
    moves = moves_for(search, trial, count, fits_after, most_hosts=most_hosts)
    return None if moves is None else RoomPlan(moves, fits[moves].placements)


def begin_moves(cell: Cell, moves: Sequence[Move]) -> Iterator[e.Event]:
    """Those within a host come last, since for a moment the ledger counts their CPUs twice."""
    for move in _in_order(moves):
        instance, claim = move.holder.instance, move.holder.claim
        gpus = vgpus_on(cell.hosts[move.host].inventory.cards, claim.shape.profiles, move.choice)
        placement = Placement(move.host, gpus, None, ())
        if move.host != claim.host:
            live = move.holder.is_live
            yield begin_move(cell, instance, placement, claim.shape, live=live, grace_s=None)
        else:
            yield from restart_in_place(instance, claim, placement)


def make_way(search: Search, moves: Sequence[Move]) -> list[e.Event]:
    cell = search.cell
    reasons = (
        e.InstanceMakesWay(
            instance=holder.instance.id,
            name=holder.instance.name,
            project=holder.instance.spec.project,
            host=holder.claim.host,
            to=host,
            live=holder.is_live,
            restarts=holder.instance.phase is Phase.RUNNING and not holder.is_live,
            older_driver=older_driver(
                holder.claim.shape, cell.hosts[holder.claim.host], cell.hosts[host]
            ),
            is_bounded=search.is_bounded,
        )
        for holder, host, _ in _in_order(moves)
    )
    return [*reasons, *begin_moves(cell, moves)]


def as_if_gone(cell: Cell, hosts: Iterable[HostName], groups: Iterable[str]) -> Iterator[e.Event]:
    """For a draft: the end of the claims that are leaving those hosts, or a place of a group."""
    ids = {id for host in hosts for id in cell.instances_on[host]}
    for id in sorted(ids.union(*(cell.instances_in_group[each] for each in groups))):
        instance = cell.instances[id]
        for claim in instance.claims:
            if is_leaving(cell, instance, claim):
                yield e.ClaimReleased(id, claim.epoch)


def _in_order(moves: Sequence[Move]) -> list[Move]:
    return sorted(moves, key=lambda move: move.host == move.holder.claim.host)
