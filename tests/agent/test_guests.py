import asyncio
import errno
from unittest.mock import AsyncMock, create_autospec

import pytest

from moorage.agent.agent import Agent
from moorage.agent.guests.steps import MAX_RESTARTS
from moorage.agent.notes import Notes
from moorage.agent.settings import HostSettings
from moorage.agent.volumes.copies import Copies
from moorage.agent.volumes.leftovers import Leftovers
from moorage.agent.volumes.steps import Volumes
from moorage.client import Conflict, Failed, NoCapacity
from tests.harness import GIB, eventually, pool, vm, volume

# The cell takes a rebooted host back once its last boot has missed six heartbeats.
beating_fast = pytest.mark.parametrize("fleet", [{"heartbeat_s": 0.1}], ids=["quick"])


@pytest.fixture
def fleet():
    return {}


@pytest.fixture
async def machine(cell, fleet):
    """A host on which `web` runs."""
    machine = await cell.add_host(
        "gpu-1", gpus=["T4"], storage=[pool()], stop_grace_s=3600, fleet=fleet
    )
    await cell.add_image()
    await cell.client.create_instances(vm("web", gpu="T4-4Q", image="tiny"))
    return machine


async def restart_agent(cell):
    await cell.stop_agent("gpu-1")
    await cell.start_agent("gpu-1")
    # Once a later order is carried out, the agent has looked at everything.
    await cell.client.create_instances(vm("witness"))
    await cell.client.delete_instances("witness")


@beating_fast
async def test_guest_that_powers_itself_off_is_stopped_and_stays_so(cell, machine):
    machine.hypervisor.guest_powers_off("web")

    assert (await cell.reaches("web", "stopped")).detail == "the guest powered itself off"
    machine.reboot()
    await restart_agent(cell)
    assert machine.hypervisor.starts("web") == 1
    await cell.client.start_instances("web")
    assert machine.hypervisor.inspect() == [("web", "running")]


async def test_power_off_while_the_agent_is_away_is_a_stop_too(cell, machine):
    await cell.stop_agent("gpu-1")
    machine.hypervisor.guest_powers_off("web")

    await cell.start_agent("gpu-1")

    await cell.reaches("web", "stopped")
    assert machine.hypervisor.starts("web") == 1


async def test_crash_just_before_a_restart_of_libvirtd_is_still_a_crash(cell, machine):
    machine.hypervisor.guest_crashes("web")
    machine.hypervisor.set_reachable(False)
    machine.hypervisor.set_reachable(True)

    await eventually(lambda: machine.hypervisor.starts("web") == 2)


async def test_restarts_of_the_agent_and_of_libvirtd_touch_no_guest(cell, machine):
    await cell.client.reboot_instances("web")

    await restart_agent(cell)
    machine.hypervisor.set_reachable(False)
    machine.hypervisor.set_reachable(True)
    await restart_agent(cell)

    assert machine.hypervisor.starts("web") == 2
    assert (await cell.client.instance("web")).state == "running"


async def test_order_waits_out_a_restart_of_libvirtd(cell, machine, logs):
    machine.hypervisor.set_reachable(False)
    stopping = asyncio.create_task(cell.client.stop_instances("web"))
    await eventually(lambda: any(line["event"] == "will try again" for line in logs))

    machine.hypervisor.set_reachable(True)

    await stopping
    assert machine.hypervisor.inspect() == [("web", "stopped")]


@beating_fast
async def test_after_a_host_reboot_guests_get_their_vgpus_and_run_again(cell, machine):
    await cell.client.create_instances(vm("idle", gpu="T4-4Q"))
    await cell.client.stop_instances("idle")
    await cell.stop_agent("gpu-1")
    machine.reboot()

    await restart_agent(cell)

    assert sorted(machine.hypervisor.inspect()) == [("idle", "stopped"), ("web", "running")]
    assert machine.sysfs.has_mdev(machine.hypervisor.spec("web").vgpus[0])


@beating_fast
async def test_a_guest_that_the_hosts_shutdown_stopped_returns_with_the_host(cell, machine):
    machine.hypervisor.shut_down_guests()

    # The agent still beats, so no guest that is slow to shut down loses its power to a fence.
    host = await eventually(lambda: cell.client.host("gpu-1"), holds=lambda host: host.problem)
    assert (host.state, machine.hypervisor.starts("web")) == ("ready", 1)
    assert "shutting down" in host.problem
    await cell.stop_agent("gpu-1")
    machine.reboot()
    await restart_agent(cell)

    assert machine.hypervisor.inspect() == [("web", "running")]


async def test_crashing_guest_is_restarted_a_bounded_number_of_times(cell, machine):
    for starts in range(1, MAX_RESTARTS + 2):
        await eventually(lambda starts=starts: machine.hypervisor.starts("web") == starts)
        machine.hypervisor.guest_crashes("web")

    (failure,) = (await cell.reaches("web", "failed")).failures
    assert failure.cause == "it crashed 4 times in a row"
    await cell.client.start_instances("web")
    assert machine.hypervisor.inspect() == [("web", "running")]


async def test_force_cuts_short_a_stop_that_the_guest_ignores(cell, machine):
    machine.hypervisor.pause("web")
    await cell.client.stop_instances("web", wait=False)
    await cell.client.create_instances(vm("witness"))
    assert (await cell.client.instance("web")).state == "stopping"

    await cell.client.stop_instances("web", force=True)

    assert ("web", "stopped") in machine.hypervisor.inspect()


async def test_start_during_a_slow_shutdown_ends_up_running(cell, machine):
    machine.hypervisor.pause("web")
    await cell.client.stop_instances("web", wait=False)
    await cell.client.create_instances(vm("witness"))

    await cell.client.start_instances("web", wait=False)
    await cell.client.delete_instances("witness")
    machine.hypervisor.resume("web")
    machine.hypervisor.guest_powers_off("web")

    await cell.reaches("web", "running")
    assert machine.hypervisor.starts("web") == 2


async def test_start_that_the_host_refuses_shows_its_cause(cell, machine):
    await cell.client.stop_instances("web")
    machine.hypervisor.refuse_starts("no IOMMU")

    with pytest.raises(Failed, match=r"web is failed \(.*no IOMMU"):
        await cell.client.start_instances("web")

    machine.hypervisor.refuse_starts(None)
    await cell.client.start_instances("web")
    assert (await cell.client.instance("web")).detail == ""


async def test_capacity_is_held_until_the_host_confirms_the_delete(cell, machine):
    await cell.stop_agent("gpu-1")

    await cell.client.delete_instances("web", wait=False)

    assert (await cell.client.instance("web")).state == "deleting"
    assert (await cell.client.host("gpu-1")).fits["T4-4Q"] == 3
    await cell.start_agent("gpu-1")
    await cell.host_reaches("gpu-1", lambda host: host.fits["T4-4Q"] == 4)


async def test_vgpu_that_another_domain_uses_is_not_removed(cell, machine):
    vgpus = machine.hypervisor.spec("web").vgpus
    await cell.client.stop_instances("web")
    machine.hypervisor.add_foreign_domain("squatter", 1, 512, vgpus)

    await cell.client.delete_instances("web", wait=False)

    await cell.instance_reaches("web", lambda web: "in use by the domain squatter" in web.detail)
    assert machine.sysfs.has_mdev(vgpus[0])


async def test_foreign_domain_is_left_alone_and_counted(cell, machine):
    machine.hypervisor.add_foreign_domain("legacy", 60, 1024)

    host = await cell.host_reaches("gpu-1", lambda host: host.foreign_domains)

    assert (host.foreign_domains[0].name, host.free_vcpus) == ("legacy", 2)
    await cell.client.delete_instances("web")
    assert machine.hypervisor.inspect() == [("legacy", "running")]


async def test_stuck_call_holds_up_no_other_guest(cell, machine):
    start, stuck = machine.hypervisor.start, asyncio.Event()

    async def start_or_hang(id):
        if not stuck.is_set():
            stuck.set()
            await asyncio.Future()
        await start(id)

    machine.hypervisor.start = start_or_hang
    await cell.client.create_instances(vm("unlucky"), wait=False)
    await stuck.wait()

    await cell.client.create_instances(vm("other"))

    assert (await cell.client.instance("unlucky")).state == "pending"


async def test_console_is_read_across_a_restart_of_the_agent(cell, machine, logs):
    await cell.stop_agent("gpu-1")
    reading = asyncio.ensure_future(anext(cell.client.console("web")))
    await eventually(lambda: any(line.get("code") == "busy" for line in logs))

    await cell.start_agent("gpu-1")

    text = await reading

    id = (await cell.client.instance("web")).id
    assert text
    assert text == (await machine.hypervisor.console(id, 0, 10_000))[0]


async def test_start_that_crosses_a_reboot_does_not_reboot_again(cell, machine):
    start = machine.hypervisor.start

    async def start_slowly(id):
        machine.hypervisor.start = start
        await cell.client.start_instances("web", wait=False)
        await start(id)

    machine.hypervisor.start = start_slowly

    await cell.client.reboot_instances("web")

    assert machine.hypervisor.starts("web") == 2


async def test_forced_stop_that_the_host_missed_is_not_lost_to_a_start(cell, machine):
    machine.hypervisor.pause("web")
    await cell.stop_agent("gpu-1")
    await cell.client.stop_instances("web", force=True, wait=False)
    await cell.client.start_instances("web", wait=False)

    await cell.start_agent("gpu-1")

    await cell.reaches("web", "running")
    assert machine.hypervisor.starts("web") == 2


async def test_host_whose_libvirtd_is_down_says_so_and_gets_nothing_new(cell, machine):
    await cell.add_host("gpu-2")
    machine.hypervisor.set_reachable(False)
    await cell.client.reboot_instances("web", wait=False)

    host = await cell.host_reaches("gpu-1", lambda host: host.problem)

    assert host.problem in (await cell.client.instance("web")).detail
    with pytest.raises(NoCapacity, match="1 has a problem"):
        await cell.client.create_instances(vm("other", host="gpu-1"))
    machine.hypervisor.set_reachable(True)
    await cell.host_reaches("gpu-1", lambda host: not host.problem)


async def test_full_state_disk_stops_starts_but_not_deletes(cell, machine, monkeypatch):
    async def full(data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(machine.machine.notebook, "write", full)
    await cell.client.create_instances(vm("new"), wait=False)
    await cell.host_reaches("gpu-1", lambda host: "No space left" in host.problem)

    await cell.client.delete_instances("web")

    assert machine.hypervisor.inspect() == []
    monkeypatch.undo()
    await cell.reaches("new", "running")


async def test_renamed_host_is_told_its_name(cell, machine):
    await cell.stop_agent("gpu-1")
    renamed = Agent(cell.bus, HostSettings(name="other"), machine.machine, machine.gpus)

    with pytest.raises(Conflict, match="set `name: gpu-1`"):
        await renamed.run()


async def test_a_removal_is_not_repeated_once_the_host_has_reported_it(cell, monkeypatch):
    """By then the guest may be on another host, with whatever it has in a shared pool."""
    machine = await cell.add_host("node")
    await cell.client.create_instances(vm("web"))
    undefine = AsyncMock(wraps=machine.hypervisor.undefine)
    monkeypatch.setattr(machine.hypervisor, "undefine", undefine)

    await cell.client.stop_instances("web", release=True)

    assert undefine.await_count == 1


async def test_a_shared_volume_is_not_made_again_while_the_host_waits_to_hear(cell, monkeypatch):
    """By then another host may have been given the volume, and have deleted it."""
    machine = await cell.add_host("node", storage=[pool("nfs", shared=True)])
    monkeypatch.setattr(
        machine.storage, "create", create := AsyncMock(wraps=machine.storage.create)
    )
    await cell.client.create_volume(volume("data"))
    (wanted,) = create.await_args.args
    leftovers = Leftovers(machine.storage, Notes(machine.machine.notebook))
    volumes = Volumes(machine.machine, leftovers, create_autospec(Copies, instance=True))
    made = await volumes.step(wanted)
    await cell.client.delete_volume("data")

    assert await volumes.step(wanted) == made
    assert machine.storage.inspect() == []


async def test_a_release_leaves_no_blank_variables_in_place_of_those_that_are_elsewhere(cell):
    machine = await cell.add_host("node", storage=[pool("nfs", shared=True)])
    await cell.client.create_instances(vm("web", disks_mib=(GIB,)))
    machine.storage.local.guests.clear()

    await cell.client.stop_instances("web", release=True)

    assert [each.guests for each in machine.storage._shared.volumes.values()] == [{}]


async def test_variables_that_cannot_follow_a_released_guest_do_not_stay_behind(cell):
    machine = await cell.add_host("node", storage=[pool("nfs", shared=True)])
    await cell.client.create_instances(vm("web", disks_mib=(GIB,)))
    await cell.stop_agent("node")
    machine.storage.refit([])
    await cell.start_agent("node")

    await cell.client.stop_instances("web", release=True)

    assert machine.storage.local.guests == {}


async def test_variables_that_wait_for_a_pool_go_with_their_disk(cell):
    machine = await cell.add_host("node", storage=[pool("local")])
    await cell.client.create_instances(vm("web", disks_mib=(GIB,)))
    pools, _ = await machine.storage.probe()
    await cell.stop_agent("node")
    machine.storage.refit([])
    await cell.start_agent("node")
    await cell.client.stop_instances("web", release=True)
    await cell.client.detach_volume("web-disk1")
    await cell.client.delete_instances("web")
    assert machine.storage.local.guests
    await cell.stop_agent("node")
    machine.storage.refit(pools)
    await cell.start_agent("node")

    await cell.client.delete_volume("web-disk1")

    await eventually(lambda: not machine.storage.local.guests)


async def test_variables_outlast_that_disk_once_the_guest_is_back(cell):
    machine = await cell.add_host("node", storage=[pool("local")])
    await cell.client.create_instances(vm("web", disks_mib=(GIB,)))
    await cell.client.stop_instances("web", release=True)
    await cell.client.start_instances("web")
    await cell.client.detach_volume("web-disk1")

    await cell.client.delete_volume("web-disk1")

    assert machine.storage.inspect() == []
    assert machine.storage.local.guests


async def test_tpm_state_outlasts_a_boot_disk_that_it_never_reached(cell):
    machine = await cell.add_host("node", storage=[pool("local"), pool("other")])
    await cell.add_image()
    await cell.client.create_instances(vm("web", image="tiny", storage="local", tpm=True))
    await cell.client.create_volume(volume("rescue", storage="other"))
    await cell.client.stop_instances("web")
    await cell.client.attach_volume("rescue", "web", boot=True)
    pools, _ = await machine.storage.probe()
    await cell.stop_agent("node")
    machine.storage.refit([each for each in pools if each.name == "local"])
    await cell.start_agent("node")
    await cell.client.stop_instances("web", release=True)

    await cell.client.detach_volume("rescue")
    await cell.client.delete_volume("rescue")

    await cell.client.attach_volume("web-boot", "web", boot=True)
    await cell.client.start_instances("web", wait=False)
    await cell.instance_reaches("web", lambda web: web.state == "running")


async def test_variables_wait_beside_the_next_disk_if_the_firsts_shared_pool_is_away(cell):
    machine = await cell.add_host("node", storage=[pool("nfs", shared=True), pool("local")])
    await cell.client.create_instances(vm("web", disks_mib=(GIB,), storage="nfs"))
    await cell.client.create_volume(volume("data", storage="local"))
    await cell.client.attach_volume("data", "web")
    pools, _ = await machine.storage.probe()
    await cell.stop_agent("node")
    machine.storage.refit([each for each in pools if each.name == "local"])
    await cell.start_agent("node")

    await cell.client.stop_instances("web", release=True)

    (data,) = machine.storage.local.volumes.values()
    assert data.guests and not machine.storage.local.guests


async def test_variables_do_not_stay_behind_for_a_disk_of_another_host(cell):
    machine = await cell.add_host("node")
    await cell.client.create_instances(vm("web"))
    await cell.add_host("other", storage=[pool("local")])
    await cell.client.create_volume(volume("data", host="other"))
    await cell.stop_agent("node")
    await cell.client.stop_instances("web", force=True, release=True, wait=False)
    await cell.client.attach_volume("data", "web", wait=False)

    await cell.start_agent("node")

    await cell.instance_reaches("web", lambda web: web.host is None)
    assert machine.storage.local.guests == {}
