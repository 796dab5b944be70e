"""Between a thread that copies, and the `Pulse` that wants to hear of it on the event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from moorage.agent.errors import HostError
from moorage.agent.ports import Pulse
from moorage.agent.storage.copying import Advance

T = TypeVar("T")

UNWANTED = "it is no longer wanted"


async def pulsing(
    work: Callable[[Advance], Coroutine[Any, Any, T]], pulse: Pulse, every_s: float
) -> T:
    """If this is cancelled, the thread gives up at its next step."""
    advanced, wanted = False, True

    def advance() -> None:
        nonlocal advanced
        if not wanted:
            raise HostError(UNWANTED)
        advanced = True

    task = asyncio.create_task(work(advance))
    try:
        while not (await asyncio.wait([task], timeout=every_s))[0]:
            if advanced and wanted:
                advanced, wanted = False, pulse()
        return task.result()
    finally:
        wanted = False
        task.cancel()
