"""History event by event, each with the names of all that it concerns."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from moorage.domain.errors import Invalid, quoted, suggestion
from moorage.domain.projects import full_name, split_name
from moorage.messages import events as e
from moorage.messages.history import Entry, Refusal
from moorage.messages.points import Point, is_beyond, is_past
from moorage.messages.records import Decision, Record
from moorage.replay.seeking import stretches, take, up_to
from moorage.replay.source import Source
from moorage.state.cell import Cell
from moorage.state.history.concerns import Concerns, kind_of, look_up, of_members, project_asked
from moorage.state.history.entries import entry_of
from moorage.state.history.moments import Moment

KINDS = tuple(str(kind.__struct_config__.tag) for kind in get_args(e.Event))


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An entry must meet all that is given."""

    project: str | None = None
    instance: str | None = None
    """An id, a name in `project` or a full name, like `volume`. A name means all that had it."""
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
        name = split_name(self.instance or volume or "")[1]
        return self.request_id or name or self.host or kind

    def takes(self, decision: Decision | Entry, event: e.Event) -> bool:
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
            and (self.project is None or self.project == project_asked(refusal.asked))
            and (self.since is None or is_after(self.since))
            and (self.until is None or not is_after(self.until))
        )

    def wants(self, concerns: Concerns) -> bool:
        volume, _, host = (self.volume or "").partition("@")
        return (
            self.project in (None, concerns.project)
            and self._is_among(self.instance, concerns.instances)
            and self._is_among(None if self.volume is None else volume, concerns.volumes)
            and (self.host is None or self.host in concerns.hosts)
            and (not host or host in concerns.hosts)
        )

    def _is_among(self, wanted: str | None, names: dict[str, str]) -> bool:
        if wanted is None or wanted in names:
            return True
        return wanted in names.values() or full_name(self.project, wanted) in names.values()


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
            if narrowed := narrow(event, concerns, selection):
                found.append(entry_of(record, decision, *narrowed))
                break
    return found


def narrow(
    event: e.Event, concerns: Concerns, selection: Selection
) -> tuple[e.Event, Concerns] | None:
    """Of a batch, only the members that were asked about."""
    if not isinstance(event, e.InstancesCreated):
        return (event, concerns) if selection.wants(concerns) else None
    members = tuple(each for each in event.members if selection.wants(of_members(event, [each])))
    return (replace(event, members=members), of_members(event, members)) if members else None
