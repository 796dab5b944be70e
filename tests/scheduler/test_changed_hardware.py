"""A host returns with fewer CPUs, less memory, or other cards or bridges."""

import pytest
from msgspec.structs import replace

from moorage.client import NoCapacity, ResizeInstance
from tests.harness import GIB, eventually, pool, vm
from tests.scheduler.changing import hardware_finding, returns, running
from tests.scheduler.moving import add_hosts, runs_on, says
from tests.scheduler.test_moves import shared

HALF = {"cpus": 32, "memory_mib": 128 * GIB}
QUARTERS = vm("web", count=4, vcpus=16, memory_mib=64 * GIB)
NAMES = [f"web-{number}" for number in range(1, 5)]


async def test_host_with_half_its_cpus_and_memory_starts_only_what_fits(cell):
    (machine,) = await add_hosts(cell, "gpu-1")
    await cell.client.create_instances(QUARTERS)
    await cell.client.stop_instances(*NAMES)
    assert (await hardware_finding(cell)).level == "ok"

    await returns(cell, "gpu-1", **HALF)

    with pytest.raises(NoCapacity, match="cannot start web-3"):
        await cell.client.start_instances(*NAMES)
    assert running(machine) == []
    await cell.client.start_instances("web-1", "web-2")
    with pytest.raises(NoCapacity, match=r"(?s)no room for 16 more vCPUs.*instance move web-3"):
        await cell.client.start_instances("web-3")
    assert running(machine) == ["web-1", "web-2"]
    assert "no room for 64 GiB more of memory" in (await cell.client.instance("web-3")).detail
    assert (await cell.client.instance("web-1")).detail == ""
    assert (await cell.client.host("gpu-1")).mismatches == (
        "guests claim 32 more of its vCPUs than it has",
        "guests claim 128 GiB more memory than it has",
    )
    finding = await hardware_finding(cell)
    assert finding.level == "error" and "gpu-1: guests claim 32 more" in finding.message

    await add_hosts(cell, "gpu-2")
    await cell.client.move_instance("web-3")
    await cell.client.stop_instances("web-4", release=True)
    await cell.client.start_instances("web-3", "web-4")

    assert running(cell.machines["gpu-2"]) == ["web-3", "web-4"]
    assert (await hardware_finding(cell)).level == "ok"


@pytest.mark.parametrize("less", [{"cpus": 32}, {"memory_mib": 128 * GIB}], ids=str)
async def test_after_a_reboot_guests_that_no_longer_fit_wait_for_room(cell, less):
    (machine,) = await add_hosts(cell, "gpu-1")
    await cell.client.create_instances(QUARTERS)

    await returns(cell, "gpu-1", **less)

    async def waiting():
        return [each.name for each in await cell.client.instances() if each.state == "pending"]

    first, second = await eventually(waiting, holds=lambda names: len(names) == 2)
    await eventually(lambda: running(machine), holds=lambda names: len(names) == 2)
    await says(cell, first, "no room for")

    await cell.client.delete_instances(running(machine)[0])
    await eventually(waiting, holds=lambda names: len(names) == 1)
    assert len(running(machine)) == 2 and {first, second} & set(running(machine))

    await returns(cell, "gpu-1")
    await eventually(lambda: running(machine), holds=lambda names: len(names) == 3)
    assert (await cell.client.host("gpu-1")).mismatches == ()


async def test_instances_can_shrink_on_a_host_that_is_still_too_small_for_all(cell):
    (machine,) = await add_hosts(cell, "gpu-1")
    await cell.client.create_instances(QUARTERS)
    await cell.client.stop_instances(*NAMES)
    await returns(cell, "gpu-1", **HALF)

    for name in NAMES:
        await cell.client.resize_instance(ResizeInstance(name=name, vcpus=8, memory_mib=32 * GIB))
    await cell.client.start_instances(*NAMES)

    assert running(machine) == NAMES


@pytest.mark.parametrize(
    ("hardware", "lack"),
    [
        ({"gpus": ["A10"]}, "no T4-4Q on card 0000:3b:00.0 (A10)"),
        ({"gpus": []}, "card 0000:3b:00.0"),
        ({"networks": []}, "no network default"),
        ({"features": ["bios"]}, "no support for uefi"),
        ({"cpus": 1}, "too small"),
    ],
    ids=["other-card", "no-card", "no-bridge", "no-firmware", "one-cpu"],
)
async def test_guests_whose_hardware_is_gone_can_leave_or_wait_for_it(cell, hardware, lack):
    await add_hosts(cell, "gpu-1")
    names = ["moved", "released", "deleted", "patient"]
    for name in names:
        await cell.client.create_instances(
            vm(name, gpu="T4-4Q", image="tiny", storage="local", networks=("default",))
        )
    await add_hosts(cell, "gpu-2")

    await returns(cell, "gpu-1", **hardware)

    for name in names:
        await cell.instance_reaches(name, lambda now: now.state == "pending" and now.detail)
    assert lack in " ".join((await cell.client.host("gpu-1")).mismatches)
    assert lack in (await hardware_finding(cell)).message

    await cell.client.move_instance("moved")
    await cell.client.stop_instances("released", release=True)
    await cell.client.delete_instances("deleted")
    await runs_on(cell, "moved", "gpu-2")

    await returns(cell, "gpu-1")
    await runs_on(cell, "patient", "gpu-1")
    await cell.client.start_instances("released")
    assert running(cell.machines["gpu-1"]) == ["patient", "released"]
    assert (await hardware_finding(cell)).level == "ok"


async def test_start_on_an_a10_that_was_a_t4_is_refused_with_the_cure(cell):
    await add_hosts(cell, "gpu-1")
    await cell.client.create_instances(vm("desk", gpu="T4-4Q"))
    await cell.client.stop_instances("desk")
    await returns(cell, "gpu-1", gpus=["A10"])

    with pytest.raises(NoCapacity, match=r"(?s)no T4-4Q on card.*resize it"):
        await cell.client.start_instances("desk")

    await cell.client.resize_instance(ResizeInstance(name="desk", gpus=vm("a", gpu="A10-4Q").gpus))
    await cell.client.start_instances("desk")
    assert [each.profile for each in cell.machines["gpu-1"].inspect().vgpus] == ["A10-4Q"]


async def test_pool_that_returns_smaller_shows_and_takes_nothing_more(cell):
    await add_hosts(cell, "gpu-1")
    await cell.client.create_instances(vm("db", disks_mib=(600 * GIB,), storage="local"))

    await returns(cell, "gpu-1", storage=[pool("local", 500)])

    assert "claim 100 GiB more than all of pool local" in (await hardware_finding(cell)).message
    with pytest.raises(NoCapacity):
        await cell.client.resize_volume("db-disk1", 601 * GIB)


async def test_a_guest_does_not_move_live_to_a_host_that_has_come_back_too_small(cell):
    old, new = await add_hosts(cell, "old", "new", fleet={"heartbeat_s": 5})
    await cell.client.create_instances(shared(vcpus=48))
    await cell.stop_agent("new")
    await cell.client.move_instance("web", live=True, wait=False)
    new.hypervisor.refit(replace(await new.hypervisor.capabilities(), cpus=32))

    await cell.start_agent("new")

    await says(cell, "web", "no room for 48 more vCPUs")
    assert (running(old), running(new), old.hypervisor.starts("web")) == (["web"], [], 1)
