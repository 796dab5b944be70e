"""Streams that go wrong in the ways that a real one can, in front of a real one."""

import asyncio
import contextlib

from moorage.ledger.stream import Stream
from tests.harness import eventually


class Interrupted(Stream):
    """Lets something else happen between a decision and its first append, or each of the first."""

    def __init__(self, bus, meanwhile, times=1):
        super().__init__(bus)
        self._meanwhile = [meanwhile] * times

    async def append(self, data, after):
        if self._meanwhile:
            await self._meanwhile.pop()()
        return await super().append(data, after)


class LosesFirstAnswer(Stream):
    """The first append times out: after it has landed, or with `landing` off, before."""

    def __init__(self, bus, *, landing, meanwhile=None):
        super().__init__(bus)
        self._landing, self._meanwhile, self._lost = landing, meanwhile, False

    async def append(self, data, after):
        if self._lost:
            return await super().append(data, after)
        self._lost = True
        if self._landing:
            await super().append(data, after)
        if self._meanwhile:
            await self._meanwhile()
        return "unknown"


class Silent(Stream):
    """No append is answered, or lands, until `healed` is set."""

    def __init__(self, bus, healed):
        super().__init__(bus)
        self._healed = healed

    async def append(self, data, after):
        return await super().append(data, after) if self._healed.is_set() else "unknown"


class Leaderless(Stream):
    """No append reaches a leader until `elected` is set."""

    def __init__(self, bus, elected, missed):
        super().__init__(bus)
        self._elected, self._missed = elected, missed

    async def append(self, data, after):
        if self._elected.is_set():
            return await super().append(data, after)
        self._missed.append(data)
        return "unsent"


class DropsRecords(Stream):
    """Each subscription delivers only its first record, and then falls silent."""

    @contextlib.asynccontextmanager
    async def delivering(self, first, receive):
        async def only_first(seq, data):
            if seq == first or not self.dropping:
                await receive(seq, data)

        async with super().delivering(first, only_first):
            yield

    dropping = False


class Slow(Stream):
    """Far from NATS, so that it loses every race that it does not get a turn for."""

    async def append(self, data, after):
        await asyncio.sleep(0.05)
        return await super().append(data, after)


class DeliversFirst(Stream):
    """A record reaches its writer's subscription before the append is answered."""

    def __init__(self, bus):
        super().__init__(bus)
        self._delivered = set()

    async def append(self, data, after):
        outcome = await super().append(data, after)
        await eventually(lambda: after + 1 in self._delivered)
        return outcome

    def delivering(self, first, receive):
        async def note(seq, data):
            self._delivered.add(seq)
            await receive(seq, data)

        return super().delivering(first, note)
