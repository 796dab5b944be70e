"""All that the volume placer decides and answers."""

from typing import Any

from moorage.messages import operations
from moorage.state.deciding.tables import Commands, Queries, Reconciler
from moorage.volume_placer.decisions import images, queries, snapshots, volumes

COMMANDS: Commands = {
    operations.CREATE_VOLUME: volumes.create,
    operations.RESIZE_VOLUME: volumes.resize,
    operations.DELETE_VOLUME: volumes.delete,
    operations.ADD_IMAGE: images.add,
    operations.DELETE_IMAGE: images.delete,
    operations.CAPTURE_IMAGE: snapshots.capture,
    operations.CREATE_SNAPSHOT: snapshots.create,
    operations.DELETE_SNAPSHOT: snapshots.delete,
}

QUERIES: Queries = {
    operations.SHOW_VOLUME: queries.show_volume,
    operations.LIST_VOLUMES: queries.list_volumes,
    operations.LIST_IMAGES: queries.list_images,
    operations.LIST_SNAPSHOTS: queries.list_snapshots,
}

RECONCILERS: list[Reconciler[Any]] = [volumes.FAILED_VOLUMES, snapshots.SNAPSHOTS]
