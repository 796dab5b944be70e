"""Watching the hosts do what was recorded."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from moorage.bus.connection import Bus
from moorage.client.waiting import Patience, ask, until_done
from moorage.domain.errors import Busy, Failed, MoorageError, OutcomeUnknown, plain
from moorage.domain.names import natural_order
from moorage.domain.projects import full_name
from moorage.domain.storage.images import Image
from moorage.messages import operations, queries
from moorage.messages.operations import Operation
from moorage.messages.replies import RoomMove
from moorage.messages.usage import UsageRow
from moorage.messages.views import (
    HostView,
    InstanceView,
    NetworkView,
    Page,
    ProjectView,
    QueuedView,
    SnapshotView,
    VolumeView,
)

Listed = TypeVar(
    "Listed",
    InstanceView,
    HostView,
    VolumeView,
    Image,
    ProjectView,
    QueuedView,
    UsageRow,
    NetworkView,
    SnapshotView,
)
Listing = TypeVar("Listing", bound=queries.ListQuery)

_SETTLED = ("running", "paused", "stopped", "failed")
_MADE = ("ready", "missing")


async def list_all(
    bus: Bus, operation: Operation[Listing, Page[Listed]], query: Listing, patience: Patience
) -> list[Listed]:
    items: list[Listed] = []
    while True:
        page = await ask(bus, operation, query, patience)
        items += page.items
        if page.next is None:
            return sorted(items, key=lambda item: natural_order(item.name))
        query = replace(query, after=page.next)


class Watch:
    def __init__(
        self, bus: Bus, patience: Patience, progress: Callable[[str], None] | None
    ) -> None:
        self._bus = bus
        self._patience = patience
        self._progress = progress

    async def instances(
        self, ids: Sequence[str], grace_s: float | None = None
    ) -> dict[str, InstanceView]:
        """Wait until each instance is at rest, gone or held up, and return those at rest."""
        settled: list[InstanceView] = []
        waiting: list[InstanceView] | None = None

        async def outstanding() -> str:
            nonlocal waiting
            left = ids if waiting is None else [view.id for view in waiting]
            views = await self._instances(queries.ListInstances(ids=tuple(left)))
            settled.extend(view for view in views if _is_settled(view))
            waiting = [view for view in views if not _is_settled(view)]
            return _describe([view for view in waiting if not view.holdup])

        await self.until_done(outstanding, grace_s)
        if waiting:
            raise _held_up(waiting[0].holdup, _describe(waiting))
        if failed := [view for view in settled if view.state == "failed"]:
            raise Failed(_describe(failed), failed=[view.name for view in failed])
        return {view.id: view for view in settled}

    async def copies(self, ids: Sequence[str]) -> list[InstanceView]:
        """Wait until no disks of theirs are being copied, and return those that are left."""
        views: list[InstanceView] = []

        def said() -> list[str]:
            return [f"{_name(view)}: {plain(view.copying)}" for view in views if view.copying]

        async def outstanding(before: list[str]) -> str:
            views[:] = await self._instances(queries.ListInstances(ids=tuple(ids)))
            more = f", and {len(before) - 1} more" * (len(before) > 1)
            return f"{before[0]}{more}" if before and said() == before else ""

        await self.until_done(partial(outstanding, []))
        while before := said():
            await self.until_done(partial(outstanding, before))
        return views

    async def volume(self, id: str, project: str | None) -> VolumeView:
        view: VolumeView
        left = ""

        async def outstanding() -> str:
            nonlocal view, left
            query = queries.ShowVolume(volume=id, project=project)
            view = await ask(self._bus, operations.SHOW_VOLUME, query, self._patience)
            state = view.disk.state if view.disk and view.state in _MADE else view.state
            left = "" if state in (*_MADE, "attached") else f"volume {view.name} is {state}"
            if view.holdup:
                return ""
            if state == "failed" or (state in ("attaching", "deleting") and view.detail):
                raise Failed(f"{left}: {plain(view.detail)}", volume=view.id)
            return left

        await self.until_done(outstanding)
        if left:
            raise _held_up(view.holdup, f"{left} ({plain(view.detail)})")
        return view

    async def fencing(self, name: str, *, is_attested: bool) -> None:
        async def outstanding() -> str:
            host = await self._host(name)
            if not is_attested and host.state in ("ready", "suspect"):
                cause = host.fencing_problem or "see the supervisor's log"
                raise Failed(f"{name} could not be fenced: {plain(cause)}")
            return f"{name} is being fenced" if host.state == "fencing" else ""

        await self.until_done(outstanding)

    async def drain(self, name: str, grace_s: float | None = None) -> None:
        """A drain may rightly take hours, so the patience begins anew whenever one has left."""
        left: list[InstanceView] | None = None

        async def outstanding(before: int | None) -> str:
            nonlocal left
            host = await self._host(name)
            left = await self._instances(queries.ListInstances(host=name))
            if left and not host.draining:
                raise Failed(f"{name} was uncordoned, which ended its drain")
            busy = [view for view in left if _is_leaving(view, name)]
            if before is None or len(left) < before or not busy:
                return ""
            busy.sort(key=lambda view: view.state != "moving")
            return f"{len(left)} left on {name}: {_describe(busy)}"

        while left is None or left:
            await self.until_done(partial(outstanding, len(left) if left else None), grace_s)
            if left and not any(_is_leaving(view, name) for view in left):
                raise _cannot_leave(name, left)

    async def guests_down(self, host: str, grace_s: float | None) -> None:
        async def outstanding() -> str:
            views = await self._instances(queries.ListInstances(host=host))
            left = [v for v in views if v.host == host and v.state not in ("stopped", "failed")]
            if left and all(view.holdup for view in left):
                raise _held_up(left[0].holdup, _describe(left))
            return _describe(left)

        await self.until_done(outstanding, grace_s)

    async def guests_back(self, ids: Sequence[str]) -> None:
        async def outstanding() -> str:
            views = await self._instances(queries.ListInstances(ids=tuple(ids)))
            return _describe([view for view in views if view.suspended])

        await self.until_done(outstanding)
        await self.instances(ids)

    async def moves(self, moves: Sequence[RoomMove]) -> None:
        """Wait until each has ended, and the room that it leaves is free."""
        reached = await self.instances([each.id for each in moves if each.id])
        for each in moves:
            if (view := reached.get(each.id or "")) and (view.host != each.to or view.failures):
                raise Failed(f"{_describe([view])}, on {view.host}")

        async def outstanding() -> str:
            for host in sorted({each.host for each in moves}):
                left = (each.id for each in moves if each.host == host != each.to)
                query = queries.ListInstances(host=host, ids=tuple(filter(None, left)))
                if views := await self._instances(query):
                    return f"{host} has yet to clean up after {_name(views[0])}"
            return ""

        await self.until_done(outstanding)

    async def _host(self, name: str) -> HostView:
        return await ask(self._bus, operations.SHOW_HOST, queries.Show(name=name), self._patience)

    async def _instances(self, query: queries.ListInstances) -> list[InstanceView]:
        return await list_all(self._bus, operations.LIST_INSTANCES, query, self._patience)

    async def until_done(
        self, outstanding: Callable[[], Awaitable[str]], grace_s: float | None = None
    ) -> None:
        async def told() -> str:
            if (left := await outstanding()) and self._progress:
                self._progress(left)
            return left

        await until_done(told, self._patience.hosts_s + (grace_s or 0))


def _is_settled(view: InstanceView) -> bool:
    """One that agreed to wait in the queue may do so for days, unless its room is being freed."""
    if view.state == "queued":
        return (view.queue or view.preemptible) and view.waits_for not in ("evictions", "moves")
    return view.state in _SETTLED and not view.changing_media


def _name(view: InstanceView) -> str:
    return full_name(view.project, view.name)


def _is_leaving(view: InstanceView, host: str) -> bool:
    return not (view.holdup or (view.obstacle and view.host == host))


def _cannot_leave(host: str, views: Sequence[InstanceView]) -> MoorageError:
    each = "".join(
        f"\n  {_name(view)}: {plain(view.obstacle or view.detail)}" for view in views[:20]
    )
    message = (
        f"{len(views)} cannot leave {host}, which stays draining:{each}\n"
        "  the drain stays in force, and restarts them elsewhere whenever room appears\n"
        f"  end it with `moorage host uncordon {host}`, or stop them in place with "
        f"`moorage host maintain {host}`"
    )
    if holdup := next((view.holdup for view in views if view.holdup), None):
        return _held_up(holdup, message)
    return Failed(message, failed=list(map(_name, views)))


def _held_up(kind: str | None, what: str) -> Busy | OutcomeUnknown:
    if kind == "busy":
        return Busy(f"it is recorded, and will be done once the host can, but {what}")
    return OutcomeUnknown(f"it is recorded, and what it holds stays held, but {what}")


def _describe(views: Sequence[InstanceView]) -> str:
    if not views:
        return ""
    first = views[0]
    detail = f" ({plain(first.detail)})" if first.detail else ""
    others = f", and {len(views) - 1} more" if len(views) > 1 else ""
    return f"{_name(first)} is {first.state}{detail}{others}"
