"""Showing and listing volumes, images and snapshots."""

from collections.abc import Callable

from moorage.domain.ids import VolumeId
from moorage.domain.sizes import show_mib
from moorage.domain.storage.images import Image
from moorage.messages.paging import page_of
from moorage.messages.queries import ListInProject, ListSnapshots, ShowVolume
from moorage.messages.views import Page, SnapshotView, VolumeView
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import project_listed, sees_project
from moorage.state.deciding.context import Context
from moorage.state.views.volumes import volume_view


def list_images(cell: Cell, query: ListInProject, context: Context) -> Page[Image]:
    is_listed = _listing(cell, query, context)
    return page_of(
        (image for image in cell.images.values() if not image.project or is_listed(image.project)),
        key=lambda image: image.key,
        view=lambda image: image,
        after=query.after,
        seq=cell.seq,
    )


def list_volumes(cell: Cell, query: ListInProject, context: Context) -> Page[VolumeView]:
    is_listed = _listing(cell, query, context)
    return page_of(
        (each for each in cell.volumes.values() if each.is_listed and is_listed(each.project)),
        key=lambda volume: volume.id,
        view=lambda volume: volume_view(cell, volume),
        after=query.after,
        seq=cell.seq,
    )


def show_volume(cell: Cell, query: ShowVolume, context: Context) -> VolumeView:
    return volume_view(cell, cell.volume(query.volume, query.project))


def list_snapshots(cell: Cell, query: ListSnapshots, context: Context) -> Page[SnapshotView]:
    is_listed = _listing(cell, query, context)
    return page_of(
        (
            id
            for id, each in cell.snapshots.items()
            if not each.is_image and is_listed(each.project)
            if query.instance in (None, each.description.name)
        ),
        key=str,
        view=lambda id: _snapshot_view(cell, id),
        after=query.after,
        seq=cell.seq,
    )


def _listing(cell: Cell, query: ListInProject, context: Context) -> Callable[[str], bool]:
    """Whether a project's things are in the list."""
    asked = project_listed(cell, query, context.member)
    return lambda project: asked in (None, project) and sees_project(cell, context.member, project)


def _snapshot_view(cell: Cell, id: VolumeId) -> SnapshotView:
    snapshot, volume = cell.snapshots[id], volume_view(cell, cell.volumes[id])
    status = cell.volumes[id].status
    contents = status.stored and status.stored.contents
    copied = f"{show_mib(status.copied_mib)} copied" * bool(status.copied_mib)
    return SnapshotView(
        id=id,
        name=snapshot.name,
        instance=snapshot.description.name,
        project=snapshot.project,
        state=volume.state if snapshot.is_finished or volume.state == "deleting" else "pending",
        detail=volume.detail or copied,
        taken_at=snapshot.taken_at,
        crash_consistent=bool(contents and contents.is_crash_consistent),
        disks=tuple(disk.name for disk in snapshot.disks),
        size_mib=volume.size_mib,
        host=volume.host,
        storage=volume.storage,
        shared=volume.shared,
        keep=snapshot.keep,
    )
