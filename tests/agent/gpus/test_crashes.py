"""The whole agent, killed after each change that it makes to its machine."""

import asyncio
from itertools import count

import pytest

from moorage.agent.agent import Agent
from moorage.agent.domains import PciDevices
from tests.agent.gpus.rig import Fuse, card, gpus_of
from tests.harness import end, eventually, vm

SMALL = {"small": {"capacity": 4, "profiles": {"S-1": {"size": 1}}}}
SEVENTHS = ["X-1-5C"] * 4
KINDS = {
    "mdev": ([card("small", "mdev")], "S-1"),
    "sriov-mdev": ([card("small", "sriov-mdev")], "S-1"),
    "vendor-vfio": ([card("small", "vendor-vfio")], "S-1"),
    "mig-mdev": ([card("X", "sriov-mdev", partitions=SEVENTHS)], "X-1-5C"),
    "mig-vfio": ([card("X", "vendor-vfio", partitions=SEVENTHS)], "X-1-5C"),
    "managed-mig": ([card("A30", "vendor-vfio", mig="managed")], "A30-1-6C"),
    "mixed-sizes": ([card("A10", "sriov-mdev", mixed_sizes=True)], "A10-4Q"),
    "passthrough": ([card("A40", "passthrough")] * 4, "A40"),
}


def handles(machine, name):
    vgpus = machine.hypervisor.spec(name).vgpus
    return {each.addresses[0] if isinstance(each, PciDevices) else each for each in vgpus}


def require_intact(machine, *names):
    """Each of these guests has devices of its own, and the machine has no others."""
    held = [handle for name in names for handle in handles(machine, name)]
    whole = machine.hypervisor.attached_pci().keys() & machine.driver.cards.keys()
    assert sorted(held) == sorted([*machine.driver.state.vgpus, *whole])
    assert len(held) == sum(2 if name == "victim" else 1 for name in names)
    seen = machine.inspect()
    if machine.host.gpus.settings.managed_mig:
        assert sorted(each.start for each in seen.partitions) == sorted(v.start for v in seen.vgpus)
    assert machine.hypervisor.inspect() == [(name, "running") for name in sorted(names)]


async def is_killed(cell, steps, done):
    """Run an agent until its `steps`th change, or until `done` if it makes fewer."""
    sim = cell.machines["gpu-1"]
    fuse = Fuse(steps, lambda: task.cancel())
    machine = fuse.guard_machine(sim.machine)
    gpus = gpus_of(sim, machine.sysfs, fuse)
    task = asyncio.create_task(Agent(cell.bus, sim.host.settings, machine, gpus).run())

    async def over():
        return fuse.is_blown or await done()

    await eventually(over)
    await end(task)
    return fuse.is_blown


@pytest.mark.parametrize("step", ["claim", "release"])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_crash_at_any_step_leaks_nothing_and_harms_nobody(cell, kind, step):
    gpus, profile = KINDS[kind]
    machine = await cell.add_host("gpu-1", gpus=gpus, fleet={"cards": SMALL})
    await cell.client.create_instances(vm("neighbour", gpu=profile))
    stays = ["victim"] if step == "claim" else []

    async def done():
        states = [each.state for each in await cell.client.instances() if each.name == "victim"]
        return states == ["running"] * len(stays)

    for steps in count(1):
        if step == "release":
            await cell.client.create_instances(vm("victim", gpu=f"{profile}:2"))
        await cell.stop_agent("gpu-1")
        if step == "release":
            await cell.client.delete_instances("victim", wait=False)
        else:
            await cell.client.create_instances(vm("victim", gpu=f"{profile}:2"), wait=False)

        killed = await is_killed(cell, steps, done)

        # The next agent serves a newcomer too, who must not get what the victim half has.
        await cell.client.create_instances(vm("rival", gpu=profile), wait=False)
        await cell.start_agent("gpu-1")
        await cell.reaches("rival", "running")
        await eventually(done)
        require_intact(machine, "neighbour", "rival", *stays)
        await cell.client.delete_instances("rival", *stays)
        require_intact(machine, "neighbour")
        if not killed:
            break
    assert steps > 5
    assert machine.hypervisor.starts("neighbour") == 1
    await cell.host_reaches("gpu-1", lambda host: host.fits[profile] == 3)
