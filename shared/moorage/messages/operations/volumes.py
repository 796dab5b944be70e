"""Operations on volumes and images."""

from moorage.domain.storage.images import Image
from moorage.messages import commands, queries
from moorage.messages.operations.base import Operation
from moorage.messages.replies import Recorded, VolumeChanged
from moorage.messages.views import Page, VolumeView

CREATE_VOLUME = Operation(
    "volume.create",
    "volume-placer",
    commands.CreateVolume,
    VolumeChanged,
    {"POST /v1/volumes": "Create a volume"},
    example={"name": "data", "size_mib": 10240},
    for_members="project",
)
RESIZE_VOLUME = Operation(
    "volume.resize",
    "volume-placer",
    commands.ResizeVolume,
    VolumeChanged,
    {"POST /v1/volumes/{volume}/resize": "Grow it"},
    for_members="project",
)
DELETE_VOLUME = Operation(
    "volume.delete",
    "volume-placer",
    commands.DeleteVolume,
    VolumeChanged,
    {"DELETE /v1/volumes/{volume}": "Delete a volume"},
    for_members="project",
)
ATTACH_VOLUME = Operation(
    "volume.attach",
    "slot-allocator",
    commands.AttachVolume,
    VolumeChanged,
    {"POST /v1/volumes/{volume}/attach": "Attach it to an instance"},
    for_members="project",
)
DETACH_VOLUME = Operation(
    "volume.detach",
    "slot-allocator",
    commands.DetachVolume,
    VolumeChanged,
    {"POST /v1/volumes/{volume}/detach": "Detach it"},
    for_members="project",
)
SHOW_VOLUME = Operation(
    "volume.show",
    "volume-placer",
    queries.ShowVolume,
    VolumeView,
    {"GET /v1/volumes/{volume}": "Show a volume, by id, by name or as NAME@HOST"},
    for_viewers=True,
    for_members="project",
)
LIST_VOLUMES = Operation(
    "volume.list",
    "volume-placer",
    queries.ListInProject,
    Page[VolumeView],
    {"GET /v1/volumes": "List volumes"},
    for_viewers=True,
    for_members="filtered",
)

ADD_IMAGE = Operation(
    "image.add", "volume-placer", commands.AddImage, Recorded, {"POST /v1/images": "Add an image"}
)
DELETE_IMAGE = Operation(
    "image.delete",
    "volume-placer",
    commands.DeleteImage,
    Recorded,
    {"DELETE /v1/images/{name}": "Delete an image"},
    for_members="project",
)
LIST_IMAGES = Operation(
    "image.list",
    "volume-placer",
    queries.ListInProject,
    Page[Image],
    {"GET /v1/images": "List images"},
    for_viewers=True,
    for_members="filtered",
)
