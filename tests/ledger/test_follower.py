import asyncio
import json
import re
import shutil
from functools import partial

import nats.js.errors
import pytest
from msgspec.structs import replace

from moorage.bus.tasks import first_error
from moorage.client import Conflict, Invalid, Unavailable
from moorage.ledger.follower import Follower, WentBack
from moorage.ledger.initialising import initialise
from moorage.ledger.stream import Stream
from moorage.messages.events import CellWentBack
from moorage.messages.records import UnreadableLedger, encode_record
from tests.harness import ROLES, eventually, vm
from tests.ledger.faults import DropsRecords, Silent
from tests.replay.stories import go_back
from tests.scheduler.moving import recorded

BLESSED = {"event": "image.blessed"}


async def deaths(cell):
    tasks = [cell.expect_death(cell.services[role]) for role in ROLES]
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(error) for error in errors} == {UnreadableLedger}
    return [error.message for error in errors]


async def test_init_is_safe_to_repeat(cell):
    assert await initialise(cell.bus) == (False, None)
    assert await cell.head() == 1


async def test_ledger_cannot_be_purged(cell):
    with pytest.raises(nats.js.errors.APIError, match="not permitted"):
        await cell.bus.nats.jetstream().purge_stream(cell.bus.subjects.stream)


async def test_query_sees_every_earlier_write_though_the_subscription_fell_silent(
    cell, monkeypatch
):
    # Quick probes would hide a query that fails to catch up by itself.
    monkeypatch.setattr("moorage.ledger.follower._STALL_S", 0.1)
    await cell.stop_service("scheduler")
    streams = []
    await cell.start_service(
        "scheduler", lambda bus: streams.append(DropsRecords(bus)) or streams[0]
    )
    streams[0].dropping = True

    await cell.add_host("gpu", count=2)

    assert (await cell.client.create_instances(vm("web", host="gpu-2"), wait=False)).instances


async def test_cell_goes_on_after_nats_is_killed_and_no_guest_is_touched(quick_probes, cell):
    machine = await cell.add_host("gpu-1", gpus=["T4"], fleet={"heartbeat_s": 0.2})
    await cell.client.create_instances(vm("before", gpu="T4-4Q"))

    await cell.nats.start()
    await eventually(lambda: cell.bus.reconnects)

    await cell.client.create_instances(vm("after", gpu="T4-4Q"))
    assert [each.state for each in await cell.client.instances()] == ["running", "running"]
    assert machine.hypervisor.starts("before") == 1


async def lose_the_last_record(cell, folder, *, wiped, meanwhile=lambda: None):
    store = folder / "nats" / "jetstream"
    shutil.copytree(store, folder / "older")
    await cell.add_image()
    await cell.nats.stop()
    meanwhile()
    shutil.rmtree(store)
    if not wiped:
        shutil.copytree(folder / "older", store)
    await cell.nats.start()
    await eventually(lambda: cell.bus.reconnects)


async def test_services_pause_the_cell_when_the_store_loses_records_they_have_read(
    quick_probes, cell, tmp_path
):
    await lose_the_last_record(cell, tmp_path, wiped=False)

    assert await eventually(cell.head, holds=lambda head: head > 1) == 2
    with pytest.raises(Conflict, match="the cell is paused"):
        await cell.add_image()
    await cell.client.resume()
    await cell.add_image()
    assert len(await recorded(cell, CellWentBack)) == 1


async def test_service_keeps_trying_to_pause_a_store_that_takes_no_record(
    quick_probes, cell, tmp_path, logs, monkeypatch
):
    for role in ROLES:
        await cell.stop_service(role)
    healed = asyncio.Event()
    healed.set()
    await cell.start_service("scheduler", partial(Silent, healed=healed))
    await cell.start_service("volume-placer", partial(Silent, healed=healed))
    monkeypatch.setattr("moorage.runtime.service.DEFAULT_TIMEOUT_S", 0.1)

    await lose_the_last_record(cell, tmp_path, wiped=False, meanwhile=healed.clear)
    await eventually(lambda: any("has not confirmed" in line.get("cause", "") for line in logs))
    healed.set()

    await eventually(lambda: recorded(cell, CellWentBack))


async def test_reading_beyond_the_head_may_be_tried_again(cell):
    """A service does that until it notices that the store has gone back."""
    with pytest.raises(Unavailable, match="ends before record 2"):
        await Stream(cell.bus).read(2)


async def test_services_wait_when_the_store_is_wiped(quick_probes, cell, tmp_path, logs):
    await lose_the_last_record(cell, tmp_path, wiped=True)

    await eventually(
        lambda: [line for line in logs if line["event"] == "waiting for the ledger"],
        holds=lambda lines: len(lines) >= len(ROLES),
    )
    assert await cell.bus.nats.jetstream().streams_info() == []


async def test_follower_that_is_sent_a_record_of_another_history_knows_what_it_lost(cell):
    """Its connection never broke, and the stream is as long as it was."""
    first = await cell.stored()
    await cell.add_image("lost")
    follower = Follower(Stream(cell.bus))
    for record, stored in zip(await cell.records(), await cell.stored(), strict=True):
        follower.take(record, stored)
    await go_back(cell, first)
    await cell.add_image("other")
    await cell.add_image("next")

    with pytest.raises(WentBack):
        async with first_error():
            await follower.run()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda record: b"junk", "message 3 of the ledger is not a record"),
        (lambda record: encode_record(replace(record, previous="0")), "does not follow"),
        (lambda record: encode_record(replace(record, format=99)), "format 99.*upgrade it"),
        (lambda record: encode_record(record).replace(b"tiny", b"huge"), "edited or damaged"),
        (
            lambda record: encode_record(replace(record, decisions=[{"events": [BLESSED]}])),
            "image.blessed.*upgrade it",
        ),
    ],
)
async def test_reader_stops_at_a_record_that_it_cannot_trust(cell, spoil, words):
    await cell.add_image()
    last = (await cell.records())[-1]

    await Stream(cell.bus).append(spoil(replace(last, id="", seq=3, previous=last.id)), after=2)

    assert all(re.search(words, message) for message in await deaths(cell))


async def test_record_explains_itself(cell):
    await cell.add_host("gpu-1", gpus=["T4"], inert=True)

    batch = await cell.client.create_instances(vm("web", gpu="t4-4q", request_id="a1"), wait=False)

    *_, before, record = map(json.loads, await cell.stored())
    (decision,) = record["decisions"]
    assert (record["format"], record["seq"], record["previous"]) == (2, batch.seq, before["id"])
    assert record.keys() >= {"id", "time", "code"}
    assert (decision["request_id"], decision["actor"]) == ("a1", "anonymous")
    assert decision["asked"]["command"]["gpus"] == [{"profile": "t4-4q", "count": 1}]
    assert decision["basis"].keys() >= {"saw", "seed", "policy"}


async def test_server_that_takes_only_small_messages_is_refused(cell, monkeypatch):
    monkeypatch.setattr(cell.bus.nats, "_max_payload", 65536)

    with pytest.raises(Invalid, match="set max_payload"):
        await initialise(cell.bus)
