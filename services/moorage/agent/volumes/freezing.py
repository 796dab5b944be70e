"""Freezing a guest's file systems for a moment, such that it is thawed whatever happens."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from moorage.agent.errors import HostError, NotNow
from moorage.agent.notes import Notes
from moorage.agent.ports import Hypervisor
from moorage.bus.backoff import pauses
from moorage.domain.ids import InstanceId

_LONGEST_FREEZE_S = 20
_PROMPT_S = 5

log = structlog.get_logger()


class Freezer:
    def __init__(self, hypervisor: Hypervisor, notes: Notes) -> None:
        self._hypervisor = hypervisor
        self._notes = notes
        self._thawing: dict[InstanceId, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Thaw what an earlier agent left frozen, with no word from the cell. Until cancelled."""
        for id in self._notes.pages.frozen:
            self._thaw(id)
        try:
            await asyncio.Future()
        finally:
            for task in self._thawing.values():
                task.cancel()

    async def while_frozen(self, id: InstanceId, work: Callable[[], Awaitable[None]]) -> bool:
        """Do the work in any case, and return whether the guest was frozen for all of it."""
        if id in self._notes.pages.frozen:  # It has yet to answer the last time.
            await work()
            return False
        self._notes.pages.frozen.append(id)
        limit = is_frozen = None
        try:
            await self._notes.save_for_sure()
            is_frozen = await self._freeze(id)
            # A pool that hangs must not hang the guest too.
            if is_frozen is not False:
                limit = asyncio.get_running_loop().call_later(_LONGEST_FREEZE_S, self._thaw, id)
            await work()
            return bool(is_frozen) and id in self._notes.pages.frozen and id not in self._thawing
        finally:
            if limit:
                limit.cancel()
            if is_frozen is False:
                await self._forget(id)
            else:  # An agent that is told to stop does not leave this to the next.
                await asyncio.wait([self._thaw(id)], timeout=_PROMPT_S)

    async def _freeze(self, id: InstanceId) -> bool | None:
        """None if nobody knows."""
        try:
            return await self._hypervisor.freeze(id)
        except (HostError, NotNow) as error:
            log.warning("cannot freeze the guest", cause=str(error))
            return None

    def _thaw(self, id: InstanceId) -> asyncio.Task[None]:
        if id not in self._thawing:
            self._thawing[id] = asyncio.create_task(self._keep_thawing(id))
        return self._thawing[id]

    async def _keep_thawing(self, id: InstanceId) -> None:
        for pause_s in pauses(0.5, 15):
            try:
                await self._hypervisor.thaw(id)
            except (HostError, NotNow) as error:
                log.warning("cannot thaw a guest yet", instance=id, cause=str(error))
                await asyncio.sleep(pause_s)
            else:
                break
        del self._thawing[id]
        await self._forget(id)

    async def _forget(self, id: InstanceId) -> None:
        self._notes.pages.frozen = [each for each in self._notes.pages.frozen if each != id]
        await self._notes.save()
