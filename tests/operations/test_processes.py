"""Readiness over a process's life, as its endpoints and systemd are told it."""

import asyncio
import os
import sys

from moorage.bus.connection import connect
from moorage.devcell.children import Child
from moorage.ledger.initialising import initialise
from moorage.ledger.stream import Stream
from moorage.runtime import systemd as notification
from moorage.runtime.vitals import Vitals
from tests.cli.program import Program
from tests.harness import eventually, vm
from tests.operations.scraping import get, readyz_says


async def start(cell, folder, *command, **env):
    argv = [sys.executable, "-m", "moorage.cli", *command]
    process = Child(command[0], argv, folder / "log", Program(cell.nats.url, folder).env | env)
    return process, int((await process.says(r'"address": "127.0.0.1:(\d+)"', 60))[1])


async def test_service_is_ready_only_while_it_serves(cell, tmp_path, systemd):
    await cell.add_host("gpu-1", inert=True)
    await cell.client.create_instances(vm("web"), wait=False)
    await cell.stop_agent("gpu-1")
    await cell.stop_service("supervisor")
    service, port = await start(
        cell, tmp_path, "serve", "supervisor", MOORAGE_METRICS="0", **systemd.env
    )
    assert await readyz_says(port, "ready") == 200
    await systemd.hears("READY=1")

    cell.nats.kill()
    assert await readyz_says(port, "the connection to NATS is down") == 503
    await systemd.hears("STATUS=the connection to NATS is down")
    await systemd.hears("WATCHDOG=1", systemd.heard.count("WATCHDOG=1") + 2)
    assert await get(port, "/healthz") == (200, "alive\n")
    await cell.nats.start()
    assert await readyz_says(port, "ready") == 200

    await eventually(lambda: cell.bus.connected)
    at_the_host = asyncio.Queue()
    async with cell.bus.subscribed(cell.bus.subjects.to_host("gpu-1", "console"), at_the_host.put):
        asking = asyncio.create_task(cell.send("instance.logs", {"name": "web"}))
        request = await at_the_host.get()
        service.terminate()
        assert await readyz_says(port, "it is stopping") == 503
        await systemd.hears("STOPPING=1")
        await request.respond(b'{"data": "", "offset": 7}')
    assert (await asking)["offset"] == 7
    await eventually(lambda: not service.running)
    assert service.status == 0


async def test_service_that_starts_before_init_waits_and_says_why(cell, tmp_path):
    service, port = await start(
        cell, tmp_path, "serve", "scheduler", MOORAGE_METRICS="0", MOORAGE_CELL="new"
    )
    try:
        cause = "cell new has no ledger; run `moorage init` first"
        assert await readyz_says(port, cause) == 503
        await service.says(cause, 60)

        async with connect(cell.nats.url, "new", name="test", patient=False) as bus:
            await Stream(bus).ensure_exists()  # As far as an `init` that was cut short came.
            await service.says("the ledger is empty; run `moorage init` first", 60)
            await initialise(bus)
        assert await readyz_says(port, "ready") == 200
    finally:
        service.terminate()
        await eventually(lambda: not service.running)


async def test_agent_that_waits_for_nats_is_alive_and_not_ready(cell, tmp_path, systemd):
    cell.nats.kill()
    libvirt = f"libvirt: {{uri: 'qemu+unix:///system?socket={tmp_path}/absent'}}"
    config = tmp_path / "agent.yaml"
    config.write_text(f"metrics: 0\nstate_dir: {tmp_path}/state\n{libvirt}\n")

    agent, port = await start(cell, tmp_path, "agent", "--config", str(config), **systemd.env)

    assert await get(port, "/readyz") == (503, "it is waiting for NATS\n")
    await systemd.hears("WATCHDOG=1", 2)
    agent.terminate()
    await systemd.hears("STOPPING=1")
    await eventually(lambda: not agent.running)
    assert agent.status == 0


async def test_start_ends_though_nats_stays_away(systemd, monkeypatch):
    for name, value in (systemd.env | {"WATCHDOG_PID": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(notification, "LONGEST_START_S", 0.01)

    async with notification.notifying(Vitals()):
        await systemd.hears("READY=1")

    assert systemd.heard[:2] == ["STATUS=it is waiting for NATS", "READY=1"]
    assert "WATCHDOG=1" not in systemd.heard
    assert "NOTIFY_SOCKET" not in os.environ
