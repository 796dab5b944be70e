"""Guests whose disks can be written and read, and copies that take as long as a test likes."""

from moorage.client import CreateSnapshot, RestoreSnapshot
from tests.harness import GIB, eventually, vm
from tests.scheduler.moving import FOREVER_S, says


def desk(name="desk", **fields):
    defaults = {"image": "tiny", "disks_mib": (GIB,), "storage": "local", "host": "old"}
    return vm(name, **defaults | fields)


async def disks_of(cell, name):
    view = await cell.client.instance(name)
    storage = cell.machines[view.host].storage
    volumes = [await cell.client.volume(disk.volume) for disk in view.disks]
    pools = [f"shared:{v.storage}" if v.shared else f"{v.host}/{v.storage}" for v in volumes]
    return [storage.whole(pool, each.id) for pool, each in zip(pools, volumes, strict=True)]


async def write(cell, name, text):
    for disk in await disks_of(cell, name):
        disk.contents = text


async def read(cell, name):
    return [disk.contents for disk in await disks_of(cell, name)]


async def snapshot(cell, name="monday", *, wait=True, **fields):
    request = CreateSnapshot(instance="desk", name=name, **fields)
    return await cell.client.create_snapshot(request, wait=wait)


async def restore(cell, name="monday", *, wait=True, **fields):
    request = RestoreSnapshot(instance="desk", name=name, **fields)
    return await cell.client.restore_snapshot(request, wait=wait)


async def held_up(cell, copy):
    """Begin a copy that goes no further, and return once its host has made a beginning."""
    machine = cell.machines["old"]
    machine.transfers.takes_s, before = FOREVER_S, machine.storage.inspect()
    await copy(cell, wait=False)
    await says(cell, "desk", "under way")
    await eventually(machine.storage.inspect, holds=lambda ids: ids != before)


async def nothing_leaks(cell):
    """The pools hold what the lists show, and the ledger claims just that."""

    async def look():
        items = [*await cell.client.volumes(), *await cell.client.snapshots()]
        captured = [each for each in await cell.client.images() if each.volume]
        on = (machine for name, machine in cell.machines.items() if not cell.agents[name].done())
        held = {id for machine in on for id in machine.storage.inspect()}
        hosts = await cell.client.hosts()
        pools = {(each.shared or h.name, each.name): each for h in hosts for each in h.storage}
        claimed_mib = sum(each.claimed_mib for each in pools.values())
        return (
            held ^ {*(each.id for each in items), *(each.volume for each in captured)},
            claimed_mib - sum(each.size_mib for each in (*items, *captured)),
        )

    await eventually(look, holds=lambda difference: difference == (set(), 0))
