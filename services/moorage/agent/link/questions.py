"""Answering what users ask about a guest: its console's log, and the load of its vGPUs."""

from collections.abc import Callable, Iterable

from moorage.agent.errors import HostError, NotNow
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.link.loads import loads_of
from moorage.agent.ports import Hypervisor
from moorage.bus.responder import Call, Responder
from moorage.domain.errors import Unavailable
from moorage.messages.reports import DesiredClaim, FetchConsole, FetchLoads
from moorage.messages.subjects import Subjects
from moorage.messages.views import ConsoleText, GpuLoads

_CONSOLE_BYTES = 256 * 1024


class Questions:
    def __init__(
        self,
        hypervisor: Hypervisor,
        claims: Callable[[], Iterable[DesiredClaim]],
        cards: Callable[[], Discovery],
    ) -> None:
        self._hypervisor = hypervisor
        self._claims = claims
        self._cards = cards

    async def serve(self, responder: Responder, subjects: Subjects, host: str) -> None:
        await responder.answer(subjects.to_host(host, "console"), FetchConsole, self._read_console)
        await responder.answer(subjects.to_host(host, "load"), FetchLoads, self._tell_loads)

    async def _tell_loads(self, request: FetchLoads, call: Call) -> GpuLoads:
        own = (c for c in self._claims() if c.instance == request.instance and not c.ended)
        return GpuLoads(tuple(load for claim in own for load in loads_of(claim, self._cards())))

    async def _read_console(self, request: FetchConsole, call: Call) -> ConsoleText:
        # The console is a file, so following it can outlast a restart of libvirtd.
        is_claimed = any(claim.instance == request.instance for claim in self._claims())
        try:
            if not is_claimed and await self._hypervisor.domain(request.instance) is None:
                return ConsoleText(b"", 0)
            return ConsoleText(
                *await self._hypervisor.console(request.instance, request.offset, _CONSOLE_BYTES)
            )
        except (NotNow, HostError) as error:
            raise Unavailable(str(error)) from error
