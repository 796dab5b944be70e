"""An address to listen on, as people write one."""

import re
from typing import NamedTuple

from moorage.domain.errors import Invalid, quoted

_ADDRESS = re.compile(
    r"(?:(?:\[(?P<v6>[0-9A-Fa-f:.]{2,45})\]|(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*)):)?"
    r"(?P<port>[0-9]{1,5})",
    re.ASCII,
)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, what: str) -> Address:
    match = _ADDRESS.fullmatch(text.strip())
    if match is None or int(match["port"]) > 65535:
        raise Invalid(
            f"{what} must be a port on loopback, as in 9100, or HOST:PORT, as in 0.0.0.0:9100, "
            f"not {quoted(text)}"
        )
    return Address(match["v6"] or match["host"] or "127.0.0.1", int(match["port"]))
