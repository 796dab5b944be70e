import contextlib
import json

import pytest

from moorage import client
from moorage.client.waiting import ask
from moorage.messages.codec import encode_error
from moorage.messages.operations import CREATE_INSTANCES
from tests.harness import vm


@contextlib.asynccontextmanager
async def standing_in(cell, *answers, verb="instance.create"):
    """Take the scheduler's place, answering in turn. Gives the ids that came."""
    await cell.stop_service("scheduler")
    ids = []

    async def answer(message):
        ids.append(json.loads(message.data)["request_id"])
        await message.respond(answers[min(len(ids), len(answers)) - 1])

    async with cell.bus.subscribed(cell.bus.subjects.of(verb), answer):
        yield ids


def impatient(cell, **waits):
    return client.Client(cell.bus, client.Patience(**waits))


BUSY = encode_error(client.Busy("not now"))
UNAVAILABLE = encode_error(client.Unavailable("no ledger"))


async def test_busy_is_resubmitted_under_the_same_id(cell):
    async with standing_in(cell, BUSY, BUSY, b'{"seq": 7, "instances": []}') as ids:
        batch = await cell.client.create_instances(vm("web"), wait=False)

    assert (batch.seq, len(ids), len(set(ids))) == (7, 3, 1)


async def test_cause_of_each_busy_is_told(cell):
    told = []
    async with standing_in(cell, BUSY, BUSY, b'{"seq": 7, "instances": []}'):
        await ask(cell.bus, CREATE_INSTANCES, vm("web"), client.Patience(), told.append)

    assert told == ["not now", "not now"]


async def test_patience_with_busy_ends(cell):
    async with standing_in(cell, BUSY):
        with pytest.raises(client.Busy):
            await impatient(cell, busy_s=0.1).create_instances(vm("web"))


async def test_after_silence_the_outcome_is_unknown_whatever_comes_next(cell):
    unknown = encode_error(client.OutcomeUnknown("no word from the ledger"))
    async with standing_in(cell, unknown, BUSY) as ids:
        with pytest.raises(client.OutcomeUnknown) as error:
            await impatient(cell, reply_s=1, busy_s=0).create_instances(vm("web"))

    assert set(ids) == {error.value.detail["request_id"]}


async def test_query_outlasts_a_service_that_cannot_reach_the_ledger(cell):
    empty = b'{"seq": 7, "items": [], "next": null}'
    async with standing_in(cell, UNAVAILABLE, UNAVAILABLE, empty, verb="instance.list"):
        assert await impatient(cell, absent_s=0).instances() == []
    async with standing_in(cell, UNAVAILABLE, verb="instance.list"):
        with pytest.raises(client.Unavailable, match="no ledger"):
            await impatient(cell, reply_s=0.3).instances()


async def test_absent_service_is_named(cell):
    await cell.stop_service("scheduler")

    with pytest.raises(client.Unavailable, match="the scheduler of cell default is not serving"):
        await impatient(cell, absent_s=0).instances()


async def test_wait_for_a_host_ends_with_what_is_left(cell):
    await cell.add_host("gpu-1", inert=True)

    with pytest.raises(client.OutcomeUnknown, match="web-1 is pending, and 1 more"):
        await impatient(cell, hosts_s=1).create_instances(vm("web", count=2))
