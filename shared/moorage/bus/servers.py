"""NATS's addresses, and what to tell someone whom it turns away."""

import ipaddress
import re
import ssl
from urllib.parse import urlsplit

import nats.errors

from moorage.bus.credentials import Credentials
from moorage.domain.errors import Forbidden, Invalid, Unavailable, quoted

DEFAULT_SERVER = "nats://127.0.0.1:4222"

# OpenSSL's codes for a certificate that is not valid yet, and for one that has expired.
_OUT_OF_DATE = (9, 10)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def unsafe(url: str) -> Invalid:
    return Invalid(
        f"whoever reaches {_without_password(url)} could do anything in this cell; give "
        "--credentials (see `moorage access init`), or accept that with --insecure"
    )


def parse_urls(server: str) -> list[str]:
    urls = []
    for text in server.split(","):
        url = text.strip() if "://" in text else f"nats://{text.strip()}"
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("nats", "tls") or not parts.hostname:
                raise ValueError(url)
            urls.append(url if parts.port else f"{url.rstrip('/:')}:4222")
        except ValueError as error:
            raise Invalid(
                f"server {quoted(_without_password(text))} is not a URL like {DEFAULT_SERVER}"
            ) from error
    return urls


def _without_password(url: str) -> str:
    return re.sub(r"[^/]*@", "", url)


def is_refusal(error: Exception) -> bool:
    return "authorization" in str(error).lower()


def turned_away(
    cause: Exception, urls: list[str], credentials: Credentials | None
) -> Forbidden | Unavailable:
    where = f"NATS at {', '.join(map(_without_password, urls))}"
    if is_refusal(cause):
        whose = (
            f" of {credentials}; they are revoked, or it has yet to reload" if credentials else ""
        )
        return Forbidden(f"{where} refused the credentials{whose}")
    if isinstance(cause, ssl.SSLCertVerificationError | nats.errors.SecureConnWantedError):
        if credentials is None:
            return Forbidden(f"{where} is secured; give --credentials or MOORAGE_CREDENTIALS")
        if getattr(cause, "verify_code", None) in _OUT_OF_DATE:
            return Forbidden(
                f"by this machine's clock, the certificate of {where} is not valid now; "
                "set the clock right, with NTP"
            )
        why = getattr(cause, "verify_message", "it has no TLS")
        return Forbidden(f"{where} is not the one that these credentials are for: {why}")
    cure = (
        "see that it is running, and that its port is open to this machine"
        if credentials
        else "set --server or MOORAGE_SERVER, or start a cell with `moorage dev`"
    )
    return Unavailable(f"cannot reach {where} ({str(cause) or 'no answer'}); {cure}")
