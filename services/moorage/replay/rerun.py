"""Making a recorded decision again, with the code that the services run."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from moorage.domain.cards import Vgpu
from moorage.domain.errors import MoorageError
from moorage.messages import events as e
from moorage.messages import operations
from moorage.messages.codec import decode
from moorage.messages.commands import CreateInstances
from moorage.messages.records import Asked, Decision, Record
from moorage.planning.scoring import require_policy
from moorage.planning.trial import Placement
from moorage.scheduler.decisions import drain, evacuation, failed_starts, moves, power
from moorage.scheduler.decisions.create import Creation
from moorage.state.cell import Cell
from moorage.state.draft import Decide, rehearse, undone_afterwards
from moorage.state.fold import Stamp, apply
from moorage.volume_placer.decisions import volumes

_SEED = "replay"

_COMMANDS: dict[operations.Operation[Any, Any], Callable[[Cell, Any], Iterable[e.Event]]] = {
    operations.CREATE_INSTANCES: lambda cell, command: Creation(command, _SEED).decide(cell),
    operations.START_INSTANCES: power.start,
    operations.EVACUATE_INSTANCE: evacuation.evacuate_instance,
    operations.MOVE_INSTANCE: moves.move,
    operations.RESIZE_INSTANCE: moves.resize,
    operations.CREATE_VOLUME: partial(volumes.create, seed=_SEED),
}
_ENDPOINTS = {operation.verb: operation for operation in _COMMANDS}


class Place(Struct, frozen=True, omit_defaults=True):
    """Where an instance or a volume goes."""

    name: str
    host: str
    gpus: tuple[Vgpu, ...] = ()
    pool: str | None = None


class Outcome(Struct, frozen=True):
    places: tuple[Place, ...]
    refusal: str | None = None


def is_placement(decision: Decision) -> bool:
    """Volumes go by free space under every policy, so their placements need no basis."""
    return decision.basis is not None or (
        isinstance(decision.events[0], e.VolumePlaced)
        or (isinstance(decision.events[0], e.VolumeRetried) and decision.asked is None)
    )


def as_each_saw(cell: Cell, record: Record) -> Iterator[Decision]:
    """The decisions of the cell's next record, each while the cell is as that decision saw it.

    Exhaust this before folding the record.
    """
    with undone_afterwards(cell):
        for decision in record.decisions:
            yield decision
            draft(cell, record, decision)


def draft(cell: Cell, record: Record, decision: Decision) -> None:
    stamp = Stamp(record.seq, record.time, decision.request_id)
    for event in decision.events:
        apply(cell, event, stamp)


def recorded(cell: Cell, decision: Decision) -> Outcome:
    return Outcome(tuple(_places(cell, decision.events)))


def again(cell: Cell, decision: Decision, policy: str | None = None) -> Outcome:
    """Within `as_each_saw`. Under its own policy, a batch that met a conflict starts from the
    members that it had kept; under another, it is planned whole."""
    basis = decision.basis
    own_policy = basis.policy if basis else cell.policy
    kept = basis.kept if basis and policy in (None, own_policy) else 0
    return _outcome(cell, partial(_decide, decision=decision, kept=kept), policy or own_policy)


def asked_again(cell: Cell, asked: Asked, policy: str) -> Outcome | None:
    """Within a draft. None for a command that places nothing."""
    if asked.verb not in _ENDPOINTS:
        return None
    return _outcome(cell, partial(_obey, asked=asked), policy)


def _outcome(cell: Cell, decide: Decide, policy: str) -> Outcome:
    try:
        with _under(cell, policy):
            events = rehearse(cell, decide)
    except MoorageError as error:
        return Outcome((), error.message)
    return Outcome(tuple(_places(cell, events)))


@contextlib.contextmanager
def _under(cell: Cell, policy: str) -> Iterator[None]:
    before, cell.policy = cell.policy, require_policy(policy)
    try:
        yield
    finally:
        cell.policy = before


def _decide(cell: Cell, decision: Decision, kept: int) -> Iterable[e.Event]:
    first = decision.events[0]
    if decision.asked is None:
        return _follow_up(cell, decision.events)
    if kept and isinstance(first, e.InstancesCreated):
        seats = [
            Placement(m.host, m.gpus, m.pool, m.existing_volumes) for m in first.members[:kept]
        ]
        command = decode(bytes(decision.asked.command), CreateInstances)
        return Creation(command, _SEED, earlier=seats).decide(cell)
    return _obey(cell, decision.asked)


def _obey(cell: Cell, asked: Asked) -> Iterable[e.Event]:
    if (operation := _ENDPOINTS.get(asked.verb)) is None:
        raise MoorageError(f"this release cannot decide {asked.verb} again")
    return _COMMANDS[operation](cell, decode(bytes(asked.command), operation.request))


def _follow_up(cell: Cell, events: Sequence[e.Event]) -> Iterable[e.Event]:
    """What nobody asked for has no command, so its events must tell what it followed up."""
    for event in events:
        match event:
            case e.ClaimLeftBehind(instance=id, epoch=epoch):
                if claim := cell.instances[id].claim_at(epoch):
                    return evacuation.evacuate_host(cell, claim.host)
            case e.MoveBegun(instance=id):
                return drain.advance(cell, cell.instances[id].claims[0].host)
            case e.ClaimPlaced(instance=id):
                return failed_starts.try_elsewhere(cell, id)
            case e.VolumeRetried(volume=volume):
                return volumes.follow_up(cell, volume)
    raise MoorageError("this release cannot tell what the decision followed up")


def _places(cell: Cell, events: Iterable[e.Event]) -> Iterator[Place]:
    for event in events:
        match event:
            case e.InstancesCreated(members=members):
                yield from (Place(m.name, m.host, m.gpus, m.pool) for m in members)
            case (
                e.ClaimPlaced(instance=id, host=host, gpus=gpus)
                | e.MoveBegun(instance=id, host=host, gpus=gpus)
            ):
                yield Place(cell.instances[id].name, host, gpus)
            case e.VolumePlaced(name=name, host=host, pool=pool):
                yield Place(name, host, pool=pool)
            case (
                e.VolumeRetried(volume=volume, host=host, pool=pool)
                | e.DiskReplaced(old_volume=volume, host=host, pool=pool)
            ):
                yield Place(cell.volumes[volume].name, host, pool=pool)
