"""Hosts for the tests of moves, resizes and drains."""

from msgspec.structs import replace

from moorage.messages import events
from tests.harness import pool

QUICK = {"heartbeat_s": 0.1}
IMPATIENT = QUICK | {"result_timeout_s": 1}
STORAGE = [pool(), pool("nfs", 9000, shared=True)]
FOREVER_S = 10_000


async def add_hosts(cell, *names, **fields):
    for name in names:
        await cell.add_host(name, **{"gpus": ["T4"], "storage": STORAGE, "fleet": QUICK} | fields)
    if not await cell.client.images():
        await cell.add_image()
    return [cell.machines[name] for name in names]


async def runs_on(cell, name, host, state="running"):
    return await cell.instance_reaches(name, lambda now: (now.host, now.state) == (host, state))


async def says(cell, name, words):
    await cell.instance_reaches(name, lambda now: words in now.detail)


async def lose(cell, name):
    await cell.power_off(name)
    await cell.client.fence_host(name, already_off=True)


async def is_empty_again(cell, empty):
    """The host has all of its capacity back, and its machine holds nothing of its own."""
    await cell.host_reaches(empty.name, lambda now: _local(now) == _local(empty))
    machine = cell.machines[empty.name]
    assert (machine.inspect().domains, machine.inspect().vgpus) == ((), ())
    assert machine.storage.local.volumes == {} and machine.storage.local.guests == {}


def _local(host):
    return replace(host, cordoned=False, storage=[each for each in host.storage if not each.shared])


async def recorded(cell, kind=events.Event):
    decisions = (each for record in await cell.records() for each in record.decisions)
    return [event for each in decisions for event in each.events if isinstance(event, kind)]
