"""What happens to a whole machine."""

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
