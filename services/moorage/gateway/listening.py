"""The gateway's address. This needs none of the extra's packages."""

import ipaddress
import re
import socket
from importlib.util import find_spec

from moorage.domain.errors import Conflict, Failed, Invalid, quoted

DEFAULT_LISTEN = "127.0.0.1:8080"

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", re.ASCII)


def is_installed() -> bool:
    return all(find_spec(package) for package in ("litestar", "uvicorn"))


def require_installed() -> None:
    if not is_installed():
        raise Failed("HTTP needs the extra `gateway`; install Moorage as 'moorage[gateway]'")


def listen_on(address: str, *, with_tokens: bool, encrypted: bool = False) -> socket.socket:
    """The traffic is `encrypted` if the gateway serves TLS, or a proxy before it does."""
    match = _ADDRESS.fullmatch(address.strip())
    if match is None or int(match[3]) > 65535:
        raise Invalid(f"{quoted(address)} is not HOST:PORT, like {DEFAULT_LISTEN} or [::]:8080")
    try:
        found = socket.getaddrinfo(match[1] or match[2], match[3], type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Invalid(f"cannot listen on {address}: {error}") from error
    family, _, _, _, place = min(found, key=lambda each: each[0] != socket.AF_INET)
    is_loopback = ipaddress.ip_address(place[0]).is_loopback
    if not (with_tokens or is_loopback):
        raise Invalid(
            f"whoever reaches {address} could do anything in this cell; give --tokens "
            "(see `moorage serve gateway add-token`), or listen on loopback"
        )
    if not (encrypted or is_loopback):
        raise Invalid(
            f"tokens would travel to {address} in clear; give --tls-cert and --tls-key, "
            "or --plain-http if a proxy with TLS stands before the gateway"
        )
    try:
        return socket.create_server(place, family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0].lower()
        raise Conflict(f"cannot listen on {address}: {cause}; choose another") from error


def url_of(listener: socket.socket, *, with_tls: bool = False) -> str:
    host, port, *_ = listener.getsockname()
    return f"{'https' if with_tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
