"""A gateway in the test's own process, on a real socket."""

import asyncio
import contextlib
import json
import socket

import httpx

from moorage.gateway.listening import listen_on, url_of
from moorage.gateway.server import serve_gateway
from moorage.runtime.vitals import Vitals
from tests.harness import end

WEB = {
    "name": "web",
    "count": 2,
    "vcpus": 2,
    "memory_mib": 4096,
    "gpus": [{"profile": "T4-4Q", "count": 4}],
}


@contextlib.asynccontextmanager
async def serving(bus, tokens=None, port=0, vitals=None):
    """Yields an HTTP client. Its `stop()` does what a signal would."""
    with listen_on(f"127.0.0.1:{port}", with_tokens=bool(tokens)) as listener:
        # The program's uvloop sets this itself. Without it each reply waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ready = asyncio.Event()
        task = asyncio.create_task(
            serve_gateway(bus, listener, tokens, ready.set, vitals or Vitals())
        )
        task.add_done_callback(lambda _: ready.set())
        try:
            await ready.wait()
            if task.done():
                await task
            async with httpx.AsyncClient(
                base_url=url_of(listener), trust_env=False, verify=False, timeout=60
            ) as http:
                http.stop = lambda: end(task)
                yield http
        finally:
            await end(task)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def reply(response):
    assert response.status_code == 200, response.text
    assert "error" not in response.json()
    return response.json()


def refusal(response, status, code):
    assert (response.status_code, list(response.json())) == (status, ["error"]), response.text
    error = response.json()["error"]
    assert error["code"] == code
    assert error["retryable"] == ("retry-after" in response.headers)
    return error["message"]


async def messages(response):
    """Server-sent events that have data, as (event, id, data)."""
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
            continue
        if "data" in fields:
            yield fields.get("event", "message"), fields.get("id"), json.loads(fields["data"])
        fields = {}
