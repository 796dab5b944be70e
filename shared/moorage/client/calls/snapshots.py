"""Calls that copy an instance's disks, or replace them. A copy may rightly take hours, so the
patience begins anew whenever it has got further."""

import contextlib
from collections.abc import Sequence

from moorage.client.calls.base import Change
from moorage.client.calls.instances import InstanceCalls, Labels
from moorage.client.calls.volumes import VolumeCalls
from moorage.domain.errors import Failed, NotFound, deleted_since, plain
from moorage.domain.names import natural_order
from moorage.domain.storage.images import Image
from moorage.messages import operations, queries
from moorage.messages.commands import (
    CancelCopies,
    CaptureImage,
    CreateSnapshot,
    DeleteSnapshot,
    RebuildInstances,
    RestoreSnapshot,
)
from moorage.messages.operations import Operation
from moorage.messages.replies import InstancesChanged, Replaced, SnapshotChanged
from moorage.messages.views import InstanceView, SnapshotView


class SnapshotCalls(InstanceCalls, VolumeCalls):
    async def create_snapshot(self, request: CreateSnapshot, *, wait: bool = True) -> SnapshotView:
        client = self.in_project(request.project or self._project)
        changed = await client._ask(operations.CREATE_SNAPSHOT, request)
        failures = await client._taken(request.instance) if wait else ""
        for view in await client.snapshots(instance=request.instance):
            if view.id == changed.id and view.state != "deleting":
                return view
        raise Failed(failures or f"the snapshot of {request.instance} was given up")

    async def capture_image(self, request: CaptureImage, *, wait: bool = True) -> Image | None:
        """With `wait=False` there is no image yet."""
        client = self.in_project(request.project or self._project)
        changed = await client._ask(operations.CAPTURE_IMAGE, request)
        if not wait:
            return None
        failures = await client._taken(request.instance)
        for image in await client.images():
            if image.volume == changed.id:
                return image
        raise Failed(failures or f"the image of {request.instance} was given up")

    async def snapshots(
        self, *, instance: str | None = None, all_projects: bool = False
    ) -> list[SnapshotView]:
        """By instance, the oldest first."""
        project = None if all_projects else self._project
        query = queries.ListSnapshots(instance=instance, project=project, all_projects=all_projects)
        views = await self._list(operations.LIST_SNAPSHOTS, query)
        return sorted(views, key=lambda v: (v.project, natural_order(v.instance), v.taken_at))

    async def delete_snapshot(
        self, instance: str, name: str, *, wait: bool = True, request_id: str | None = None
    ) -> SnapshotChanged:
        async def outstanding() -> str:
            left = [v for v in await self.snapshots(instance=instance) if v.id == changed.id]
            if left and left[0].detail:
                raise Failed(f"snapshot {name} is not deleted yet: {plain(left[0].detail)}")
            return f"{left[0].host} has yet to delete snapshot {name}" if left else ""

        command = DeleteSnapshot(instance=instance, name=name, request_id=request_id)
        changed = await self._ask(operations.DELETE_SNAPSHOT, command)
        if wait:
            await self._watch.until_done(outstanding)
        return changed

    async def restore_snapshot(self, request: RestoreSnapshot, *, wait: bool = True) -> Replaced:
        """An instance that is gone is made again, and started."""
        return await self._replace(operations.RESTORE_SNAPSHOT, request, wait)

    async def rebuild_instances(self, request: RebuildInstances, *, wait: bool = True) -> Replaced:
        return await self._replace(operations.REBUILD_INSTANCES, request, wait)

    async def cancel_copies(
        self,
        *names: str,
        labels: Labels = None,
        dry_run: bool = False,
        request_id: str | None = None,
    ) -> InstancesChanged:
        """Give up the snapshots, captures, rebuilds or restores of instances."""
        command = CancelCopies(
            names=names, labels=dict(labels or {}), dry_run=dry_run, request_id=request_id
        )
        return await self._ask(operations.CANCEL_COPIES, command)

    async def _taken(self, instance: str) -> str:
        with contextlib.suppress(NotFound):
            return _failures(await self._watch.copies([(await self.instance(instance)).id]))
        return f"{instance} was deleted meanwhile"

    async def _replace(
        self, operation: Operation[Change, Replaced], command: Change, wait: bool
    ) -> Replaced:
        replaced = await self._ask(operation, command)
        if command.is_dry_run or not wait:
            return replaced
        views = await self._watch.copies(ids := [each.id for each in replaced.instances])
        if failures := _failures(views):
            raise Failed(failures, failed=[view.name for view in views if view.failed_copy])
        parked = {view.id for view in views if await self._waits_for_long(view)}
        reached = {*parked, *await self._watch.instances([id for id in ids if id not in parked])}
        if deleted := [each.name for each in replaced.instances if each.id not in reached]:
            raise deleted_since(replaced.seq, deleted, len(ids))
        return replaced

    async def _waits_for_long(self, view: InstanceView) -> bool:
        """A list cannot tell that from one that the queue is about to start."""
        if view.state == "queued":
            view = await self.in_project(view.project).instance(view.name)
        return view.waits_for not in (None, "turn", "evictions", "moves")


def _failures(views: Sequence[InstanceView]) -> str:
    failed = [f"{view.name}: {plain(view.failed_copy)}" for view in views if view.failed_copy]
    return failed[0] + f" (and {len(failed) - 1} more)" * (len(failed) > 1) if failed else ""
