"""A file over HTTP, byte for byte as its server stores it."""

import contextlib
import ssl
import time
from collections.abc import Iterator
from importlib.metadata import version
from urllib.request import getproxies, proxy_bypass

import httpx

from moorage.fetching.blocks import in_blocks

SILENCE_S = 30
OVERALL_S = 6 * 3600
_MAX_REDIRECTS = 20


@contextlib.contextmanager
def open_download(url: str) -> Iterator[Iterator[bytes]]:
    """Gives the body in blocks. Whatever goes wrong with the server is an `OSError`."""
    headers = {"User-Agent": f"moorage/{version('moorage')}", "Accept-Encoding": "identity"}
    deadline = time.monotonic() + OVERALL_S
    try:
        with (
            httpx.Client(transport=_SystemTransport(), headers=headers, timeout=SILENCE_S) as http,
            contextlib.closing(_get(http, url)) as response,
        ):
            if not response.is_success:
                raise OSError(f"HTTP {response.status_code} {response.reason_phrase}".strip())
            yield in_blocks(_pieces(response, deadline))
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise OSError(str(error) or "the connection was lost") from error


def _get(http: httpx.Client, url: str) -> httpx.Response:
    """httpx would read each redirect's body into memory, however long it is."""
    request = http.build_request("GET", url)
    for _ in range(_MAX_REDIRECTS + 1):
        response = http.send(request, stream=True)
        if response.next_request is None:
            return response
        response.close()
        request = response.next_request
    raise OSError(f"it takes more than {_MAX_REDIRECTS} redirects")


def _pieces(response: httpx.Response, deadline: float) -> Iterator[bytes]:
    try:
        # Raw, since undoing a Content-Encoding would change the digest.
        for piece in response.iter_raw():
            if time.monotonic() > deadline:
                raise OSError(f"the download takes more than {OVERALL_S / 3600:g} hours")
            yield piece
    except httpx.RemoteProtocolError as error:
        missing = int(response.headers.get("Content-Length", 0)) - response.num_bytes_downloaded
        how = f"{missing:,} bytes early" if missing > 0 else f"early ({error})"
        raise OSError(f"the download ended {how}") from error


class _SystemTransport(httpx.BaseTransport):
    """Trusts the system's CA store, and chooses each request's proxy as the standard library does.

    Left to itself, httpx trusts only certifi's CAs, and cannot even start if `no_proxy` holds an
    IPv6 range or `all_proxy` names a SOCKS proxy.
    """

    def __init__(self) -> None:
        self._tls = ssl.create_default_context()
        self._exits = contextlib.ExitStack()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        transport = httpx.HTTPTransport(verify=self._tls, proxy=_proxy_for(request.url))
        return self._exits.enter_context(transport).handle_request(request)

    def close(self) -> None:
        self._exits.close()


def _proxy_for(url: httpx.URL) -> str | None:
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise OSError(f"{url.scheme}_proxy must name an HTTP proxy, as in http://proxy:3128")
    return proxy
