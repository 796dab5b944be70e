"""Runs blocking calls in threads, so that one that never returns holds up only its own kind.

A pool would let a few stuck calls take every worker, and its threads keep a process from exiting.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from moorage.agent.errors import NotNow
from moorage.agent.storage import threads

T = TypeVar("T")


class Lanes:
    """One call at a time in each named lane.

    A call keeps its lane until it returns, even when its caller was cancelled or gave up. So the
    next one never overtakes it, and asking again and again adds no threads.
    """

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Future[Any]] = {}

    async def ask(self, lane: str, call: Callable[[], T], *, limit_s: float) -> T:
        """For a call that does no harm if it lands late, or twice."""
        try:
            async with asyncio.timeout(limit_s):
                outcome = await self._start(lane, call)
                await asyncio.wait([outcome])
        except TimeoutError:
            raise NotNow(f"{lane}: no answer in {limit_s:g} s; it may still finish") from None
        return outcome.result()

    async def change(self, lane: str, call: Callable[[], T], *, turn_s: float) -> T:
        """Only the wait for its turn is bounded. Once made, it is pending until it returns."""
        try:
            async with asyncio.timeout(turn_s):
                outcome = await self._start(lane, call)
        except TimeoutError:
            raise NotNow(f"{lane}: an earlier call has not returned") from None
        await asyncio.wait([outcome])
        return outcome.result()

    def is_taken(self, lane: str) -> bool:
        return lane in self._running

    async def _start(self, lane: str, call: Callable[[], T]) -> asyncio.Future[T]:
        while earlier := self._running.get(lane):
            await asyncio.wait([earlier])
        outcome = self._running[lane] = threads.run(call)
        outcome.add_done_callback(lambda _: self._release(lane))
        return outcome

    def _release(self, lane: str) -> None:
        # If its caller has gone, nobody else collects the failure, and asyncio would log it.
        with contextlib.suppress(asyncio.CancelledError):
            self._running.pop(lane).exception()
