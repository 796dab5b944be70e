"""User data and keys, for the hosts that need them. A host's name is always the subject's."""

from moorage.bus.responder import Call
from moorage.domain.errors import NotFound
from moorage.domain.ids import HostName
from moorage.ledger.cloud_init import CloudInitStore
from moorage.messages.reports import CloudInit, FetchCloudInit
from moorage.runtime.service import Service


async def serve_cloud_init(service: Service) -> None:
    cell, subjects = service.cell, service.bus.subjects
    store = CloudInitStore(service.bus)

    async def answer(request: FetchCloudInit, call: Call) -> CloudInit:
        await service.follower.catch_up()
        host = HostName(subjects.host_in(call.subject))
        instance = cell.instances.get(request.instance)
        if (
            not instance
            or not instance.spec.cloud_init
            or instance.id not in cell.instances_on[host]
        ):
            raise NotFound(f"{host} runs no such instance with user data")
        return await store.get(instance.spec.cloud_init)

    subject = subjects.from_host("*", "cloud-init")
    await service.responder.answer(subject, FetchCloudInit, answer, "supervisor")
