"""Hosts that go down, and return changed."""

import asyncio

from moorage.cli.commands.doctor.cell import check_cell
from moorage.control.roles import serve_roles
from moorage.simulation.fleet import parse_fleet
from tests.harness import end, eventually, host
from tests.scheduler.moving import QUICK, STORAGE


async def returns(cell, name, *, wiped=(), **hardware):
    """What `hardware` leaves out is as `add_hosts` has it."""
    await cell.power_off(name)
    entry = host(name, **{"gpus": ["T4"], "storage": STORAGE} | hardware)
    (changed,) = parse_fleet(QUICK | {"hosts": [entry]}).hosts
    cell.machines[name].refit(changed)
    cell.machines[name].wipe(**dict.fromkeys(wiped, True))
    await cell.start_agent(name)
    await cell.host_reaches(name, lambda now: now.state == "ready")


def running(machine):
    return sorted(each.instance for each in machine.inspect().domains if each.state == "running")


async def volume_reaches(cell, name, state):
    return await eventually(lambda: cell.client.volume(name), holds=lambda v: v.state == state)


async def hardware_finding(cell):
    """The cell's own services do not answer the doctor, so one joins them that does."""
    ready = asyncio.Event()
    serving = asyncio.create_task(serve_roles(cell.bus, ["slot-allocator"], ready.set))
    await ready.wait()
    findings, _ = await check_cell(cell.nats.url, "default", None, None)
    await end(serving)
    await cell.bus.flush()
    return next(each for each in findings if each.check == "hardware")


def write_on_disks(machine, text):
    for volume in machine.storage.local.volumes.values():
        volume.contents = text


def contents(machine):
    return sorted(volume.contents for volume in machine.storage.local.volumes.values())
