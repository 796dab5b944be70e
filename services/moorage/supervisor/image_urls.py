"""The whole URLs of images, for the hosts that make volumes from them."""

from moorage.bus.responder import Call
from moorage.domain.errors import NotFound
from moorage.domain.ids import HostName
from moorage.ledger.cloud_init import CloudInitStore
from moorage.messages.reports import FetchImageUrl, ImageUrl
from moorage.runtime.service import Service
from moorage.state.secrets import url_name


async def serve_image_urls(service: Service) -> None:
    cell, subjects = service.cell, service.bus.subjects
    store = CloudInitStore(service.bus)

    async def answer(request: FetchImageUrl, call: Call) -> ImageUrl:
        await service.follower.catch_up()
        host = HostName(subjects.host_in(call.subject))
        if request.volume not in cell.volumes_on[host] or not (
            image := cell.volumes[request.volume].image
        ):
            raise NotFound(f"{host} has no such volume with an image")
        return ImageUrl(await store.get_url(url_name(image)))

    subject = subjects.from_host("*", "image-url")
    await service.responder.answer(subject, FetchImageUrl, answer, "supervisor")
