"""The world around a real hypervisor: what the contract asks for, and what the lab guest says."""

import subprocess
import uuid

from moorage.agent.domains import DiskSource, DomainDisk, GuestFiles
from moorage.agent.hypervisor.driver import LibvirtHypervisor
from tests.agent.hypervisor.contract import eventually
from tests.agent.hypervisor.specs import domain_spec
from tests.lab.hosts import BRIDGE, LIBVIRT_GUESTS

# A boot sector that has the BIOS write it to cylinder 1 of its disk, and then halts.
_WRITES_ONCE = bytes.fromhex("b80103 b90101 ba8000 bb007c cd13 f4 ebfd").ljust(510) + b"\x55\xaa"


def guest_said(console, word):
    """The rest of each whole line that the guest began with `word`. See scripts/guest-init."""
    *lines, _unfinished = console.replace("\r", "").split("\n")
    return [rest for first, _, rest in (line.partition(" ") for line in lines) if first == word]


def by_address(line):
    return dict(pair.split("=") for pair in line.split())


class LabRig:
    def __init__(self, host, folder, guest_image):
        self.host = host
        self.folder = folder
        self._guest_image = guest_image
        self.hypervisor = LibvirtHypervisor(host.settings, folder / "state", {"lab": BRIDGE})

    def spec(self, name, *, seed=None, **changes):
        folder = self._new_path()
        folder.mkdir()
        return domain_spec(name, files=GuestFiles(str(folder), seed), **changes)

    def disk(self, slot):
        path = self._new_path()
        path.write_bytes(bytes(2**20))
        return DomainDisk(DiskSource(str(path), "raw"), slot, path.name)

    def boot_disk(self, slot=0):
        path, base = self._new_path(), DiskSource(str(self._guest_image), "raw")
        overlay = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", base.path, path]
        subprocess.run(overlay, check=True)
        return DomainDisk(DiskSource(str(path), "qcow2", backing=base), slot, path.name, boot=True)

    def spec_on_a_full_disk(self, name):
        """The disk is sparse, and its file system has room only for its first page."""
        sector, self._full = self._new_path(), self._new_path()
        sector.write_bytes(_WRITES_ONCE)
        self._full.mkdir()
        path = self._full / "disk"
        self.host.run("mount", "-t", "tmpfs", "-o", "size=4k", "full", self._full)
        self.host.run("cp", sector, path)
        self.host.run("truncate", "--size=16M", path)
        return self.spec(name, disks=(DomainDisk(DiskSource(str(path), "raw"), 0, name, True),))

    def make_room(self):
        self.host.run("mount", "-o", "remount,size=16m", self._full)

    async def console(self, spec):
        log, _ = await self.hypervisor.console(spec.id, 0, 2**20)
        return log.decode(errors="replace")

    async def said(self, spec, word):
        return guest_said(await self.console(spec), word)

    async def booted(self, spec, times=1):
        async def ready():
            assert (await self.hypervisor.domain(spec.id)).active, await self.console(spec)
            return len(await self.said(spec, "READY")) >= times

        await eventually(ready)

    def pause(self, spec):
        with self.host.connection() as connection:
            connection.lookupByUUIDString(spec.id).suspend()

    def resume(self, spec):
        with self.host.connection() as connection:
            connection.lookupByUUIDString(spec.id).resume()

    def kill(self, spec, name="KILL"):
        pid = self.host.qemu_pid(spec.id)
        self.host.signal(pid, name)
        self.host.wait_for_end(pid)

    def add_foreign_domain(self, name, vcpus, memory_mib):
        with self.host.connection() as connection:
            connection.createXML(
                f"<domain type='qemu'><name>{name}</name><vcpu>{vcpus}</vcpu>"
                f"<memory unit='MiB'>{memory_mib}</memory><os><type>hvm</type></os></domain>"
            )

    def stop_daemon(self):
        self.host.stop_daemon()

    def start_daemon(self):
        self.host.start_daemon()

    def shut_down_guests(self):
        self.host.run(LIBVIRT_GUESTS, "stop")

    def reboot_host(self):
        self.host.power_off()
        self.host.power_on()

    def _new_path(self):
        return self.folder / uuid.uuid4().hex[:20]
