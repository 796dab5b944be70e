"""`moorage dev` as a user runs it: a process, with real children and a real nats-server."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest

from moorage.bus import connection
from moorage.client import connect
from moorage.domain.errors import Conflict, NotFound
from moorage.domain.guests.specs import GpuRequest
from moorage.messages.commands import CreateInstances
from moorage.simulation.controls import clone, inspect_host
from tests.harness import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc")

FLEET = "hosts: [{name: box, cpus: 16, memory_mib: 65536, gpus: [T4, T4]}]"
WEB = CreateInstances(name="web", count=2, vcpus=2, memory_mib=4096, gpus=(GpuRequest("T4-4Q", 4),))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


class Dev:
    def __init__(self, folder, arguments):
        # Every descendant inherits the mark, so it is found even once it is an orphan.
        self._mark = uuid.uuid4().hex
        self._log = folder / f"{self._mark}.log"
        # Its user is set up for a real, secured cell, none of which may get in its way.
        (folder / "real.yaml").write_text("credentials: real.pem")
        env = os.environ | {
            "DEV_MARK": self._mark,
            "MOORAGE_CELL": "default",
            "MOORAGE_CONFIG": "real.yaml",
            "MOORAGE_CREDENTIALS": "real.pem",
            "MOORAGE_TOKENS": "real-tokens",
            "MOORAGE_METRICS": "real",
            "TMPDIR": str(folder),
        }
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "moorage.cli", "dev", *map(str, arguments)],
                cwd=folder,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def processes(self):
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        return found

    def pids(self, words):
        return [pid for pid, command in self.processes().items() if words in command]

    async def ready(self):
        await until(lambda: "ready " in self.output or self.process.poll() is not None)
        line = re.search(r"^ready (\S+)", self.output, re.MULTILINE)
        assert line, self.output
        return line[1]

    async def ended(self):
        await until(lambda: self.process.poll() is not None)
        assert "Traceback" not in self.output
        assert self.processes() == {}
        return self.process.returncode


@pytest.fixture
def start(tmp_path):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    started = []

    def start(*arguments, port=0):
        started.append(Dev(tmp_path, ["--port", port, *arguments]))
        return started[-1]

    yield start
    for dev in started:
        dev.process.kill()
        dev.process.wait()


async def inspect(url, host, cell="default"):
    async with connection.connect(url, cell, name="test", patient=False) as bus:
        return await inspect_host(bus, host)


async def test_a_cell_and_its_guests_survive_a_restart(start, tmp_path):
    first = start("--fleet", "fleet.yaml", "--dir", "state", "--schedulers", 2)
    url = await first.ready()
    assert len(first.pids("serve scheduler")) == 2
    async with connect(url, "default") as client:
        await client.create_instances(WEB)
    before = await inspect(url, "box")
    assert [(each.instance, each.state) for each in before.domains] == [
        ("web-1", "running"),
        ("web-2", "running"),
    ]
    assert len(before.vgpus) == 8

    rival = start("--dir", "state")
    assert await rival.ended() == 1
    assert "another `moorage dev` is running" in rival.output

    first.process.terminate()
    assert await first.ended() == 0
    second = start("--dir", "state")
    url = await second.ready()

    assert await inspect(url, "box") == before
    async with connect(url, "default") as client:
        assert [(host.name, host.state) for host in await client.hosts()] == [("box", "ready")]
        assert [each.state for each in await client.instances()] == ["running", "running"]
        await client.delete_instances("web-1", "web-2")
    assert (await inspect(url, "box")).vgpus == ()

    second.process.terminate()
    await second.ended()
    shutil.rmtree(tmp_path / "state/nats/jetstream")
    orphaned = start("--dir", "state")
    assert await orphaned.ended() == 1
    assert "whose ledger is gone" in orphaned.output


async def test_clone_is_refused_also_after_a_restart(start):
    first = start("--fleet", "fleet.yaml", "--dir", "state")
    url = await first.ready()
    async with connect(url, "default") as client:
        await client.create_instances(WEB)
    async with connection.connect(url, "default", name="test", patient=False) as bus:
        assert (await clone(bus, "box")).host == "box-clone"
        with pytest.raises(Conflict, match="box-clone already"):
            await clone(bus, "box")
    first.process.terminate()
    await first.ended()

    url = await start("--dir", "state").ready()

    async with connect(url, "default") as client:
        await eventually(lambda: client.host("box"), holds=lambda host: host.rival)
    for name, state in (("box", "running"), ("box-clone", "stopped")):
        assert [each.state for each in (await inspect(url, name)).domains] == [state] * 2


async def test_with_no_flags_there_is_a_fleet_and_ctrl_c_leaves_nothing(start, tmp_path):
    dev = start()
    url = await dev.ready()

    assert (await inspect(url, "gpu-4")).domains == ()
    dashboard = re.search(r"^ready \S+ (http://127.0.0.1:\d+) ", dev.output, re.MULTILINE)[1]
    assert len(httpx.get(f"{dashboard}/v1/hosts", trust_env=False, timeout=60).json()["items"]) == 4
    with pytest.raises(NotFound, match="no simulated host 'gpu1'; did you mean gpu-1"):
        await inspect(url, "gpu1")
    with pytest.raises(NotFound, match="not a simulated host"):
        await inspect(url, "gpu-1", cell="real")

    os.killpg(dev.process.pid, signal.SIGINT)
    assert await dev.ended() == 0
    assert not list(tmp_path.glob("moorage-dev-*"))


@pytest.mark.parametrize("moment", ["nats.conf", "serve scheduler", "devcell.hosts"])
async def test_a_signal_during_start_up_leaves_no_process(start, moment):
    dev = start()
    await until(lambda: dev.pids(moment))

    dev.process.terminate()

    assert await dev.ended() == 0


async def test_even_a_killed_parent_leaves_no_process(start):
    dev = start()
    await until(lambda: dev.pids("devcell.hosts"))

    dev.process.kill()
    await until(lambda: not dev.processes())

    assert await dev.ended() == -signal.SIGKILL


async def test_a_service_that_dies_ends_the_cell_and_is_named(start):
    dev = start()
    await dev.ready()

    (supervisor,) = dev.pids("serve supervisor")
    os.kill(supervisor, signal.SIGKILL)

    assert await dev.ended() == 1
    assert "supervisor was ended by signal 9" in dev.output


async def test_a_busy_port_is_refused(start):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        for dev in (start(port=port), start("--http-port", port)):
            assert await dev.ended() == 1
            assert "in use" in dev.output


async def test_a_broken_fleet_file_changes_nothing(start, tmp_path):
    (tmp_path / "fleet.yaml").write_text(FLEET.replace("T4]", "T44]"))

    dev = start("--fleet", "fleet.yaml", "--dir", "state")

    assert await dev.ended() == 2
    assert "fleet.yaml, line 1: unknown card 'T44'" in dev.output
    assert not (tmp_path / "state").exists()


async def test_a_file_is_no_folder(start):
    dev = start("--dir", "fleet.yaml")

    assert await dev.ended() == 2
    assert "cannot keep a cell in fleet.yaml" in dev.output
