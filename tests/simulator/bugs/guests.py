"""Locked disks, slow shutdowns and full pools, and mistakes in meeting them."""

import asyncio
from unittest.mock import patch

from msgspec.structs import replace

from moorage.agent.errors import DiskLocked
from moorage.agent.guests.pauses import Pauses, Tended
from moorage.agent.guests.shutdowns import Shutdowns
from moorage.agent.guests.start_waits import StartWait
from moorage.agent.guests.steps import Guests
from moorage.agent.notes import Notes
from tests.simulator import workload
from tests.simulator.bugs.ambushes import ambush
from tests.simulator.bugs.planting import caught_as
from tests.simulator.checks.violations import require

CALM = [workload.add_image]


@ambush
async def host_dies_and_its_lock_lasts_90_s(stage):
    """This goes on after the storm, which would otherwise power the host on."""
    clock = asyncio.get_running_loop().time
    for host in stage.world.hosts.values():
        host.sim.hypervisor.locks.leases_s["shared:nfs"] = 90
    await stage.create()
    stage.old.locks.add("unplugged")
    stage.old.power_off()
    died_at = clock()
    await stage.until("is silent")
    await stage.client.fence_host(stage.old.name, already_off=True, wait=False)
    await asyncio.sleep(died_at + 89 - clock())
    prey = await stage.client.instance("prey")
    is_waiting = prey.state == "pending" and "holds the lock" in prey.detail
    require(is_waiting, "not shown", f"prey waits for a lock, and is {prey.state}: {prey.detail}")
    await asyncio.sleep(15)
    prey = await stage.client.instance("prey")
    require(prey.state == "running", "makes no progress", f"the lock has ended: {prey.detail}")
    stage.old.locks.remove("unplugged")


@ambush
async def guest_is_slow_to_shut_down(stage):
    """Hosts give it 10 s. The first time it gets more, and the second time it does not."""
    hypervisor = stage.old.sim.hypervisor
    await stage.create()
    hypervisor.pause("prey")
    await stage.client.reboot_instances("prey", grace_s=40, wait=False)
    await asyncio.sleep(25)
    require(hypervisor.paused_by("operator"), "cut early", "prey had 40 s, and is down within 25")
    hypervisor.resume("prey")
    await asyncio.sleep(8)
    hypervisor.pause("prey")
    await stage.client.move_instance("prey", wait=False)
    await asyncio.sleep(30)
    prey = await stage.client.instance("prey")
    require(prey.power_cut_after_s == 10, "not shown", f"prey's power was cut: {prey.detail}")


@ambush
async def pool_fills_under_a_guest(stage):
    hypervisor, events = stage.old.sim.hypervisor, stage.world.history.events
    await stage.create()
    hypervisor.fill_disk("prey")
    await asyncio.sleep(5)
    reports = events["claim.observed"]
    await asyncio.sleep(20)
    prey = await stage.client.instance("prey")
    require(events["claim.observed"] == reports, "never idle", "each retry of prey is recorded")
    require(prey.paused_by == "disk-full", "not shown", f"prey is paused, and is {prey.state}")
    stage.old.crash()
    hypervisor.make_room()
    await asyncio.sleep(3)
    stage.old.start()


@ambush
async def host_reboots_cleanly(stage):
    await stage.create()
    stage.world.guests_that_ended[(await stage.client.instance("prey")).id] += 1
    stage.old.sim.hypervisor.shut_down_guests()
    await asyncio.sleep(8)
    stage.old.power_off()
    stage.old.power_on()
    await asyncio.sleep(20)
    states = dict(stage.old.sim.hypervisor.inspect())
    require(states["prey"] == "running", "makes no progress", "prey did not return with its host")


AMBUSHES = (
    host_dies_and_its_lock_lasts_90_s,
    guest_is_slow_to_shut_down,
    pool_fills_under_a_guest,
    host_reboots_cleanly,
)


@caught_as("makes no progress", [host_reboots_cleanly], CALM)
def taking_the_hosts_shutdown_for_the_guests_own():
    async def after_it_ended(guests, claim, run, domain):
        if domain and domain.state == "off":
            return await guests._rest(claim, "stopped", "the guest powered itself off")
        return await real(guests, claim, run, domain)

    real = Guests._after_it_ended
    return patch.object(Guests, "_after_it_ended", after_it_ended)


@caught_as("not shown", [host_dies_and_its_lock_lasts_90_s], CALM)
def failing_for_a_dead_hosts_lock():
    def goes_on(wait, claim, error, **facts):
        return not isinstance(error, DiskLocked) and real(wait, claim, error, **facts)

    real = StartWait.goes_on
    return patch.object(StartWait, "goes_on", goes_on)


@caught_as("cut early", [guest_is_slow_to_shut_down], CALM)
def giving_every_guest_the_hosts_grace_period():
    async def step(shutdowns, claim):
        return await real(shutdowns, replace(claim, order=replace(claim.order, grace_s=None)))

    real = Shutdowns.step
    return patch.object(Shutdowns, "step", step)


@caught_as("not shown", [guest_is_slow_to_shut_down], CALM)
def keeping_quiet_about_a_power_cut():
    return patch.object(Notes, "power_cut_after_s", lambda notes, claim: None)


@caught_as("does not converge", [pool_fills_under_a_guest], CALM)
def leaving_a_guest_paused_once_there_is_room():
    async def tend(pauses, id, domain):
        return Tended(domain.pause)

    return patch.object(Pauses, "tend", tend)


@caught_as("never idle", [pool_fills_under_a_guest], CALM)
def believing_each_resume_at_once():
    async def tend(pauses, id, domain):
        tended = await real(pauses, id, domain)
        return tended._replace(pause=(await pauses._hypervisor.domain(id)).pause)

    real = Pauses.tend
    return patch.object(Pauses, "tend", tend)
