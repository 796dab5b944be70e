"""Fencing through agents that speak the ClusterLabs protocol. The lab runs the real fence_dummy."""

import asyncio

import pytest

from moorage.client import Conflict, Failed, Invalid
from moorage.messages import events
from moorage.supervisor.decisions import fencing
from moorage.supervisor.fence_agents import FenceAgent, FencingSettings, load_fencing
from tests.harness import eventually, vm

QUICK = {"heartbeat_s": 0.1}
SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
cat >"asked.$$"
if grep -q action=status "asked.$$"; then [ -e idle ] && exit 0 || exit 2; fi
mv "asked.$$" "asked-$$"
while [ -e slow ]; do sleep 0.02; done
[ ! -e broken ] || { echo "login failed with hunter2"; exit 1; }
"""


class Bmc:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "fence").write_text(SCRIPT)
        (folder / "fence").chmod(0o755)

    def settings(self, hosts, **fields):
        # Misspelt, as an agent echoes just the options that it does not know.
        agents = {
            name: FenceAgent(str(self.folder / "fence"), {"plug": name, "pasword": "hunter2"})
            for name in hosts
        }
        return FencingSettings(hosts=agents, **{"after_s": 0.1} | fields)

    def asked(self):
        return sorted(path.read_text() for path in self.folder.glob("asked-*"))


@pytest.fixture
def bmc(tmp_path):
    return Bmc(tmp_path / "bmc")


async def supervise(cell, bmc, *, hosts=3, replicas=1, **fields):
    await cell.add_host("gpu", count=hosts, fleet=QUICK)
    await cell.stop_service("supervisor")
    for _ in range(replicas):
        await cell.start_service("supervisor", fencing=bmc.settings(cell.machines, **fields))


async def reaches(cell, name, state):
    return await cell.host_reaches(name, lambda host: host.state == state)


async def a_while(cell, beats=10):
    """Long enough for fencing to begin if it were going to: ten beats of the last host, which are
    twenty ticks, and more than the six beats that make a host silent."""
    heard = []

    async def count(message):
        heard.append(message)

    subject = cell.bus.subjects.from_host(list(cell.machines)[-1], "beat")
    async with cell.bus.subscribed(subject, count):
        await eventually(lambda: len(heard) > beats)


async def test_dead_host_is_fenced_once_by_two_supervisors_and_then_evacuated(cell, bmc, logs):
    await supervise(cell, bmc, replicas=2)
    await cell.client.create_instances(vm("web", host="gpu-1"))

    await cell.power_off("gpu-1")

    await reaches(cell, "gpu-1", "fenced")
    assert (await cell.reaches("web", "running")).host != "gpu-1"
    assert bmc.asked() == ["plug=gpu-1\npasword=hunter2\naction=off\n"]
    assert "hunter2" not in repr([await cell.stored(), logs])


async def test_silence_is_not_death_so_nothing_moves_if_fencing_fails(cell, bmc, logs):
    (bmc.folder / "broken").touch()
    await supervise(cell, bmc)
    await cell.client.create_instances(vm("web", host="gpu-1"))

    await cell.stop_agent("gpu-1")

    host = await cell.host_reaches("gpu-1", lambda host: host.fencing_problem)
    await a_while(cell)
    assert (host.state, host.fencing_problem[-21:]) == ("suspect", "login failed with ***")
    assert ((await cell.client.instance("web")).host, len(bmc.asked())) == ("gpu-1", 1)
    assert "hunter2" not in repr([await cell.stored(), logs])


async def test_host_that_reboots_while_it_is_being_fenced_starts_nothing(cell, bmc):
    (bmc.folder / "slow").touch()
    await supervise(cell, bmc)
    await cell.client.create_instances(vm("web", host="gpu-1"))
    await cell.power_off("gpu-1")
    await reaches(cell, "gpu-1", "fencing")

    await cell.start_agent("gpu-1", wait=False)
    await a_while(cell)

    assert cell.machines["gpu-1"].hypervisor.starts("web") == 1
    (bmc.folder / "broken").touch()
    (bmc.folder / "slow").unlink()
    await eventually(lambda: cell.machines["gpu-1"].hypervisor.starts("web") == 2)


async def test_result_of_an_attempt_that_was_given_up_counts_for_nothing(
    cell, bmc, logs, monkeypatch
):
    (bmc.folder / "slow").touch()
    await supervise(cell, bmc, automatic=False)
    await cell.client.create_instances(vm("web", host="gpu-1"))
    await cell.client.fence_host("gpu-1", wait=False)
    await eventually(bmc.asked)

    monkeypatch.setattr(fencing, "_GRACE_S", -1000)
    await cell.add_image()  # Any record has the deadline worked out again.
    await reaches(cell, "gpu-1", "ready")
    (bmc.folder / "slow").unlink()

    await eventually(lambda: any(line["event"] == "powered the host off" for line in logs))
    await a_while(cell)
    recorded = [e for r in await cell.records() for d in r.decisions for e in d.events]
    assert not any(isinstance(event, events.HostFenced) for event in recorded)


@pytest.mark.parametrize(("hosts", "dead"), [(8, 3), (3, 2)])
async def test_nothing_is_fenced_when_many_hosts_fall_silent_together(cell, bmc, hosts, dead):
    await supervise(cell, bmc, hosts=hosts)

    await asyncio.gather(*(cell.power_off(f"gpu-{n + 1}") for n in range(dead)))

    await a_while(cell)
    assert bmc.asked() == []


async def test_fencing_is_limited_in_rate_and_spares_a_cordoned_host(cell, bmc):
    await supervise(cell, bmc, hosts=6)
    await cell.client.cordon_host("gpu-1")

    await asyncio.gather(*(cell.power_off(f"gpu-{n}") for n in (1, 2, 3)))

    await eventually(bmc.asked)
    await a_while(cell)
    states = [host.state for host in await cell.client.hosts()]
    assert (states[0], sorted(states[1:3])) == ("suspect", ["fenced", "suspect"])


async def test_supervisor_that_has_just_started_fences_nothing_on_anothers_word(cell, bmc):
    await cell.add_host("gpu", count=3, fleet=QUICK)
    await cell.power_off("gpu-1")
    await a_while(cell)

    await cell.start_service("supervisor", fencing=bmc.settings(cell.machines, after_s=3600))

    await a_while(cell)
    assert bmc.asked() == []


async def test_outage_of_nats_makes_no_host_suspect(quick_probes, cell, bmc):
    await cell.add_host("gpu", count=3, fleet={"heartbeat_s": 0.2})
    head = await cell.head()

    await cell.nats.stop()
    await asyncio.sleep(1.8)  # The fault itself: an outage of more than six beats.
    await cell.nats.start()

    await eventually(lambda: cell.bus.reconnects)
    await cell.client.create_instances(vm("web"))
    later = [e for r in (await cell.records())[head:] for d in r.decisions for e in d.events]
    assert not any(isinstance(event, events.HostSuspected) for event in later)


async def test_operator_is_told_why_a_host_was_not_fenced(cell, bmc):
    await supervise(cell, bmc, automatic=False, timeout_s=0.2)
    await cell.add_host("bare", fleet=QUICK)
    with pytest.raises(Conflict, match="its agent has just been heard"):
        await cell.client.fence_host("gpu-1", already_off=True)
    with pytest.raises(Conflict, match="no fence agent for bare"):
        await cell.client.fence_host("bare")

    (bmc.folder / "slow").touch()
    await cell.power_off("gpu-1")
    with pytest.raises(Failed, match=r"gave no answer within 0\.2 s"):
        await cell.client.fence_host("gpu-1")


async def test_agent_that_succeeds_and_leaves_the_host_on_has_not_fenced_it(cell, bmc):
    (bmc.folder / "idle").touch()
    await supervise(cell, bmc, automatic=False)
    await cell.power_off("gpu-1")

    with pytest.raises(Failed, match="exited with 0 on action=status"):
        await cell.client.fence_host("gpu-1")


async def test_attestation_is_refused_for_a_host_that_is_heard_while_it_is_being_fenced(cell, bmc):
    (bmc.folder / "slow").touch()
    await supervise(cell, bmc, automatic=False)
    await cell.client.fence_host("gpu-1", wait=False)

    with pytest.raises(Conflict, match="its agent has just been heard"):
        await cell.client.fence_host("gpu-1", already_off=True)


async def test_removed_host_that_joins_again_is_not_taken_for_silent(cell):
    await cell.add_host("gpu-1", fleet=QUICK)
    await cell.power_off("gpu-1")
    await cell.client.remove_host("gpu-1")
    head = await cell.head()

    await cell.add_host("gpu-1", fleet={"heartbeat_s": 0.4})
    await a_while(cell, beats=3)

    later = [e for r in (await cell.records())[head:] for d in r.decisions for e in d.events]
    assert not any(isinstance(event, events.HostSuspected) for event in later)


async def test_attestation_waits_until_the_host_has_missed_its_beats(cell):
    await cell.add_host("gpu-1", fleet=QUICK)
    await cell.stop_agent("gpu-1")

    assert (await cell.client.fence_host("gpu-1", already_off=True)).state == "fenced"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{agent: fence_nothing}", "install the fence-agents package"),
        ("{agent: sh, options: {action: reboot}}", "remove the option action"),
        ('{agent: sh, options: {ip: "a\\naction=on"}}', "its value one line"),
        ("{agent: sh, options: {Help: x}}", "remove the option Help"),
        ("{agent: sh, options: {password: *hunter2}}", "put quotes around a password"),
    ],
)
def test_file_that_could_not_fence_is_refused_at_the_start(tmp_path, entry, words):
    (tmp_path / "fencing.yaml").write_text(f"hosts:\n  gpu-1: {entry}\n")

    with pytest.raises(Invalid, match=words) as refusal:
        load_fencing(tmp_path / "fencing.yaml")
    assert "hunter2" not in refusal.value.message
