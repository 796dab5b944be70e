"""Which user of this machine has made a connection over loopback. Only Linux tells."""

import socket
import struct
from pathlib import Path

Address = tuple[str, int]

_IPV4, _IPV6 = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
_ESTABLISHED = "01"


def can_be_told_apart() -> bool:
    return _IPV4.exists()


def user_at(peer: Address | None, own: Address | None) -> int | None:
    """The owner of the peer's socket, unless that is closed: the kernel then lists it as root's."""
    if peer is None or own is None:
        return None
    for table, prefix in ((_IPV4, b""), (_IPV6, _IPV4_IN_IPV6)):
        wanted = [_as_listed(prefix, peer), _as_listed(prefix, own), _ESTABLISHED]
        for row in map(str.split, table.read_text().splitlines() if table.exists() else ()):
            if row[1:4] == wanted:
                return int(row[7])
    return None


def _as_listed(prefix: bytes, address: Address) -> str:
    words = struct.iter_unpack("=I", prefix + socket.inet_aton(address[0]))
    return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"
