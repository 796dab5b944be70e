"""Why things are as they are: a timeline, and the planner's view of each placement or refusal."""

import contextlib
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from msgspec import Struct

from moorage.domain.errors import NotFound, quoted
from moorage.domain.ids import InstanceId, VolumeId
from moorage.domain.projects import full_name, split_name
from moorage.domain.reasons import Cause
from moorage.messages.event_wording import some
from moorage.messages.events import InstanceMakesWay, InstancesCreated, RoomReserved, VolumePlaced
from moorage.messages.history import Entry, Refusal
from moorage.messages.records import Asked, Basis, Decision, Record
from moorage.messages.wording import show_cause
from moorage.planning.explain.survey import Member, Survey, watching
from moorage.replay.entries import Selection, narrate
from moorage.replay.rerun import (
    Outcome,
    again,
    as_each_saw,
    asked_again,
    cause_of,
    draft,
    is_placement,
    recorded,
)
from moorage.replay.seeking import headers_of, start_in, stretches, up_to
from moorage.replay.source import Source
from moorage.state.cell import Cell
from moorage.state.deciding.draft import drafting
from moorage.state.history.concerns import named_in, project_asked

_MOST_PLACEMENTS = 5
_MOST_REFUSALS = 3


class Placement(Struct, frozen=True, kw_only=True):
    seq: int
    time: datetime
    request_id: str
    actor: str
    asked: Asked | None
    cause: Cause | None
    """What set the reconciler to work, if nobody asked."""
    because: str
    """For people: who asked, or the cause."""
    basis: Basis | None
    recorded: Outcome
    now: Outcome
    """What this release decides on the same state."""
    surveys: dict[str, Survey]
    """How the planner saw the hosts: for the subject, or by batch for its first member."""


class Denial(Struct, frozen=True):
    refusal: Refusal
    now: Outcome | None = None
    """Null for a command on hosts, or if the ledger no longer has the state that it saw."""
    surveys: dict[str, Survey] = {}


class Explanation(Struct, frozen=True):
    subject: str
    timeline: tuple[Entry, ...]
    placements: tuple[Placement, ...]
    """The last few, oldest first, like `refusals`."""
    refusals: tuple[Denial, ...]
    first: int = 1
    """The records before this one are compacted, and so are not in the timeline."""


async def explain(source: Source, subject: str, project: str | None = None) -> Explanation:
    """`subject` is a request id, or the name or id of an instance, a volume or a batch. A name is
    one in `project`, or a full name."""
    name = subject if "/" in subject else full_name(project, subject)
    refusals = await refusals_of(source, subject, name)
    denials = {index: Denial(refusal) for index, refusal in enumerate(refusals)}
    about = selections_about(subject, project)
    cell, placements = Cell(), deque[Placement](maxlen=_MOST_PLACEMENTS)
    timeline: list[Entry] = []

    def deny(following: Record | None) -> None:
        for index, refusal in enumerate(refusals):
            if refusal.saw_id == cell.head_id:
                denials[index] = _denial(cell, refusal, following)

    seen = [refusal.saw for refusal in refusals]
    async for moment, last in stretches(source, _term_of(subject), seen=seen):
        cell = moment.cell
        async for record in up_to(source.records(cell.seq), last):
            deny(record)
            named = [d.request_id for d in record.decisions if d.asked and _is_named(d.asked, name)]
            if any(map(is_placement, record.decisions)):
                placements += _placements(cell, record, subject, name)
            of_batches = (Selection(request_id=id, project=split_name(name)[0]) for id in named)
            timeline += narrate(cell, record, *about, *of_batches)
    deny(None)
    first = start_in(await headers_of(source)) + 1
    if not timeline and not denials and not _has(cell, subject, name):
        cure = "`moorage events` shows what it has"
        if first > 1:
            cure = f"the records before {first} are compacted, so try --from with their archive"
        raise NotFound(f"history has no instance, volume or request {quoted(subject)}; {cure}")
    return Explanation(subject, tuple(timeline), tuple(placements), tuple(denials.values()), first)


def selections_about(subject: str, project: str | None) -> list[Selection]:
    select = partial(Selection, project=project)
    return [select(instance=subject), select(volume=subject), select(request_id=subject)]


def _term_of(subject: str) -> str | None:
    """The indexes have names without their project, and a request id may have a slash too."""
    return None if "/" in subject else subject.partition("@")[0]


def _has(cell: Cell, subject: str, name: str) -> bool:
    return bool(
        cell.instances_named[name]
        or cell.volumes_named[name]
        or InstanceId(subject) in cell.instances
        or VolumeId(subject) in cell.volumes
    )


async def refusals_of(source: Source, subject: str, name: str) -> list[Refusal]:
    found = []
    async for refusal in source.refusals():
        if refusal.request_id == subject or _is_named(refusal.asked, name, or_among=True):
            found.append(refusal)
            if len(found) == _MOST_REFUSALS:
                break
    return found[::-1]


def _is_named(asked: Asked, full: str, *, or_among: bool = False) -> bool:
    project, name = split_name(full)
    if name.encode() not in bytes(asked.command) or project_asked(asked) != project:
        return False
    command = named_in(asked)
    return name == command.name or (or_among and name in command.names)


def _placements(cell: Cell, record: Record, subject: str, full: str) -> list[Placement]:
    found = []
    for decision in filter(is_placement, as_each_saw(cell, record)):
        before = recorded(cell, decision)
        is_whole = decision.request_id == subject or (
            decision.asked is not None and _is_named(decision.asked, full)
        )
        name = _name_of(cell, decision, subject, full) or full
        if not is_whole and not _only(before, name).places:
            continue
        with _surveys(None if is_whole else _member(decision, before, name)) as surveys:
            now = again(cell, decision, record.time)
        if not is_whole:
            before, now = _only(before, name), _only(now, name)
            _, short = split_name(name)
            if short in surveys:
                surveys = {short: surveys[short]}
            elif name in _movers(decision):
                surveys = {}
        cause = cause_of(cell, decision)
        found.append(
            Placement(
                seq=record.seq,
                time=record.time,
                request_id=decision.request_id,
                actor=decision.actor,
                asked=decision.asked,
                cause=cause,
                because=_because(cell, decision, cause),
                basis=decision.basis,
                recorded=before,
                now=now,
                surveys=surveys,
            )
        )
    return found


def _member(decision: Decision, outcome: Outcome, name: str) -> Member | None:
    """Its place in its batch. Those who make way for the batch are no part of that."""
    movers = _movers(decision)
    batch = [each.name for each in outcome.places if not (each.is_evicted or each.name in movers)]
    return Member(batch.index(name), split_name(name)[1]) if name in batch else None


def _because(cell: Cell, decision: Decision, cause: Cause | None) -> str:
    places = recorded(cell, decision).places
    if any(place.is_evicted for place in places):
        return (
            f"a share that was taken back for {some([p.name for p in places if not p.is_evicted])}"
        )
    if _movers(decision):
        reserved = {each.instance for each in decision.events if isinstance(each, RoomReserved)}
        takers = [place.name for place in places[-len(reserved) :]]
        return (
            f"room that was made for {some(takers)}"
            if reserved
            else f"a rebalance by {decision.actor}"
        )
    if decision.decider == "queue":
        return "its turn in the queue"
    if cause:
        return show_cause(cause)
    return f"{decision.asked.verb if decision.asked else 'a decision'} by {decision.actor}"


def _name_of(cell: Cell, decision: Decision, subject: str, full: str) -> str | None:
    """The full name under which the decision would place an id, or a NAME@HOST."""
    if known := cell.instances.get(InstanceId(subject)) or cell.volumes.get(VolumeId(subject)):
        return known.full_name
    for event in decision.events:
        if isinstance(event, VolumePlaced):
            name = full_name(event.project, event.name)
            if subject == event.volume or full == f"{name}@{event.host}":
                return name
        if isinstance(event, InstancesCreated):
            for member in event.members:
                if subject == member.id or subject in member.new_volumes:
                    return full_name(event.spec.project, member.name)
    return None


def _only(outcome: Outcome, name: str) -> Outcome:
    return Outcome(tuple(each for each in outcome.places if each.name == name), outcome.refusal)


def _movers(decision: Decision) -> list[str]:
    moved = (each for each in decision.events if isinstance(each, InstanceMakesWay))
    return [full_name(each.project, each.name) for each in moved]


def _denial(cell: Cell, refusal: Refusal, following: Record | None) -> Denial:
    """The refusal may have seen some decisions of the following record. Its message tells."""

    def attempt() -> Denial:
        with _surveys() as surveys:
            now = asked_again(cell, refusal)
        return Denial(refusal, now, surveys)

    first = None
    with drafting(cell):
        for decision in (None, *(following.decisions if following else ())):
            if following and decision:
                draft(cell, following, decision)
            denial = attempt()
            if denial.now is None or denial.now.refusal == refusal.message:
                return denial
            first = first or denial
    return first or Denial(refusal)


@contextlib.contextmanager
def _surveys(member: Member | None = None) -> Iterator[dict[str, Survey]]:
    surveys: dict[str, Survey] = {}
    with watching(surveys.__setitem__, member):
        yield surveys
