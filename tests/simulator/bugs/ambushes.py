"""Faults that strike at the worst moment, as a storm's do once in hundreds of seeds."""

import asyncio
import contextlib
import functools

from moorage.client import Client, CreateInstances, CreateVolume
from moorage.domain.errors import Conflict, MoorageError
from tests.simulator import machines, workload
from tests.simulator.faults.store import put_back
from tests.simulator.world import GIB


def ambush(story):
    """It is told once in a seed, which goes on if the cell refuses one of its steps."""

    @functools.wraps(story)
    async def strike(storm):
        if not storm.world.counts[story.__name__]:
            storm.note(story.__name__, "an ambush")
            with contextlib.suppress(MoorageError):
                await story(_Stage(storm))

    return strike


class _Stage:
    def __init__(self, storm):
        self.storm = storm
        self.world = storm.world
        self.client = Client(storm.world.users_bus, workload.PATIENCE)
        self.old, self.new, *_ = storm.world.hosts.values()

    async def create(self, name="prey", **fields):
        """On the old host."""
        usual = {"vcpus": 1, "memory_mib": GIB, "image": workload.IMAGE.name, "storage": "nfs"}
        request = CreateInstances(
            name=name, labels={"batch": name}, host=self.old.name, **usual | fields
        )
        await self.client.create_instances(request)

    async def move(self, *, live=False, takes_s=3):
        self.old.sim.transfers.takes_s = takes_s
        await self.client.move_instance("prey", to=self.new.name, live=live, wait=False)
        await self.until("sending" if live else "receiving")
        await asyncio.sleep(0.5)

    async def lose_a_migration(self, *, takes_s):
        """It goes on, since the source's agent is down while the store goes back."""
        await self.create()
        copy = self.copy()
        await self.move(live=True, takes_s=takes_s)
        self.old.crash()
        await put_back(self.storm, copy)
        self.old.start()

    async def until(self, words):
        while not self.storm.is_over:
            view = await self.client.instance("prey")
            if words in f"{view.state} on {view.host}: {view.detail}":
                return
            await asyncio.sleep(0.2)

    def copy(self):
        return list(self.world.network.store.copies.values())[-1]

    def copy_with_one_host(self):
        copies, stored = self.world.network.store.copies, self.world.history.stored
        return next(copy for seq, copy in copies.items() if b"host.bound" in stored[seq - 1])

    async def fence_and_resume(self, *hosts):
        while not (self.world.history.is_paused or self.storm.is_over):
            await asyncio.sleep(0.2)
        for host in hosts:
            await self.client.fence_host(host.name, already_off=True, wait=False)
        while self.world.history.is_paused and not self.storm.is_over:
            await asyncio.sleep(0.2)


@ambush
async def store_from_before_a_host_joined(stage):
    """The witnesses are back a little later than the others."""
    world = stage.world
    for host in world.hosts.values():
        host.crash()
    await put_back(stage.storm, stage.copy_with_one_host(), stopped=world.replicas)
    for host in world.hosts.values():
        is_witness = machines.last_record_acted_on(host) in world.history.lost
        world.network.later(2.5 if is_witness else 0, host.start)
    await asyncio.sleep(0.7)
    await stage.client.create_volume(CreateVolume(name="bait", size_mib=GIB))


@ambush
async def resume_without_the_hosts_that_joined_later(stage):
    world, history = stage.world, stage.world.history
    await put_back(stage.storm, stage.copy_with_one_host())
    strangers = [host for host in world.hosts.values() if host.name not in history.heard]
    for host in strangers:
        host.crash()
    await asyncio.sleep(15)
    with contextlib.suppress(Conflict):
        await stage.client.resume()
    for host in strangers:
        host.start()


@ambush
async def store_from_before_a_migration(stage):
    await stage.lose_a_migration(takes_s=25)


@ambush
async def store_from_the_middle_of_a_move_whose_hosts_are_off(stage):
    await stage.create(storage="local")
    await stage.move()
    copy = stage.copy()
    await stage.until(f"running on {stage.new.name}")
    await asyncio.sleep(2)
    for host in (stage.old, stage.new):
        host.power_off()
    await put_back(stage.storm, copy)
    await stage.fence_and_resume(stage.old, stage.new)


@ambush
async def store_from_before_a_move_that_failed(stage):
    """The next move gets the same number."""
    await stage.create(storage="local")
    copy = stage.copy()
    await stage.move()
    await stage.client.cancel_move("prey")
    await asyncio.sleep(2)
    await put_back(stage.storm, copy)
    await stage.fence_and_resume()
    await stage.until("running")
    await asyncio.sleep(2)
    await stage.move()


@ambush
async def store_without_user_data(stage):
    copy = stage.copy()
    await stage.create(user_data="#cloud-config\nhostname: prey\n")
    await put_back(stage.storm, copy)


@ambush
async def services_crash_as_an_instance_is_removed(stage):
    def crash(event):
        for replica in stage.world.replicas if event["event"] == "instance.removed" else ():
            replica.crash()
            stage.world.network.later(1, replica.start)

    await stage.create(user_data="#cloud-config\nhostname: prey\n")
    stage.world.history.listeners.append(crash)
    await stage.client.delete_instances("prey")
    stage.world.history.listeners.remove(crash)


@ambush
async def source_forgets_a_migration(stage):
    await stage.create()
    await stage.move(live=True)
    stage.old.crash()
    await asyncio.sleep(5)
    await stage.client.cancel_move("prey", wait=False)
    stage.world.fence_agents = ["fails"]
    stage.old.power_off()
    stage.old.sim.wipe(notes=True)
    await asyncio.sleep(1)
    stage.old.power_on()


@ambush
async def clone_joins_a_store_that_has_lost_its_original(stage):
    world = stage.world
    await stage.create()
    twin = world.clone_of(stage.old)
    machines.replace_mainboard(twin.sim, "another")
    stage.old.crash()
    await put_back(stage.storm, next(iter(world.network.store.copies.values())))
    world.clones.append(twin)
    twin.power_on()
    await asyncio.sleep(15)
    stage.old.start()
    await stage.storm.ends_within(30)
    twin.power_off()
    world.clones.remove(twin)


@ambush
async def target_falls_silent_before_its_guest_arrives(stage):
    await stage.lose_a_migration(takes_s=20)
    while not (stage.new.name in stage.world.history.accounted or stage.storm.is_over):
        await asyncio.sleep(0.2)
    stage.world.fence_agents = ["fails"]
    stage.new.crash()
    await stage.storm.ends_within(30)
    stage.new.start()


@ambush
async def store_from_before_a_disk_was_attached_to_a_guest_now_released(stage):
    await stage.create()
    bait = await stage.client.create_volume(CreateVolume(name="bait", size_mib=GIB, storage="nfs"))
    copy = stage.copy()
    await stage.client.attach_volume(bait.id, "prey")
    await stage.client.stop_instances("prey", force=True, release=True)
    await asyncio.sleep(1)
    await put_back(stage.storm, copy)
    await stage.fence_and_resume()
    await stage.client.start_instances("prey")
