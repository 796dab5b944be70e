"""Every number that can reach the ledger has a bound."""

import json

import msgspec
import pytest

from moorage.agent.settings import HostSettings
from moorage.client import Invalid, ResizeInstance
from moorage.domain.limits import MAX_CPUS, MAX_SIZE_MIB
from moorage.simulation.fleet import parse_fleet
from tests.harness import host, pool, vm

HUGE = 10**20
WEB = {"name": "web", "vcpus": 1, "memory_mib": 512}
IMAGE = {"name": "tiny", "source": "/tiny", "sha256": "0" * 64, "format": "raw"}


async def refusal(cell, reply):
    head = await cell.head()
    error = (await reply)["error"]
    assert (error["code"], await cell.head()) == ("invalid", head)
    return error["message"]


async def test_command_with_a_number_past_its_limit_is_refused(cell):
    cpus, size = MAX_CPUS + 1, MAX_SIZE_MIB + 1
    for verb, body, field, limit in [
        ("instance.create", WEB | {"vcpus": cpus}, "vcpus", MAX_CPUS),
        ("instance.create", WEB | {"memory_mib": size}, "memory_mib", MAX_SIZE_MIB),
        ("instance.create", WEB | {"disks_mib": [1, size]}, "disks_mib", MAX_SIZE_MIB),
        ("instance.create", WEB | {"image": "a", "boot_size_mib": size}, "size_mib", MAX_SIZE_MIB),
        ("instance.resize", {"name": "web", "vcpus": cpus}, "vcpus", MAX_CPUS),
        ("instance.resize", {"name": "web", "memory_mib": HUGE}, "memory_mib", MAX_SIZE_MIB),
        ("image.add", IMAGE | {"size_mib": HUGE}, "size_mib", MAX_SIZE_MIB),
        ("volume.create", {"name": "data", "size_mib": size}, "size_mib", MAX_SIZE_MIB),
        ("volume.resize", {"volume": "data", "size_mib": size}, "size_mib", MAX_SIZE_MIB),
    ]:
        message = await refusal(cell, cell.send(verb, body))
        assert field in message
        assert f"past the limit of {limit:,}" in message


async def test_numbers_at_their_limits_are_taken(cell):
    await cell.add_host("node")
    await cell.client.create_instances(vm("web"))
    await cell.client.stop_instances("web", release=True)

    largest = ResizeInstance(name="web", vcpus=MAX_CPUS, memory_mib=MAX_SIZE_MIB)
    await cell.client.resize_instance(largest)

    assert (await cell.client.instance("web")).memory_mib == MAX_SIZE_MIB


async def test_inventory_with_a_number_past_its_limit_is_refused(cell):
    machine = await cell.add_host("node", gpus=["T4"], storage=[pool()])
    await cell.stop_agent("node")
    for path, number in [
        (("cpus", "total"), MAX_CPUS + 1),
        (("cpus", "reserved"), MAX_CPUS + 1),
        (("memory_mib", "total"), MAX_SIZE_MIB + 1),
        (("guest_overhead_mib",), MAX_SIZE_MIB + 1),
        (("pools", 0, "size_mib"), MAX_SIZE_MIB + 1),
        (("pools", 0, "outside_mib"), MAX_SIZE_MIB + 1),
        (("max_gpus_per_instance",), HUGE),
        (("card_sets", 0, "model", "capacity"), HUGE),
        (("card_sets", 0, "model", "profiles", 0, "max"), HUGE),
        (("card_sets", 0, "cards", 0, "numa_node"), -HUGE),
    ]:
        inventory = part = json.loads(msgspec.json.encode(machine.host.inventory))
        for step in path[:-1]:
            part = part[step]
        part[path[-1]] = number

        message = await refusal(cell, cell.desired(machine, inventory=inventory))

        assert path[-1] in message
        assert "past the limit" in message


async def test_status_with_a_number_past_its_limit_is_refused(cell):
    machine = await cell.add_host("node")
    claim = {"instance": "a", "epoch": 1, "generation": 1}
    stored = {"stored": {"format": "raw", "size_mib": HUGE}}
    for report, field in [
        ({"claims": [claim | {"status": {"order": HUGE}}]}, "claims[0].status.order"),
        ({"claims": [claim | {"status": {"refusals": {10**19: "no"}}}]}, "status.refusals"),
        ({"volumes": [{"volume": "a", "generation": 1, "status": stored}]}, "stored.size_mib"),
        ({"account": {"memory": {"generation": HUGE}}}, "account.memory.generation"),
    ]:
        message = await refusal(cell, cell.desired(machine, **report))
        assert f"{field} is past the limit of 18 digits" in message


def test_files_refuse_what_the_supervisor_would():
    with pytest.raises(Invalid, match="reserved_memory_mib is past the limit"):
        HostSettings(name="node", reserved_memory_mib=HUGE)
    with pytest.raises(Invalid, match="cpus must be from 1 to 1,000,000"):
        parse_fleet({"hosts": [host("node", cpus=MAX_CPUS + 1)]})
