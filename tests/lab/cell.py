"""A cell as an operator runs one: nats-server, `serve` and each `agent` are real processes."""

import asyncio
import contextlib
import fcntl
import json
import sys
import time

import msgspec
import pytest

from moorage.devcell.children import Child
from moorage.devcell.nats_server import NatsServer
from tests.cli.program import Program
from tests.lab.hosts import BRIDGE
from tests.lab.rig import by_address, guest_said

_START_S = 120
# Each look is a new process, which takes a core from the guest that is waited for.
_LOOK_EVERY_S = 0.5


class LabCell(Program):
    def __init__(self, server, folder):
        super().__init__(server, folder)
        self.services = []

    def serve(self, name, *command, inside=(), python=(sys.executable,)):
        argv = [*inside, *map(str, python), "-m", "moorage.cli", *command]
        log = self.folder / f"{name}.{len(self.services)}.log"
        service = Child(name, argv, log, self.env)
        self.services.append(service)
        asyncio.run(service.says(r"^ready\b", _START_S))
        return service

    def add_host(self, name, host=None, python=(sys.executable,), **config):
        """With no lab host, the agent uses the libvirtd of the machine that the test runs on."""
        agent = LabAgent(self, name, host, python, config)
        agent.launch()
        return agent

    def until(self, command, condition):
        """The command's JSON, once it meets the condition. pytest bounds the wait."""
        answer = None
        try:
            while not condition(answer := self.json(command)):
                time.sleep(_LOOK_EVERY_S)
        except pytest.fail.Exception as timeout:
            timeout.add_note(f"`{command}` last gave {answer!r}")
            raise
        return answer

    def booted(self, instance, times=1):
        """Follow its console until the guest has come up that often, and return the text."""
        return self.console_until(instance, lambda text: len(guest_said(text, "READY")) >= times)

    def console_until(self, instance, condition):
        """Follow its console until the text meets the condition. pytest bounds the wait."""
        console = ""
        try:
            with self.started(f"instance logs {instance} --follow --json") as follower:
                while not condition(console):
                    console += json.loads(follower.stdout.readline())["text"]
        except pytest.fail.Exception as timeout:
            timeout.add_note(f"the console of {instance} ended with:\n{console[-4000:]}")
            raise
        return console

    def sees_its_disks(self, instance):
        """Wait until the guest reports just what `instance show` does, and return the slots."""
        disks = self.json(f"instance show {instance}")["disks"]
        shown = {disk["pci"]: f"{disk['serial']}:{disk['size_mib']}" for disk in disks}

        def agrees(console):
            seen = by_address(guest_said(console["text"], "DISKMAP")[-1])
            return shown == {pci: disk for pci, disk in seen.items() if disk != "cidata:0"}

        self.until(f"instance logs {instance}", agrees)
        return {disk["name"]: disk["slot"] for disk in disks}


class LabAgent:
    def __init__(self, cell, name, host, python, config):
        self.name = name
        self.state_dir = cell.folder / name
        self._python = python
        self._cell = cell
        self._host = host
        defaults = {
            "name": name,
            "state_dir": str(self.state_dir),
            "reserved_memory_mib": 512,
            "cpu_ratio": 4,
            "libvirt": msgspec.to_builtins(host.settings) if host else {"domain_type": "qemu"},
            "networks": {"lab": BRIDGE},
        }
        self._file = cell.write(f"{name}.yaml", json.dumps(defaults | config))

    def start(self):
        """Start it again. A host that was away for long is `suspect` until after its first beat."""
        self.launch()
        self.wait_until_usable()

    def wait_until_usable(self):
        """Until the cell would place something on the host."""
        self._cell.until(
            f"host show {self.name}", lambda host: host["state"] == "ready" and not host["problem"]
        )

    def launch(self):
        # nsenter forks, and the agent must end with it.
        tether = ["setpriv", "--pdeathsig", "KILL"]
        inside = [*self._host.inside(network=False), *tether] if self._host else []
        command = ["agent", "--config", str(self._file)]
        self._process = self._cell.serve(self.name, *command, inside=inside, python=self._python)

    def files(self):
        """What it keeps, apart from its notes on which pools it has set up."""
        paths = (path for path in self.state_dir.rglob("*") if not path.is_dir())
        names = {str(path.relative_to(self.state_dir)) for path in paths}
        return {name for name in names if not name.startswith("pools/")}

    def kill(self):
        """kill -9"""
        self._process.kill()
        with (self.state_dir / "lock").open() as released_at_its_end:
            fcntl.flock(released_at_its_end, fcntl.LOCK_EX)


@contextlib.contextmanager
def running_lab_cell(folder, *serve_flags):
    nats = NatsServer(folder, None, folder / "nats-server.log")
    asyncio.run(nats.start())
    cell = LabCell(nats.url, folder)
    try:
        cell.run("init")
        cell.serve("control", "serve", "all", *serve_flags)
        yield cell
    finally:
        for service in reversed(cell.services):
            service.kill()
            # pytest shows this if the test has failed.
            print(f"--- {service.name}\n{service.output()}")
        nats.kill()
    assert [service.name for service in cell.services if "Traceback" in service.output()] == []
