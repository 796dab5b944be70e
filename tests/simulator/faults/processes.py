"""Services and agents that end or stand still."""

from tests.simulator.faults.storm import fault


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
