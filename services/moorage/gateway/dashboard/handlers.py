"""The dashboard's files, and what it asks for. Nothing under /dashboard is public API."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated

from litestar import Response
from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.domain.errors import NotFound, quoted
from moorage.domain.instances import Instance
from moorage.gateway.api.handlers import not_for_members, point_of
from moorage.gateway.api.reading import query_of
from moorage.gateway.dashboard.finding import find
from moorage.gateway.dashboard.picture import Painter, line_of
from moorage.gateway.guard import Visit
from moorage.gateway.past import Past
from moorage.gateway.scout import Stretch
from moorage.messages.events import InstanceDeletionOrdered
from moorage.messages.replies import InstanceView
from moorage.replay.explain import explain
from moorage.state.cell import Cell
from moorage.state.views import host_view, instance_view

Answer = Callable[[Visit], Awaitable[object]]

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_PULSE_S = 0.5
_MOST_FOUND = 100_000


class _Query(Struct, frozen=True, forbid_unknown_fields=True):
    at: str | None = None
    name: str = ""
    most: Annotated[int, Meta(ge=1, le=_MOST_FOUND)] = 1


def pages() -> dict[str, Answer]:
    """By path. They are read once, so no request ever names a file."""

    def page(content: bytes, kind: str) -> Answer:
        async def answer(visit: Visit) -> object:
            return Response(content, media_type=kind)

        return answer

    return {
        "/" if file.name == "index.html" else f"/static/{file.name}": page(file.read_bytes(), kind)
        for file in (files("moorage.gateway.dashboard") / "static").iterdir()
        if (kind := _TYPES.get(PurePath(file.name).suffix))
    }


def _view(cell: Cell, instance: Instance) -> InstanceView:
    """The page knows each instance by its full name."""
    return replace(instance_view(cell, instance), name=instance.full_name)


class Dashboard:
    def __init__(self, cell: str, past: Past) -> None:
        self._cell = cell
        self._past = past
        self._painter = Painter()
        self._explaining = asyncio.Semaphore(2)

    def answers(self) -> dict[str, Answer]:
        answers = {
            "/dashboard/pulse": self._pulse,
            "/dashboard/timeline": self._timeline,
            "/dashboard/picture": self._picture,
            "/dashboard/found": self._found,
            "/dashboard/host": self._host,
            "/dashboard/instance": self._instance,
            "/dashboard/story": self._story,
            "/dashboard/deleted": self._deleted,
        }
        return {path: not_for_members(answer) for path, answer in answers.items()}

    async def _pulse(self, visit: Visit) -> object:
        head = await self._past.catch_up(_PULSE_S)
        scout = self._past.scout
        return {
            "cell": self._cell,
            "ledger": scout.moment.cell.ledger,
            "user": visit.user and visit.user.name,
            "head": head,
            "read": scout.seq,
            "charted": len(self._past.prehistory.samples) + len(self._past.prehistory.marks),
        }

    async def _timeline(self, visit: Visit) -> object:
        older, scout = self._past.prehistory, self._past.scout
        return {
            "first": scout.compacted + 1,
            "samples": [s for s in (*older.samples, *scout.samples) if s.seq > scout.compacted],
            "marks": [m for m in (*older.marks, *scout.marks) if m.seq > scout.compacted],
        }

    async def _picture(self, visit: Visit) -> bytes:
        async with self._past.at(await point_of(self._past, query_of(visit, _Query).at)) as moment:
            return await asyncio.to_thread(self._painter.picture, moment)

    async def _found(self, visit: Visit) -> object:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            return await asyncio.to_thread(find, moment.cell, query.name, query.most)

    async def _host(self, visit: Visit) -> object:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            cell = moment.cell
            host = cell.host(query.name)
            instances = (cell.instances[id] for id in cell.instances_on[host.name])
            return {
                "host": host_view(cell, host),
                "instances": [_view(cell, each) for each in instances],
            }

    async def _instance(self, visit: Visit) -> object:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            cell = moment.cell
            instance = cell.instance(query.name)
            stale = (each for each in cell.stale.values() if each.id == instance.id)
            return {
                "instance": _view(cell, instance),
                "claims": instance.claims,
                "left_behind": [each.claims[0] for each in stale],
                "story_ends": self._past.scout.last_change(instance.id, cell.seq),
            }

    async def _story(self, visit: Visit) -> object:
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            id = moment.cell.instance(query.name).id
            last = self._past.scout.last_change(id, moment.cell.seq)
        async with self._explaining:
            told = await explain(Stretch(self._past.history, last), id)
        return {"timeline": list(map(line_of, told.timeline)), "placements": told.placements}

    async def _deleted(self, visit: Visit) -> object:
        """The end of the last instance that had the name."""
        query = query_of(visit, _Query)
        async with self._past.at(await point_of(self._past, query.at)) as moment:
            seq = moment.cell.seq
        async with self._explaining:
            told = await explain(Stretch(self._past.history, seq), query.name)
        timeline = [each for each in told.timeline if query.name in each.instances]
        for entry in reversed(timeline):
            if isinstance(entry.event, InstanceDeletionOrdered):
                return {"deletion": line_of(entry), "timeline": list(map(line_of, timeline))}
        raise NotFound(f"history has no deletion of {quoted(query.name)}")
