"""The agent's files and its unit."""

import json
import os
import re
import time
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from pathlib import Path

from provisioning import software, units
from provisioning.files import MARK, file_holds, is_marked, read, write
from provisioning.invitation import Invitation
from provisioning.plan import CHECKOUT, Change, Plan, Refusal, run

# libvirt-python is built from source.
PACKAGES = ("python3-venv", "python3-dev", "libvirt-dev", "pkg-config", "gcc")
FILE = Path("/etc/moorage/agent.yaml")

_CREDENTIALS = Path("/etc/moorage/agent.pem")
_UNIT = Path("/etc/systemd/system/moorage-agent.service")
_UNIT_OF_0_1 = "97000eb43ea164a190dc941012ed165584627f03eaf53f8690e6c675cf32604a"
_NAME = re.compile(r"""^name:[ \t]*["']?([\w-]+)""", re.MULTILINE)
_PATIENCE_S = 120
_NETWORK = re.compile(r"([a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?)=([\w.-]{1,15})", re.ASCII)


def parse_networks(pairs: list[str]) -> dict[str, str]:
    bridges = sorted(each.parent.name for each in Path("/sys/class/net").glob("*/bridge"))
    networks: dict[str, str] = {}
    for pair in pairs:
        if not (match := _NETWORK.fullmatch(pair)):
            raise Refusal(f"--network takes NAME=BRIDGE, as in lan=br0, and not {pair!r}")
        if match[2] not in bridges:
            raise Refusal(
                f"there is no bridge {match[2]}; this host has {', '.join(bridges) or 'none'}"
            )
        if networks.setdefault(match[1], match[2]) != match[2]:
            raise Refusal(f"--network gives {match[1]} two bridges; keep one")
    return networks


def files(invitation: Invitation, networks: Mapping[str, str]) -> Plan:
    def is_same_host(old: str) -> bool:
        """By the lines that name the host and its cell, and by the cell's authority."""
        was, now = (text.split("-----BEGIN") for text in (old, invitation.credentials))
        return (was[0], was[-1]) == (now[0], now[-1])

    if (named := _NAME.search(read(FILE) or "")) and named[1] != invitation.host:
        raise Refusal(
            f"this invitation is {invitation.host}'s, and {FILE} has `name: {named[1]}`; "
            "use this host's own"
        )
    yield from file_holds(_CREDENTIALS, invitation.credentials, 0o600, is_same_host)
    if not FILE.exists():
        text = first_file(invitation, networks)
        yield Change(f"write {FILE}", partial(write, FILE, text, 0o644))


def first_file(invitation: Invitation, networks: Mapping[str, str]) -> str:
    """The commented example, with this host's own lines in place of their samples."""
    text = (CHECKOUT / "deploy/agent.yaml").read_text()
    text = text.replace("#name: gpu-1", f"name: {json.dumps(invitation.host)}")
    if networks:
        text = text.replace("#networks: {lan: br0}", f"networks: {json.dumps(networks)}")
    if (address := invitation.address) != invitation.host:
        uri = f"qemu+tls://{f'[{address}]' if ':' in address else address}/system"
        sample = "#libvirt:\n#  address: qemu+tls://gpu-1.example/system"
        text = text.replace(sample, f"libvirt:\n  address: {uri}")
    return text


def service(*, has_news: bool) -> Plan:
    """`has_news` if its files are about to change."""
    unit = MARK + (CHECKOUT / "deploy" / _UNIT.name).read_text()
    changes = [*software.moorage("agent"), *file_holds(_UNIT, unit, is_ours=_is_shipped_unit)]
    yield from changes
    yield from software.command_on_path()

    def restart() -> None:
        run("systemctl", "enable", "--quiet", _UNIT.name)
        run("systemctl", "restart", _UNIT.name)

    is_up = units.is_up(_UNIT.name)
    inputs = (FILE, _CREDENTIALS, _UNIT, software.MOORAGE)
    if has_news or changes or not is_up or units.is_older_than(_UNIT.name, inputs):
        yield Change(f"{'restart' if is_up else 'enable and start'} {_UNIT.name}", restart)


def _is_shipped_unit(text: str) -> bool:
    return is_marked(text) or sha256(os.fsencode(text)).hexdigest() == _UNIT_OF_0_1


def obstacle() -> str:
    """What still keeps the agent from working after a while, if anything does."""
    give_up = time.monotonic() + _PATIENCE_S
    while (status := units.state_of(_UNIT.name, "StatusText")) != "ready":
        if time.monotonic() > give_up:
            return status or "it does not run"
        time.sleep(2)
    return ""
