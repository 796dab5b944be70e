"""The cell's list of images."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.domain.errors import Conflict, Forbidden, first_and_more
from moorage.domain.guests.instances import Instance
from moorage.domain.projects import as_arguments
from moorage.domain.storage.urls import masked
from moorage.messages.commands import AddImage, DeleteImage
from moorage.messages.events import Event, ImageAdded, ImageDeleted
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.volume_placer.decisions.snapshots import discard


def add(cell: Cell, command: AddImage, context: Context) -> Iterator[Event]:
    """Adding an image again is how its URL gets a new signature."""
    known = cell.images.get(command.name)
    image = replace(command.image, file_id=known.file_id) if known else command.image
    if known and replace(known, source=masked(known.source)) != image:
        how = "is pinned to another file" if known.sha256 != command.sha256 else "stays as it is"
        raise Conflict(
            f"another image is named {command.name}, and {how}; add this one under a new name"
        )
    yield ImageAdded(image)


def delete(cell: Cell, command: DeleteImage, context: Context) -> Iterator[Event]:
    image = cell.image(command.name, command.project)
    if context.member and image.project is None:
        raise Forbidden(f"image {image.name} is the whole cell's; ask an operator")
    if users := sorted(cell.volumes[id].full_name for id in cell.volumes_based_on[image.key]):
        raise Conflict(
            f"image {image.name} is the base of volume {first_and_more(users)}, and stays until "
            "no volume is based on it; to use a newer file, add it under a new name"
        )
    unmade = (each for each in cell.instances.values() if _is_to_boot_from(each, image.key))
    if waiting := min((each.full_name for each in unmade), default=None):
        raise Conflict(f"the boot disk of {waiting} has yet to be made from image {image.name}")
    holding = (each for each in cell.instances.values() if image in each.spec.cdroms)
    if holder := min((each.full_name for each in holding), default=None):
        raise Conflict(
            f"image {image.name} is in a CD-ROM drive of {holder}; take it out with "
            f"`moorage instance update {as_arguments(holder)} --eject`"
        )
    yield ImageDeleted(image.name, image.project)
    if image.volume and image.volume in cell.snapshots:
        yield from discard(cell, image.volume)


def _is_to_boot_from(instance: Instance, key: str) -> bool:
    image = instance.unmade.image if instance.unmade else None
    return image is not None and image.key == key
