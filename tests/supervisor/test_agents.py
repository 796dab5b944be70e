import json

import msgspec
import pytest

from moorage.client import NoCapacity
from moorage.messages import paging
from moorage.simulation.hardware.machine import SharedPools, SimMachine
from tests.harness import eventually, pool, vm, volume

QUICK = {"heartbeat_s": 0.1}


async def notes_of(machine):
    return json.loads(await machine.machine.notebook.read())


async def test_silent_host_is_suspect_gets_nothing_and_releases_nothing(cell):
    await cell.add_host("gpu-1", gpus=["T4"], fleet=QUICK)
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))

    await cell.stop_agent("gpu-1")

    host = await cell.host_reaches("gpu-1", lambda host: host.state == "suspect")
    assert host.fits["T4-4Q"] == 3
    assert (await cell.client.instance("web")).state == "unknown"
    with pytest.raises(NoCapacity, match="1 is not ready"):
        await cell.client.create_instances(vm("other"))
    await cell.start_agent("gpu-1")
    await cell.reaches("web", "running")


async def test_idle_cell_writes_nothing(cell):
    await cell.add_host("gpu-1", gpus=["T4"], storage=[pool()], fleet={"heartbeat_s": 0.25})
    await cell.client.create_instances(vm("web", gpu="T4-4Q", disks_mib=(1,)))
    await cell.start_service("supervisor")
    head, beats = await cell.head(), []

    async def count(message):
        beats.append(message)

    async with cell.bus.subscribed(cell.bus.subjects.from_host("gpu-1", "beat"), count):
        await eventually(lambda: len(beats) > 8)

    assert await cell.head() == head


async def test_each_host_is_told_only_of_its_own_claims(cell):
    await cell.add_host("gpu", count=2)
    await cell.client.create_instances(vm("web", count=2, anti_affinity="web"))

    desired = await cell.desired(cell.machines["gpu-2"])

    assert [claim["name"] for claim in desired["claims"]] == ["web-2"]


async def test_gone_counts_only_from_the_claims_host_once_it_has_seen_the_tombstone(cell):
    await cell.add_host("gpu", count=2)
    await cell.client.create_instances(vm("web", host="gpu-1"))
    own, other = cell.machines.values()
    await cell.stop_agent("gpu-1")

    async def gone_as_of_now():
        (claim,) = (await cell.desired(own))["claims"]
        return [{key: claim[key] for key in ("instance", "epoch", "generation")} | {"status": None}]

    before_the_tombstone = await gone_as_of_now()
    await cell.desired(own, claims=before_the_tombstone)
    await cell.client.delete_instances("web", wait=False)
    await cell.desired(own, claims=before_the_tombstone)
    await cell.desired(other, claims=await gone_as_of_now())
    assert (await cell.client.instance("web")).state == "deleting"

    await cell.desired(own, claims=await gone_as_of_now())
    assert await cell.client.instances() == []


async def test_inventory_that_shrinks_frees_nothing(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4"])
    await cell.client.create_instances(vm("web", gpu="T4-16Q"))
    await cell.stop_agent("gpu-1")
    inventory = json.loads(msgspec.json.encode(machine.host.inventory))

    await cell.desired(machine, inventory=inventory | {"card_sets": [], "cpus": {"total": 1}})

    host = await cell.client.host("gpu-1")
    assert (host.free_vcpus, len((await cell.client.instance("web")).gpus)) == (-1, 1)
    await cell.start_agent("gpu-1")
    assert (await cell.client.host("gpu-1")).fits["T4-16Q"] == 0


async def test_inventory_that_would_break_the_planner_is_not_recorded(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4"])
    inventory = json.loads(msgspec.json.encode(machine.host.inventory))
    inventory["card_sets"][0]["model"]["profiles"][0]["size"] = 0

    reply = await cell.desired(machine, inventory=inventory)

    assert reply["error"]["code"] == "invalid"


async def test_second_machine_under_one_name_is_given_nothing(cell, logs):
    first = await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web"))

    cell.machines["gpu-1"] = clone = SimMachine(first.host, SharedPools())
    await cell.start_agent("gpu-1", wait=False)

    await eventually(lambda: any("another machine" in line.get("cause", "") for line in logs))
    assert clone.hypervisor.inspect() == []


@pytest.mark.parametrize("past", [{"ledger": "another"}, {"generation": 999}])
async def test_agent_that_knows_another_history_changes_nothing(cell, logs, past):
    machine = await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web"))
    await cell.stop_agent("gpu-1")
    await machine.machine.notebook.write(json.dumps(await notes_of(machine) | past).encode())
    await cell.client.delete_instances("web", wait=False)

    await cell.start_agent("gpu-1", wait=False)

    await eventually(lambda: any("changing nothing" in line["event"] for line in logs))
    assert machine.hypervisor.inspect() == [("web", "running")]


async def test_desired_state_of_many_pages_is_carried_out_whole(cell, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", 1000)
    machine = await cell.add_host("gpu-1", storage=[pool()])
    await cell.client.create_volume(volume("data"))

    await cell.client.create_instances(vm("web", count=12, disks_mib=(1,)))

    assert (await cell.desired(machine))["next"]
    assert [state for _, state in machine.hypervisor.inspect()] == ["running"] * 12
    assert (await cell.client.host("gpu-1")).foreign_domains == ()
