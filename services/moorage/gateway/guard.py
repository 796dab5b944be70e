"""Who may come in. It stands before the router, so a new path is closed until it is opened."""

from collections.abc import Collection

from litestar import Request
from litestar.datastructures import Headers, State
from litestar.enums import ScopeType
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from moorage.bus.servers import is_loopback
from moorage.domain.errors import Forbidden, MoorageError
from moorage.gateway.errors import Unauthenticated, response_to
from moorage.gateway.tokens import Caller, Tokens

Visit = Request[Caller | None, None, State]
"""Its `user` is the token's holder, or None if the gateway has no tokens."""

CONSOLE_PAGE = "/console"
STATIC = "/static/"

_SCRIPTS = (
    b"default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_POLICY = _SCRIPTS + b"; style-src 'self'; img-src 'self'"
# xterm.js writes style elements, and noVNC draws pictures and cursors from data: URLs.
_CONSOLE_POLICY = _SCRIPTS + b"; style-src 'self' 'unsafe-inline'; img-src 'self' data:"
_HEADERS = [
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def guarded(app: ASGIApp, tokens: Tokens | None, public: Collection[str]) -> ASGIApp:
    """The `public` paths and the page's files say nothing of the cell, so anyone may get them."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                marks = [(b"content-security-policy", policy), *_HEADERS]
                message["headers"] = [*message["headers"], *marks]
            await send(message)

        headers, answering, path = Headers.from_scope(scope), app, scope["path"]
        policy = _CONSOLE_POLICY if path == CONSOLE_PAGE else _POLICY
        try:
            if tokens is None:
                _require_loopback_name(headers)
            if not (path in public or path.startswith(STATIC)):
                _require_own_page(headers)
                scope["user"] = caller_of(headers, tokens)
            elif scope["type"] == ScopeType.HTTP and scope["method"] == "HEAD":
                # Monitors probe so. The server, whose own scope still says HEAD, drops the body.
                scope = scope.copy()
                scope["method"] = "GET"
        except MoorageError as error:
            answering = response_to(error).to_asgi_response(None, Request(scope))
        await answering(scope, receive, send_marked)

    return serve


def caller_of(headers: Headers, tokens: Tokens | None) -> Caller | None:
    if tokens is None:
        return None
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("this gateway needs a token; send `Authorization: Bearer TOKEN`")
    if (caller := tokens.holder(token.strip())) is None:
        raise Unauthenticated("the token is unknown, or has been revoked")
    return caller


def _require_loopback_name(headers: Headers) -> None:
    """A site can point its own name at 127.0.0.1, and is then of the same origin as we are."""
    try:
        is_ours = is_loopback(f"http://{headers.get('host', '')}")
    except ValueError:
        is_ours = False
    if not is_ours:
        raise Forbidden("with no tokens, this gateway answers only to localhost and its addresses")


def _require_own_page(headers: Headers) -> None:
    """Only browsers send these headers. The newer one holds behind a proxy that changes Host."""
    if site := headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == headers.get("host")
    if not is_ours:
        raise Forbidden("another site's page may not use this gateway")
