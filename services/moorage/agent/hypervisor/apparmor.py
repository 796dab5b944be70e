"""Letting a guest's swtpm reach its state under AppArmor. Everything here blocks.

libvirt admits swtpm to the folder in which it would keep the state. That folder is a link into the
guest's pool, and AppArmor judges the path behind a link. So the guest's own profile gets a rule for
that path. libvirt makes the profile only if there is none, and keeps its own rules in another file.
"""

import os
import re
from pathlib import Path

import libvirt

from moorage.agent.storage.files import replacing
from moorage.domain.ids import InstanceId

PROFILES = Path("/etc/apparmor.d/libvirt")
TEMPLATE = PROFILES / "TEMPLATE.qemu"

_MARK = "# Moorage keeps this guest's TPM there."


def confines_guests(connection: libvirt.virConnect) -> bool:
    return bool(connection.getSecurityModel()[0] == "apparmor")


def admit_tpm(id: InstanceId, state: Path) -> None:
    """What an operator has added to the profile stays."""
    profile = _profile(id)
    if profile.exists():
        text = profile.read_text()
    else:
        text = TEMPLATE.read_text().replace("LIBVIRT_TEMPLATE", profile.name)
        text = _with_line(text, f"#include if exists <libvirt/{profile.name}.files>")
    kept = "".join(line for line in text.splitlines(keepends=True) if _MARK not in line)
    with replacing(profile) as file:
        rule = f'"{_literal(state.resolve())}/{{,**}}" rwk, {_MARK}'
        file.write(_with_line(kept, rule).encode())


def forget(id: InstanceId) -> None:
    _profile(id).unlink(missing_ok=True)


def _profile(id: InstanceId) -> Path:
    return PROFILES / f"libvirt-{id}"


def _with_line(profile: str, line: str) -> str:
    rules, brace, rest = profile.rpartition("}")
    return f"{rules}  {line}\n{brace}{rest}"


def _literal(path: Path) -> str:
    """A rule's path is a pattern, in which many signs have a meaning."""
    plain = re.sub(rb"[^\w/.-]", lambda byte: b"\\x%02x" % ord(byte[0]), os.fsencode(path))
    return plain.decode()
