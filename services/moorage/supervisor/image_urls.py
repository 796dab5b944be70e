"""The whole URLs of images, for the hosts that need them."""

from moorage.bus.responder import Call
from moorage.domain.errors import NotFound
from moorage.domain.ids import HostName
from moorage.domain.storage.images import Image
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages.reports import FetchImageUrl, ImageUrl
from moorage.runtime.service import Service
from moorage.state.cell import Cell
from moorage.state.secrets import url_name


async def serve_image_urls(service: Service) -> None:
    cell, subjects = service.cell, service.bus.subjects
    store = CloudInitStore(service.bus)

    async def answer(request: FetchImageUrl, call: Call) -> ImageUrl:
        await service.follower.catch_up()
        host = HostName(subjects.host_in(call.subject))
        if (image := _image_asked_for(cell, host, request)) is None:
            raise NotFound(f"{host} has no such volume or drive with an image")
        return ImageUrl(await store.get_url(url_name(image)))

    subject = subjects.from_host("*", "image-url")
    await service.responder.answer(subject, FetchImageUrl, answer, "supervisor")


def _image_asked_for(cell: Cell, host: HostName, request: FetchImageUrl) -> Image | None:
    if request.volume and request.volume in cell.volumes_on[host]:
        return cell.volumes[request.volume].image
    if request.instance and request.instance in cell.instances_on[host]:
        return dict(enumerate(cell.instances[request.instance].spec.cdroms)).get(request.drive)
    return None
