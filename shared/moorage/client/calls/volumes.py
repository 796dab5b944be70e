"""Calls on volumes and images."""

import contextlib

from moorage.client.calls.base import Calls, Change
from moorage.domain.errors import Failed, NotFound
from moorage.domain.storage.images import Image
from moorage.messages import operations, queries
from moorage.messages.commands import (
    AddImage,
    AttachVolume,
    CreateVolume,
    DeleteImage,
    DeleteVolume,
    DetachVolume,
    ResizeVolume,
)
from moorage.messages.operations import Operation
from moorage.messages.replies import VolumeChanged
from moorage.messages.views import VolumeView


class VolumeCalls(Calls):
    async def add_image(self, request: AddImage) -> Image:
        await self._ask(operations.ADD_IMAGE, request)
        return request.image

    async def images(self, *, all_projects: bool = False) -> list[Image]:
        """Those of the whole cell, and those that were captured in the project."""
        project = None if all_projects else self._project
        query = queries.ListInProject(project=project, all_projects=all_projects)
        return await self._list(operations.LIST_IMAGES, query)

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
            await self.wait_for_volume(changed.volume)
        return changed

    async def wait_for_volume(self, id: str) -> None:
        """Until it is at rest or gone, as after a call with `wait=False`."""
        with contextlib.suppress(NotFound):
            await self._watch.volume(id, self._project)

    async def volume(self, volume: str) -> VolumeView:
        """`volume` is an id, an unambiguous name, or NAME@HOST."""
        return await self._ask(operations.SHOW_VOLUME, queries.ShowVolume(volume=volume))

    async def volumes(self, *, all_projects: bool = False) -> list[VolumeView]:
        project = None if all_projects else self._project
        query = queries.ListInProject(project=project, all_projects=all_projects)
        return await self._list(operations.LIST_VOLUMES, query)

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
