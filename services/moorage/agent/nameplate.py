"""Telling this machine from one that runs a copy of its disk."""

import hashlib
from pathlib import Path

from moorage.agent.ports import Nameplate

_DMI = Path("/sys/class/dmi/id")
# Makers leave any one of these blank, or the same on every board.
_MARKS = ("product_uuid", "product_serial", "board_serial")


def read_nameplate(dmi: Path = _DMI) -> Nameplate:
    """The marks are hashed, since a serial number is often the BMC's first password."""
    marks = (path.read_bytes() for name in _MARKS if (path := dmi / name).exists())
    return Nameplate(hardware=hashlib.sha256(b"\0".join(marks)).hexdigest()[:16], boot=boot_id())


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
