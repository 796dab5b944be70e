"""Where history comes from."""

from collections.abc import AsyncIterator
from typing import Protocol, overload

from moorage.domain.times import CellTime
from moorage.messages.checkpoints import CheckpointHeader, ListedCheckpoint, PartName
from moorage.messages.history import Refusal
from moorage.messages.points import Point, Typed, point_at
from moorage.messages.records import Record


class Source(Protocol):
    """A live cell's `Client.history`, or an `Export`."""

    def records(self, after: int = 0) -> AsyncIterator[Record]: ...

    def refusals(self) -> AsyncIterator[Refusal]:
        """Newest first."""

    async def checkpoints(self, about: str | None = None) -> list[ListedCheckpoint]:
        """Oldest first. If the first is a base, there are no records up to it."""

    async def checkpoint_part(self, header: CheckpointHeader, name: PartName) -> bytes: ...


class Dated(Protocol):
    async def time(self) -> CellTime: ...


@overload
async def locate(source: Dated, typed: Typed) -> Point: ...
@overload
async def locate(source: Dated, typed: None) -> None: ...
async def locate(source: Dated, typed: Typed | None) -> Point | None:
    if typed is None or isinstance(typed, int):
        return typed
    return point_at(await source.time(), typed)
