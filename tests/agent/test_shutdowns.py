"""Grace periods. A guest that an operator has paused does not hear its power button."""

import asyncio

import pytest
from msgspec.structs import replace

from moorage.agent.config import AgentConfig
from moorage.agent.link import inventory
from moorage.client import Client, Conflict, Invalid, Patience, ResizeInstance
from tests.harness import eventually, vm
from tests.scheduler.moving import FOREVER_S, add_hosts, runs_on

PATIENT = {"stop_grace_s": FOREVER_S, "cpus": 4, "fleet": {}}
COMMANDS = {
    "stop": lambda client, **grace: client.stop_instances("web", **grace),
    "release": lambda client, **grace: client.stop_instances("web", release=True, **grace),
    "reboot": lambda client, **grace: client.reboot_instances("web", **grace),
    "move": lambda client, **grace: client.move_instance("web", **grace),
    "drain": lambda client, **grace: client.drain_host("old", **grace),
    "resize": lambda client, **grace: client.resize_instance(
        ResizeInstance(name="web", vcpus=3, **grace)
    ),
    "outgrow": lambda client, **grace: client.resize_instance(
        ResizeInstance(name="web", vcpus=8, **grace)
    ),
}


async def deaf_guest(cell, **fields):
    (old,) = await add_hosts(cell, "old", **PATIENT | fields)
    await add_hosts(cell, "new", **PATIENT | {"cpus": 8})
    await cell.client.create_instances(vm("web", gpu="T4-4Q", image="tiny", host="old"))
    old.hypervisor.pause("web")
    return old.hypervisor


def test_a_real_host_waits_five_minutes():
    assert AgentConfig(name="gpu-1").stop_grace_s == 300


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_cut_after_the_commands_grace_period_shows_until_the_next_order(cell, command):
    await deaf_guest(cell)

    await COMMANDS[command](cell.client, grace_s=0.05)

    web = await cell.client.instance("web")
    assert (web.power_cut_after_s, web.paused_by) == (0.05, None)
    assert web.detail == "its power was cut, since it had not shut down after 0.05 s"
    await cell.client.start_instances("web")
    await cell.client.reboot_instances("web")
    web = await cell.client.instance("web")
    assert (web.power_cut_after_s, web.detail) == (None, "")


async def test_the_hosts_grace_period_is_the_default_and_a_forced_stop_is_no_news(cell):
    hypervisor = await deaf_guest(cell, stop_grace_s=0.05)
    await cell.client.reboot_instances("web")
    assert (await cell.client.instance("web")).power_cut_after_s == 0.05

    hypervisor.pause("web")
    await cell.client.stop_instances("web", force=True)

    assert (await cell.client.instance("web")).detail == ""


async def test_a_longer_grace_period_outlasts_the_hosts_and_a_cancelled_move(cell):
    hypervisor = await deaf_guest(cell, stop_grace_s=0)
    await cell.client.move_instance("web", grace_s=FOREVER_S, wait=False)
    await cell.instance_reaches("web", lambda web: "sending" in web.detail)
    await cell.client.cancel_move("web", wait=False)
    await cell.reaches("web", "rebooting")
    await cell.client.create_instances(vm("witness", host="old"))
    assert hypervisor.paused_by("operator") == ["web"]

    hypervisor.resume("web")

    await eventually(lambda: hypervisor.starts("web") == 2)
    assert (await runs_on(cell, "web", "old")).power_cut_after_s is None


async def test_a_client_waits_for_the_grace_period_that_it_gave(cell):
    hypervisor = await deaf_guest(cell)
    hasty = Client(cell.bus, Patience(hosts_s=0))
    stopping = asyncio.create_task(hasty.stop_instances("web", grace_s=FOREVER_S))
    await cell.reaches("web", "stopping")

    hypervisor.resume("web")

    await stopping


async def test_a_grace_period_that_an_old_agent_would_ignore_is_refused(cell, monkeypatch):
    real = inventory.inventory_of
    monkeypatch.setattr(inventory, "inventory_of", lambda *args: replace(real(*args), abilities=()))
    await deaf_guest(cell)

    for command in COMMANDS.values():
        with pytest.raises(Conflict, match="upgrade that agent, or leave out --grace"):
            await command(cell.client, grace_s=1800)


async def test_a_grace_period_that_makes_no_sense_is_refused(cell):
    for command in COMMANDS.values():
        for grace_s in (-1, 86401, float("nan")):
            with pytest.raises(Invalid, match="from 0 to 86,400 s"):
                await command(cell.client, grace_s=grace_s)
    with pytest.raises(Invalid, match="force cuts the power at once"):
        await cell.client.stop_instances("web", force=True, grace_s=1)
    with pytest.raises(Invalid, match="a live move stops no guest"):
        await cell.client.move_instance("web", live=True, grace_s=1)


async def test_a_plain_stop_does_not_shorten_a_grace_period_that_is_running(cell):
    await deaf_guest(cell, stop_grace_s=0.05)
    await cell.client.stop_instances("web", grace_s=2700, wait=False)

    await cell.client.stop_instances("web", wait=False)

    (claim,) = (await cell.desired(cell.machines["old"]))["claims"]
    assert claim["order"]["grace_s"] == 2700
