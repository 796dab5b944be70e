"""Checking that libvirt-guests shuts a host's guests down with it, and starts none."""

import re
from collections.abc import Iterator
from pathlib import Path

from moorage.cli.commands.doctor.findings import Finding

_CHECK, _UNIT = "libvirt-guests", "libvirt-guests.service"
_CURE = "run deploy/join, or set libvirt-guests up as docs/hosts.md says"
_UPSTREAM = {"ON_BOOT": "start", "ON_SHUTDOWN": "suspend", "PARALLEL_SHUTDOWN": "0"}
# The script has the distribution's defaults, and then reads the operator's file.
_SOURCES = (
    "usr/lib/libvirt/libvirt-guests.sh",
    "usr/libexec/libvirt-guests.sh",
    "etc/default/libvirt-guests",
    "etc/sysconfig/libvirt-guests",
)
_SETTING = re.compile(r"""^[ \t]*(?:export[ \t]+)?([A-Z_]+)=["']?(\w*)""", re.MULTILINE)


def check_shutdown(root: Path) -> Iterator[Finding]:
    if not (root / "run/systemd/system").is_dir():
        message = "no systemd is in sight, as in a container"
        yield Finding("unknown", _CHECK, message, f"on the host itself, {_CURE}")
        return
    texts = (path.read_text(errors="replace") for s in _SOURCES if (path := root / s).exists())
    settings = _UPSTREAM | dict(_SETTING.findall("\n".join(texts)))
    if not _is_enabled(root):
        yield Finding("error", _CHECK, "it is not enabled, so a reboot cuts guests' power", _CURE)
    elif not (root / f"run/systemd/units/invocation:{_UNIT}").is_symlink():
        message = "it is not started, so the next reboot cuts guests' power"
        yield Finding("error", _CHECK, message, _CURE)
    elif settings["ON_BOOT"] == "start":
        yield Finding("error", _CHECK, "ON_BOOT=start could start an evacuated guest", _CURE)
    elif settings["ON_SHUTDOWN"] != "shutdown":
        message = "it saves guests at a reboot, which fails for those with a GPU"
        yield Finding("error", _CHECK, message, _CURE)
    elif settings["PARALLEL_SHUTDOWN"] in ("0", "1"):
        yield Finding("warning", _CHECK, "it shuts guests down one after another", _CURE)
    else:
        yield Finding("ok", _CHECK, "it shuts guests down with the host, and starts none")


def _is_enabled(root: Path) -> bool:
    own = root / "etc/systemd/system"
    if (own / _UNIT).is_symlink() and (own / _UNIT).readlink() == Path("/dev/null"):
        return False
    folders = (own, root / "usr/lib/systemd/system")
    return any((wants / _UNIT).is_symlink() for each in folders for wants in each.glob("*.wants"))
