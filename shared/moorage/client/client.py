"""A cell, from Python."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TypeVar

from msgspec import convert, to_builtins
from msgspec.structs import replace

from moorage.bus import connection
from moorage.client.history import History
from moorage.client.waiting import Patience, ask
from moorage.client.watch import Listed, Listing, Watch, list_all
from moorage.domain.errors import Failed, NotFound, deleted_since
from moorage.domain.images import Image
from moorage.messages import history, operations, queries
from moorage.messages.commands import (
    AddImage,
    AttachVolume,
    CancelMove,
    ChangeMember,
    CommandInProject,
    CordonHost,
    CreateInstances,
    CreateProject,
    CreateVolume,
    DeleteImage,
    DeleteInstances,
    DeleteProject,
    DeleteVolume,
    DetachVolume,
    DrainHost,
    EvacuateInstance,
    FenceHost,
    MoveInstance,
    RebindHost,
    RebootInstances,
    RemoveHost,
    Request,
    ResizeInstance,
    ResizeVolume,
    StartInstances,
    StopInstances,
    UncordonHost,
)
from moorage.messages.operations import Ask, Operation, Reply
from moorage.messages.replies import (
    Batch,
    DrainPlan,
    HostView,
    InstancesChanged,
    InstanceView,
    Page,
    PlacedInstance,
    ProjectView,
    Relocation,
    VolumeChanged,
    VolumeView,
)

Change = TypeVar("Change", bound=CommandInProject)
Changed = TypeVar("Changed", bound=InstancesChanged)
Labels = Mapping[str, str] | None

NOT_ACCEPTED = "it is not accepted yet: "

_FOLLOW_S = 0.3


class Client:
    """A method that changes something returns once the hosts have done it, or with `wait=False`
    once it is recorded. Repeating a call with the same `request_id` does nothing twice."""

    def __init__(
        self,
        bus: connection.Bus,
        patience: Patience,
        progress: Callable[[str], None] | None = None,
        project: str | None = None,
    ) -> None:
        self._project = project
        self._bus = bus
        self._patience = patience
        self._progress = progress
        self._watch = Watch(bus, patience, progress)
        self.history = History(bus, patience, project)

    def in_project(self, project: str | None) -> "Client":
        """A client on the same connection, for the instances and volumes of another project."""
        return Client(self._bus, self._patience, self._progress, project)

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
            else replace(member, state=view.state)
            for member in batch.instances
        )
        return Batch(batch.seq, tuple(members))

    async def start_instances(
        self, *names: str, labels: Labels = None, wait: bool = True, request_id: str | None = None
    ) -> InstancesChanged:
        return await self._change(
            operations.START_INSTANCES,
            StartInstances(names=names, labels=dict(labels or {}), request_id=request_id),
            wait,
        )

    async def stop_instances(
        self,
        *names: str,
        labels: Labels = None,
        force: bool = False,
        release: bool = False,
        grace_s: float | None = None,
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
                request_id=request_id,
            ),
            wait,
            grace_s,
        )

    async def delete_instances(
        self, *names: str, labels: Labels = None, wait: bool = True, request_id: str | None = None
    ) -> InstancesChanged:
        return await self._change(
            operations.DELETE_INSTANCES,
            DeleteInstances(names=names, labels=dict(labels or {}), request_id=request_id),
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

    async def instance(self, name: str) -> InstanceView:
        return await self._ask(operations.SHOW_INSTANCE, queries.ShowInstance(name=name))

    async def instances(
        self, *, labels: Labels = None, host: str | None = None, all_projects: bool = False
    ) -> list[InstanceView]:
        query = queries.ListInstances(
            labels=dict(labels or {}),
            host=host,
            project=None if all_projects else self._project,
            all_projects=all_projects,
        )
        return await self._list(operations.LIST_INSTANCES, query)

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

    async def resume(self, *, request_id: str | None = None) -> history.Resumption:
        """Bring a paused cell up to what its hosts know, and let their agents work again."""
        return await self._ask(operations.RESUME, history.Resume(request_id=request_id))

    async def plan_resume(self) -> history.Resumption:
        return await self._ask(operations.PLAN_RESUME, Request())

    async def add_image(self, request: AddImage) -> Image:
        await self._ask(operations.ADD_IMAGE, request)
        return request.image

    async def images(self) -> list[Image]:
        return await self._list(operations.LIST_IMAGES, queries.ListQuery())

    async def delete_image(self, name: str, *, request_id: str | None = None) -> None:
        await self._ask(operations.DELETE_IMAGE, DeleteImage(name=name, request_id=request_id))

    async def create_volume(self, request: CreateVolume, *, wait: bool = True) -> VolumeView:
        return await self._change_volume(operations.CREATE_VOLUME, request, wait)

    async def resize_volume(
        self,
        volume: str,
        size_mib: int,
        *,
        add: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> VolumeView:
        """Grow a volume to `size_mib`, or with `add` by that much."""
        command = ResizeVolume(volume=volume, size_mib=size_mib, add=add, request_id=request_id)
        changed = await self._ask(operations.RESIZE_VOLUME, command)
        view = await self._changed_volume(changed, self._project, wait)
        if view.size_mib < (changed.size_mib or size_mib):
            raise Failed(f"volume {view.name} could not grow: {view.detail}")
        return view

    async def attach_volume(
        self,
        volume: str,
        instance: str,
        *,
        boot: bool = False,
        wait: bool = True,
        request_id: str | None = None,
    ) -> VolumeView:
        return await self._change_volume(
            operations.ATTACH_VOLUME,
            AttachVolume(volume=volume, instance=instance, boot=boot, request_id=request_id),
            wait,
        )

    async def detach_volume(
        self, volume: str, *, wait: bool = True, request_id: str | None = None
    ) -> VolumeView:
        return await self._change_volume(
            operations.DETACH_VOLUME, DetachVolume(volume=volume, request_id=request_id), wait
        )

    async def delete_volume(
        self, volume: str, *, wait: bool = True, request_id: str | None = None
    ) -> VolumeChanged:
        command = DeleteVolume(volume=volume, request_id=request_id)
        changed = await self._ask(operations.DELETE_VOLUME, command)
        if wait:
            with contextlib.suppress(NotFound):
                await self._watch.volume(changed.volume, self._project)
        return changed

    async def volume(self, volume: str) -> VolumeView:
        """`volume` is an id, an unambiguous name, or NAME@HOST."""
        return await self._ask(operations.SHOW_VOLUME, queries.ShowVolume(volume=volume))

    async def volumes(self, *, all_projects: bool = False) -> list[VolumeView]:
        project = None if all_projects else self._project
        query = queries.ListInProject(project=project, all_projects=all_projects)
        return await self._list(operations.LIST_VOLUMES, query)

    async def create_project(self, name: str, *, request_id: str | None = None) -> ProjectView:
        await self._ask(operations.CREATE_PROJECT, CreateProject(name=name, request_id=request_id))
        return await self.project(name)

    async def delete_project(self, name: str, *, request_id: str | None = None) -> None:
        await self._ask(operations.DELETE_PROJECT, DeleteProject(name=name, request_id=request_id))

    async def add_member(
        self, project: str, user: str, *, request_id: str | None = None
    ) -> ProjectView:
        command = ChangeMember(name=project, user=user, request_id=request_id)
        await self._ask(operations.ADD_MEMBER, command)
        return await self.project(project)

    async def remove_member(
        self, project: str, user: str, *, request_id: str | None = None
    ) -> ProjectView:
        """The user keeps the use of the instances that they own."""
        command = ChangeMember(name=project, user=user, request_id=request_id)
        await self._ask(operations.REMOVE_MEMBER, command)
        return await self.project(project)

    async def project(self, name: str) -> ProjectView:
        return await self._ask(operations.SHOW_PROJECT, queries.Show(name=name))

    async def projects(self) -> list[ProjectView]:
        return await self._list(operations.LIST_PROJECTS, queries.ListQuery())

    async def _ask(self, operation: Operation[Ask, Reply], request: Ask) -> Reply:
        def told(cause: str) -> None:
            if self._progress:
                self._progress(f"{NOT_ACCEPTED}{cause}")

        return await ask(
            self._bus, operation, request.in_project(self._project), self._patience, told
        )

    async def _list(
        self, operation: Operation[Listing, Page[Listed]], query: Listing
    ) -> list[Listed]:
        return await list_all(self._bus, operation, query, self._patience)

    async def _change(
        self,
        operation: Operation[Change, Changed],
        command: Change,
        wait: bool,
        grace_s: float | None = None,
    ) -> Changed:
        """Change instances, and wait until their hosts have done it."""
        changed = await self._ask(operation, command)
        if not wait:
            return changed
        reached = await self._watch.instances([each.id for each in changed.instances], grace_s)
        deleted = [each.name for each in changed.instances if each.id not in reached]
        if deleted and not isinstance(command, DeleteInstances | StopInstances):
            raise deleted_since(changed.seq, deleted, len(changed.instances))
        for view in reached.values():
            if isinstance(changed, Relocation) and changed.host not in (None, view.host):
                raise Failed(f"{view.name} is {view.state} on {view.host}: {view.detail}")
        return changed

    async def _change_volume(
        self, operation: Operation[Change, VolumeChanged], command: Change, wait: bool
    ) -> VolumeView:
        changed = await self._ask(operation, command)
        return await self._changed_volume(changed, command.project or self._project, wait)

    async def _changed_volume(
        self, changed: VolumeChanged, project: str | None, wait: bool
    ) -> VolumeView:
        if wait:
            return await self._watch.volume(changed.volume, project)
        return await self.in_project(project).volume(changed.volume)
