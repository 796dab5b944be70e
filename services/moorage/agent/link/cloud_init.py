"""How the agent comes by a guest's user data and keys, and hands them back."""

from collections.abc import Callable

from moorage.agent.errors import HostError, NotNow
from moorage.agent.ports import Storage
from moorage.bus.connection import Bus
from moorage.bus.responder import Call, Responder
from moorage.domain.errors import Busy, MoorageError, NotFound
from moorage.domain.ids import InstanceId
from moorage.messages.reports import CloudInit, FetchCloudInit

_TIMEOUT_S = 10


class CloudInitLink:
    def __init__(
        self, bus: Bus, host: str, storage: Storage, is_the_host: Callable[[], bool]
    ) -> None:
        self._bus = bus
        self._host = host
        self._storage = storage
        self._is_the_host = is_the_host

    async def fetch(self, instance: InstanceId) -> CloudInit:
        subject = self._bus.subjects.from_host(self._host, "cloud-init")
        try:
            return await self._bus.request(subject, FetchCloudInit(instance), CloudInit, _TIMEOUT_S)
        except NotFound as error:
            raise HostError(error.message) from error
        except MoorageError as error:
            raise NotNow(error.message) from error

    async def serve(self, responder: Responder) -> None:
        subject = self._bus.subjects.to_host(self._host, "cloud-init")
        await responder.answer(subject, FetchCloudInit, self._hand_back)

    async def _hand_back(self, request: FetchCloudInit, call: Call) -> CloudInit:
        # A clone hears the question too, and the host may hold what the clone lacks.
        lack = NotFound if self._is_the_host() else Busy
        try:
            held = await self._storage.read_seed(request.instance)
        except (HostError, NotNow) as error:
            raise lack(f"its seed cannot be read: {error}") from error
        if held in (None, CloudInit()):  # An empty one only stands in for what was lost.
            raise lack(f"{self._host} holds no user data of that instance")
        return held
