"""History event by event, each with the names of all that it concerns."""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.errors import Invalid, quoted, suggestion
from moorage.messages import events as e
from moorage.messages.history import Refusal
from moorage.messages.records import Decision, Record
from moorage.replay.source import Point, is_beyond
from moorage.replay.states import take
from moorage.replay.wording import describe
from moorage.state.cell import Cell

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


@dataclass
class _Concerns:
    """Names by id."""

    instances: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, str] = field(default_factory=dict)
    hosts: dict[str, None] = field(default_factory=dict)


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

    def wants(self, concerns: _Concerns) -> bool:
        volume, _, host = (self.volume or "").partition("@")
        return (
            _is_among(self.instance, concerns.instances)
            and _is_among(None if self.volume is None else volume, concerns.volumes)
            and (self.host is None or self.host in concerns.hosts)
            and (not host or host in concerns.hosts)
        )


EVERYTHING = Selection()


def kind_of(event: e.Event) -> str:
    return str(event.__struct_config__.tag)


async def entries(
    records: AsyncIterator[Record], selection: Selection = EVERYTHING
) -> AsyncIterator[Entry]:
    """`records` start at the first, since only the state knows what ids stand for."""
    cell = Cell()
    has_begun = selection.since is None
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
        (decision, event, takers, _Concerns())
        for decision in record.decisions
        for event in decision.events
        if (takers := [s for s in selections or [EVERYTHING] if s.takes(decision, event)])
    ]
    # What the record removes is known only before it, and what it makes only after.
    for _, event, _, concerns in events:
        _look_up(cell, event, concerns)
    take(cell, record)
    found = []
    for decision, event, takers, concerns in events:
        _look_up(cell, event, concerns)
        for selection in takers:
            if narrowed := _narrowed(event, concerns, selection):
                found.append(_entry(record, decision, *narrowed))
                break
    return found


def _narrowed(
    event: e.Event, concerns: _Concerns, selection: Selection
) -> tuple[e.Event, _Concerns] | None:
    """Of a batch, only the members that were asked about."""
    if not isinstance(event, e.InstancesCreated):
        return (event, concerns) if selection.wants(concerns) else None
    members = tuple(each for each in event.members if selection.wants(_of_members(event, [each])))
    return (replace(event, members=members), _of_members(event, members)) if members else None


def _entry(record: Record, decision: Decision, event: e.Event, concerns: _Concerns) -> Entry:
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


def _look_up(cell: Cell, event: e.Event, concerns: _Concerns) -> None:
    """Events name things in the same fields, so a new kind needs nothing here."""
    if host := getattr(event, "host", None):
        concerns.hosts[host] = None
    for name in ("volume", "old_volume"):
        if volume := cell.volumes.get(getattr(event, name, None)):  # type: ignore[arg-type]
            concerns.volumes[volume.id] = volume.name
            concerns.hosts[volume.host] = None
            if holder := cell.holder(volume.id):
                concerns.instances[holder.id] = holder.name
    if (id := getattr(event, "instance", None)) is None:
        return
    epoch = getattr(event, "epoch", None)
    for instance in filter(None, (cell.instances.get(id), cell.stale.get((id, epoch or 0)))):
        concerns.instances[id] = instance.name
        claims = (claim for claim in instance.claims if epoch in (None, claim.epoch))
        concerns.hosts |= dict.fromkeys(claim.host for claim in claims)


def _of_members(batch: e.InstancesCreated, members: Iterable[e.Member]) -> _Concerns:
    concerns = _Concerns()
    for member in members:
        concerns.instances[member.id] = member.name
        concerns.hosts[member.host] = None
        concerns.volumes |= _disks_of(batch, member)
    return concerns


def _disks_of(batch: e.InstancesCreated, member: e.Member) -> Iterator[tuple[str, str]]:
    for id, new in zip(member.new_volumes, batch.new_disks, strict=False):
        yield id, f"{member.name}-{new.suffix}"
    for id, old in zip(member.existing_volumes, batch.existing_disks, strict=False):
        yield id, old.name


def _is_among(wanted: str | None, names: dict[str, str]) -> bool:
    return wanted is None or wanted in names or wanted in names.values()
