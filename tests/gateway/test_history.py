"""Events, and the cell at any point of its ledger."""

import asyncio
import contextlib
import json
import random

from moorage.gateway import past, scout
from moorage.gateway.api import handlers
from moorage.messages.codec import encode
from moorage.replay import archiving
from moorage.replay.source import locate
from moorage.replay.states import Replay
from tests.gateway.serving import messages, refusal, reply, serving
from tests.harness import eventually, running_cell, vm
from tests.replay.test_checkpoints import checkpoint_every, newest_at


async def settled(cell, *names):
    for name in names:
        await cell.client.create_instances(vm(name, gpu="T4-4Q", disks_mib=(1024,)))


async def test_events_resume_where_they_stopped_and_go_on_live(cell, http):
    await settled(cell, "old")
    whole = [each async for each in messages(await http.get("/v1/events?follow=false"))]
    assert [int(id) for _, id, _ in whole] == list(range(1, await cell.head() + 1))

    async with http.stream("GET", "/v1/events", headers={"Last-Event-ID": "3"}) as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        told = messages(stream)
        assert [await anext(told) for _ in whole[3:]] == whole[3:]
        await settled(cell, "new")
        (created,) = (await anext(told))[2]["events"]
        assert (created["kind"], created["instances"]) == ("instances.created", ["new"])

        filtered = await http.get("/v1/events?follow=false&instance=new&kind=claim")
        assert {
            (event["kind"], *event["instances"])
            async for _, _, happened in messages(filtered)
            for event in happened["events"]
        } == {("claim.observed", "new")}
        refusal(await http.get("/v1/events?kind=clam"), 400, "invalid")
        refusal(await http.get("/v1/events", headers={"Last-Event-ID": "x"}), 400, "invalid")
        refusal(await http.get("/v1/events", headers={"Last-Event-ID": "999"}), 404, "not_found")

        await http.stop()
        assert [each async for each in told][-1][2]["error"]["code"] == "unavailable"


async def test_streams_are_limited_and_one_that_is_closed_makes_room(http, monkeypatch):
    monkeypatch.setattr(handlers, "MAX_STREAMS", 1)

    async def is_served():
        return (await http.get("/v1/events?follow=false")).status_code == 200

    async with http.stream("GET", "/v1/events"):
        refusal(await http.get("/v1/events"), 503, "busy")
    await eventually(is_served)


async def test_a_burst_past_the_limit_is_refused_before_any_state_is_copied(http, monkeypatch):
    monkeypatch.setattr(handlers, "MAX_STREAMS", 2)
    copies, may_copy, cell_at = [], asyncio.Event(), past.Past.cell_at

    async def held_up(self, point):
        copies.append(point)
        await may_copy.wait()
        return await cell_at(self, point)

    monkeypatch.setattr(past.Past, "cell_at", held_up)
    burst = [asyncio.create_task(http.get("/v1/events?since=0s&follow=false")) for _ in range(20)]
    try:
        await eventually(lambda: sum(each.done() for each in burst), holds=lambda done: done == 18)
    finally:
        may_copy.set()

    statuses = sorted(each.status_code for each in await asyncio.gather(*burst))
    assert (statuses, len(copies)) == ([200] * 2 + [503] * 18, 2)


async def test_a_stream_that_cannot_begin_keeps_no_place(http, monkeypatch):
    monkeypatch.setattr(handlers, "MAX_STREAMS", 1)

    for _ in range(3):
        refusal(await http.get("/v1/events?since=999"), 404, "not_found")


async def test_any_point_is_what_a_replay_from_the_start_gives(cell, http, monkeypatch):
    monkeypatch.setattr(scout, "_CLOSEST_CHECKPOINTS", 2)
    monkeypatch.setattr(scout, "_CHECKPOINTS", 6)
    for names in ("ab", "cde"):
        await settled(cell, *names)
        await cell.client.delete_instances(names[0])
        reply(await http.get("/v1/state"))
    replay, records = Replay(cell.client.history), await cell.records()
    points = [0, *(point for record in records for point in (record.seq, record.time))]
    expected = {
        point: json.loads(encode(await replay.seek(await locate(cell.client.history, point))))
        for point in points
    }

    for point in random.Random(0).sample(points, len(points)):
        state = reply(await http.get("/v1/state", params={"at": str(point)}))
        picture = reply(await http.get("/dashboard/picture", params={"at": str(point)}))

        assert state == expected[point]
        assert [[card["vgpus"] for card in host["cards"]] for host in picture["hosts"]] == [
            [[[*vgpu.values(), None] for vgpu in card["vgpus"]] for card in host["cards"]]
            for host in state["hosts"]
        ]
    last_second = f"{records[-1].time:%Y-%m-%dT%H:%M:%SZ}"
    assert reply(await http.get("/v1/state", params={"at": last_second}))["seq"] == len(records)
    for offset in ("+00:00", "+0000", ".999999+00"):
        typed = last_second.replace("Z", offset)
        assert reply(await http.get(f"/v1/state?at={typed}"))["seq"] == len(records)
        assert (await http.get(f"/v1/events?follow=false&since={typed}")).status_code == 200
    refusal(await http.get("/v1/state?at=999"), 404, "not_found")
    refusal(await http.get("/v1/state?at=noon"), 400, "invalid")

    await cell.client.resize_volume("d-disk1", 2048)
    await settled(cell, "f")
    story = reply(await http.get("/dashboard/story?name=d"))
    whole = reply(await http.get("/v1/explain?subject=d"))
    assert [line["text"] for line in story["timeline"]] == [e["text"] for e in whole["timeline"]]
    assert story["placements"] == whole["placements"] != []


async def test_the_picture_tells_free_from_stranded_and_unavailable(cell, http):
    await cell.add_host("gpu-2", gpus=["T4", "T4"])
    await cell.client.create_instances(vm("greedy", gpu="T4-4Q", vcpus=64, host="gpu-1"))
    await cell.client.cordon_host("gpu-2")
    await cell.add_host("gpu-3", gpus=["T4"])

    picture = reply(await http.get("/dashboard/picture"))

    assert picture["usage"] == {"cards": 5, "allocated": 0.25, "stranded": 1.75, "unavailable": 2}
    assert [[card.get("stranded") for card in host["cards"]] for host in picture["hosts"]] == [
        ["cpu", "cpu"],
        [None, None],
        [None],
    ]
    assert picture["fits"]["T4"]["T4-4Q"] == 3 + 4 + 4
    assert reply(await http.get("/dashboard/timeline"))["samples"][-1]["usage"] == picture["usage"]


async def test_it_forgets_a_ledger_that_another_has_replaced(cell, tmp_path):
    await cell.add_host("first")
    bus = await cell.connect()

    async def hosts():
        return [each["name"] for each in reply(await http.get("/v1/state"))["hosts"]]

    async with serving(bus) as http, contextlib.AsyncExitStack() as exits:
        assert await hosts() == ["first"]
        other = await exits.enter_async_context(running_cell(tmp_path / "other"))
        await other.add_host("longer", count=2)
        exits.callback(setattr, bus, "nats", bus.nats)

        bus.nats = other.bus.nats
        assert await hosts() == ["longer-1", "longer-2"]
        bus.nats = cell.bus.nats
        assert await hosts() == ["first"]


async def test_it_starts_from_a_checkpoint_and_outlives_compactions(cell, tmp_path, monkeypatch):
    checkpoint_every(monkeypatch, 3)
    await cell.add_host("gpu-1", gpus=["T4", "T4"], storage=[{}])
    await settled(cell, *"abcdef")
    history, archive = cell.client.history, tmp_path / "archive"
    await newest_at(cell, await cell.head() - 3)

    async def names(at=None):
        state = reply(await http.get("/v1/state", params={"at": at} if at else {}))
        return "".join(each["name"] for each in state["instances"])

    async def timeline():
        return reply(await http.get("/dashboard/timeline"))

    async with serving(await cell.connect()) as http:
        assert (await names(), await names(3)) == ("abcdef", "a")
        assert (await timeline())["samples"][-1]["seq"] == await cell.head()
        await eventually(timeline, holds=lambda chart: chart["samples"][0]["seq"] <= 3)

        for unread in ("", "g"):  # The gateway is at the head, and then behind the cut.
            await settled(cell, *unread)
            first = (await archiving.compact(history, await cell.head(), archive)).first

            assert await names() == await names(first - 1) == f"abcdef{unread}"
            assert "compacted" in refusal(await http.get("/v1/state?at=3"), 404, "not_found")
            assert (await timeline())["first"] == first
            assert reply(await http.get("/dashboard/story?name=a"))["timeline"] == []
            events = messages(await http.get("/v1/events?follow=false"))
            assert int((await anext(events))[1]) == first
            resumed = await http.get("/v1/events", headers={"Last-Event-ID": "3"})
            refusal(resumed, 404, "not_found")
