"""Which images go into a CD-ROM drive, and which a disk starts from."""

from moorage.domain.errors import Invalid
from moorage.domain.images import Image
from moorage.state.cell import Cell


def disk_image(cell: Cell, name: str, project: str | None) -> Image:
    image = cell.image(name, project)
    if image.iso:
        raise Invalid(
            f"image {name} is an ISO, not an installed system; install from it with "
            f"`--cdrom {name} --boot-size SIZE`"
        )
    return image


def medium(cell: Cell, name: str, project: str | None) -> Image:
    image = cell.image(name, project)
    if image.format != "raw":
        raise Invalid(f"image {name} is a disk, not an ISO; give it with --image")
    return image
