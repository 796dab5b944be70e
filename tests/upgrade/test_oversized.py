"""Release 1 accepted things that it could not handle afterwards. Upgrading mends such a cell."""

import pytest

from moorage import client
from moorage.bus.connection import connect
from moorage.devcell.children import stop
from tests.limits.values import pairs
from tests.upgrade.cell import PATIENCE_S, ready, until

SMALL = "--vcpus 1 --memory 1GiB"
HUGE = 10**20


async def start_release_1(cell, old):
    await old("init")
    services = cell.start_services(old)
    await ready(*services)
    await cell.run_agents(old)
    return services


async def upgrade(cell, new, old_services):
    await stop(old_services)
    await new("init")
    services = cell.start_services(new)
    await ready(*services)
    return services


async def start_from_a_checkpoint(cell, new):
    """Compaction stores one at once. Return services that have only that to start from."""
    await new(f"ledger export {cell.folder}/after.jsonl --with-user-data")
    seq = (await new(f"ledger verify --from {cell.folder}/after.jsonl"))["seq"]
    await new(f"ledger compact --before {seq} --archive {cell.folder}/archive.jsonl")
    services = cell.start_services(new, ["all"])
    await services[0].says("starting from a checkpoint", PATIENCE_S)
    await ready(*services)
    return services


@pytest.mark.timeout(300)
async def test_ledger_with_sizes_of_twenty_digits_is_upgraded(cell, old, new):
    old_services = await start_release_1(cell, old)
    await old(f"instance create web {SMALL}")
    await old("instance stop web --release")
    async with connect(cell.nats.url, "default", name="test", patient=False) as bus:
        resize = {"name": "web", "memory_mib": HUGE}
        await bus.request(bus.subjects.of("instance.resize"), resize, dict, PATIENCE_S)

    services = await upgrade(cell, new, old_services)
    restarted = await start_from_a_checkpoint(cell, new)
    assert all(each.running for each in services)
    await stop(services)

    assert (await new("instance show web"))["memory_mib"] == HUGE
    await new(f"instance create next {SMALL}")
    await new("instance delete web")
    assert [each["name"] for each in await new("instance list")] == ["next"]
    assert all(each.running for each in restarted)


@pytest.mark.timeout(300)
async def test_host_that_twelve_large_volumes_cut_off_takes_orders_again(cell, old, new):
    old_services = await start_release_1(cell, old)
    guests = {"kept": "gpu-1", "unwanted": "gpu-2"}
    async with client.connect(cell.nats.url) as moorage:
        for guest, host in guests.items():
            await old(f"instance create {guest} {SMALL} --host {host}")
            names = [f"{guest}-{number}" for number in range(12)]
            for name in names:
                request = client.CreateVolume(
                    name=name, size_mib=1, host=host, storage="local", parameters=pairs()
                )
                await moorage.create_volume(request)
            for name in names:
                await moorage.attach_volume(name, guest, wait=False)
    await old(f"instance create late {SMALL} --host gpu-1 --no-wait")
    await cell.agents.says("past the limit of 768 KiB.*cannot report", PATIENCE_S)
    assert ("late", "gpu-1") not in cell.guests()

    services = await upgrade(cell, new, old_services)

    # The agents are still those of release 1.
    await until(lambda: new("instance show late"), lambda late: late["state"] == "running")
    await new("instance delete unwanted")
    await new("volume delete unwanted-0")

    await cell.run_agents(new)
    await until(
        lambda: new("instance show kept"),
        lambda kept: [disk["state"] for disk in kept["disks"]] == ["attached"] * 12,
    )
    services += await start_from_a_checkpoint(cell, new)
    await new("volume detach kept-0")
    await new("volume delete kept-0")
    assert {key: (each["state"], each["starts"]) for key, each in cell.guests().items()} == {
        ("kept", "gpu-1"): ("running", 1),
        ("late", "gpu-1"): ("running", 1),
    }
    assert len(cell.guests()["kept", "gpu-1"]["live_disks"]) == 11
    assert all(each.running for each in services)
