import asyncio
import json
import random
from collections import Counter
from pathlib import Path

import pytest

from moorage import client
from tests.chaos import checks
from tests.chaos.cell import HOSTS_IN_A_RACK, RACKS, running
from tests.chaos.cluster import Cluster
from tests.chaos.load import Guest, Load, Promises
from tests.chaos.verdict import judge
from tests.harness import end, eventually, vm

pytestmark = pytest.mark.timeout(600)

_HOSTS = [f"{rack}-{number}" for rack in RACKS for number in range(1, HOSTS_IN_A_RACK + 1)]
_AGENT = Path(__file__).with_name("fence-rack")
_WITHIN_S = 120


def plug(cell, host):
    return cell.folder / host.partition("-")[0] / host


def fence_with(cell, agent):
    hosts = {
        host: {"agent": str(agent), "options": {"plug": str(plug(cell, host))}} for host in _HOSTS
    }
    settings = {"hosts": hosts, "after_s": 8, "interval_s": 2, "timeout_s": 10}
    file = cell.moorage.write("fencing.json", json.dumps(settings))
    cell.moorage.env["MOORAGE_FENCING"] = str(file)


async def flip(cell, host, switch):
    (request := plug(cell, host).with_suffix(f".{switch}")).touch()
    await eventually(lambda: not request.exists())


async def until_fenced(operator, name, *, by_hand):
    async def state():
        host = await operator.host(name)
        # A user may have drained it, and a cordoned host is not fenced automatically.
        if (by_hand or host.cordoned) and host.state in ("ready", "suspect"):
            await operator.fence_host(name, wait=False)
        await asyncio.sleep(0.3)
        return host.state

    await eventually(state, _WITHIN_S, holds=lambda seen: seen == "fenced")


async def test_hosts_that_die_or_are_cut_off_are_fenced_and_no_guest_runs_twice(clustered, seed):
    cell, chance, victims = clustered, random.Random(seed), set()
    fence_with(cell, _AGENT)
    await cell.serve()
    load = Load(cell.cluster.url, seed)

    async def revive(operator):
        """Also a host that was fenced only because this machine is too busy to let it beat."""
        while True:
            for host in await operator.hosts():
                if host.state == "fenced" and host.name not in victims:
                    await flip(cell, host.name, "heal")
                    await flip(cell, host.name, "power-on")
            await asyncio.sleep(1)

    async def busiest(operator):
        hosts = [each.host for each in await operator.instances() if each.state == "running"]
        return max(_HOSTS, key=hosts.count)

    async with client.connect(cell.cluster.url, "default") as operator:
        reviving = asyncio.create_task(revive(operator))
        async with load.running():
            # With no fault, an operator fences a host that is well.
            for fault in chance.sample(["power-off", "partition", "partition", None], 4):
                await load.gets_on(chance.randint(40, 60))
                victims.add(victim := await busiest(operator))
                if fault:
                    await flip(cell, victim, fault)
                await until_fenced(operator, victim, by_hand=not fault)
                assert plug(cell, victim).with_suffix(".is-off").exists()
                # A scheduler dies in the middle of the evacuation, and the host returns in it.
                scheduler = chance.choice([s for s in cell.services if "scheduler" in s.name])
                scheduler.kill()
                await asyncio.sleep(chance.uniform(0, 4))
                victims.clear()
                await scheduler.start()
            await load.gets_on(30)
        await judge(cell, load.promises)
        await end(reviving)

    records = await cell.stored()
    kinds = Counter(e["event"] for each in records for d in each["decisions"] for e in d["events"])
    print(f"{kinds['host.fenced']} fencings, {kinds['claim.left-behind']} claims left behind")
    assert kinds["claim.left-behind"]


async def test_the_checks_catch_the_second_copy_that_a_lying_fence_agent_causes(tmp_path):
    liar = tmp_path / "liar"
    liar.write_text("#!/bin/sh\nif grep -q action=status; then exit 2; fi\n")
    liar.chmod(0o755)
    async with running(tmp_path, Cluster(tmp_path, 1)) as cell:
        fence_with(cell, liar)
        await cell.serve(roles=["all"], replicas=1)
        async with client.connect(cell.cluster.url, "default") as operator:
            (web,) = (await operator.create_instances(vm("web", node_pool="a"))).instances
            await flip(cell, web.host, "partition")

            await eventually(
                lambda: operator.instance("web"),
                _WITHIN_S,
                holds=lambda seen: seen.state == "running" and seen.host != web.host,
            )

    promises = Promises(guests={web.id: Guest("web", set(), [], {})})
    with pytest.raises(AssertionError, match="runs twice"):
        checks.check_history(tmp_path, promises, Counter())
