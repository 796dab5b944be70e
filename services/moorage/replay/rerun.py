"""Making a recorded decision again, from the tables that the services run."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from moorage.control.tables import COMMANDS, RECONCILERS
from moorage.domain.errors import MoorageError
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.projects import full_name
from moorage.domain.reasons import Cause
from moorage.messages import events as e
from moorage.messages.codec import decode
from moorage.messages.commands import Command
from moorage.messages.history import Refusal
from moorage.messages.operations import OPERATIONS
from moorage.messages.records import Asked, Basis, Decision, Record
from moorage.planning.scoring import require_policy
from moorage.replay.format1 import reconciled_in
from moorage.state.cell import Cell
from moorage.state.deciding.context import DEFAULT_POLICY, Context
from moorage.state.deciding.draft import drafting, rehearse
from moorage.state.deciding.tables import propose_command
from moorage.state.fold import Stamp, apply

_PLACING = (
    e.InstancesCreated,
    e.ClaimPlaced,
    e.MoveBegun,
    e.VolumePlaced,
    e.VolumeRetried,
    e.RoomReserved,
    e.SnapshotBegun,
    e.ReplacementBegun,
)
# A refusal made no ids, and format 1 kept a seed only for batches.
_ANY_SEED = "replay"


class Place(Struct, frozen=True, omit_defaults=True):
    """Where an instance or a volume goes."""

    name: str
    host: str
    gpus: tuple[Vgpu, ...] = ()
    pool: str | None = None
    is_evicted: bool = False
    """It leaves that host instead."""


class Outcome(Struct, frozen=True):
    places: tuple[Place, ...]
    refusal: str | None = None


def is_placement(decision: Decision) -> bool:
    return any(isinstance(event, _PLACING) for event in decision.events)


def as_each_saw(cell: Cell, record: Record) -> Iterator[Decision]:
    """The decisions of the cell's next record, each while the cell is as that decision saw it.

    Exhaust this before folding the record.
    """
    with drafting(cell):
        for decision in record.decisions:
            yield decision
            draft(cell, record, decision)


def draft(cell: Cell, record: Record, decision: Decision) -> None:
    stamp = Stamp(record.seq, record.time, decision.request_id, decision.actor)
    for event in decision.events:
        apply(cell, event, stamp)


def recorded(cell: Cell, decision: Decision) -> Outcome:
    return Outcome(tuple(_places(cell, decision.events)))


def cause_of(cell: Cell, decision: Decision) -> Cause | None:
    """Within `as_each_saw`."""
    if decision.decider or decision.asked:
        return decision.cause
    name, keys = reconciled_in(decision)
    return RECONCILERS[name].cause(cell, keys[0])


def again(cell: Cell, decision: Decision, time: datetime, policy: str | None = None) -> Outcome:
    """Within `as_each_saw`. Under its own policy, a batch that met a conflict starts from the
    members that it had kept; under another, it is planned whole."""
    basis = decision.basis or Basis(cell.seq, DEFAULT_POLICY)
    first, kept = decision.events[0], basis.kept if policy in (None, basis.policy) else 0
    context = Context(
        now=time,
        seed=basis.seed or _ANY_SEED,
        request_id=decision.request_id,
        actor=decision.actor,
        member=decision.asked.member if decision.asked else None,
        policy=policy or basis.policy,
        was_accepted=True,
    )
    if kept and isinstance(first, e.InstancesCreated):
        context = replace(context, lost_attempt=(replace(first, members=first.members[:kept]),))
    if asked := decision.asked:
        return _outcome(cell, lambda: _obey(cell, asked, context), context)
    return _outcome(cell, lambda: _reconcile(cell, decision, context), context)


def asked_again(cell: Cell, refusal: Refusal) -> Outcome | None:
    """None for a command on hosts or on the cell, since none of those places anything."""
    if not refusal.asked.verb.startswith(("instance.", "volume.")):
        return None
    context = Context(
        now=refusal.time,
        seed=_ANY_SEED,
        request_id=refusal.request_id,
        actor=refusal.actor,
        member=refusal.asked.member,
        policy=refusal.policy,
    )
    return _outcome(cell, lambda: _obey(cell, refusal.asked, context), context)


def _outcome(cell: Cell, decide: Callable[[], Iterable[e.Event]], context: Context) -> Outcome:
    try:
        require_policy(context.policy)
        events = rehearse(cell, decide(), context)
    except MoorageError as error:
        return Outcome((), error.message)
    return Outcome(tuple(_places(cell, events)))


def _obey(cell: Cell, asked: Asked, context: Context) -> Iterable[e.Event]:
    if (operation := OPERATIONS.get(asked.verb)) is None:
        raise MoorageError(f"this release cannot decide {asked.verb} again")
    command = decode(bytes(asked.command), _unchecked(operation.verb))
    return propose_command(COMMANDS, operation, command, context).decide(cell, context)


@cache
def _unchecked(verb: str) -> type[Command]:
    """A recorded command passed the checks of its own release, which may have admitted more."""
    kind = OPERATIONS[verb].request
    return type(kind.__name__, (kind,), {"check": lambda self: None})


def _reconcile(cell: Cell, decision: Decision, context: Context) -> Iterator[e.Event]:
    name, keys = (decision.decider, [decision.key]) if decision.key else reconciled_in(decision)
    if name not in RECONCILERS:
        raise MoorageError(f"this release cannot decide {name} again")
    for key in keys:
        yield from RECONCILERS[name].decide(cell, key, context)


def _places(cell: Cell, events: Iterable[e.Event]) -> Iterator[Place]:
    queued: dict[str, str] = {}
    for event in events:
        match event:
            case e.InstancesCreated(spec=spec, members=members):
                for m in members:
                    queued[m.id] = full_name(spec.project, m.name)
                    if m.host:
                        yield Place(full_name(spec.project, m.name), m.host, m.gpus, m.pool)
            case (
                e.ClaimPlaced(instance=id, host=host, gpus=gpus)
                | e.MoveBegun(instance=id, host=host, gpus=gpus)
                | e.RoomReserved(instance=id, host=host, gpus=gpus)
            ):
                yield Place(queued.get(id) or cell.instances[id].full_name, host, gpus)
            case e.InstanceEvicted(name=name, project=project, host=host):
                yield Place(full_name(project, name), host, is_evicted=True)
            case e.SnapshotBegun(pool=pool, snapshot=snapshot):
                yield Place(full_name(snapshot.project, snapshot.label), snapshot.host, pool=pool)
            case e.ReplacementBegun(replacement=replacement):
                yield from (
                    Place(v.name, replacement.host, pool=v.pool) for v in replacement.volumes
                )
            case e.VolumePlaced(name=name, host=host, pool=pool, project=project):
                yield Place(full_name(project, name), host, pool=pool)
            case (
                e.VolumeRetried(volume=volume, host=host, pool=pool)
                | e.DiskReplaced(old_volume=volume, host=host, pool=pool)
            ):
                yield Place(cell.volumes[volume].full_name, host, pool=pool)
