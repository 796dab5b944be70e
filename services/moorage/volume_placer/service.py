"""What the volume placer answers, and what it watches for."""

import secrets
from collections.abc import Iterator

import structlog

from moorage.domain.ids import VolumeId
from moorage.domain.images import Image
from moorage.messages import operations
from moorage.messages.answers import recorded, volume_changed
from moorage.messages.commands import CreateVolume
from moorage.messages.events import Event, VolumeObserved
from moorage.messages.paging import page_of
from moorage.messages.queries import ListQuery, ShowVolume
from moorage.messages.replies import Page, VolumeView
from moorage.runtime.service import Service
from moorage.state.cell import Cell
from moorage.state.views import volume_view
from moorage.volume_placer.decisions import images, volumes

log = structlog.get_logger()


async def start(service: Service) -> None:
    service.keep_running(_follow_up_failures(service))
    await service.serve_command(operations.ADD_IMAGE, images.add, recorded)
    await service.serve_command(operations.DELETE_IMAGE, images.delete, recorded)
    await service.serve_command(operations.CREATE_VOLUME, _create, volume_changed)
    await service.serve_command(operations.RESIZE_VOLUME, volumes.resize, volume_changed)
    await service.serve_command(operations.DELETE_VOLUME, volumes.delete, volume_changed)
    await service.serve_query(operations.LIST_IMAGES, _list_images)
    await service.serve_query(operations.LIST_VOLUMES, _list_volumes)
    await service.serve_query(operations.SHOW_VOLUME, _show_volume)


async def _follow_up_failures(service: Service) -> None:
    cell = service.cell

    def troubled(event: Event) -> list[VolumeId]:
        return [event.volume] if isinstance(event, VolumeObserved) and event.status.problem else []

    def decided(id: VolumeId) -> None:
        if volume := cell.volumes.get(id):
            facts = {"name": volume.name, "state": volume.state, "host": volume.host}
            log.info("followed up a failure", request_id=volume.request_id, **facts)

    waiting = [volume.id for volume in cell.volumes.values() if volumes.is_troubled(volume)]
    await service.follow_up("volume-placer", waiting, troubled, volumes.follow_up, decided)


def _create(cell: Cell, command: CreateVolume) -> Iterator[Event]:
    return volumes.create(cell, command, seed=secrets.token_hex(16))


def _list_images(cell: Cell, query: ListQuery) -> Page[Image]:
    return page_of(
        cell.images.values(),
        key=lambda image: image.name,
        view=lambda image: image,
        after=query.after,
        seq=cell.seq,
    )


def _list_volumes(cell: Cell, query: ListQuery) -> Page[VolumeView]:
    return page_of(
        cell.volumes.values(),
        key=lambda volume: volume.id,
        view=lambda volume: volume_view(cell, volume),
        after=query.after,
        seq=cell.seq,
    )


def _show_volume(cell: Cell, query: ShowVolume) -> VolumeView:
    return volume_view(cell, cell.volume(query.volume))
