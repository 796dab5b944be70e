"""What goes wrong. Each fault begins, lasts a while, and ends, and any may overlap."""

import asyncio

import structlog

from tests.simulator.network import Weather

log = structlog.get_logger()

INJECTED = "an injected fault"

FAULTS = {}
"""Each fault, and how often it strikes beside the others."""


def fault(weight):
    def register(strike):
        FAULTS[strike] = weight
        return strike

    return register


class Storm:
    """A seed has only some kinds of fault. Those then strike often enough to meet each other."""

    def __init__(self, world, only=()):
        self.world = world
        self.dice = dice = world.dice
        share = dice.choice([0.15, 0.3, 0.7])
        kinds = only or [each for each in FAULTS if dice.random() < share] or FAULTS
        self._faults = {each: FAULTS[each] for each in kinds}
        self._gap_s = dice.choice([2, 4, 8])
        self._over = asyncio.Event()

    async def rage(self, seconds):
        """When this returns, every fault has ended."""
        dice, world = self.dice, self.world
        world.fence_agents = ["works", *dice.sample(["works", "fails", "lies", "hangs"], 2)]
        asyncio.get_running_loop().call_later(seconds, self._over.set)
        async with asyncio.TaskGroup() as tasks:
            while not await self.ends_within(dice.expovariate(1 / self._gap_s)):
                (strike,) = dice.choices(list(self._faults), self._faults.values())
                tasks.create_task(strike(self))
        world.fence_agents = ["works"]

    async def lasting(self, what, where, longest_s):
        self.note(what, where)
        await self.ends_within(self.dice.uniform(0, longest_s))
        log.info(f"fault ends: {what}", at=where)

    def note(self, what, where):
        self.world.counts[what] += 1
        log.info(f"fault: {what}", at=where)

    def any_host(self):
        return self.dice.choice(list(self.world.hosts.values()))

    def any_replica(self):
        return self.dice.choice(self.world.replicas)

    async def ends_within(self, seconds):
        try:
            async with asyncio.timeout(seconds):
                return await self._over.wait()
        except TimeoutError:
            return False


@fault(2)
async def bad_weather(storm):
    network = storm.world.network
    network.weather = Weather(*(storm.dice.choice([0, 0.02, 0.1]) for _ in range(3)))
    await storm.lasting("spells of bad network", network.weather, 20)
    network.weather = Weather()


@fault(1)
async def echoes(storm):
    storm.world.network.weather = Weather(repeated=0.3)
    await storm.lasting("spells of echoes", "NATS", 20)
    storm.world.network.weather = Weather()


@fault(2)
async def unsure_appends(storm):
    store = storm.world.network.store
    # An append lands after its time-out only if the one that is sent after it is late too.
    store.append_weather = storm.dice.choice([Weather(0.15, 0.25, 0.1), Weather(late=1)])
    await storm.lasting("spells of unsure appends", "NATS", 15)
    store.append_weather = None


@fault(1)
async def nats_outage(storm):
    storm.world.network.go_down()
    await storm.lasting("NATS outages", "NATS", 15)
    storm.world.network.come_up()


@fault(2)
async def service_crash(storm):
    replica = storm.any_replica()
    replica.crash(silently=storm.dice.random() < 0.3)
    await storm.lasting("service crashes", replica.name, 10)
    replica.start()


@fault(1)
async def service_restart(storm):
    replica = storm.any_replica()
    storm.note("orderly restarts of a service", replica.name)
    replica.upgrade()


@fault(1)
async def service_partition(storm):
    replica = storm.any_replica()
    replica.cut()
    await storm.lasting("service partitions", replica.name, 30)
    replica.mend()


@fault(1)
async def freeze(storm):
    node = storm.dice.choice([storm.any_replica(), storm.any_host()])
    process = node.process
    process.freeze()
    await storm.lasting("frozen processes", node.name, 30)
    process.thaw()


@fault(3)
async def agent_crash(storm):
    host = storm.any_host()
    host.crash()
    await storm.lasting("agent crashes", host.name, storm.dice.choice([1, 1, 30]))
    host.start()


@fault(2)
async def agent_crash_in_a_call(storm):
    """The next agent knows nothing of the call, which lands long afterwards."""
    host = storm.any_host()

    def crash():
        storm.note("agent crashes in a stuck call", host.name)
        host.crash()
        host.start()

    host.on_next_change = crash
    await storm.ends_within(30)
    host.on_next_change = None


@fault(2)
async def host_partition(storm):
    host = storm.any_host()
    host.cut()
    await storm.lasting("host partitions", host.name, 50)
    host.mend()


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


@fault(2)
async def guest_ends(storm):
    host = storm.any_host()
    hypervisor = host.sim.hypervisor
    if running := [name for name, state in hypervisor.inspect() if state == "running"]:
        name = storm.dice.choice(running)
        storm.world.guests_that_ended[name] += 1
        if storm.dice.random() < 0.6:
            storm.note("guest crashes", name)
            hypervisor.guest_crashes(name)
        else:
            storm.note("guest power-offs", name)
            hypervisor.guest_powers_off(name)


@fault(2)
async def sticky_calls(storm):
    host = storm.any_host()
    host.sticks = storm.dice.choice([0.03, 0.15])
    await storm.lasting("spells of stuck calls", host.name, 20)
    host.sticks = 0


@fault(1)
async def stall(storm):
    host, how = storm.any_host(), storm.dice.choice(["hangs", "qemu-hangs", "busy"])
    if names := [name for name, _ in host.sim.hypervisor.inspect()]:
        name = storm.dice.choice(names)
        host.sim.hypervisor.stall(name, how)
        await storm.lasting("stalled domains", f"{name} ({how})", 50)
        host.sim.hypervisor.unstall()


@fault(1)
async def cut_between_hosts(storm):
    host = storm.any_host()
    host.sim.transfers.is_reachable = False
    await storm.lasting("cuts between hosts", host.name, 20)
    host.sim.transfers.is_reachable = host.is_on


@fault(1)
async def corrupt_copies(storm):
    host = storm.any_host()
    host.sim.transfers.corrupts = True
    await storm.lasting("spells of corrupt copies", host.name, 20)
    host.sim.transfers.corrupts = False


@fault(1)
async def libvirtd_restart(storm):
    host = storm.any_host()
    host.sim.hypervisor.set_reachable(False)
    await storm.lasting("libvirtd restarts", host.name, 10)
    host.sim.hypervisor.set_reachable(True)


@fault(1)
async def refused_starts(storm):
    host = storm.any_host()
    host.sim.hypervisor.refuse_starts(INJECTED)
    await storm.lasting("spells of refused starts", host.name, 15)
    host.sim.hypervisor.refuse_starts(None)


@fault(1)
async def refusing_storage(storm):
    host, operation = storm.any_host(), storm.dice.choice(["create", "grow", "delete"])
    host.sim.storage.refuse(operation, INJECTED)
    await storm.lasting("spells of refusing storage", f"{operation} on {host.name}", 15)
    host.sim.storage.refuse(operation, None)
