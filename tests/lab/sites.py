"""Two hosts that reach each other's libvirt, each with its own pool and a shared one."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from tests.lab.cell import LabAgent
from tests.lab.hosts import LabHost
from tests.lab.rig import by_address, guest_said
from tests.lab.wires import Wire


class Site(NamedTuple):
    host: LabHost
    agent: LabAgent
    wire: Wire
    local: Path

    def leftovers(self):
        files = self.agent.files() - {"lock", "notes.json"}
        return [*self.host.holdings(), *files, *self.local.glob("volumes/*")]


@contextlib.contextmanager
def two_sites(cell, lab_host, root_lab_host, scratch):
    (scratch / "export").mkdir(0o755)
    cell.run(f"agent mark-shared {scratch / 'export'}")

    def site(name, host, wire):
        local, mount = scratch / f"{name}-local", scratch / f"{name}-nfs"
        mount.symlink_to("export")
        agent = cell.add_host(
            name,
            host,
            libvirt=msgspec.to_builtins(host.settings) | {"address": wire.address},
            storage=[
                {"name": "local", "path": str(local)},
                {"name": "nfs", "path": str(mount), "shared": True},
            ],
        )
        return Site(host, agent, wire, local)

    # The new host's QEMU is the unprivileged one, which could be refused what has arrived.
    with Wire(root_lab_host, scratch / "a") as to_old, Wire(lab_host, scratch / "b") as to_new:
        yield site("old", root_lab_host, to_old), site("new", lab_host, to_new)


def has_booted(console, times, web):
    """Its UEFI variables and each of its disks, at its old address, have counted every boot."""
    assert guest_said(console, "FIRMWARE")[-1] == f"uefi boots={times}"
    marks = by_address(guest_said(console, "MARKS")[-1])
    assert marks == {disk["pci"]: str(times) for disk in web["disks"]}


def tpm_resets(console):
    return int(guest_said(console, "TPM")[-1].removeprefix("2 resets="))
