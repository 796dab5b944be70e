"""Calls on hosts."""

from moorage.client.calls.base import Calls
from moorage.domain.guests.specs import GpuRequest
from moorage.domain.limits import MAX_INSTANCES
from moorage.messages import operations, queries
from moorage.messages.commands import (
    CordonHost,
    DrainHost,
    FenceHost,
    MaintainHost,
    Rebalance,
    RebindHost,
    RemoveHost,
    UncordonHost,
)
from moorage.messages.replies import Rebalanced
from moorage.messages.views import DrainPlan, HostView


class HostCalls(Calls):
    async def host(self, name: str) -> HostView:
        return await self._ask(operations.SHOW_HOST, queries.Show(name=name))

    async def hosts(self) -> list[HostView]:
        return await self._list(operations.LIST_HOSTS, queries.ListQuery())

    async def cordon_host(
        self, name: str, *, card: str | None = None, reason: str = "", request_id: str | None = None
    ) -> HostView:
        command = CordonHost(name=name, card=card, reason=reason, request_id=request_id)
        await self._ask(operations.CORDON_HOST, command)
        return await self.host(name)

    async def uncordon_host(
        self, name: str, *, card: str | None = None, request_id: str | None = None
    ) -> HostView:
        command = UncordonHost(name=name, card=card, request_id=request_id)
        await self._ask(operations.UNCORDON_HOST, command)
        return await self.host(name)

    async def maintain_host(
        self,
        name: str,
        *,
        reason: str = "",
        grace_s: float | None = None,
        done: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> HostView:
        """Stop a host's guests in place; or when `done`, start those that were running."""
        command = MaintainHost(
            name=name, reason=reason, grace_s=grace_s, done=done, request_id=request_id
        )
        query = queries.ListInstances(host=name)
        there = await self._list(operations.LIST_INSTANCES, query) if done and wait else ()
        await self._ask(operations.MAINTAIN_HOST, command)
        if wait and not done:
            await self._watch.guests_down(name, grace_s)
        elif wait and (await self.host(name)).state == "ready":
            ids = [view.id for view in there if view.suspended or view.state == "pending"]
            for first in range(0, len(ids), MAX_INSTANCES):
                await self._watch.guests_back(ids[first : first + MAX_INSTANCES])
        return await self.host(name)

    async def rebalance(
        self,
        *gpus: GpuRequest,
        count: int = 1,
        dry_run: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> Rebalanced:
        """Free whole cards; or with `gpus`, room for `count` instances that have those."""
        command = Rebalance(gpus=gpus, count=count, dry_run=dry_run, request_id=request_id)
        done = await self._ask(operations.REBALANCE, command)
        if wait and not dry_run:
            await self._watch.moves(done.moves)
        return done

    async def rebind_host(self, name: str, *, request_id: str | None = None) -> HostView:
        """Let the machine that is refused as `name` be that host. The old one must be off."""
        await self._ask(operations.REBIND_HOST, RebindHost(name=name, request_id=request_id))
        return await self.host(name)

    async def plan_drain(self, name: str) -> DrainPlan:
        """What a drain would do if it began now."""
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
