"""Turns at a host's cards, such that a call which hangs in the driver holds up only its own card.

A read or a write of sysfs can be neither cancelled nor timed out: it keeps its thread until the
driver answers. So its card gets no other call until then, and only the wait for it is bounded.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from moorage.agent.gpus.kind import CardNotReady
from moorage.agent.ports import Offload
from moorage.domain.ids import CardId

T = TypeVar("T")

_PROMPT_S = 0.5


@dataclass
class DriverCall(Generic[T]):
    card: CardId
    outcome: asyncio.Future[T]
    deadline: float
    is_overdue: bool = False


class CardTurns:
    """While the driver answers promptly, a host's operations go one at a time. One that has to wait
    keeps only its card's turn, and gives the host's to the next."""

    def __init__(self, offload: Offload, limit_s: float, recovered: Callable[[], None]) -> None:
        """`recovered` is called when a call that was overdue returns."""
        self.problem = (
            f"a call to its driver has had no result for {limit_s:g} s; read the kernel's log"
        )
        """That of a card whose call is overdue."""
        self._offload = offload
        self._limit_s = limit_s
        self._recovered = recovered
        self._host = asyncio.Lock()
        self._holder: asyncio.Task[Any] | None = None
        self._turn_ends: dict[CardId, asyncio.Event] = {}
        self._last_calls: dict[CardId, DriverCall[Any]] = {}

    @contextlib.asynccontextmanager
    async def of_host(self) -> AsyncIterator[None]:
        await self._host.acquire()
        self._holder = asyncio.current_task()
        try:
            yield
        finally:
            self._give_way()

    @contextlib.asynccontextmanager
    async def of_card(self, card: CardId) -> AsyncIterator[None]:
        """It begins once the card's last call has returned, or raises `CardNotReady`."""
        while earlier := self._turn_ends.get(card):
            self._give_way()
            await earlier.wait()
        self._turn_ends[card] = asyncio.Event()
        try:
            if last := self._last_calls.get(card):
                await self._wait(last, prompt_s=0)
            yield
        finally:
            self._turn_ends.pop(card).set()

    async def call(self, card: CardId, call: Callable[[], T]) -> T:
        return await self.result(self.submit(card, call))

    def submit(self, card: CardId, call: Callable[[], T]) -> DriverCall[T]:
        """The caller has the card's turn, which it need not keep for the result."""
        submitted = DriverCall(card, self._offload(call), _now() + self._limit_s)
        self._last_calls[card] = submitted
        return submitted

    async def result(self, call: DriverCall[T]) -> T:
        """Raises `CardNotReady` once the call is overdue. It may still take effect."""
        await self._wait(call, prompt_s=min(_PROMPT_S, self._limit_s))
        return call.outcome.result()

    async def _wait(self, call: DriverCall[Any], prompt_s: float) -> None:
        if not (call.outcome.done() or call.is_overdue):
            await asyncio.wait([call.outcome], timeout=prompt_s)
        if not (call.outcome.done() or call.is_overdue):
            self._give_way()
            await asyncio.wait([call.outcome], timeout=call.deadline - _now())
        if not call.outcome.done():
            if not call.is_overdue:
                call.is_overdue = True
                call.outcome.add_done_callback(self._returned_late)
            raise CardNotReady(f"waiting for card {call.card}: {self.problem}")

    def _returned_late(self, outcome: asyncio.Future[Any]) -> None:
        outcome.exception()  # Nobody else collects it. The next look shows what the call did.
        self._recovered()

    def _give_way(self) -> None:
        if self._holder is asyncio.current_task():
            self._holder = None
            self._host.release()


def _now() -> float:
    return asyncio.get_running_loop().time()
