"""Telling systemd that a process is ready, alive or stopping, as sd_notify(3) describes."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator

import structlog

from moorage.runtime.vitals import Vitals

LONGEST_START_S = 10.0

_STARTING_LOOK_S = 0.05
_LOOK_S = 1.0

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def notifying(vitals: Vitals) -> AsyncIterator[None]:
    """Does nothing unless systemd has asked for it."""
    # Taken out of the environment, so that plugins and fence agents cannot speak for the process.
    path, watchdog_us, pid = (
        os.environ.pop(name, "") for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
    )
    if not path:
        yield
        return
    is_watched = watchdog_us.isdecimal() and pid in ("", str(os.getpid()))
    notifier = _Notifier(path, int(watchdog_us) / 1e6 if is_watched else 0, vitals)
    task = asyncio.create_task(notifier.run())
    try:
        yield
    finally:
        task.cancel()
        vitals.stopping.set()
        notifier.tell()


class _Notifier:
    def __init__(self, path: str, watchdog_s: float, vitals: Vitals) -> None:
        self._address = f"\0{path[1:]}" if path.startswith("@") else path
        self._watchdog_s = watchdog_s
        self._vitals = vitals
        self._clock = asyncio.get_running_loop().time
        self._ready_by = self._clock() + LONGEST_START_S
        self._told: dict[str, str] = {}
        self._is_failing = False

    async def run(self) -> None:
        while True:
            self.tell()
            pause_s = _LOOK_S if "READY" in self._told else _STARTING_LOOK_S
            pause_s = min(pause_s, self._watchdog_s / 3 or pause_s)
            if self._vitals.stopping.is_set():
                await asyncio.sleep(pause_s)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await self._vitals.stopping.wait()

    def tell(self) -> None:
        """A restart cures a stuck loop, but not NATS or libvirt. So while they are down the
        watchdog is still fed, the start still ends, and the status says what is awaited."""
        obstacle = self._vitals.obstacle
        state = {"STATUS": " ".join(obstacle.split())[:500] or "ready"}
        if self._vitals.stopping.is_set():
            state["STOPPING"] = "1"
        elif not obstacle or self._clock() >= self._ready_by:
            state["READY"] = "1"
        news = [f"{key}={value}" for key, value in state.items() if self._told.get(key) != value]
        if self._watchdog_s:
            news.append("WATCHDOG=1")
        if news and self._send("\n".join(news)):
            self._told |= state

    def _send(self, text: str) -> bool:
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(text.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot notify systemd", cause=str(error))
            self._is_failing = True
        else:
            self._is_failing = False
        return not self._is_failing
