"""The cell's time. It is NATS's, and never goes back within a ledger.

No process reads its own wall clock for it. Each asks NATS now and then, and counts on from the
answer in monotonic time, so telling the time costs no round trip.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from nats.js import api

from moorage.bus.connection import Bus
from moorage.domain.errors import Unavailable
from moorage.ledger.follower import Follower
from moorage.ledger.jetstream import jetstream
from moorage.messages.records import Record, decode_record

READ_EVERY_S = 30

PACE_WHILE_AHEAD = 0.5
"""If NATS's clock falls behind the ledger, time goes on at this pace until NATS has caught up.
Standing still would keep deadlines from passing, and at full pace NATS would never catch up."""

_BRIEF_CONSUMER = api.ConsumerConfig(
    deliver_policy=api.DeliverPolicy.NEW,
    ack_policy=api.AckPolicy.NONE,
    inactive_threshold=1,
    mem_storage=True,
    num_replicas=1,
)


async def nats_time(bus: Bus) -> datetime:
    """NATS 2.9 tells the time only by dating what it makes. It ends this consumer by itself."""
    async with jetstream(bus, "the time") as js:
        return (await js.add_consumer(bus.subjects.stream, _BRIEF_CONSUMER)).created


class _Reading(NamedTuple):
    time: datetime
    taken_at: float
    """On the event loop's clock."""

    @classmethod
    def of(cls, time: datetime) -> "_Reading":
        return cls(time, asyncio.get_running_loop().time())

    def now(self, pace: float = 1) -> datetime:
        elapsed_s = asyncio.get_running_loop().time() - self.taken_at
        return self.time + timedelta(seconds=pace * elapsed_s)


class Clock:
    """It tells the time once it is `set`."""

    def __init__(self, follower: Follower, ask: Callable[[], Awaitable[datetime]]) -> None:
        self._follower = follower
        self._ask = ask
        self._nats = self._ledger = _Reading.of(datetime.min.replace(tzinfo=UTC))
        follower.listen(self._notice)

    async def set(self) -> None:
        """No record before the head counts: one of format 1, or of the ledger that this one was
        restored from, may have any time."""
        seq = self._follower.cell.seq
        self._notice(decode_record(await self._follower.stream.read(seq), seq))
        await self.read_nats()

    def now(self) -> datetime:
        return max(self._nats.now(), self._ledger.now(PACE_WHILE_AHEAD))

    async def read_nats(self) -> datetime:
        self._nats = _Reading.of(await self._ask())
        return self._nats.time

    async def run(self) -> None:
        while True:
            await asyncio.sleep(READ_EVERY_S)
            with contextlib.suppress(Unavailable):
                await self.read_nats()

    def _notice(self, record: Record) -> None:
        # Counting anew from every record would lose the time that each took to arrive.
        if record.time > self._ledger.now(PACE_WHILE_AHEAD):
            self._ledger = _Reading.of(record.time)
