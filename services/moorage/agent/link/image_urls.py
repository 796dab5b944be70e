"""How the agent comes by the whole URL of an image. It is asked for when needed, and never kept."""

from msgspec.structs import replace

from moorage.agent.errors import NotNow
from moorage.bus.connection import Bus
from moorage.domain.errors import MoorageError, NotFound
from moorage.domain.storage.images import Image
from moorage.domain.storage.urls import is_masked
from moorage.messages.reports import FetchImageUrl, ImageUrl

_TIMEOUT_S = 10


async def with_url(bus: Bus, host: str, image: Image, request: FetchImageUrl) -> Image:
    """If the cell has lost the URL, the source stays masked: a cached copy may do."""
    if not is_masked(image.source):
        return image
    subject = bus.subjects.from_host(host, "image-url")
    try:
        reply = await bus.request(subject, request, ImageUrl, _TIMEOUT_S)
    except NotFound:
        return image
    except MoorageError as error:
        raise NotNow(error.message) from error
    return replace(image, source=reply.url)
