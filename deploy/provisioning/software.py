"""Debian's packages, and Moorage itself."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from provisioning.plan import CHECKOUT, Change, Plan, Refusal, ask, run

FOLDER = Path("/opt/moorage")
MOORAGE = FOLDER / "bin/moorage"

_ON_PATH = Path("/usr/local/bin/moorage")
_INSTALL = CHECKOUT / "deploy/install"


def packages(names: Sequence[str]) -> Plan:
    if not shutil.which("apt-get"):
        raise Refusal("this sets up Debian; docs/hosts.md says what another system needs")
    listed = ask("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *names)
    missing = [name for name in names if f"{name} installed" not in listed.stdout.splitlines()]

    def install() -> None:
        run("apt-get", "update", "-qq")
        apt = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq")
        run(*apt, "--no-install-recommends", "--no-remove", "--no-upgrade", *missing)

    if missing:
        yield Change(f"install {' '.join(missing)}", install)


def moorage(*extras: str) -> Plan:
    if ask(_INSTALL, "--check", FOLDER, *extras).returncode:
        yield Change(f"install this checkout in {FOLDER}", partial(run, _INSTALL, FOLDER, *extras))


def command_on_path() -> Plan:
    if not (_ON_PATH.is_symlink() or _ON_PATH.exists()):
        yield Change(f"link {_ON_PATH}", partial(_ON_PATH.symlink_to, MOORAGE))
