"""/healthz, /readyz and /metrics.

They are served on the event loop, so an answer proves that the loop turns, and shows one state.
prometheus-client's own server would read that state from other threads, one for each client.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from http import HTTPStatus

import h11
import structlog

from moorage.domain.errors import Failed
from moorage.runtime.listening import Address
from moorage.runtime.vitals import Vitals

MAX_CLIENTS = 32
MAX_HEAD_BYTES = 8192
PATIENCE_S = 10.0

_REST = 10
_TEXT = "text/plain; version=0.0.4; charset=utf-8"

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def serving_endpoints(address: Address, vitals: Vitals) -> AsyncIterator[Address]:
    """Gives the address that it listens on, which for port 0 has any free port."""
    endpoints = _Endpoints(vitals)
    try:
        server = await asyncio.start_server(endpoints.admit, *address, limit=MAX_HEAD_BYTES)
    except OSError as error:
        raise Failed(f"cannot serve metrics on {address}: {error.strerror}") from error
    vitals.is_scraped = True
    address = address._replace(port=server.sockets[0].getsockname()[1])
    log.info("serving metrics", address=str(address))
    try:
        yield address
    finally:
        server.close()
        endpoints.keep_at_most(0)


class _Endpoints:
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals
        self._clients: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._scraping = asyncio.Lock()
        self._rested_at = 0.0

    def admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The oldest makes way, or a few idle connections would fail every health check.
        self.keep_at_most(MAX_CLIENTS - 1)
        task = asyncio.create_task(self._serve(reader, writer))
        self._clients[task] = writer
        task.add_done_callback(self._drop)

    def keep_at_most(self, count: int) -> None:
        while len(self._clients) > count:
            self._drop(next(iter(self._clients)))

    def _drop(self, task: asyncio.Task[None]) -> None:
        if writer := self._clients.pop(task, None):
            writer.transport.abort()
            task.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):  # It has gone, or is too slow.
            async with asyncio.timeout(PATIENCE_S):
                http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
                request = await _read_request(http, reader)
                status, body = await self._answer(request)
                reply = http.send(_response(status, len(body)))
                if request is None or request.method != b"HEAD":
                    reply += http.send(h11.Data(body))
                if not writer.is_closing():
                    writer.write(reply)
                    writer.close()
                await writer.wait_closed()

    async def _answer(self, request: h11.Request | None) -> tuple[HTTPStatus, bytes]:
        if request is None:
            return HTTPStatus.BAD_REQUEST, b"that is no HTTP/1 request of 8 KiB or less\n"
        if request.method not in (b"GET", b"HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
        match request.target.partition(b"?")[0]:
            case b"/healthz":
                return HTTPStatus.OK, b"alive\n"
            case b"/readyz" if obstacle := self._vitals.obstacle:
                return HTTPStatus.SERVICE_UNAVAILABLE, f"{obstacle}\n".encode(errors="replace")
            case b"/readyz":
                return HTTPStatus.OK, b"ready\n"
            case b"/metrics":
                return await self._scrape()
        return HTTPStatus.NOT_FOUND, b"there are /healthz, /readyz and /metrics\n"

    async def _scrape(self) -> tuple[HTTPStatus, bytes]:
        async with self._scraping:
            clock = asyncio.get_running_loop().time
            # However many scrape, they get a small share of the loop's time.
            await asyncio.sleep(self._rested_at - clock())
            started = time.process_time()
            try:
                return HTTPStatus.OK, await self._vitals.scrape()
            except Exception:
                log.exception("failed on a scrape")
                return HTTPStatus.INTERNAL_SERVER_ERROR, b"a bug: see the log\n"
            finally:
                self._rested_at = clock() + min(_REST * (time.process_time() - started), 1)


async def _read_request(http: h11.Connection, reader: asyncio.StreamReader) -> h11.Request | None:
    """None if it is malformed or too long."""
    with contextlib.suppress(h11.RemoteProtocolError, ValueError):  # Or a line is past the limit.
        # Hand-written probes often leave out Host, which h11 forgives only in HTTP/1.0. That is all
        # that is needed here, as a connection carries one request.
        http.receive_data((await reader.readline()).replace(b" HTTP/1.1", b" HTTP/1.0"))
        while (event := http.next_event()) is h11.NEED_DATA:
            # By lines, since h11 bounds only a head that is still incomplete.
            http.receive_data(await reader.readline())
        if isinstance(event, h11.Request) and event.http_version == b"1.0":
            return event
    return None


def _response(status: HTTPStatus, length: int) -> h11.Response:
    headers = [
        ("Content-Type", _TEXT),
        ("Content-Length", str(length)),
        ("Allow", "GET, HEAD"),
        ("Connection", "close"),
    ]
    return h11.Response(status_code=status, reason=status.phrase, headers=headers)
