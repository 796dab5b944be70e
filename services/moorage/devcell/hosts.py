"""The process that holds a dev cell's hosts: real agents on simulated machines.

    python -m moorage.devcell.hosts SERVER CELL FLEET FOLDER

It handles no signal, since the machines write every change through.
"""

import asyncio
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import uvloop

from moorage.bus.connection import Bus, connect
from moorage.bus.responder import Call, responding
from moorage.devcell.rack import RackedHost
from moorage.devcell.refits import refitted
from moorage.domain.errors import Conflict, MoorageError, NotFound, quoted, suggestion
from moorage.domain.names import require_name
from moorage.messages.queries import Show
from moorage.runtime.garbage import collect_less_often
from moorage.runtime.logs import configure_logs
from moorage.simulation.controls import (
    CLONE,
    FAIL_GPU,
    FLIP,
    INSPECT,
    REFIT,
    WIPE,
    FailGpu,
    Flip,
    GpuFault,
    Inspection,
    Refit,
    Switches,
    Wipe,
)
from moorage.simulation.fleet import Fleet, read_fleet
from moorage.simulation.hardware.machine import SharedPools, SimMachine, clone_of, with_clones

_LOOK_EVERY_S = 0.01


async def run_hosts(bus: Bus, fleet: Fleet, folder: Path | None, ready: Callable[[], None]) -> None:
    """Run until cancelled, and call `ready` once the cell has recorded every host."""
    shared = SharedPools(folder)
    tasks = asyncio.TaskGroup()
    machines = {each.name: each for host in fleet.hosts for each in with_clones(host, folder)}
    machines |= {host.name: host for host in fleet.hosts}
    hosts = {
        str(name): RackedHost(bus, SimMachine(host, shared, folder), tasks)
        for name, host in machines.items()
    }

    async def clone(query: Show, _: Call) -> Switches:
        original = _named(hosts, query.name).sim
        if (name := clone_of(original.host).name) in hosts:
            raise Conflict(f"there is a simulated machine {name} already")
        require_name(name, "the clone's name")
        hosts[name] = RackedHost(bus, original.clone(), tasks)
        hosts[name].power_on()
        return Switches(name, powered=True, partitioned=False, stalled=False)

    async def inspect(query: Show, _: Call) -> Inspection:
        return _named(hosts, query.name).sim.inspect()

    async def fail_gpu(request: FailGpu, _: Call) -> GpuFault:
        driver = _named(hosts, request.name).sim.driver
        if request.card not in driver.cards:
            has = ", ".join(driver.cards) or "none"
            raise NotFound(f"{request.name} has no card {quoted(request.card)}; it has {has}")
        if request.fault is None:
            driver.heal(request.card)
        elif request.fault == "ecc":
            driver.corrupt_memory(request.card)
        elif request.fault == "xid":
            if request.card not in driver.listeners:
                raise Conflict(f"card {request.card} has no vGPU, so nothing would hear an Xid")
            driver.raise_xid(request.card, request.xid)
        else:
            driver.fail(request.card, request.fault)
        return GpuFault(request.name, request.card, request.fault)

    async def flip(request: Flip, _: Call) -> Switches:
        host = _named(hosts, request.name)
        hypervisor = host.sim.hypervisor
        match request.switch:
            case "power-off":
                await host.power_off()
            case "power-on":
                host.power_on()
            case "partition":
                host.cable.is_cut = True
            case "stall" | "busy":
                hypervisor.stall(request.instance, "hangs" if request.switch == "stall" else "busy")
            case "fill":
                for name in _running(host, request.instance):
                    hypervisor.fill_disk(name)
            case "suspend":
                for name in _running(host, request.instance):
                    hypervisor.pause(name)
            case "heal":
                host.cable.is_cut = False
                hypervisor.unstall()
                hypervisor.make_room()
                for name in hypervisor.paused_by("operator"):
                    hypervisor.resume(name)
        return _switches(host)

    async def refit(request: Refit, _: Call) -> Switches:
        host = _named(hosts, request.name)
        hardware = refitted(fleet.file, request)
        async with host.opened() as machine:
            machine.refit(hardware)
        return _switches(host)

    async def wipe(request: Wipe, _: Call) -> Switches:
        host = _named(hosts, request.name)
        async with host.opened() as machine:
            machine.wipe(volumes=request.volumes, domains=request.domains, notes=request.notes)
        return _switches(host)

    async with tasks, responding(bus) as responder:
        await responder.answer(bus.subjects.of(INSPECT), Show, inspect)
        await responder.answer(bus.subjects.of(FAIL_GPU), FailGpu, fail_gpu)
        await responder.answer(bus.subjects.of(FLIP), Flip, flip)
        await responder.answer(bus.subjects.of(CLONE), Show, clone)
        await responder.answer(bus.subjects.of(REFIT), Refit, refit)
        await responder.answer(bus.subjects.of(WIPE), Wipe, wipe)
        await bus.flush()
        for host in hosts.values():
            host.power_on()
        for each in fleet.hosts:
            # A clone may have taken the host's place, and the original is then never ready.
            twins = [hosts[twin.name] for twin in with_clones(each, folder)]
            while not any(twin.agent.ready.is_set() for twin in twins):  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_EVERY_S)
        ready()
        await asyncio.Event().wait()


def _running(host: RackedHost, only: str | None) -> list[str]:
    names = [name for name, state in host.sim.hypervisor.inspect() if state == "running"]
    if not names:
        raise NotFound(f"no guest runs on {host.sim.host.name}")
    if only is not None and only not in names:
        cure = suggestion(only, names)
        raise NotFound(f"no guest {quoted(only)} runs on {host.sim.host.name}{cure}")
    return names if only is None else [only]


def _switches(host: RackedHost) -> Switches:
    sim = host.sim
    return Switches(sim.host.name, host.is_on, host.cable.is_cut, sim.hypervisor.is_stalled)


def _named(machines: Mapping[str, RackedHost], name: str) -> RackedHost:
    if name not in machines:
        cure = suggestion(name, machines) or "; only the hosts of the fleet file are simulated"
        raise NotFound(f"there is no simulated host {quoted(name)}{cure}")
    return machines[name]


async def _main(server: str, cell: str, fleet: str, folder: str) -> None:
    async with connect(server, cell, name="moorage simulated hosts", patient=True) as bus:
        await run_hosts(bus, read_fleet(fleet), Path(folder), lambda: print("ready", flush=True))


if __name__ == "__main__":
    collect_less_often()
    configure_logs()
    try:
        uvloop.run(_main(*sys.argv[1:]))
    except MoorageError as error:
        sys.exit(error.message)
