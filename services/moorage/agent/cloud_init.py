"""How the agent comes by a guest's user data and keys."""

from moorage.agent.ports import HostError, NotNow
from moorage.bus.connection import Bus
from moorage.domain.errors import MoorageError, NotFound
from moorage.domain.ids import InstanceId
from moorage.messages.reports import CloudInit, FetchCloudInit

_TIMEOUT_S = 10


class CloudInitLink:
    def __init__(self, bus: Bus, host: str) -> None:
        self._bus = bus
        self._subject = bus.subjects.from_host(host, "cloud-init")

    async def fetch(self, instance: InstanceId) -> CloudInit:
        request = FetchCloudInit(instance)
        try:
            return await self._bus.request(self._subject, request, CloudInit, _TIMEOUT_S)
        except NotFound as error:
            raise HostError(error.message) from error
        except MoorageError as error:
            raise NotNow(error.message) from error
