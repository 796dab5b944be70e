"""One file says who its holder is, and where: a few fields, a key, its certificate and the CA's.

The fields only tell the holder which subjects to use. NATS goes by the certificate alone.
"""

import os
import re
import ssl
import stat
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct

from moorage.config.files import read_text
from moorage.domain.errors import Invalid
from moorage.domain.names import require_name

Role = Literal["operator", "viewer", "member", "agent", "service", "gateway"]

_FIELD = re.compile(r"^[ \t]*(cell|role|name|server):[ \t]*(\S+)[ \t]*$", re.MULTILINE)
_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----(.*?)-----END \1-----", re.DOTALL)


def inbox_of(role: str, name: str) -> str:
    """No name has an underscore, so no two identities share one."""
    return f"_INBOX_{role}_{name}"


class Credentials(Struct, frozen=True, kw_only=True):
    cell: str
    role: str
    name: str
    server: str
    tls: ssl.SSLContext

    @property
    def user(self) -> str | None:
        """The name under which it must ask, if it is a person's or a program's."""
        return self.name if self.role in ("operator", "viewer", "member") else None

    def __str__(self) -> str:
        return f"{self.role} {self.name}"


def read_credentials(path: Path) -> Credentials:
    text = read_text(path)
    if (mode := path.stat().st_mode) & stat.S_IROTH and stat.S_ISREG(mode):
        raise Invalid(f"every user of this machine can read {path}; run `chmod 600` on it")
    fields = dict(_FIELD.findall(text))
    # Written anew, since mail and editors indent and rewrap, and OpenSSL forgives neither.
    blocks = [
        f"-----BEGIN {kind}-----\n{chr(10).join(body.split())}\n-----END {kind}-----\n"
        for kind, body in _BLOCK.findall(text)
    ]
    cure = "use a whole file as `moorage access add` wrote it"
    if len(fields) < 4 or fields["role"] not in get_args(Role) or len(blocks) != 3:
        raise Invalid(f"{path} does not hold credentials; {cure}")
    for key in ("cell", "name"):
        require_name(fields[key], f"{path}: {key}")
    try:
        return Credentials(**fields, tls=_context(path, *blocks))
    except (ssl.SSLError, ValueError) as error:
        raise Invalid(f"the key or a certificate in {path} is damaged; {cure}") from error


def _context(path: Path, key: str, certificate: str, authority: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    if not hasattr(os, "memfd_create"):
        context.load_cert_chain(path)
        return context
    # The ssl module takes a key only by a path.
    with open(os.memfd_create("credentials"), "w") as file:  # noqa: PTH123
        print(key, certificate, sep="", file=file, flush=True)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
