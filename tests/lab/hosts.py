"""A lab host as tests drive it: scripts/libvirt-host, and the ways in which it can go wrong."""

import contextlib
import shutil
import subprocess
import time
from pathlib import Path

import libvirt

from moorage.agent.hypervisor.connection import prepare_library
from moorage.agent.hypervisor.settings import LibvirtSettings

SCRIPTS = Path(__file__).parent / "scripts"
CACHE = Path(__file__).parents[2] / ".lab"
BRIDGE = "br-lab"
LIBVIRT_GUESTS = "/usr/lib/libvirt/libvirt-guests.sh"


def wait_until(condition):
    """pytest bounds the wait."""
    while not condition():
        time.sleep(0.02)


class LabHost:
    def __init__(self, folder, qemu_user):
        self.folder = folder
        self.uri = f"qemu+unix:///system?socket={folder}/run/libvirt-sock"
        self.settings = LibvirtSettings(
            uri=self.uri,
            address=self.uri,
            domain_type="qemu",
            swtpm_dir=str(folder / "lib/swtpm"),
            log_dir=str(folder / "log/libvirt/qemu"),
            # The hosts share folders of one local file system.
            unsafe_migration=True,
        )
        self._log = folder.with_suffix(".log")
        self._qemu_user = qemu_user

    def power_on(self):
        prepare_library()
        # The host ends with the tests, however they end.
        command = ["setpriv", "--pdeathsig", "KILL", SCRIPTS / "libvirt-host"]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*command, self.folder, self._qemu_user], stdout=log, stderr=log
            )
        self.start_daemon()
        self.run(LIBVIRT_GUESTS, "start")

    def power_off(self):
        """Its daemon and its guests end at once."""
        init = Path(f"/proc/{self._init()}")
        self._process.kill()
        self._process.wait()
        wait_until(lambda: _has_ended(init))

    def inside(self, *, network=True):
        """The words that run a command on this host, with its files, bridge and default URI.

        Without `network` the command keeps this machine's loopback, as an agent must to reach
        NATS. It still finds the host's bridge in /sys.
        """
        namespaces = ["--mount", "--uts", "--pid", *["--net"] * network]
        return ["nsenter", "--target", self._init(), *namespaces, f"--wdns={Path.cwd()}"]

    def run(self, *command):
        done = subprocess.run([*self.inside(), *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def join_bridge_of(self, other, address):
        ends = ("name", "uplink", "netns", self._init(), "type", "veth")
        ends += ("peer", "name", "downlink", "netns", other._init())
        subprocess.run(["ip", "link", "add", *ends], check=True)
        other.run("ip", "link", "set", "downlink", "master", BRIDGE, "up")
        self.run("ip", "address", "add", address, "dev", "uplink")
        self.run("ip", "link", "set", "uplink", "up")

    def ping(self, address):
        return self.run(CACHE / "initrd/bin/busybox", "ping", "-c", "1", "-W", "30", address)

    @contextlib.contextmanager
    def connection(self):
        connection = libvirt.open(self.uri)
        try:
            yield connection
        finally:
            connection.close()

    @contextlib.contextmanager
    def domain(self, id):
        with self.connection() as connection:
            yield connection.lookupByUUIDString(id)

    def holdings(self):
        """The names of its domains and storage pools, and of the TPMs that libvirt knows."""
        with self.connection() as connection:
            found = (*connection.listAllDomains(), *connection.listAllStoragePools())
            return [each.name() for each in found] + [
                link.name for link in self.folder.glob("lib/swtpm/*")
            ]

    def qemu_pid(self, id):
        """Its number on this host, not on this machine. The daemon need not be up."""
        (status,) = [path for path in self.folder.glob("run/qemu/*.xml") if id in path.read_text()]
        return status.with_suffix(".pid").read_text()

    def signal(self, pid, name):
        self.run("sh", "-c", f"kill -{name} {pid}")

    def wait_for_end(self, pid):
        wait_until(lambda: _has_ended(Path(f"/proc/{self._init()}/root/proc/{pid}")))

    def stop_daemon(self):
        (self.folder / "hold").touch()
        pid = (self.folder / "libvirtd.pid").read_text()
        self.signal(pid, "KILL")
        self.wait_for_end(pid)

    def start_daemon(self):
        (self.folder / "hold").unlink(missing_ok=True)
        wait_until(self._answers)

    def clear(self):
        """Remove every domain, so that the next test finds an empty host."""
        self.start_daemon()
        with self.connection() as connection:
            for domain in connection.listAllDomains():
                persistent = domain.isPersistent()
                # It may be off, or be ending of itself.
                with contextlib.suppress(libvirt.libvirtError):
                    domain.destroy()
                if persistent:
                    domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM)
        shutil.rmtree(self.folder / "lib/swtpm", ignore_errors=True)

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(libvirt.libvirtError), self.connection():
            return True
        return False

    def _init(self):
        pid = self._process.pid
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()


def _has_ended(process):
    try:
        # The first thread is a zombie for as long as others are still ending.
        alone = len(list((process / "task").iterdir())) == 1
        return alone and "State:\tZ" in (process / "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
