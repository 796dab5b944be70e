"""How the agent comes by the whole URL of an image. It is asked for when needed, and never kept."""

from msgspec.structs import replace

from moorage.agent.ports import NotNow
from moorage.bus.connection import Bus
from moorage.domain.errors import MoorageError, NotFound
from moorage.domain.urls import is_masked
from moorage.messages.reports import DesiredVolume, FetchImageUrl, ImageUrl

_TIMEOUT_S = 10


async def with_image_url(bus: Bus, host: str, volume: DesiredVolume) -> DesiredVolume:
    """If the cell has lost the URL, the source stays masked: a cached copy may do."""
    is_to_be_made = not (volume.status.stored or volume.status.problem or volume.deleting)
    if not (is_to_be_made and volume.image and is_masked(volume.image.source)):
        return volume
    subject = bus.subjects.from_host(host, "image-url")
    try:
        reply = await bus.request(subject, FetchImageUrl(volume.id), ImageUrl, _TIMEOUT_S)
    except NotFound:
        return volume
    except MoorageError as error:
        raise NotNow(error.message) from error
    return replace(volume, image=replace(volume.image, source=reply.url))
