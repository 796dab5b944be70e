"""Simulated hosts whose agents' files change."""

from functools import partial

from msgspec.structs import replace

from moorage.agent.gpus.devices import Gpus
from tests.agent.gpus.rig import Rig, gpus_of

CARD = "0000:3b:00.0"
QUICK = {"heartbeat_s": 0.2}
"""For hosts that reboot, since a new boot waits until the old one has missed its heartbeats."""


async def rig_of(sim):
    rig = await Rig(sim.machine, partial(gpus_of, sim), sim.reboot).start()
    await rig.discover()
    return rig


async def hand_over(cell, machine, *, reboot=False, **keys):
    """Restart the agent, with these keys under `gpus`."""
    if machine.host.name in cell.agents:
        await cell.stop_agent(machine.host.name)
    if reboot:
        machine.reboot()
    settings = replace(machine.host.gpus.settings, **keys)
    machine.gpus = Gpus(machine.sysfs, settings, machine.driver.run_tool, machine.nvml)
    await cell.start_agent(machine.host.name)


async def placed(cell):
    """The start of each instance's first GPU."""
    return {each.name: each.gpus[0].start for each in await cell.client.instances()}
