"""A control machine in namespaces, and hosts that are QEMU guests on its bridge."""

import contextlib
import json
import shlex
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.containers.machine import ADDRESS, Machine, until
from tests.lab.hosts import BRIDGE, CACHE

BUILT = CACHE / "real-host"
CHECKOUT = Path(__file__).parents[2]
ADDRESSES = {"gpu-1": "192.0.2.11", "gpu-2": "192.0.2.12"}
NAMES = {"control.example": ADDRESS, "images.example": ADDRESS, "filer.example": ADDRESSES["gpu-1"]}

_SSH = f"""\
Host gpu-*
  IdentityFile {BUILT}/key
  IdentitiesOnly yes
  BatchMode yes
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel error
  ConnectTimeout 30
  ServerAliveInterval 30
"""
# Self-tests, mitigations and five-level paging cost seconds under emulation.
_OPTIONS = "root=/dev/vda rw console=ttyS0 mitigations=off cryptomgr.notests no5lvl"


class Control(Machine):
    """It has Debian's programs and podman's images, and nothing of Moorage but the checkout."""

    def __init__(self, host, folder):
        super().__init__(host, folder)
        (tools := folder / "bin").mkdir()
        (tools / "podman-compose").symlink_to(CHECKOUT / ".venv/bin/podman-compose")
        self.env = {name: value for name, value in self.env.items() if "MOORAGE" not in name} | {
            "PATH": f"/usr/local/bin:{tools}:/usr/sbin:/usr/bin",
            "MOORAGE_NATS_IMAGE": "localhost/nats",
            # No image has this name, so it is built, from the layers of tests/containers/build.
            "MOORAGE_IMAGE": "localhost/moorage-here",
            "BUILDAH_ISOLATION": "chroot",
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(BUILT / "wheels"),
        }
        for private in ("/opt", "/srv", "/usr/local/bin", "/etc/ssh"):
            self.run(f"mount -t tmpfs -o mode=755 tmpfs {private}")
        names = {"localhost": "127.0.0.1"} | NAMES | ADDRESSES
        (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
        (folder / "ssh_config").write_text(_SSH)
        self.run(f"mount --bind {folder}/hosts /etc/hosts")
        self.run(f"cp {folder}/ssh_config /etc/ssh/")
        self.shell("mkdir ~/.ssh && ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519")

    def shell(self, script):
        return self.run(f"bash -euo pipefail -c {shlex.quote(script)}")

    @contextlib.contextmanager
    def serving(self, *command):
        """It ends with the machine's power."""
        with subprocess.Popen([*self.host.inside(), *command], stderr=subprocess.DEVNULL) as server:
            try:
                yield
            finally:
                server.kill()

    def once(self, command, condition):
        """The command's JSON, once it meets the condition. pytest bounds the wait."""
        answers = [None]
        try:
            until(lambda: answers.append(self.moorage(command)) or condition(answers[-1]), 3)
        except pytest.fail.Exception as timeout:
            timeout.add_note(f"`{command}` last gave {answers[-1]!r}")
            raise
        return answers[-1]


class RealHost:
    def __init__(self, control, name):
        self.name = name
        self.console = control.folder / f"{name}.console"
        self._control = control
        self._disk = control.folder / f"{name}.qcow2"
        self._pid_file = control.folder / f"{name}.pid"
        self._uuid = uuid.uuid4()

    @property
    def mac(self):
        return f"52:54:00:00:00:0{self.name[-1]}"

    def power_on(self):
        control, tap = self._control, f"tap-{self.name}"
        control.run(f"qemu-img create -q -f qcow2 -F raw -b {BUILT}/disk.img {self._disk}")
        control.run(f"ip tuntap add {tap} mode tap")
        control.run(f"ip link set {tap} master {BRIDGE} up")
        self._launch()

    def reboot(self):
        """In a new emulator: after a warm reset, a guest under its KVM freezes the old one."""
        boot = self.boot_id()
        self.attempt("systemctl reboot")
        until(lambda: not self._pid_file.exists(), 2)
        self._launch()
        self.wait_for_boot(after=boot)

    def _launch(self):
        # Its emulated CPU has AMD's virtualization, so the host has KVM.
        self._control.run(
            "qemu-system-x86_64 -accel tcg -cpu EPYC,+svm,+npt -M q35 -m 4096 -smp 1 -nodefaults "
            f"-display none -daemonize -pidfile {self._pid_file} -serial file:{self.console} "
            f"-no-reboot -D {self.console.with_suffix('.log')} "
            f"-uuid {self._uuid} -kernel {BUILT}/vmlinuz -initrd {BUILT}/initrd "
            f"-append '{_OPTIONS} systemd.hostname={self.name}' -device virtio-rng-pci "
            f"-drive file={self._disk},if=virtio,cache=unsafe "
            f"-netdev tap,id=lan,ifname=tap-{self.name},script=no,downscript=no "
            f"-device virtio-net-pci,netdev=lan,mac={self.mac},romfile="
        )

    def power_off(self):
        self._control.shell(f"kill -KILL {self._pid_file.read_text()}")

    def attempt(self, script):
        remote = f"cd moorage && bash -euo pipefail -c {shlex.quote(script)}"
        return self._control.attempt(f"ssh {self.name} {shlex.quote(remote)}")

    def shell(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def boot_id(self):
        """Nothing, while it is not up."""
        return self.attempt("cat /proc/sys/kernel/random/boot_id").stdout

    def wait_for_boot(self, after=""):
        until(lambda: self.boot_id() not in ("", after), 5)
        self.attempt("systemctl is-system-running --wait")

    def findings(self):
        found = json.loads(self.attempt("moorage doctor --host --json").stdout)["findings"]
        return {each["check"]: f"{each['level']}: {each['message']}" for each in found}
