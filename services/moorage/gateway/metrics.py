"""The gateway's metrics. Every label's values come from the code, never from a request."""

import time
from collections.abc import Callable

import prometheus_client
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from moorage.runtime.vitals import DURATION_BUCKETS_S, Vitals

_ROUTE = "moorage.route"
_NO_ROUTE = "none"


def name_route(scope: Scope, route: str) -> None:
    """A handler says which route it serves, since the request's own method and path may be any."""
    scope["state"][_ROUTE] = route


def measured(app: ASGIApp, vitals: Vitals, open_streams: Callable[[], int]) -> ASGIApp:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    answers = prometheus_client.Counter(
        "moorage_http_requests",
        "Requests answered. The route is none for a wrong path, method or token.",
        ("route", "status"),
        registry=vitals.registry,
    )
    durations = prometheus_client.Histogram(
        "moorage_http_request_seconds",
        "How long it took until a reply began.",
        ("route",),
        buckets=DURATION_BUCKETS_S,
        registry=vitals.registry,
    )
    prometheus_client.Gauge(
        "moorage_http_streams", "Streams of events that are open.", registry=vitals.registry
    ).set_function(open_streams)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def send_counted(message: Message) -> None:
            # At the reply's start, so that a stream's lifetime is not taken for a slow answer.
            if message["type"] == "http.response.start":
                route = scope["state"].get(_ROUTE, _NO_ROUTE)
                answers.labels(route, message["status"]).inc()
                durations.labels(route).observe(time.monotonic() - began)
            await send(message)

        await app(scope, receive, send_counted)

    return serve
