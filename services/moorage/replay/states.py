"""The whole state of a cell at a point, and what changed between two."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct, to_builtins

from moorage.domain.names import natural_order
from moorage.domain.projects import full_name
from moorage.messages.points import Point
from moorage.messages.views import HostView, InstanceView, VolumeView
from moorage.replay.seeking import advance, headers_of, nearest
from moorage.replay.source import Source
from moorage.state.cell import Cell
from moorage.state.history.moments import Moment
from moorage.state.views.hosts import host_view
from moorage.state.views.instances import instance_view
from moorage.state.views.volumes import volume_view

_View = HostView | InstanceView | VolumeView
Noun = Literal["host", "instance", "volume"]


class State(Struct, frozen=True):
    """What the cell's lists answered just after record `seq`."""

    seq: int
    time: datetime | None
    """That record's; null before the first."""
    hosts: tuple[HostView, ...]
    instances: tuple[InstanceView, ...]
    volumes: tuple[VolumeView, ...]


class Change(Struct, frozen=True):
    noun: Noun
    name: str
    before: dict[str, object] | None
    """The fields that differ; null if the thing was not there."""
    after: dict[str, object] | None


class Changes(Struct, frozen=True):
    since: int
    seq: int
    changes: tuple[Change, ...]


class Replay:
    """A cell that is moved through history, by one task at a time.

    It reads only the records beyond the nearest checkpoint, or beyond where it is.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._moment = Moment()

    @property
    def cell(self) -> Cell:
        return self._moment.cell

    async def seek(self, point: Point | None = None) -> State:
        """Go to a point, or to the end."""
        source = self._source
        self._moment = await nearest(source, await headers_of(source), point, self._moment)
        await advance(source, self._moment, point)
        return state_of(self.cell, self._moment.time)


def state_of(cell: Cell, time: datetime | None) -> State:
    return State(
        cell.seq,
        time,
        tuple(host_view(cell, each) for each in sorted(cell.hosts.values(), key=_by_name)),
        tuple(instance_view(cell, each) for each in sorted(cell.instances.values(), key=_by_name)),
        tuple(
            volume_view(cell, each)
            for each in sorted(cell.volumes.values(), key=_by_name)
            if each.is_listed
        ),
    )


def _by_name(row: object) -> tuple[list[str], str]:
    """The order of the client's lists."""
    return natural_order(getattr(row, "name", "")), getattr(row, "id", "")


def changes(before: State, after: State) -> Changes:
    found = (
        *_changed("host", before.hosts, after.hosts),
        *_changed("instance", before.instances, after.instances),
        *_changed("volume", before.volumes, after.volumes),
    )
    return Changes(before.seq, after.seq, found)


def _changed(noun: Noun, before: Iterable[_View], after: Iterable[_View]) -> Iterator[Change]:
    olds, news = ({getattr(each, "id", each.name): each for each in v} for v in (before, after))
    for id, view in sorted((olds | news).items(), key=lambda pair: natural_order(pair[1].name)):
        if olds.get(id) == news.get(id):
            continue
        old, new = to_builtins(olds.get(id)), to_builtins(news.get(id))
        if old and new:
            fields = [field for field in old if old[field] != new[field]]
            old, new = ({field: side[field] for field in fields} for side in (old, new))
        yield Change(noun, full_name(getattr(view, "project", None), view.name), old, new)
