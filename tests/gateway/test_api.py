"""The cell's commands and queries over HTTP."""

import asyncio
import json
import socket
from dataclasses import replace

from moorage.gateway.api import handlers
from moorage.gateway.api.routes import ROUTES
from moorage.messages import paging
from moorage.messages.operations import OPERATIONS
from tests.gateway.serving import WEB, refusal, reply, serving
from tests.harness import eventually, vm

JSON = {"Content-Type": "application/json"}


def test_every_command_and_query_has_a_route():
    assert {route.operation.verb for route in ROUTES} == OPERATIONS.keys()


async def test_a_batch_lives_and_goes(cell, http):
    batch = reply(await http.post("/v1/instances", json=WEB | {"labels": {"team": "a=b"}}))
    assert batch["seq"] > 0
    assert [(each["name"], each["state"], len(each["gpus"])) for each in batch["instances"]] == [
        ("web-1", "pending", 4),
        ("web-2", "pending", 4),
    ]
    await cell.reaches("web-1", "running")
    shown = reply(await http.get("/v1/instances/web-1"))
    assert shown == await cell.send("instance.show", {"name": "web-1"})

    reply(await http.post("/v1/instances/web-1/stop", json={"force": True}))
    await cell.reaches("web-1", "stopped")
    reply(await http.post("/v1/volumes", json={"name": "data", "size_mib": 1024}))
    reply(await http.post("/v1/volumes/data@gpu-1/attach", json={"instance": "web-1"}))
    assert reply(await http.get("/v1/volumes/data"))["instance"] == "web-1"
    reply(await http.post("/v1/hosts/gpu-1/cordon"))
    assert reply(await http.get("/v1/hosts/gpu-1"))["cordoned"]

    for labels, count in (("team=a=b", 2), ("team=c", 0)):
        assert (
            len(reply(await http.get("/v1/instances", params={"labels": labels}))["items"]) == count
        )
    gone = reply(await http.delete("/v1/instances/web-1"))
    assert [each["name"] for each in gone["instances"]] == ["web-1"]
    reply(await http.post("/v1/instances:delete", json={"labels": {"team": "a=b"}}))

    await eventually(cell.client.instances, holds=lambda left: not left)


async def test_a_key_makes_a_repeat_safe(cell, http):
    def create(key, **fields):
        return http.post("/v1/instances", json=WEB | fields, headers={"Idempotency-Key": key})

    first = reply(await create("a1"))

    assert reply(await create('"a1"')) == first
    assert reply(await create("a1", request_id="a1")) == first
    assert await cell.send("instance.create", WEB | {"request_id": "a1"}) == first
    refusal(await create("a1", vcpus=4), 409, "conflict")
    assert "Idempotency-Key" in refusal(await create("a1", request_id="a2"), 400, "invalid")
    refusal(await create("a 1"), 400, "invalid")


async def test_lists_come_in_pages(cell, http, monkeypatch):
    await cell.client.create_instances(vm("web", count=5), wait=False)
    monkeypatch.setattr(paging, "PAGE_BYTES", 1)

    pages = [reply(await http.get("/v1/instances"))]
    while after := pages[-1]["next"]:
        pages.append(reply(await http.get("/v1/instances", params={"after": after})))

    assert sorted(page["items"][0]["name"] for page in pages) == [f"web-{n}" for n in range(1, 6)]


async def test_every_error_has_the_same_body_and_a_fitting_status(cell, http):
    def post(content, path="/v1/instances", headers=JSON):
        return http.post(path, content=content, headers=headers)

    async def endless():
        for _ in range(100):
            yield b" " * 10_000

    full = await http.post("/v1/instances", json=WEB | {"count": 3})
    refusal(full, 409, "no_capacity")
    assert full.json()["error"]["fits"] == 2
    refusal(await http.get("/v1/instances/web"), 404, "not_found")
    refusal(await http.get("/v2/nothing"), 404, "not_found")
    refusal(wrong := await http.put("/v1/instances"), 405, "invalid")
    assert {"GET", "POST"} <= set(wrong.headers["allow"].split(", "))
    for asking, words in (
        (post(json.dumps(WEB | {"vcpu": 2})), "did you mean vcpus"),
        (post(b"{"), "not valid JSON"),
        (post(b'{"name": "\xff"}'), "not valid JSON"),
        (post(b"[" * 100_000), "must be an object"),
        (post(b""), "name is missing"),
        (post(b" " * 800_000), "768 KiB"),
        (post(endless()), "768 KiB"),
        (post(json.dumps(WEB), headers={"Content-Type": "text/plain"}), "application/json"),
        (post(b"{}", "/v1/instances?dry_run=true"), "none in the query"),
        (post(b'{"names": ["b"]}', "/v1/instances/a/stop"), "contradicts the path"),
        (post(b'{"labels": {"a": "b"}}', "/v1/instances/a/stop"), "contradicts the path"),
        (http.request("DELETE", "/v1/instances/a", json={}), "no body"),
        (http.get("/v1/instances/Web"), "not a DNS label"),
        (http.get("/v1/instances?label=a=b"), "did you mean labels"),
        (http.get("/v1/instances?labels=a"), "KEY=VALUE"),
        (http.get("/v1/instances?host=a&host=b"), "keep one"),
        (http.get("/v1/instances/a/logs?offset=x"), "whole number"),
    ):
        assert words in refusal(await asking, 400, "invalid")
    assert await cell.client.instances() == []
    reply(await post(b"\xef\xbb\xbf" + json.dumps(WEB).encode()))


async def test_a_cell_that_does_not_answer_is_unavailable(cell, monkeypatch):
    monkeypatch.setattr(handlers, "PATIENCE", replace(handlers.PATIENCE, absent_s=0))
    async with serving(cell.bus) as http:
        reply(await http.get("/readyz"))
        await cell.stop_service("supervisor")

        for path in ("/v1/hosts", "/v1/state", "/v1/events", "/v1/events?since=0s", "/readyz"):
            refusal(await http.get(path), 503, "unavailable")
        for path, status in (("/", 200), ("/healthz", 200), ("/readyz", 503)):
            assert (await http.head(path)).status_code == status
        reply(await http.get("/healthz"))


async def test_stopping_finishes_what_is_in_progress(cell, http):
    await cell.stop_service("scheduler")
    asked = asyncio.Queue()
    async with cell.bus.subscribed("moorage.default.v1.instance.create", asked.put):
        await cell.bus.flush()
        creating = asyncio.create_task(http.post("/v1/instances", json=WEB))
        request = await asked.get()

    stopping = asyncio.create_task(http.stop())
    await eventually(lambda: _refuses_connections(http.base_url))
    await request.respond(b'{"seq": 7, "instances": []}')

    assert reply(await creating)["seq"] == 7
    await stopping


def _refuses_connections(url):
    with socket.socket() as probe:
        return probe.connect_ex((url.host, url.port)) != 0
