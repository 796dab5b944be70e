"""Putting the gateway together, and serving it."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Iterator

import uvicorn
from litestar import Litestar
from litestar.config.compression import CompressionConfig

from moorage.bus.connection import Bus
from moorage.domain.errors import Invalid
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.gateway.answering import handler
from moorage.gateway.api.handlers import LOOKUPS, Api
from moorage.gateway.api.openapi import document
from moorage.gateway.dashboard.files import Files
from moorage.gateway.dashboard.handlers import Dashboard
from moorage.gateway.errors import response_to
from moorage.gateway.guard import CONSOLE_PAGE, STATIC, Visit, guarded
from moorage.gateway.metrics import measured
from moorage.gateway.tls import TlsFiles
from moorage.gateway.tokens import Tokens
from moorage.messages.codec import encode
from moorage.runtime.vitals import Vitals

_FINISH_S = 25
_LOOK_S = 0.1


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They cancel the command, as in every other service."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Closing TLS waits 30 s for the client's own close, which an idle client never sends."""
        finishing = asyncio.create_task(super().shutdown(sockets))
        while self.config.is_ssl and not finishing.done():
            for connection in self.server_state.connections:
                if connection.transport.is_closing():
                    _stop_reading(connection.transport)
            await asyncio.wait([finishing], timeout=_LOOK_S)
        await finishing


def _stop_reading(transport: asyncio.BaseTransport) -> None:
    """Unlike an abort, this lets the end of a reply go out."""
    if lent := transport.get_extra_info("socket"):
        # uvloop lends a socket that cannot be shut down, but its duplicate can.
        with contextlib.suppress(OSError), lent.dup() as duplicate:
            duplicate.shutdown(socket.SHUT_RD)


async def serve_gateway(
    bus: Bus,
    listener: socket.socket,
    tokens: Tokens | None,
    ready: Callable[[], None],
    vitals: Vitals,
    tls: TlsFiles | None = None,
) -> None:
    """Serve until cancelled, and then answer the requests that are in progress."""
    if tokens and bus.credentials and bus.credentials.role not in ("gateway", "service"):
        raise Invalid(
            f"{bus.credentials} may not ask in the names of tokens' holders; "
            "use the gateway's credentials"
        )
    api = Api(bus, tokens)
    described = encode(document(LOOKUPS, with_tokens=tokens is not None))

    async def describe(visit: Visit) -> bytes:
        return described

    async def is_alive(visit: Visit) -> object:
        return {"alive": True}

    async def is_ready(visit: Visit) -> object:
        await api.past.history.head()
        return {"ready": True}

    files, role = Files(), bus.credentials.role if bus.credentials else ""
    own_role = role if role in ("viewer", "member") else "operator"
    public = {"/openapi.json": describe, "/healthz": is_alive, "/readyz": is_ready}
    public |= {"/": files.page, CONSOLE_PAGE: files.page, f"{STATIC}{{file:path}}": files.file}
    answers = public | Dashboard(bus.subjects.cell, api.past, files, own_role).answers()
    app = Litestar(
        [*api.handlers(), *(handler("GET", *each) for each in answers.items())],
        exception_handlers={Exception: lambda visit, error: response_to(error)},
        request_max_body_size=MAX_MESSAGE_BYTES,
        compression_config=CompressionConfig("gzip", gzip_compress_level=1, exclude="^/v1/events"),
        openapi_config=None,
        logging_config=None,
    )
    served = guarded(app, tokens, public)
    config = uvicorn.Config(
        measured(served, vitals, api.open_streams) if vitals.is_scraped else served,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
        timeout_graceful_shutdown=_FINISH_S,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    reading = asyncio.create_task(api.past.keep_near())
    try:
        vitals.own_obstacle = lambda: ""
        ready()  # The socket listens already, so whoever comes first only waits a moment.
        await asyncio.shield(serving)
    finally:
        vitals.stopping.set()
        api.is_stopping = server.should_exit = True
        await serving
        reading.cancel()
        await asyncio.wait([reading])
