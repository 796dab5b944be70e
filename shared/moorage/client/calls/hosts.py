"""Calls on hosts."""

from moorage.client.calls.base import Calls
from moorage.messages import operations, queries
from moorage.messages.commands import (
    CordonHost,
    DrainHost,
    FenceHost,
    RebindHost,
    RemoveHost,
    UncordonHost,
)
from moorage.messages.replies import (
    DrainPlan,
    HostView,
)


class HostCalls(Calls):
    async def host(self, name: str) -> HostView:
        return await self._ask(operations.SHOW_HOST, queries.Show(name=name))

    async def hosts(self) -> list[HostView]:
        return await self._list(operations.LIST_HOSTS, queries.ListQuery())

    async def cordon_host(self, name: str, *, request_id: str | None = None) -> HostView:
        await self._ask(operations.CORDON_HOST, CordonHost(name=name, request_id=request_id))
        return await self.host(name)

    async def uncordon_host(self, name: str, *, request_id: str | None = None) -> HostView:
        await self._ask(operations.UNCORDON_HOST, UncordonHost(name=name, request_id=request_id))
        return await self.host(name)

    async def rebind_host(self, name: str, *, request_id: str | None = None) -> HostView:
        """Let the machine that is refused as `name` be that host. The old one must be off."""
        await self._ask(operations.REBIND_HOST, RebindHost(name=name, request_id=request_id))
        return await self.host(name)

    async def plan_drain(self, name: str) -> DrainPlan:
        return await self._ask(operations.PLAN_DRAIN, queries.Show(name=name))

    async def drain_host(
        self,
        name: str,
        *,
        parallel: int = 2,
        grace_s: float | None = None,
        wait: bool = True,
        request_id: str | None = None,
    ) -> HostView:
        """Cordon a host and move its instances away. The cell goes on until it is uncordoned."""
        await self._ask(
            operations.DRAIN_HOST,
            DrainHost(name=name, parallel=parallel, grace_s=grace_s, request_id=request_id),
        )
        if wait:
            await self._watch.drain(name, grace_s)
        return await self.host(name)

    async def fence_host(
        self,
        name: str,
        *,
        already_off: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> HostView:
        """Have a host powered off, or attest that it is. Its instances then leave by themselves."""
        await self._ask(
            operations.FENCE_HOST,
            FenceHost(name=name, already_off=already_off, request_id=request_id),
        )
        if wait:
            await self._watch.fencing(name, is_attested=already_off)
        return await self.host(name)

    async def remove_host(self, name: str, *, request_id: str | None = None) -> None:
        await self._ask(operations.REMOVE_HOST, RemoveHost(name=name, request_id=request_id))
