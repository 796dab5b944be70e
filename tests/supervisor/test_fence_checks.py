"""Fence agents are tried before any host has died, and the doctor tells what they answered."""

import asyncio
import re
from pathlib import Path

import pytest

from moorage.cli.commands.doctor.cell import check_cell
from moorage.control.roles import serve_roles
from moorage.domain.errors import Invalid
from moorage.runtime.vitals import Vitals
from moorage.supervisor import fence_checks
from moorage.supervisor.fence_agents import FenceAgent, FencingSettings, is_on, load_fencing
from moorage.supervisor.fence_checks import FenceChecks
from tests.harness import end, eventually, host, offline

SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
asked=$(cat)
echo "$asked" >>asked
case $asked in
    *plug=off*) exit 2 ;;
    *plug=locked*) [ -e unlocked ] || { echo "login failed with hunter2"; exit 1; } ;;
    *plug=silent*) exec sleep 60 ;;
esac
"""


@pytest.fixture
def agent(tmp_path):
    (program := tmp_path / "fence_redfish").write_text(SCRIPT)
    program.chmod(0o755)
    return program


def settings(agent, plugs, **fields):
    options = ({"plug": plug, "password": "hunter2"} for plug in plugs.values())
    agents = (FenceAgent(str(agent), each) for each in options)
    return FencingSettings(hosts=dict(zip(plugs, agents, strict=True)), **fields)


def load(tmp_path, text):
    (tmp_path / "fencing.yaml").write_text(text)
    return load_fencing(tmp_path / "fencing.yaml")


async def test_the_doctor_names_each_host_that_could_not_be_fenced(cell, agent, logs):
    await cell.add_host("gpu", count=4, inert=True)
    plugs = {"gpu-1": "on", "gpu-2": "locked", "gpu-3": "off", "gpu4": "on"}
    vitals, bus = Vitals(), await cell.connect()
    vitals.is_scraped = True
    fencing = settings(agent, plugs)
    serving = asyncio.create_task(
        serve_roles(bus, ["supervisor"], lambda: None, fencing, vitals=vitals)
    )
    await eventually(vitals.scrape, holds=lambda text: b"fence_agents_failing 2" in text)

    findings, _ = await check_cell(cell.nats.url, "default", None, None)
    await end(serving)

    failing, unlisted, misspelt = (each for each in findings if each.check == "fencing")
    assert (failing.level, unlisted.level, misspelt.level) == ("error", "warning", "warning")
    assert re.search(
        "gpu-2: .* login failed with .*; gpu-3: .* some other machine", failing.message
    )
    assert (unlisted.message[-7:], misspelt.message[-6:]) == (": gpu-4", ": gpu4")
    assert "hunter2" not in repr([findings, logs])
    assert re.findall("action=(.*)", (agent.parent / "asked").read_text()) == ["status"] * 4


async def test_a_bmc_that_is_mended_passes_and_a_silent_one_holds_up_no_other(agent, monkeypatch):
    monkeypatch.setattr(fence_checks, "AGAIN_OTHERWISE_S", 0.01)
    plugs = {"a": "silent", "b": "locked", "not-yet-on": "off"}
    checks = FenceChecks(offline(host("a"), host("b")).cell, settings(agent, plugs))
    watching = asyncio.create_task(checks.watch())

    before = await eventually(checks.report, holds=lambda said: said.unchecked == 1)
    (agent.parent / "unlocked").touch()

    assert [line[:2] for line in before.failing.first] == ["b:"]
    await eventually(checks.report, holds=lambda said: not said.failing.count)
    await end(watching)


async def test_a_call_that_is_cancelled_as_its_agent_fails_to_start_stays_cancelled(tmp_path):
    call = asyncio.create_task(is_on(FenceAgent(str(tmp_path / "absent")), 10))
    await asyncio.sleep(0)

    call.cancel()

    with pytest.raises(asyncio.CancelledError):
        await call


async def test_a_bmc_that_never_answers_fails_its_check(agent):
    checks = FenceChecks(offline(host("a")).cell, settings(agent, {"a": "silent"}, timeout_s=0.05))
    watching = asyncio.create_task(checks.watch())

    said = await eventually(checks.report, holds=lambda said: not said.unchecked)

    assert "no answer within 0.05 s" in said.failing.first[0]
    await end(watching)


def test_redfish_must_be_told_which_system_is_the_host(tmp_path, agent):
    with pytest.raises(Invalid, match="a: give fence_redfish the option systems_uri"):
        load(tmp_path, f"hosts: {{a: {{agent: {agent}, options: {{system_uri: /1}}}}}}")

    assert load(tmp_path, f"hosts: {{a: {{agent: {agent}, options: {{systems-uri: /1}}}}}}").hosts


def test_two_hosts_cannot_have_one_power_switch(tmp_path):
    with pytest.raises(Invalid, match="a and b have the same agent and options"):
        load(tmp_path, "hosts: {a: &bmc {agent: sh, options: {ip: bmc-a}}, b: *bmc}")


@pytest.mark.parametrize(("value", "is_passed"), [("false", False), ("0", False), ("true", True)])
async def test_saying_no_to_insecure_tls_does_not_turn_it_on(tmp_path, agent, value, is_passed):
    options = f"{{systems_uri: /1, ssl_insecure: {value}}}"
    loaded = load(tmp_path, f"hosts: {{a: {{agent: {agent}, options: {options}}}}}")

    assert await is_on(loaded.hosts["a"], 30)
    assert ("ssl_insecure" in (tmp_path / "asked").read_text()) == is_passed


def test_the_documented_file_is_taken(tmp_path, agent, monkeypatch):
    monkeypatch.setenv("PATH", str(agent.parent))
    page = (Path(__file__).parents[2] / "docs/guides/dead-host.md").read_text()

    assert load(tmp_path, re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]).hosts
