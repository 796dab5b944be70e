"""The machines of docs/guides/deploy.md, and an operator who follows it."""

import contextlib
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.lab.hosts import BRIDGE, CACHE, LabHost
from tests.real_host import manual
from tests.real_host.machines import ADDRESSES, Control, RealHost

_IMAGE = "https://images.example/debian-12-generic-amd64.qcow2"
# Under an emulated CPU's KVM, UEFI's interrupt handlers fail an assertion in the emulator.
_LAB_IMAGE = "http://images.example/guest.img --firmware bios"
_EXPORT = """
install -d /volumes
echo '/volumes 192.0.2.0/24(rw,no_root_squash,no_subtree_check)' >>/etc/exports
exportfs -ra
"""


class Site:
    def __init__(self, control):
        self.control = control
        self.hosts = {name: RealHost(control, name) for name in ADDRESSES}

    def follow(self, step, host="gpu-1"):
        """Run its commands as they stand, but for the host's name and the image."""
        said = ""
        for where, block in manual.steps()[step]:
            script = block.replace("gpu-1", host).replace(_IMAGE, _LAB_IMAGE)
            said += (self.hosts[host] if where == "host" else self.control).shell(script)
        return said

    def follow_on_each_host(self, step):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda host: self.follow(step, host), self.hosts))

    def serve_nfs(self):
        """The first host's kernel is the filer, too."""
        self.hosts["gpu-1"].shell(_EXPORT)


@contextlib.contextmanager
def running_site(folder):
    (images := folder / "images").mkdir()
    shutil.copy(CACHE / "guest.img", images)
    machine = LabHost(folder / "control", "root")
    machine.power_on()
    try:
        site = Site(control := Control(machine, folder))
        dnsmasq = (
            *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--leasefile-ro", "--no-resolv"),
            *(f"--interface={BRIDGE}", "--dhcp-range=192.0.2.0,static"),
            *(f"--dhcp-host={h.mac},{ADDRESSES[name]}" for name, h in site.hosts.items()),
        )
        web_server = (sys.executable, "-m", "http.server", "--directory", images, "80")
        with control.serving(*dnsmasq), control.serving(*web_server):
            for host in site.hosts.values():
                host.power_on()
            yield site
    finally:
        machine.power_off()
