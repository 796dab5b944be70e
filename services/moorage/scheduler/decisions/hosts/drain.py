"""Emptying a live host: each instance moves live if it can, and otherwise cold.

A live move that fails is never made cold, since the plan promised that it would not restart.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.errors import Busy, Conflict, shortened
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.moves import MAX_MOVE_ATTEMPTS
from moorage.domain.ids import HostName, InstanceId
from moorage.domain.names import natural_order
from moorage.domain.reasons import Cause, HostSilent, MissingDisk, Obstacle
from moorage.domain.storage.volumes import is_shared
from moorage.messages import events as e
from moorage.messages.commands import DrainHost
from moorage.messages.queries import Show
from moorage.messages.views import DrainPlan, PlannedMove
from moorage.messages.wording import show_older_driver, show_reason
from moorage.planning.fits import NoFit
from moorage.planning.moving import why_not_live
from moorage.scheduler.decisions.hosts.leaving import instances_on, record_obstacle
from moorage.scheduler.decisions.instances.grace import require_grace_honoured
from moorage.scheduler.decisions.moving.moves import (
    begin_move,
    failed_disk,
    plan_move,
    require_settled,
)
from moorage.scheduler.decisions.queueing.displacing import displacing
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events
from moorage.state.deciding.tables import Reconciler
from moorage.state.mismatches import missing_disks

_CHARS_OF_ALL_OBSTACLES = 128 * 1024


class _Departure(NamedTuple):
    making_way: list[e.Event]
    move: e.MoveBegun

    @property
    def events(self) -> list[e.Event]:
        return [*self.making_way, self.move]


def order(cell: Cell, command: DrainHost, context: Context) -> Iterator[e.Event]:
    name = _ready(cell, command.name)
    require_grace_honoured(cell, name, command.grace_s)
    yield e.DrainOrdered(name, command.parallel, command.grace_s)


def move_off(cell: Cell, id: InstanceId, context: Context) -> Iterator[e.Event]:
    instance = cell.instances.get(id)
    if instance is None or (claim := instance.claim) is None:
        return
    host = cell.hosts[claim.host]
    if host.state != "ready" or _moves_under_way(cell, host.name) >= host.draining:
        return
    try:
        require_settled(cell, instance)
    except Busy:
        return
    step = _move_or_obstacle(cell, instance, claim, context)
    if isinstance(step, _Departure):
        yield from step.events
    else:
        yield from record_obstacle(instance, claim, step)


def finish(cell: Cell, name: HostName, context: Context) -> Iterator[e.Event]:
    if name in cell.hosts_draining and not cell.instances_on[name]:
        yield e.HostDrained(name)


def preview(cell: Cell, query: Show, context: Context) -> DrainPlan:
    name = _ready(cell, query.name)
    with drafting(cell):
        try_events(cell, [e.DrainOrdered(name, parallel=1)], context)
        active = [each.id for each, claim in cell.claims_on(name) if claim is each.claim]
        in_turn = sorted(active, key=lambda id: _rank(cell, id))
        moves = [_try_moving(cell, cell.instances[id], context) for id in in_turn]
    # Each obstacle may quote every constraint, so they share what a message has room for.
    most_chars = max(_CHARS_OF_ALL_OBSTACLES // max(len(moves), 1), 40)
    planned = tuple(replace(each, obstacle=shortened(each.obstacle, most_chars)) for each in moves)
    staying = (
        volume.full_name
        for volume in (cell.volumes[id] for id in cell.volumes_on[name])
        if not (is_shared(volume.pool) or volume.deleting)
        and not ((holder := cell.holder(volume.id)) and holder.claims)
    )
    return DrainPlan(name, planned, tuple(sorted(staying)))


def _try_moving(cell: Cell, instance: Instance, context: Context) -> PlannedMove:
    """Within a draft, begin the instance's move, so that later ones find its room taken."""
    try:
        claim = require_settled(cell, instance)
    except Busy as error:
        return PlannedMove(
            name=instance.full_name, obstacle=f"it must settle first: {error.message}"
        )
    step = _move_or_obstacle(cell, instance, claim, context)
    if not isinstance(step, _Departure):
        return PlannedMove(name=instance.full_name, obstacle=show_reason(step))
    try_events(cell, step.events, context)
    move = step.move
    restarts = claim.status.state == "running" and not move.live
    return PlannedMove(
        name=instance.full_name,
        to=move.host,
        live=move.live,
        restarts=restarts,
        warning=show_older_driver(move.older_driver),
    )


def _move_or_obstacle(
    cell: Cell, instance: Instance, claim: Claim, context: Context
) -> _Departure | Obstacle:
    if missing := missing_disks(cell, instance):
        return MissingDisk(missing[0].name, instance.full_name)
    if unmade := failed_disk(cell, instance):
        return unmade
    failed = instance.failed_moves
    if len(failed) >= MAX_MOVE_ATTEMPTS:
        return failed[-1]
    tried = frozenset(each.target for each in failed if not isinstance(each.because, HostSilent))
    elsewhere = partial(plan_move, cell, instance, claim, context, tried=tried)
    making_way, answer = displacing(cell, elsewhere, context)
    if isinstance(answer, NoFit):
        return failed[-1] if failed else answer.reason()
    live = not why_not_live(cell, instance)
    grace_s = None if live else cell.hosts[claim.host].drain_grace_s
    move = begin_move(cell, instance, answer.placements[0], claim.shape, live=live, grace_s=grace_s)
    return _Departure(making_way, move)


def _ready(cell: Cell, name: str) -> HostName:
    host = cell.host(name)
    if host.state != "ready":
        raise Conflict(
            f"{host.name} is {host.state}, so it cannot send its guests; fence it instead"
        )
    return host.name


def _moves_under_way(cell: Cell, host: HostName) -> int:
    """A move that is held up does not count, or it would keep the others waiting."""
    moving = (cell.instances[id] for id in cell.instances_moving if id in cell.instances_on[host])
    return sum(
        any(claim.host == host for claim in sides) and all(map(cell.is_prompt, sides))
        for sides in map(_sides, moving)
    )


def _sides(instance: Instance) -> list[Claim]:
    """The claims of its move's source and target, without those that earlier moves have left."""
    epochs = (instance.move.source, instance.move.target) if instance.move else ()
    return [claim for claim in instance.claims if claim.epoch in epochs]


def _rank(cell: Cell, id: InstanceId) -> tuple[int, list[str]]:
    """Instances with the most GPU are the hardest to place, so they choose first."""
    instance = cell.instances[id]
    gpus = instance.claim.gpus if instance.claim else ()
    return -sum(gpu.size for gpu in gpus), natural_order(instance.full_name)


def _drain_of_instance(cell: Cell, id: InstanceId) -> Cause | None:
    instance = cell.instances.get(id)
    return _drain_of_host(cell, instance.claim.host) if instance and instance.claim else None


def _drain_of_host(cell: Cell, name: HostName) -> Cause | None:
    return cell.hosts[name].drained_by if name in cell.hosts else None


DRAINS = Reconciler(
    "drains",
    pending=lambda cell: instances_on(cell, cell.hosts_draining),
    decide=move_off,
    cause=_drain_of_instance,
    version=lambda cell: cell.version_for(cell.hosts_draining),
    rank=_rank,
)
FINISHED_DRAINS = Reconciler(
    "finished-drains", lambda cell: cell.hosts_draining, finish, _drain_of_host
)
