"""A cell of real processes, each of either release, on simulated machines that outlast them."""

import asyncio
import base64
import json
import shutil

import msgspec

from moorage.devcell.children import Child, stop
from moorage.simulation.hardware.domains import SimDomain

ROLES = ("supervisor", "scheduler", "volume-placer", "slot-allocator")
PATIENCE_S = 60

# The waits are long, so that a stalled move stays under way however slow the test is.
FLEET = """
busy_timeout_s: 600
result_timeout_s: 600
hosts:
  - name: gpu
    count: 3
    cpus: 32
    memory_mib: 131072
    gpus: [T4, T4]
    storage: [{name: local}, {name: nfs, shared: true}]
"""
HOSTS = ("gpu-1", "gpu-2", "gpu-3")


async def until(look, holds):
    """Wait until what `look` finds holds, and return that."""
    seen = None
    try:
        async with asyncio.timeout(PATIENCE_S):
            while not holds(seen := await look()):
                await asyncio.sleep(0.1)
    except TimeoutError:
        raise AssertionError(f"the wait ended on {seen}") from None
    return seen


async def ready(*children):
    for child in children:
        await child.says(r'^(ready$|\{"ready":true)', PATIENCE_S)


class Cell:
    def __init__(self, folder, nats):
        self.folder = folder
        self.nats = nats
        self.children = []
        self.agents = None
        (folder / "fleet.yaml").write_text(FLEET)

    def start(self, release, name, argv):
        name = f"{release.name} {name}"
        log = self.folder / f"{len(self.children)}.log"
        self.children.append(Child(name, argv, log, release.env))
        return self.children[-1]

    def start_services(self, release, roles=ROLES):
        return [self.start(release, role, release.program(f"serve {role}")) for role in roles]

    async def start_gateway(self, release):
        """Return its URL."""
        gateway = self.start(
            release, "gateway", release.program("serve gateway --listen 127.0.0.1:0")
        )
        return (await gateway.says(r'"url":"([^"]+)"', PATIENCE_S))[1]

    async def run_agents(self, release):
        """In place of any that run now."""
        if self.agents:
            self.agents.require_running()
            await stop([self.agents])
        files = self.folder / "fleet.yaml", self.folder / "machines"
        argv = release.python("-m", "moorage.devcell.hosts", self.nats.url, "default", *files)
        self.agents = self.start(release, "agents", argv)
        await ready(self.agents)

    async def empty_nats(self):
        await self.nats.stop()
        shutil.rmtree(self.folder / "nats/jetstream")
        await self.nats.start()

    def guests(self):
        """Each domain as its machine holds it, whatever the ledger believes, by name and host.

        A domain has its state, devices and console, and how often it was started on that host.
        Fields that are new since release 1 have their defaults, whichever release saved it.
        """
        return {
            (domain["definition"]["name"], host): msgspec.to_builtins(
                msgspec.convert(domain, SimDomain, str_keys=True)
            )
            for host in HOSTS
            for domain in self._machine(host)["domains"]["own"].values()
        }

    def user_data(self, host):
        return {seed["user_data"] for seed in self._machine(host)["files"]["seeds"].values()}

    def notes(self, host):
        return json.loads(base64.b64decode(self._machine(host)["notebook"]))

    def _machine(self, host):
        return json.loads((self.folder / f"machines/{host}.json").read_text())
