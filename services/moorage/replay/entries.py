"""History event by event, each with the names of all that it concerns."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.errors import Invalid, quoted, suggestion
from moorage.messages import events as e
from moorage.messages.history import Refusal
from moorage.messages.records import Decision, Record
from moorage.replay.seeking import stretches, take, up_to
from moorage.replay.source import Point, Source, is_beyond, is_past
from moorage.replay.wording import describe
from moorage.state.cell import Cell
from moorage.state.concerns import Concerns, kind_of, look_up, of_members
from moorage.state.moments import Moment

KINDS = tuple(str(kind.__struct_config__.tag) for kind in get_args(e.Event))


class Entry(Struct, frozen=True, kw_only=True):
    seq: int
    time: datetime
    kind: str
    request_id: str
    actor: str
    verb: str | None
    """The command that led to it, if one did."""
    instances: tuple[str, ...]
    volumes: tuple[str, ...]
    hosts: tuple[str, ...]
    text: str
    """For people."""
    event: e.Event


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An entry must meet all that is given."""

    instance: str | None = None
    """A name or an id, like `volume`. A name means all that ever had it."""
    volume: str | None = None
    host: str | None = None
    request_id: str | None = None
    kinds: tuple[str, ...] = ()
    """Any of these: a tag, or its part before the dot."""
    since: Point | None = None
    until: Point | None = None

    def __post_init__(self) -> None:
        known = {*KINDS, *(kind.partition(".")[0] for kind in KINDS)}
        for kind in self.kinds:
            if kind not in known:
                cure = suggestion(kind, known) or f"; the kinds are {', '.join(sorted(KINDS))}"
                raise Invalid(f"there is no kind of event {quoted(kind)}{cure}")

    @property
    def term(self) -> str | None:
        """A word under which the checkpoints' indexes have every entry that it wants."""
        kind = self.kinds[0] if len(self.kinds) == 1 else None
        volume = self.volume and self.volume.partition("@")[0]
        return self.request_id or self.instance or volume or self.host or kind

    def takes(self, decision: Decision, event: e.Event) -> bool:
        """As far as can be told without the state."""
        if self.request_id not in (None, decision.request_id):
            return False
        kind = kind_of(event)
        return not self.kinds or kind in self.kinds or kind.partition(".")[0] in self.kinds

    def covers(self, refusal: Refusal) -> bool:
        """A refusal comes after the last record that it saw."""

        def is_after(point: Point) -> bool:
            return refusal.saw >= point if isinstance(point, int) else refusal.time > point.time

        return (
            self.request_id in (None, refusal.request_id)
            and (self.since is None or is_after(self.since))
            and (self.until is None or not is_after(self.until))
        )

    def wants(self, concerns: Concerns) -> bool:
        volume, _, host = (self.volume or "").partition("@")
        return (
            _is_among(self.instance, concerns.instances)
            and _is_among(None if self.volume is None else volume, concerns.volumes)
            and (self.host is None or self.host in concerns.hosts)
            and (not host or host in concerns.hosts)
        )


EVERYTHING = Selection()


async def selected(
    source: Source, selection: Selection, read: Callable[[int], AsyncIterator[Record]] | None = None
) -> AsyncIterator[Entry]:
    """Read only the stretches of history that may hold an entry. `read` replaces the source's."""
    async for moment, last in stretches(source, selection.term, selection.since, selection.until):
        records = up_to((read or source.records)(moment.cell.seq), last)
        async for entry in entries(records, selection, moment):
            yield entry


async def entries(
    records: AsyncIterator[Record], selection: Selection = EVERYTHING, start: Moment | None = None
) -> AsyncIterator[Entry]:
    """`records` follow `start`, or are all, since only the state knows what ids stand for."""
    start = start or Moment()
    cell = start.cell
    if cell.seq == selection.until:
        return
    has_begun = selection.since is None or is_past(cell.seq, start.latest, selection.since)
    async for record in records:
        if is_beyond(record, selection.until):
            return
        if has_begun := has_begun or is_beyond(record, selection.since):
            for entry in narrate(cell, record, selection):
                yield entry
        else:
            take(cell, record)
        if record.seq == selection.until:
            return


def narrate(cell: Cell, record: Record, *selections: Selection) -> list[Entry]:
    """Fold the cell's next record, and give those of its entries that any selection wants."""
    events = [
        (decision, event, takers, Concerns())
        for decision in record.decisions
        for event in decision.events
        if (takers := [s for s in selections or [EVERYTHING] if s.takes(decision, event)])
    ]
    # What the record removes is known only before it, and what it makes only after.
    for _, event, _, concerns in events:
        look_up(cell, event, concerns)
    take(cell, record)
    found = []
    for decision, event, takers, concerns in events:
        look_up(cell, event, concerns)
        for selection in takers:
            if narrowed := _narrowed(event, concerns, selection):
                found.append(_entry(record, decision, *narrowed))
                break
    return found


def _narrowed(
    event: e.Event, concerns: Concerns, selection: Selection
) -> tuple[e.Event, Concerns] | None:
    """Of a batch, only the members that were asked about."""
    if not isinstance(event, e.InstancesCreated):
        return (event, concerns) if selection.wants(concerns) else None
    members = tuple(each for each in event.members if selection.wants(of_members(event, [each])))
    return (replace(event, members=members), of_members(event, members)) if members else None


def _entry(record: Record, decision: Decision, event: e.Event, concerns: Concerns) -> Entry:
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


def _is_among(wanted: str | None, names: dict[str, str]) -> bool:
    return wanted is None or wanted in names or wanted in names.values()
