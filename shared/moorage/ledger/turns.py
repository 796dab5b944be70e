"""A courtesy between writers, so that they do not decide side by side what only one can record.

A writer that has lost a race asks for a turn before each attempt, for as long as others do too.
The one that has waited longest goes first, so quick decisions cannot starve a slow one. Safety
never depends on this: an ask may be lost or ignored, and each lapses by itself.
"""

import asyncio
import contextlib
import uuid

import msgspec
from nats.aio.msg import Msg

from moorage.ledger.follower import Follower

_SHORTEST_TURN_S = 0.05
_LONGEST_PAUSE_S = 1.0
_COURTEOUS_FOR_S = 0.1


class _Ask(msgspec.Struct, frozen=True, order=True):
    seq: int
    """Its writer's last record when it began to wait. When it is done, the one that it sent."""
    writer: str
    pause_ms: int
    """Zero when it is done."""


class Turns:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._bus = follower.stream.bus
        self._name = uuid.uuid4().hex
        self._own: _Ask | None = None
        self._has_lost = False
        self._others: dict[str, tuple[_Ask, float]] = {}
        self._courteous_until = 0.0
        self._heard = asyncio.Event()
        follower.listen(lambda record: self._heard.set())

    def listening(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._bus.subscribed(self._bus.subjects.turns, self._hear)

    async def wait(self) -> None:
        """Let those who asked earlier go first, for a bounded time."""
        clock = asyncio.get_running_loop().time
        if self._is_waited_for():
            self._courteous_until = clock() + _COURTEOUS_FOR_S
        if self._own is None and clock() < self._courteous_until:
            await self._ask(_SHORTEST_TURN_S)
        give_up = clock() + _LONGEST_PAUSE_S
        while (until := min(self._last_ahead(), give_up)) > clock():
            self._heard.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._heard.wait()

    async def lost(self, attempt_s: float) -> None:
        self._has_lost = True
        self._courteous_until = asyncio.get_running_loop().time() + _COURTEOUS_FOR_S
        await self._ask(min(_SHORTEST_TURN_S + 3 * attempt_s, _LONGEST_PAUSE_S))

    async def sending(self, seq: int) -> None:
        """Pass the turn on early, unless it has lost before: it would then lose its place too."""
        if not self._has_lost:
            await self.done(seq)

    async def done(self, seq: int) -> None:
        """The next writer may go once it has that record, which need not be stored yet."""
        self._has_lost = False
        if self._own:
            self._own = None
            await self._say(_Ask(seq, self._name, 0))

    def _is_waited_for(self) -> bool:
        now = asyncio.get_running_loop().time()
        self._others = {writer: each for writer, each in self._others.items() if each[1] > now}
        return any(ask.pause_ms for ask, _ in self._others.values())

    def _last_ahead(self) -> float:
        """When the asks lapse that come before its own. One that is done holds it up until its
        record has arrived."""
        own, seq = self._own, self._follower.cell.seq
        ahead = (
            until
            for ask, until in self._others.values()
            if ((own is None or ask < own) if ask.pause_ms else ask.seq > seq)
        )
        return max(ahead, default=0)

    async def _ask(self, pause_s: float) -> None:
        seq = self._own.seq if self._own else self._follower.cell.seq
        self._own = _Ask(seq, self._name, int(1000 * pause_s))
        await self._say(self._own)

    async def _say(self, ask: _Ask) -> None:
        await self._bus.publish(self._bus.subjects.turns, msgspec.json.encode(ask))

    async def _hear(self, message: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            ask = msgspec.json.decode(message.data, type=_Ask)
            if ask.writer != self._name:
                pause_s = min(ask.pause_ms, 1000 * _LONGEST_PAUSE_S) / 1000 or _SHORTEST_TURN_S
                self._others[ask.writer] = ask, asyncio.get_running_loop().time() + pause_s
                self._heard.set()
