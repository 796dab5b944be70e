"""Calls on instances."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TypeVar

from msgspec import convert, to_builtins
from msgspec.structs import replace

from moorage.client.calls.base import Calls, Change
from moorage.domain.errors import Failed, deleted_since
from moorage.domain.limits import MAX_INSTANCES
from moorage.messages import operations, queries
from moorage.messages.commands import (
    CancelMove,
    CreateInstances,
    DeleteInstances,
    EvacuateInstance,
    MoveInstance,
    RebootInstances,
    ResizeInstance,
    StartInstances,
    StopInstances,
    UpdateInstances,
)
from moorage.messages.operations import Operation
from moorage.messages.replies import Batch, InstancesChanged, PlacedInstance, Relocation, Started
from moorage.messages.views import Differing, GpuLoad, InstanceView, QueuedView

Changed = TypeVar("Changed", bound=InstancesChanged)
Labels = Mapping[str, str] | None

_FOLLOW_S = 0.3


class InstanceCalls(Calls):
    async def create_instances(self, request: CreateInstances, *, wait: bool = True) -> Batch:
        batch = await self._ask(operations.CREATE_INSTANCES, request)
        if request.dry_run or not wait:
            return batch
        reached = await self._watch.instances([member.id for member in batch.instances])
        if deleted := [member.name for member in batch.instances if member.id not in reached]:
            raise deleted_since(batch.seq, deleted, len(batch.instances))
        # A member whose first host failed to start it is somewhere else by now.
        members = (
            convert(to_builtins(view), PlacedInstance)
            if (view := reached[member.id]).host
            else replace(member, state=view.state, host=None, gpus=())
            for member in batch.instances
        )
        return replace(batch, instances=tuple(members))

    async def start_instances(
        self,
        *names: str,
        labels: Labels = None,
        make_room: bool = False,
        dry_run: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> Started:
        return await self._change(
            operations.START_INSTANCES,
            StartInstances(
                names=names,
                labels=dict(labels or {}),
                make_room=make_room,
                dry_run=dry_run,
                request_id=request_id,
            ),
            wait,
        )

    async def stop_instances(
        self,
        *names: str,
        labels: Labels = None,
        force: bool = False,
        release: bool = False,
        grace_s: float | None = None,
        dry_run: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> InstancesChanged:
        return await self._change(
            operations.STOP_INSTANCES,
            StopInstances(
                names=names,
                labels=dict(labels or {}),
                force=force,
                release=release,
                grace_s=grace_s,
                dry_run=dry_run,
                request_id=request_id,
            ),
            wait,
            grace_s,
        )

    async def reboot_instances(
        self,
        *names: str,
        labels: Labels = None,
        force: bool = False,
        grace_s: float | None = None,
        dry_run: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> InstancesChanged:
        return await self._change(
            operations.REBOOT_INSTANCES,
            RebootInstances(
                names=names,
                labels=dict(labels or {}),
                force=force,
                grace_s=grace_s,
                dry_run=dry_run,
                request_id=request_id,
            ),
            wait,
            grace_s,
        )

    async def delete_instances(
        self,
        *names: str,
        labels: Labels = None,
        dry_run: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> InstancesChanged:
        return await self._change(
            operations.DELETE_INSTANCES,
            DeleteInstances(
                names=names, labels=dict(labels or {}), dry_run=dry_run, request_id=request_id
            ),
            wait,
        )

    async def evacuate_instance(
        self,
        name: str,
        *,
        accept_data_loss: bool,
        wait: bool = True,
        request_id: str | None = None,
    ) -> InstancesChanged:
        """Move an instance off its fenced host, without the disks that are on that host."""
        return await self._change(
            operations.EVACUATE_INSTANCE,
            EvacuateInstance(name=name, accept_data_loss=accept_data_loss, request_id=request_id),
            wait,
        )

    async def move_instance(
        self,
        name: str,
        *,
        to: str | None = None,
        live: bool = False,
        grace_s: float | None = None,
        wait: bool = True,
        request_id: str | None = None,
    ) -> Relocation:
        """If the move fails, the instance runs where it did, and this raises `Failed`."""
        return await self._change(
            operations.MOVE_INSTANCE,
            MoveInstance(name=name, to=to, live=live, grace_s=grace_s, request_id=request_id),
            wait,
            grace_s,
        )

    async def cancel_move(
        self, name: str, *, wait: bool = True, request_id: str | None = None
    ) -> InstancesChanged:
        return await self._change(
            operations.CANCEL_MOVE, CancelMove(name=name, request_id=request_id), wait
        )

    async def resize_instance(self, request: ResizeInstance, *, wait: bool = True) -> Relocation:
        """A running instance is restarted: on its own host if it fits there."""
        return await self._change(operations.RESIZE_INSTANCE, request, wait, request.grace_s)

    async def update_instances(
        self, request: UpdateInstances, *, wait: bool = True
    ) -> InstancesChanged:
        """No guest is restarted. Only a change of media is waited for."""
        wait = wait and request.cdroms is not None
        return await self._change(operations.UPDATE_INSTANCES, request, wait)

    async def wait_for_instances(self, ids: Sequence[str]) -> None:
        """Until each is at rest or gone, as after calls with `wait=False`."""
        for first in range(0, len(ids), MAX_INSTANCES):
            await self._watch.instances(ids[first : first + MAX_INSTANCES])

    async def compare_instances(self, query: queries.CompareInstances) -> Differing:
        return await self._ask(operations.COMPARE_INSTANCES, query)

    async def queue(self) -> list[QueuedView]:
        """What waits, in order: in the client's project, or if it has none, in all that it sees."""
        waiting = await self._list(operations.LIST_QUEUE, queries.ListQueue(project=self._project))
        return sorted(waiting, key=lambda each: each.position)

    async def instance(self, name: str) -> InstanceView:
        return await self._ask(operations.SHOW_INSTANCE, queries.ShowInstance(name=name))

    async def instances(
        self,
        *,
        labels: Labels = None,
        host: str | None = None,
        ids: Sequence[str] | None = None,
        all_projects: bool = False,
    ) -> list[InstanceView]:
        query = queries.ListInstances(
            labels=dict(labels or {}),
            host=host,
            ids=None if ids is None else tuple(ids),
            project=None if all_projects else self._project,
            all_projects=all_projects,
        )
        return await self._list(operations.LIST_INSTANCES, query)

    async def gpu_loads(self, name: str) -> tuple[GpuLoad, ...]:
        """How busy its running vGPUs are. Its host is asked, and looks every six heartbeats."""
        return (await self._ask(operations.SHOW_LOAD, queries.ShowInstance(name=name))).gpus

    async def console(self, name: str, *, follow: bool = False) -> AsyncIterator[bytes]:
        """What the guest wrote to its serial console; with `follow`, also what it writes next."""
        offset = 0
        while True:
            query = queries.ReadConsole(name=name, offset=offset)
            text = await self._ask(operations.READ_CONSOLE, query)
            offset = text.offset
            if text.data:
                yield text.data
            elif follow:
                await asyncio.sleep(_FOLLOW_S)
            else:
                return

    async def _change(
        self,
        operation: Operation[Change, Changed],
        command: Change,
        wait: bool,
        grace_s: float | None = None,
    ) -> Changed:
        """Change instances, and wait until their hosts have done it."""
        changed = await self._ask(operation, command)
        if command.is_dry_run or not wait:
            return changed
        reached = await self._watch.instances([each.id for each in changed.instances], grace_s)
        deleted = [each.name for each in changed.instances if each.id not in reached]
        if deleted and not isinstance(command, DeleteInstances | StopInstances):
            raise deleted_since(changed.seq, deleted, len(changed.instances))
        for view in reached.values():
            if isinstance(changed, Relocation) and changed.host not in (None, view.host):
                raise Failed(f"{view.name} is {view.state} on {view.host}: {view.detail}")
        return changed
