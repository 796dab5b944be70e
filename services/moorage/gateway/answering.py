"""What the API's routes and the dashboard's have in common."""

import re
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from litestar import Response
from litestar.handlers import HTTPRouteHandler

from moorage.domain.errors import Forbidden
from moorage.gateway.api.routes import Method
from moorage.gateway.guard import Visit
from moorage.gateway.metrics import name_route
from moorage.gateway.past import Past
from moorage.messages.codec import encode
from moorage.messages.points import Point, Typed, parse_point
from moorage.replay.source import locate

Answer = Callable[[Visit], Awaitable[object]]
"""It gives a response, JSON, or a value to encode."""

_LOST_PLUS = re.compile(r"(:\d\d(?:[.,]\d+)?) (?=\d\d(?::?\d\d)?$)")


async def point_of(past: Past, text: str | None) -> Point | None:
    return None if text is None else await locate(past.history, point_in_query(text, is_end=True))


def point_in_query(text: str, *, is_end: bool) -> Typed:
    """The plus of a time's offset, unless it is escaped, arrives as a space."""
    return parse_point(_LOST_PLUS.sub(r"\1+", text), is_end=is_end)


def not_for_members(answer: Answer) -> Answer:
    """For what the gateway answers from its own copy of the whole cell."""

    @wraps(answer)
    async def checked(visit: Visit) -> object:
        if visit.user and visit.user.role == "member":
            raise Forbidden(
                f"member {visit.user.name} may not see the whole cell; use /v1/instances, "
                "/v1/hosts and /v1/events"
            )
        return await answer(visit)

    return checked


def handler(method: Method, path: str, answer: Answer) -> HTTPRouteHandler:
    async def handle(request: Visit) -> Response[Any]:
        name_route(request.scope, f"{method} {path}")
        reply = await answer(request)
        if isinstance(reply, Response):
            return reply
        body = reply if isinstance(reply, bytes) else encode(reply)
        return Response(body, media_type="application/json")

    typed = re.sub(r"\{(\w+)\}", r"{\1:str}", path)
    return HTTPRouteHandler(typed, http_method=method, status_code=200)(handle)
