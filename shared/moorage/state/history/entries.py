"""A record's events as entries of history: for operators, and for a project's members."""

from msgspec.structs import replace

from moorage.messages import events as e
from moorage.messages.codec import encode
from moorage.messages.event_wording import describe
from moorage.messages.history import Entry
from moorage.messages.paging import PAGE_BYTES, in_parts
from moorage.messages.records import Decision, Record
from moorage.state.cell import Cell
from moorage.state.fold import fold
from moorage.state.history.concerns import Concerns, kind_of, look_up, of_members, project_asked


def entry_of(record: Record, decision: Decision, event: e.Event, concerns: Concerns) -> Entry:
    instances, volumes = tuple(concerns.instances.values()), tuple(concerns.volumes.values())
    hosts = tuple(concerns.hosts)
    return Entry(
        seq=record.seq,
        time=record.time,
        kind=kind_of(event),
        request_id=decision.request_id,
        actor=decision.actor,
        verb=decision.asked.verb if decision.asked else None,
        instances=instances,
        volumes=volumes,
        hosts=hosts,
        text=describe(event, instances, volumes, hosts),
        event=event,
    )


def entries_by_project(cell: Cell, record: Record) -> dict[str, list[Entry]]:
    """Fold the cell's next record, and give the entries that each project's members may read."""
    events = [(each, event, Concerns()) for each in record.decisions for event in each.events]
    # What the record removes is known only before it, and what it makes only after.
    for _, event, concerns in events:
        look_up(cell, event, concerns)
    fold(cell, record, remembering=False)
    found: dict[str, list[Entry]] = {}
    for decision, event, concerns in events:
        look_up(cell, event, concerns)
        parts = _of_batch(event) if isinstance(event, e.InstancesCreated) else [(event, concerns)]
        for part, about in parts:
            if about.project:
                entry = _for_members(
                    entry_of(record, decision, part, about), decision, about.project
                )
                found.setdefault(about.project, []).append(entry)
    return found


def _of_batch(batch: e.InstancesCreated) -> list[tuple[e.Event, Concerns]]:
    """With the names of all its disks, the entry of a whole batch might fit no message."""

    def size_of(member: e.Member) -> int:
        return len(encode((member, of_members(batch, [member]))))

    parts = in_parts(batch.members, size_of, PAGE_BYTES // 2)
    return [(replace(batch, members=tuple(each)), of_members(batch, each)) for each in parts]


def _for_members(entry: Entry, decision: Decision, project: str) -> Entry:
    """One report of a host, or one drain, may be about the instances of several projects."""
    asked_in = project_asked(decision.asked) if decision.asked else None
    if asked_in == project:
        return entry
    return replace(entry, request_id="", verb=None, actor="" if asked_in else entry.actor)
