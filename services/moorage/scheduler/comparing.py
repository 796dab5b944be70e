"""Whether instances have the GPUs, user data and keys that a file gives them."""

import contextlib

from msgspec.structs import replace

from moorage.bus.responder import Call
from moorage.domain.errors import NotFound
from moorage.domain.guests.instances import Instance
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages.queries import CompareInstances
from moorage.messages.reports import CloudInit
from moorage.messages.views import Differing
from moorage.planning.gpus.profiles import resolve_gpus
from moorage.runtime.service import Service
from moorage.state.secrets import own_copy_name


async def compare(service: Service, query: CompareInstances, call: Call) -> Differing:
    await service.follower.catch_up()
    cell, stored = service.cell, _Stored(CloudInitStore(service.bus))
    instances = [cell.instance(row.name, query.project) for row in query.each]
    gpus = set(resolve_gpus(cell, query.gpus))
    other_cloud_init = [
        instance.name
        for instance, row in zip(instances, query.each, strict=True)
        if await stored.of(instance) != CloudInit(query.user_data, query.ssh_keys + row.ssh_keys)
    ]
    other_gpus = [each.name for each in instances if set(each.spec.shape.gpus) != gpus]
    return Differing(tuple(other_gpus), tuple(other_cloud_init))


class _Stored:
    """Reads what the members of a batch share only once."""

    def __init__(self, store: CloudInitStore) -> None:
        self._store = store
        self._read: dict[str, CloudInit] = {}

    async def of(self, instance: Instance) -> CloudInit | None:
        """Without its salt. None if it was lost."""
        if instance.spec.cloud_init is None:
            return CloudInit()
        for name in (instance.spec.cloud_init, own_copy_name(instance.id)):
            with contextlib.suppress(NotFound):
                if name not in self._read:
                    self._read[name] = await self._store.get(name)
                return replace(self._read[name].for_instance(instance.name), salt="")
        return None
