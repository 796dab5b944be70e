"""What happens to a whole machine."""

from tests.simulator import machines
from tests.simulator.faults.storm import fault


@fault(1)
async def host_reboot(storm):
    host = storm.any_host()
    host.power_off()
    await storm.lasting("host reboots", host.name, 8)
    host.power_on()


@fault(1)
async def power_loss(storm):
    host = storm.any_host()
    host.power_off()
    await storm.lasting("power losses", host.name, 80)
    host.power_on()


@fault(1)
async def host_death(storm):
    world = storm.world
    await storm.ends_within(storm.dice.uniform(0, 40))
    if len(world.survivors) > 2 and world.can_spare(host := storm.dice.choice(world.survivors)):
        storm.note("hosts dead for good", host.name)
        world.dead.add(host.name)
        host.locks.add("dead")
        host.power_off()


@fault(1)
async def clone(storm):
    """A copy of a host's disk is booted on another machine, whose firmware may say the same."""
    world, dice, host = storm.world, storm.dice, storm.any_host()
    twin = world.clone_of(host)
    if dice.random() < 0.5:
        machines.replace_mainboard(twin.sim, dice.randbytes(4).hex())
    if await storm.ends_within(dice.choice([0, 20]) * dice.random()) or host.is_to_be_removed:
        return
    world.clones.append(twin)
    twin.power_on()
    kind = "the same" if twin.hardware == host.hardware else "another"
    await storm.lasting(f"clones with {kind} hardware id", host.name, 50)
    twin.power_off()
    world.clones.remove(twin)


@fault(0.3)
async def new_mainboard(storm):
    host = storm.any_host()
    host.power_off()
    machines.replace_mainboard(host.sim, storm.dice.randbytes(4).hex())
    await storm.lasting("replaced mainboards", host.name, 20)
    host.power_on()
