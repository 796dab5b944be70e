"""A host that returns with less or other hardware, or with wiped disks."""

import asyncio

from tests.simulator import machines
from tests.simulator.faults import store
from tests.simulator.faults.storm import fault
from tests.simulator.world import CPUS, LOCAL_POOL, MEMORY_MIB, SHARED_POOL, fleet_host

_CHANGES = {
    "a third of its CPUs": {"cpus": CPUS // 3},
    "a third of its memory": {"memory_mib": MEMORY_MIB // 3},
    "other cards": {"gpus": ["P", "E"]},
    "no cards": {"gpus": []},
    "no local pool": {"storage": [SHARED_POOL]},
    "no shared pool": {"storage": [LOCAL_POOL]},
}


@fault(1)
async def changed_hardware(storm):
    """Half of those with less room or other cards stay so."""
    world, dice, host = storm.world, storm.dice, storm.any_host()
    what, fitted = dice.choice(list(_CHANGES)), world.fitted[host.name]
    world.changed_hosts.add(host.name)
    await _refit(host, fitted | _CHANGES[what])
    await storm.lasting(f"hosts that returned with {what}", host.name, 60)
    if "pool" in what or dice.random() < 0.5:
        await _refit(host, fitted)


async def _refit(host, entry):
    host.power_off()
    host.sim.refit(fleet_host(entry))
    await asyncio.sleep(0.5)
    host.power_on()


@fault(0.7)
async def wiped_disks(storm):
    world, dice, host = storm.world, storm.dice, storm.any_host()
    parts = ["volumes", "domains", "notes"]
    # If the store and a host both forget, there is nobody left to ask.
    if storm.has(store.store_goes_back) or storm.has(store.restore_from_an_export):
        parts.remove("notes")
    wiped = dice.sample(parts, dice.randint(1, len(parts)))
    host.power_off()
    if "volumes" in wiped:
        world.history.wiped.update(v.id for v in machines.local_files(host).volumes.values())
    if "notes" in wiped:
        world.notes_wiped.add(host.name)
    host.sim.wipe(**dict.fromkeys(wiped, True))
    for part in wiped[1:]:
        storm.note(f"hosts that returned without their {part}", host.name)
    await storm.lasting(f"hosts that returned without their {wiped[0]}", host.name, 10)
    host.power_on()
