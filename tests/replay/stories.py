"""Cells with a past."""

import io
from functools import partial

from moorage.client import Conflict
from moorage.ledger.initialising import initialise
from moorage.messages.history import Resumption
from moorage.replay.exporting import export
from moorage.replay.exports import Export
from moorage.replay.restoring import restore
from moorage.replay.verify import verify
from tests.harness import ROLES, eventually, pool, store, vm
from tests.ledger.faults import Interrupted

QUICK = {"heartbeat_s": 0.1}
STORAGE = [pool(), pool("nfs", 9000, shared=True)]


async def add_hosts(cell, count, **fields):
    await cell.add_host("gpu", count=count, gpus=["T4"], storage=STORAGE, **fields)


async def meet_a_conflict(cell, *args):
    """The scheduler's next append finds that this host has been cordoned meanwhile."""
    await cell.stop_service("scheduler")
    meanwhile = partial(cell.client.cordon_host, *args)
    await cell.start_service("scheduler", partial(Interrupted, meanwhile=meanwhile))


async def lose(cell, name):
    await cell.power_off(name)
    await cell.client.fence_host(name, already_off=True)


async def runs_off(cell, name, host):
    return await cell.instance_reaches(
        name, lambda now: now.host != host and now.state == "running"
    )


async def lists(cell):
    """The head, and what the lists answer at it."""

    async def check():
        client, head = cell.client, await cell.head()
        answers = [await client.hosts(), await client.instances(), await client.volumes()]
        return head == await cell.head() and (head, *map(tuple, answers))

    return await eventually(check)


async def exported(cell, **options):
    file = io.BytesIO()
    await export(cell.client.history, file, **options)
    return file.getvalue()


def export_of(data):
    return Export(io.BytesIO(data), "backup")


async def pad(cell, records):
    """So that what is lost next has higher numbers than the records that take its place."""
    for number in range(records):
        await cell.client.create_project(f"lost-{number}")


async def lose_streams(cell):
    """As the loss of NATS's store, without the wait for every connection to come back."""
    for role in cell.services:
        await cell.stop_service(role)
    js = cell.bus.nats.jetstream()
    for stream in await js.streams_info():
        await js.delete_stream(stream.config.name)


async def start_services(cell):
    for role in ROLES:
        await cell.start_service(role)


async def recover(cell, data):
    await lose_streams(cell)
    await restore(cell.bus, export_of(data))
    await start_services(cell)


async def go_back(cell, stored):
    """The store holds only these records again, and nobody is told."""
    await lose_streams(cell)
    await store(cell.bus, stored)
    await initialise(cell.bus)
    await start_services(cell)


async def plan_with(cell, obstacles=0):
    async def plan():
        try:
            return await cell.client.plan_resume()
        except Conflict as error:  # It is not paused yet.
            return error

    return await eventually(
        plan, holds=lambda plan: isinstance(plan, Resumption) and len(plan.obstacles) == obstacles
    )


async def resume(cell):
    """The findings, once every agent has carried out what the resumed ledger wants."""
    await plan_with(cell)
    done = await cell.client.resume()
    for name, agent in cell.agents.items():
        if not agent.done():
            await cell.host_reaches(name, lambda host: host.state == "ready")
            probe = await cell.client.create_instances(vm("probe", host=name))
            await cell.client.delete_instances(probe.instances[0].name)
    await verify(cell.client.history)
    return {(each.name, each.outcome) for each in done.findings}
