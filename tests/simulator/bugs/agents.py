"""Mistakes in the agent."""

from unittest.mock import patch

from msgspec.structs import replace

from moorage.agent.gpus.custody import Custody
from moorage.agent.guests.devices import Devices
from moorage.agent.guests.moves import Moves
from moorage.agent.workers import Found
from moorage.domain.storage.volumes import is_shared
from tests.simulator import workload
from tests.simulator.bugs.planting import caught_as


@caught_as("slot moved")
def numbering_disks_at_each_start():
    async def build(devices, claim):
        by_id = sorted(claim.disks, key=lambda disk: disk.volume.id)
        disks = tuple(replace(disk, slot=slot) for slot, disk in enumerate(by_id))
        await real(devices, replace(claim, disks=disks))

    real = Devices.build
    return patch.object(Devices, "build", build)


@caught_as("data lost")
def deleting_disks_with_their_claim():
    async def remove(devices, claim):
        await real(devices, claim)
        for disk in claim.disks:
            await devices._storage.delete(disk.volume)

    real = Devices.remove
    return patch.object(Devices, "remove", remove)


@caught_as("data lost", commands=[workload.move_cold, workload.create_instances])
def deleting_the_source_before_its_copy_is_verified():
    async def pack(moves, claim, pulse):
        handover = await real(moves, claim, pulse)
        for disk in claim.disks:
            if not is_shared(disk.volume.pool):
                await moves._storage.delete(disk.volume)
        return handover

    real = Moves._pack
    return patch.object(Moves, "_pack", pack)


@caught_as("data lost", commands=[workload.move_cold, workload.create_instances])
def copying_disks_before_the_guest_has_stopped():
    async def step(moves, claim, move, pulse):
        if move.task != "sending" or move.live:
            return await real(moves, claim, move, pulse)
        if (key := (claim.instance, move.number)) not in packed:
            packed[key] = await moves._pack(claim, pulse)
        await moves._hypervisor.cut_power(claim.instance)
        return Found(replace(claim.status, handover=packed[key]))

    real, packed = Moves.step, {}
    return patch.object(Moves, "step", step)


@caught_as("does not converge", commands=[workload.release, workload.create_instances])
def keeping_the_vgpus_of_a_released_claim():
    async def keep_them(custody, owner, vgpus):
        pass

    return patch.multiple(Custody, release=keep_them, _abandon_orphans=lambda *_: None)


@caught_as("leaked")
def forgetting_the_seed_image():
    async def keep_them(storage, id, *, only_seed=False):
        pass

    return patch("moorage.simulation.hardware.storage.SimStorage.remove_guest_files", keep_them)
