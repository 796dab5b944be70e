"""Showing and listing volumes and images."""

from moorage.domain.images import Image
from moorage.messages.paging import page_of
from moorage.messages.queries import ListInProject, ListQuery, ShowVolume
from moorage.messages.replies import Page, VolumeView
from moorage.state.authorization import project_listed, sees_project
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.views import volume_view


def list_images(cell: Cell, query: ListQuery, context: Context) -> Page[Image]:
    return page_of(
        cell.images.values(),
        key=lambda image: image.name,
        view=lambda image: image,
        after=query.after,
        seq=cell.seq,
    )


def list_volumes(cell: Cell, query: ListInProject, context: Context) -> Page[VolumeView]:
    project = project_listed(cell, query, context.member)
    return page_of(
        (
            volume
            for volume in cell.volumes.values()
            if project in (None, volume.project)
            and sees_project(cell, context.member, volume.project)
        ),
        key=lambda volume: volume.id,
        view=lambda volume: volume_view(cell, volume),
        after=query.after,
        seq=cell.seq,
    )


def show_volume(cell: Cell, query: ShowVolume, context: Context) -> VolumeView:
    return volume_view(cell, cell.volume(query.volume, query.project))
