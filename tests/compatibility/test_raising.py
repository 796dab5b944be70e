"""`init` raises a ledger of an earlier format, and services wait for that."""

import asyncio

from moorage.bus.connection import connect
from moorage.client import Client
from moorage.control.roles import serve_roles
from moorage.ledger.initialising import initialise
from moorage.ledger.stream import Stream
from moorage.messages.events import FormatRaised
from moorage.messages.records import decode_record
from moorage.replay.verify import verify
from moorage.runtime.vitals import Vitals
from tests.compatibility.formats import records_of_format_1
from tests.harness import PATIENCE, ROLES, end, eventually, store


async def test_services_wait_for_the_raise_and_then_serve_the_old_cell(cell):
    old = records_of_format_1()
    async with connect(cell.nats.url, "old", name="test", patient=False) as bus:
        await store(bus, old)
        ready, vitals = asyncio.Event(), Vitals()
        vitals.bus = bus
        serving = asyncio.create_task(serve_roles(bus, ROLES, ready.set, vitals=vitals))
        await eventually(lambda: "has format 1" in vitals.obstacle)
        assert "run `moorage init`" in vitals.obstacle
        assert (ready.is_set(), await Stream(bus).head()) == (False, len(old))

        assert await initialise(bus) == (False, 1)

        await eventually(ready.is_set)
        client = Client(bus, PATIENCE)
        assert await client.instances()
        assert await initialise(bus) == (False, None)
        assert (await verify(client.history)).seq == len(old) + 1
        raised = decode_record(await Stream(bus).read(len(old) + 1), len(old) + 1)
        assert (raised.format, raised.decisions[0].events) == (2, (FormatRaised(2),))
        await end(serving)


async def test_raise_follows_a_record_that_an_older_service_got_in_first(cell, monkeypatch):
    *old, late = records_of_format_1()[:6]

    async def append(stream, data, after, real=Stream.append):
        if after == len(old):
            await real(stream, late, after)
        return await real(stream, data, after)

    async with connect(cell.nats.url, "old", name="test", patient=False) as bus:
        await store(bus, old)
        monkeypatch.setattr(Stream, "append", append)

        assert await initialise(bus) == (False, 1)

        raised = decode_record(await Stream(bus).read(7), 7)
        assert raised.previous == decode_record(late, 6).id
