"""Dropping the ledger's oldest records, from a stream that nobody may purge.

NATS never gives a stream's right to purge back. What remains is a limit on the number of records,
and that drops the right ones only while none is appended. So a **cut** goes like this:

1. A `ledger.compacted` record is appended. No writer follows it until the cut has ended.
2. The limit is set, and lifted again.
3. The cut is ended. If its maker is slow or dead, any writer does that.

A request for the limit could arrive after that, and drop records that no archive has. NATS gives
no subject to two streams, so the limit claims a subject that is named after the record of step 1,
and a cut ends by giving that subject to another stream. The end of an earlier cut could arrive late
too, and take the subject from that stream again. No change of a stream's settings can be made
final, so there are three subjects and three streams. A process that stalls sets back only one, and
the limit needs them all.
"""

import asyncio
import contextlib
from collections.abc import Iterator

import nats.js.errors
from nats.js import api

from moorage.bus.backoff import pauses
from moorage.bus.connection import Bus
from moorage.domain.errors import Busy
from moorage.ledger.jetstream import jetstream
from moorage.ledger.names import cut_subjects

ENDED_BY_OTHERS_AFTER_S = 3.0

_MOST_ENDED = 64
_SUBJECT_IS_TAKEN = 10065
_WITHIN_S = 30


async def drop(bus: Bus, seq: int, id: str, first: int) -> None:
    """Drop the records before `first`. The ledger's head, (`seq`, `id`), has begun a cut."""
    subjects = bus.subjects
    async with jetstream(bus, "the ledger", _WITHIN_S) as js:
        info = await js.stream_info(subjects.stream)
        if info.state.last_seq != seq:
            raise Busy("other writers went on before the records could be dropped")
        with _unless_taken():
            await js.update_stream(
                info.config,
                subjects=[subjects.ledger, *cut_subjects(bus, id).values()],
                max_msgs=seq - first + 1,
                # A replica that lifts the limit late must not refuse the records that follow.
                discard=api.DiscardPolicy.OLD,
            )


async def end(bus: Bus, id: str) -> None:
    """Once this returns, the ledger does not have the cut's limit, and can never get it."""
    subjects = bus.subjects
    async with jetstream(bus, "the ledger", _WITHIN_S) as js:
        ledger = (await js.stream_info(subjects.stream)).config
        if is_cutting(ledger):
            await js.update_stream(
                ledger, subjects=[subjects.ledger], max_msgs=-1, discard=api.DiscardPolicy.NEW
            )
        for stream, subject in cut_subjects(bus, id).items():
            with _unless_taken(), contextlib.suppress(nats.js.errors.NotFoundError):
                other = (await js.stream_info(stream)).config
                ended = _cut_subjects_of(other)
                if subject not in ended:
                    own = [each for each in other.subjects or () if each not in ended]
                    await js.update_stream(other, subjects=[*own, *ended[-_MOST_ENDED:], subject])


async def wait_for_end(bus: Bus, id: str) -> None:
    clock, backoff = asyncio.get_running_loop().time, pauses(0.005, 0.1)
    give_up = clock() + ENDED_BY_OTHERS_AFTER_S
    *_, (stream, subject) = cut_subjects(bus, id).items()
    while clock() < give_up:
        async with jetstream(bus, "the ledger") as js:
            with contextlib.suppress(nats.js.errors.NotFoundError):
                if subject in ((await js.stream_info(stream)).config.subjects or ()):
                    return
        await asyncio.sleep(next(backoff))
    await end(bus, id)


def is_cutting(ledger: api.StreamConfig) -> bool:
    return bool(_cut_subjects_of(ledger))


def _cut_subjects_of(stream: api.StreamConfig) -> list[str]:
    return [each for each in stream.subjects or () if each.split(".")[2:3] == ["cut"]]


@contextlib.contextmanager
def _unless_taken() -> Iterator[None]:
    try:
        yield
    except nats.js.errors.APIError as error:
        if error.err_code == _SUBJECT_IS_TAKEN:
            raise Busy("a compaction and another writer got in each other's way") from error
        raise
