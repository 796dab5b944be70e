"""A host returns with fewer CPUs, less memory, or other cards or bridges."""

from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from moorage.agent.errors import NotNow
from moorage.agent.volumes.steps import Volumes
from moorage.agent.workers import Found
from moorage.client import NoCapacity, ResizeInstance
from moorage.messages.events import ClaimObserved
from tests.harness import GIB, eventually, pool, vm
from tests.replay.test_resume import deaf_to, is_switch, switch
from tests.scheduler.changing import hardware_finding, returns, running
from tests.scheduler.moving import add_hosts, lose, recorded, runs_on, says
from tests.scheduler.test_moves import contents, local, shared, write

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


async def test_a_move_ends_though_its_target_lost_its_card_as_it_started_the_guest(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared(gpu="T4-4Q"))
    new.hypervisor.start = start = AsyncMock(side_effect=NotNow("libvirtd has gone away"))
    await cell.client.move_instance("web", to="new", wait=False)
    await eventually(lambda: start.await_count)

    await returns(cell, "new", gpus=[])

    await cell.instance_reaches("web", lambda web: web.moving_to is None)
    await cell.client.move_instance("web", to="old")
    await runs_on(cell, "web", "old")


async def start_cut_short(cell, request=None):
    """A move with local disks. Its target may have run the guest, and now has no card."""
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(request or local(gpu="T4-4Q"))
    write(old, "precious")
    new.hypervisor.start = start = AsyncMock(side_effect=NotNow("libvirtd has gone away"))
    await cell.client.move_instance("web", to="new", wait=False)
    await eventually(lambda: start.await_count)
    await returns(cell, "new", gpus=[])
    return old


async def test_a_stop_ends_a_move_of_local_disks_whose_target_lost_its_card(cell):
    old = await start_cut_short(cell)

    await cell.client.stop_instances("web")

    await cell.instance_reaches("web", lambda web: web.moving_to is None)
    await cell.client.move_instance("web", to="old")
    await cell.client.start_instances("web")
    assert contents(old) == ["precious"] * 2


async def test_no_stop_ends_a_move_whose_target_lost_the_disks_too(cell):
    old = await start_cut_short(cell)
    cell.machines["new"].storage.local.volumes.clear()
    await returns(cell, "new", gpus=[])
    await says(cell, "web", "missing")

    reply = await cell.send("instance.stop", {"names": ["web"], "force": True})

    assert "evacuate web --accept-data-loss" in reply["error"]["message"]
    assert contents(old) == ["precious"] * 2


@pytest.mark.parametrize("lost", ["volumes", "guests"])
async def test_accepting_the_targets_loss_returns_to_the_sources_copies(cell, lost):
    request = vm("web", gpu="T4-4Q", disks_mib=(GIB,), storage="local", host="old", tpm=True)
    old = await start_cut_short(cell, request)
    getattr(cell.machines["new"].storage.local, lost).clear()
    await returns(cell, "new")
    await eventually(lambda: cell.client.host("new"), holds=lambda host: host.mismatches)

    await cell.client.evacuate_instance("web", accept_data_loss=True)

    await runs_on(cell, "web", "old", "stopped")
    await cell.client.start_instances("web")
    assert contents(old) == ["precious"]


async def test_a_stop_that_came_before_the_disks_were_missed_ends_no_move(cell):
    old = await start_cut_short(cell)
    await says(cell, "web", "card")
    await cell.stop_agent("new")
    cell.machines["new"].storage.local.volumes.clear()
    await cell.client.stop_instances("web", wait=False)

    await cell.start_agent("new")

    await says(cell, "web", "is missing from")
    assert (await cell.client.instance("web")).moving_to == "new"
    assert contents(old) == ["precious"] * 2
    await cell.client.evacuate_instance("web", accept_data_loss=True)
    await runs_on(cell, "web", "old", "stopped")


def has_failed(observations):
    return any(each.status.state == "failed" for each in observations)


@pytest.mark.parametrize("is_fenced", [False, True])
@pytest.mark.parametrize("lost", ["volumes", "guests"])
async def test_a_stopped_instance_stays_if_the_target_loses_what_it_received(cell, lost, is_fenced):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(
        vm("web", disks_mib=(GIB,), storage="local", host="old", tpm=True)
    )
    await cell.client.stop_instances("web")
    write(old, "precious")
    with deaf_to(is_switch):
        await switch(cell, old)
        await cell.stop_agent("new")
    getattr(new.storage.local, lost).clear()
    if is_fenced:
        await lose(cell, "old")

    await cell.start_agent("new")
    if is_fenced:
        await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)
        await cell.start_agent("old")

    await cell.instance_reaches("web", lambda web: (web.host, web.moving_to) == ("old", None))
    await runs_on(cell, "web", "old", "stopped")
    await cell.client.start_instances("web")
    assert contents(old) == ["precious"]


async def loses_its_copy_with_the_source_fenced(cell, lost):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(
        vm("web", disks_mib=(GIB,), storage="local", host="old", tpm=True)
    )
    write(old, "precious")
    with deaf_to(is_switch):
        await switch(cell, old)
        await cell.stop_agent("new")
    getattr(new.storage.local, lost).clear()
    await lose(cell, "old")
    await cell.start_agent("new")
    await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)
    await cell.host_reaches("new", lambda host: host.state == "ready")
    return old


@pytest.mark.parametrize("lost", ["volumes", "guests"])
async def test_a_fenced_source_keeps_what_the_target_has_lost(cell, monkeypatch, lost):
    """The failed start is heard of before the volume's own look at its disk."""
    monkeypatch.setattr(Volumes, "_look_for", AsyncMock(side_effect=lambda v: Found(v.status)))
    old = await loses_its_copy_with_the_source_fenced(cell, lost)

    await cell.start_agent("old")

    await runs_on(cell, "web", "old")
    assert contents(old) == ["precious"]


async def test_an_instance_need_not_wait_for_a_source_that_never_returns(cell):
    await loses_its_copy_with_the_source_fenced(cell, "volumes")

    for _ in ("the target's copy", "the source's copy"):
        await cell.client.evacuate_instance("web", accept_data_loss=True, wait=False)
        await cell.instance_reaches("web", lambda web: web.moving_to is None)

    await cell.client.start_instances("web")
    await runs_on(cell, "web", "new")
