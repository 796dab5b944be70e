"""What the dashboard asks for. Nothing under /dashboard is public API."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from moorage.domain.errors import NotFound, quoted
from moorage.domain.guests.claims import Claim
from moorage.gateway.answering import Answer, not_for_members, point_of
from moorage.gateway.api.reading import query_of
from moorage.gateway.dashboard.files import Files
from moorage.gateway.dashboard.finding import Found, find
from moorage.gateway.dashboard.picture import Line, Painter, line_of
from moorage.gateway.guard import Visit
from moorage.gateway.past import Past
from moorage.gateway.scout import Mark, Sample
from moorage.gateway.stretch import Stretch
from moorage.messages.events import InstanceDeletionOrdered
from moorage.messages.views import HostView, InstanceView
from moorage.replay.explain import Placement, explain
from moorage.state.views.hosts import host_view
from moorage.state.views.instances import instance_view

_PULSE_S = 0.5
_MOST_FOUND = 100_000


class _Query(Struct, frozen=True, forbid_unknown_fields=True):
    at: str | None = None
    name: str = ""
    most: Annotated[int, Meta(ge=1, le=_MOST_FOUND)] = 1


class Visitor(Struct, frozen=True):
    cell: str
    name: str | None
    role: str
    """It only chooses what the page offers. The services decide what is allowed."""
    has_consoles: bool


class Pulse(Struct, frozen=True):
    ledger: str | None
    head: int
    read: int
    charted: int


class Timeline(Struct, frozen=True):
    first: int
    samples: list[Sample]
    marks: list[Mark]


class HostSheet(Struct, frozen=True):
    host: HostView
    instances: list[InstanceView]


class InstanceSheet(Struct, frozen=True):
    instance: InstanceView
    claims: tuple[Claim, ...]
    left_behind: list[Claim]
    story_ends: int


class Story(Struct, frozen=True):
    timeline: list[Line]
    placements: tuple[Placement, ...]


class Ending(Struct, frozen=True):
    deletion: Line
    timeline: list[Line]


class Dashboard:
    def __init__(self, cell: str, past: Past, files: Files, own_role: str = "operator") -> None:
        """`own_role` is what everyone is at a gateway that has no tokens."""
        self._cell = cell
        self._files = files
        self._own_role = own_role
        self._past = past
        self._painter = Painter()
        self._explaining = asyncio.Semaphore(2)

    def answers(self) -> dict[str, Answer]:
        of_the_whole_cell: dict[str, Answer] = {
            "/dashboard/pulse": self._pulse,
            "/dashboard/timeline": self._timeline,
            "/dashboard/picture": self._picture,
            "/dashboard/found": self._found,
            "/dashboard/host": self._host,
            "/dashboard/instance": self._instance,
            "/dashboard/story": self._story,
            "/dashboard/deleted": self._deleted,
        }
        guarded = {path: not_for_members(answer) for path, answer in of_the_whole_cell.items()}
        return guarded | {"/dashboard/visitor": self._visitor}

    async def _visitor(self, visit: Visit) -> Visitor:
        name, role = visit.user or (None, self._own_role)
        return Visitor(self._cell, name, role, self._files.has_libraries())

    async def _pulse(self, visit: Visit) -> Pulse:
        head = await self._past.catch_up(_PULSE_S)
        older, scout = self._past.prehistory, self._past.scout
        charted = len(older.samples) + len(older.marks)
        return Pulse(scout.moment.cell.ledger, head, scout.seq, charted)

    async def _timeline(self, visit: Visit) -> Timeline:
        older, scout = self._past.prehistory, self._past.scout
        return Timeline(
            scout.compacted + 1,
            [each for each in (*older.samples, *scout.samples) if each.seq > scout.compacted],
            [each for each in (*older.marks, *scout.marks) if each.seq > scout.compacted],
        )

    async def _picture(self, visit: Visit) -> bytes:
        async with self._past.at(await point_of(self._past, query_of(visit, _Query).at)) as moment:
            return await asyncio.to_thread(self._painter.picture, moment)

    async def _found(self, visit: Visit) -> Found:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            return await asyncio.to_thread(find, moment.cell, query.name, query.most)

    async def _host(self, visit: Visit) -> HostSheet:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            cell = moment.cell
            host = cell.host(query.name)
            instances = (cell.instances[id] for id in cell.instances_on[host.name])
            return HostSheet(
                host_view(cell, host), [instance_view(cell, each) for each in instances]
            )

    async def _instance(self, visit: Visit) -> InstanceSheet:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            cell = moment.cell
            instance = cell.instance(query.name)
            stale = (each for each in cell.stale.values() if each.id == instance.id)
            return InstanceSheet(
                instance_view(cell, instance),
                instance.claims,
                [each.claims[0] for each in stale],
                self._past.scout.last_change(instance.id, cell.seq),
            )

    async def _story(self, visit: Visit) -> Story:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            id = moment.cell.instance(query.name).id
            last = self._past.scout.last_change(id, moment.cell.seq)
        async with self._explaining:
            told = await explain(Stretch(self._past.history, last), id)
        return Story(list(map(line_of, told.timeline)), told.placements)

    async def _deleted(self, visit: Visit) -> Ending:
        """The end of the last instance that had the name."""
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            seq = moment.cell.seq
        async with self._explaining:
            told = await explain(Stretch(self._past.history, seq), query.name)
        timeline = [each for each in told.timeline if query.name in each.instances]
        for entry in reversed(timeline):
            if isinstance(entry.event, InstanceDeletionOrdered):
                return Ending(line_of(entry), list(map(line_of, timeline)))
        raise NotFound(f"history has no deletion of {quoted(query.name)}")
