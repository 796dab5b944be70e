"""Which images go into a CD-ROM drive, and which a disk starts from."""

from moorage.domain.errors import Conflict, Invalid
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import is_shared
from moorage.state.cell import Cell


def disk_image(cell: Cell, name: str, project: str | None) -> Image:
    image = cell.image(name, project)
    if image.iso:
        raise Invalid(
            f"image {name} is an ISO, not an installed system; install from it with "
            f"`--cdrom {name} --boot-size SIZE`"
        )
    kept = cell.volumes.get(image.volume) if image.volume else None
    if kept and not is_shared(kept.pool) and cell.hosts[kept.host].state == "fenced":
        raise Conflict(f"image {name} lies on {kept.host}, which is fenced")
    return image


def medium(cell: Cell, name: str, project: str | None) -> Image:
    image = cell.image(name, project)
    if image.format != "raw":
        raise Invalid(f"image {name} is a disk, not an ISO; give it with --image")
    return image
