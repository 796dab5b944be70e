"""Emptying a live host: each instance moves live if it can, and otherwise cold.

A live move that fails is never made cold, since the plan promised that it would not restart.
"""

from collections.abc import Iterator
from datetime import datetime

from moorage.domain.errors import Busy, Conflict, NoCapacity, Undecided
from moorage.domain.ids import HostName, RequestId
from moorage.domain.instances import Claim, Instance
from moorage.domain.moves import MAX_MOVE_ATTEMPTS
from moorage.domain.names import natural_order
from moorage.domain.volumes import is_shared
from moorage.messages import events as e
from moorage.messages.commands import DrainHost
from moorage.messages.queries import Show
from moorage.messages.replies import DrainPlan, PlannedMove
from moorage.scheduler.decisions.evacuation import fits_nowhere, may_let_one_move
from moorage.scheduler.decisions.handovers import FELL_SILENT
from moorage.scheduler.decisions.moves import plan_move, require_settled, why_not_live
from moorage.state.cell import Cell
from moorage.state.draft import try_decision, undone_afterwards

_PROMPTS = (e.DrainOrdered, e.ClaimObserved, e.VolumeObserved, e.VolumeRemoved, e.DiskDetached)


def order(cell: Cell, command: DrainHost) -> Iterator[e.Event]:
    yield e.DrainOrdered(_ready(cell, command.name), command.parallel)


def may_advance(event: e.Event) -> bool:
    return isinstance(event, _PROMPTS) or may_let_one_move(event)


def advance(cell: Cell, name: HostName) -> Iterator[e.Event]:
    host = cell.hosts.get(name)
    if host is None or not host.draining:
        return
    if not cell.instances_on[name]:
        yield e.HostDrained(name)
    for instance, claim in _staying(cell, name) if host.state == "ready" else ():
        if _under_way(cell, name) >= host.draining:
            return
        try:
            require_settled(cell, instance)
        except Busy:
            continue
        step = _step(cell, instance, claim)
        if isinstance(step, e.MoveBegun):
            yield step
        elif step != claim.obstacle:
            yield e.EvacuationBlocked(instance.id, claim.epoch, step)


def plan(cell: Cell, query: Show) -> DrainPlan:
    name = _ready(cell, query.name)
    planned: list[PlannedMove] = []

    def rehearsal(cell: Cell) -> Iterator[e.Event]:
        yield e.DrainOrdered(name, parallel=1)
        for instance, claim in _staying(cell, name):
            try:
                step = _step(cell, instance, require_settled(cell, instance))
            except Busy as error:
                step = f"it must settle first: {error.message}"
            if isinstance(step, e.MoveBegun):
                restarts = claim.status.state == "running" and not step.live
                planned.append(
                    PlannedMove(name=instance.name, to=step.host, live=step.live, restarts=restarts)
                )
                yield step
            else:
                planned.append(PlannedMove(name=instance.name, obstacle=step))

    with undone_afterwards(cell):
        try_decision(cell, rehearsal, RequestId("rehearsal"), datetime.min)
    staying = (
        volume.name
        for volume in (cell.volumes[id] for id in cell.volumes_on[name])
        if not (is_shared(volume.pool) or volume.deleting)
        and not ((holder := cell.holder(volume.id)) and holder.claims)
    )
    return DrainPlan(name, tuple(planned), tuple(sorted(staying)))


def _ready(cell: Cell, name: str) -> HostName:
    host = cell.host(name)
    if host.state != "ready":
        raise Conflict(
            f"{host.name} is {host.state}, so it cannot send its guests; fence it instead"
        )
    return host.name


def _under_way(cell: Cell, host: HostName) -> int:
    """A move that is held up takes no other's turn."""
    moving = (cell.instances[id] for id in cell.instances_moving if id in cell.instances_on[host])
    return sum(not any(claim.status.holdup for claim in each.claims) for each in moving)


def _staying(cell: Cell, host: HostName) -> list[tuple[Instance, Claim]]:
    """Those with the most GPUs are the hardest to place, so they choose first."""
    return sorted(
        (pair for pair in cell.claims_on(host) if pair[1] is pair[0].claim),
        key=lambda pair: (-sum(gpu.size for gpu in pair[1].gpus), natural_order(pair[0].name)),
    )


def _step(cell: Cell, instance: Instance, claim: Claim) -> e.MoveBegun | str:
    """Its move, or what stands in the way."""
    failed = instance.failed_moves
    if len(failed) >= MAX_MOVE_ATTEMPTS:
        return failed[-1].of_move()
    tried = frozenset(each.host for each in failed if not each.cause.endswith(FELL_SILENT))
    try:
        return plan_move(cell, instance, claim, live=not why_not_live(cell, instance), tried=tried)
    except NoCapacity as refusal:
        return failed[-1].of_move() if failed else fits_nowhere(refusal)
    except (Undecided, Conflict) as error:
        return error.message
