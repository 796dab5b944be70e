"""Whatever a service is sent, it answers, changes nothing, and keeps serving."""

import asyncio
import contextlib
import json

import pytest

from moorage.bus import responder
from moorage.domain.errors import Busy, Unavailable
from moorage.messages import subjects
from moorage.messages.operations import OPERATIONS
from moorage.messages.queries import Show
from tests.harness import eventually, vm

WEB = {"name": "web", "vcpus": 1, "memory_mib": 512}
JUNK = [
    b"",
    b"\xff\xfe\x00",
    b"[]",
    b"null",
    b'{"name": "\xff"}',
    b'{"name": "\\ud800"}',
    b'{"request_id": 1' + b"0" * 5000 + b"}",
    b'{"labels": ' + b"[" * 100_000,
    b'{"surprise": 1}',
    b" " * (769 * 1024) + b"{}",
]


async def test_junk_is_invalid_on_every_subject(cell):
    await cell.add_host("gpu-1")
    head = await cell.head()

    for verb in [*OPERATIONS, "from-host.gpu-1.report", "from-host.gpu-1.cloud-init"]:
        for junk in JUNK:
            error = (await cell.send(verb, junk))["error"]
            assert (error["code"], error["retryable"]) == ("invalid", False), (verb, junk[:30])
    for junk in JUNK:
        await cell.bus.publish(cell.bus.subjects.from_host("gpu-1", "beat"), junk)
        await cell.bus.publish(cell.bus.subjects.turns, junk)

    assert await cell.head() == head
    assert (await cell.client.create_instances(vm("web"))).instances[0].state == "running"


async def test_bad_field_is_named_with_its_cure(cell):
    cases = [
        ({"memory": 1}, "unknown field 'memory'; did you mean memory_mib?"),
        ({"gpus": [{"profil": "x"}]}, "unknown field 'profil' in gpus[0]; did you mean profile?"),
        ({"gpus": [{}]}, "the field profile is missing in gpus[0]; add it"),
        ({"vcpus": "2"}, "vcpus must be a whole number, not text"),
        ({"vcpus": 0}, "vcpus must be 1 or more, not 0"),
        ({"memory_mib": -1}, "memory_mib must be 1 or more, not -1"),
        ({"gpu_policy": "same"}, "gpu_policy must be one of any, distinct-cards, same-card"),
        ({"name": "web.prod"}, "as in web-prod"),
        ({"name": "*"}, "name '*' is not a DNS label"),
        ({"name": "web\n"}, "name 'web\\n' is not a DNS label"),
        ({"name": "w" * 62, "count": 2}, "with its number, the name"),
        ({"count": 10**12}, "past the limit of 1,000"),
        ({"count": 2, "min_count": 3}, "min_count must be from 1 to the count of 2"),
        ({"gpus": [{"profile": "T4-1Q", "count": 17}]}, "past the limit of 16"),
        ({"disks_mib": [9 * 10**4299] * 16}, "past the limit of 40 digits"),
        ({"disks_mib": [1] * 17}, "past the limit of 16"),
        ({"networks": ["a"] * 5}, "past the limit of 4"),
        ({"constraints": [{"attribute": "meta.a", "value": "b"}] * 65}, "past the limit of 64"),
        ({"user_data": "x" * 65537}, "past the limit of 65,536"),
        ({"ssh_keys": ["-----BEGIN OPENSSH PRIVATE KEY-----"]}, "use the .pub file"),
        ({"labels": {"a b": "c"}}, "the key 'a b'"),
        ({"spread_by": "meta.rack"}, "name one with anti_affinity"),
        ({"request_id": "a b"}, "with no spaces"),
    ]
    for fields, words in cases:
        error = (await cell.send("instance.create", WEB | fields))["error"]
        assert error["code"] == "invalid"
        assert words in error["message"]


@pytest.mark.parametrize("reply_to", ["moorage.default.ledger", ""])
async def test_reply_goes_only_to_an_inbox(cell, reply_to):
    await cell.bus.nats.publish("moorage.default.v1.host.list", b"{}", reply=reply_to)

    await cell.client.hosts()

    assert await cell.head() == 1


async def test_subject_that_is_not_utf8_deafens_no_one(cell):
    reader, writer = await asyncio.open_connection("127.0.0.1", cell.nats.port)
    writer.write(b"PUB moorage.default.v1.host.list _INBOX.\xff 2\r\n{}\r\nPING\r\n")
    await reader.readuntil(b"PONG")
    writer.close()

    reply = await cell.bus.nats.request("moorage.default.v1.host.list", b"{}", timeout=8)

    assert b'"items":[]' in reply.data


async def test_nothing_is_begun_for_a_caller_who_has_left(cell):
    await cell.add_host("gpu-1")

    reply = await cell.bus.nats.request(
        "moorage.default.v1.instance.create",
        json.dumps(WEB).encode(),
        timeout=30,
        headers={subjects.TIMEOUT_HEADER: "0"},
    )

    assert json.loads(reply.data)["error"]["code"] == "busy"
    assert await cell.client.instances() == []


@contextlib.asynccontextmanager
async def holding(cell, *names):
    """A responder that holds a request for each name, and answers them when the body ends."""
    bus, held, release = await cell.connect(), [], asyncio.Event()

    async def hold(query, call):
        held.append(query)
        await release.wait()
        return query.name

    async with responder.responding(bus) as serving:
        await serving.answer("held", Show, hold)
        await bus.flush()
        asking = asyncio.gather(*(ask(cell, name) for name in names))
        await eventually(lambda: len(held) == len(names))
        try:
            yield bus, serving
        finally:
            release.set()
        assert await asking == list(names)


async def ask(cell, name):
    return await cell.bus.request("held", Show(name=name), str, 30)


async def test_past_the_stated_queue_the_answer_is_busy_at_once(cell):
    async with holding(cell, *(f"n{number}" for number in range(4096))):
        with pytest.raises(Busy, match="4096 requests are in progress"):
            await ask(cell, "more")


async def test_finishing_takes_no_request_but_hears_and_answers_what_it_has(cell):
    heard = asyncio.Queue()
    async with holding(cell, "early") as (bus, serving):
        await serving.hear("beat", heard.put)
        finishing = asyncio.create_task(serving.finish())
        await asyncio.sleep(0)
        await bus.flush()

        with pytest.raises(Unavailable, match="nothing answers"):
            await ask(cell, "late")
        await cell.bus.publish("beat")
        await heard.get()
        assert not finishing.done()
    await finishing
