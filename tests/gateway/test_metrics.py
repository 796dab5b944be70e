"""What Prometheus sees of a gateway."""

import asyncio
import json

import httpx

from moorage.gateway.tokens import Caller, Tokens, add_token
from moorage.runtime.health import serving_endpoints
from moorage.runtime.listening import Address
from moorage.runtime.vitals import Vitals
from tests.cli.program import Program
from tests.gateway.serving import bearer, reply, serving
from tests.harness import eventually
from tests.operations.scraping import get, scrape


async def test_requests_and_streams_are_counted_under_no_word_of_a_request(cell, tmp_path):
    tokens, vitals = tmp_path / "tokens", Vitals()
    victor = bearer(add_token(tokens, Caller("victor", "viewer")))
    async with (
        serving_endpoints(Address("127.0.0.1", 0), vitals) as (_, port),
        serving(cell.bus, Tokens(tokens), vitals=vitals) as http,
    ):
        for method, path in (
            ("GET", "/v1/hosts"),
            ("GET", "/v1/hosts/mine-1"),
            ("GET", "/v1/hosts/mine-2"),
            ("POST", "/v1/hosts/mine-1/cordon"),
            ("GET", "/mine"),
            ("PATCH", "/v1/hosts"),
            ("HEAD", "/healthz"),
        ):
            await http.request(method, path, headers=victor)
        await http.get("/v1/hosts/mine-3")
        async with http.stream("GET", "/v1/events?host=mine-1", headers=victor):
            seen = await scrape(port)
        await eventually(lambda: scrape(port), holds=lambda now: now["moorage_http_streams"] == 0)

    counted = "moorage_http_requests_total "
    assert {key.removeprefix(counted): seen[key] for key in seen if key.startswith(counted)} == {
        "GET /v1/hosts 200": 1,
        "GET /v1/hosts/{name} 404": 2,
        "POST /v1/hosts/{name}/cordon 403": 1,
        "GET /healthz 200": 1,
        "GET /v1/events 200": 1,
        "none 401": 1,
        "none 404": 1,
        "none 405": 1,
    }
    assert seen["moorage_http_request_seconds_count GET /v1/hosts/{name}"] == 2
    assert seen["moorage_http_streams"] == 1
    assert not [key for key in seen if "mine" in key or "victor" in key]


async def test_the_flag_serves_the_endpoints_of_every_service(cell, tmp_path):
    command = "serve gateway --listen 127.0.0.1:0 --metrics 0"
    with Program(cell.nats.url, tmp_path).started(command) as process:
        logged = json.loads(await asyncio.to_thread(process.stderr.readline))
        port = int(logged["address"].rpartition(":")[2])
        _, url = (await asyncio.to_thread(process.stdout.readline)).split()
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
            reply(await http.get("/v1/hosts"))

        assert await get(port, "/readyz") == (200, "ready\n")
        seen = await scrape(port)
        process.terminate()
        assert await asyncio.to_thread(process.wait) == 0

    assert seen["moorage_ready"] == seen["moorage_http_requests_total GET /v1/hosts 200"] == 1
