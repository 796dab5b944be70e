"""Faults of the network, and of NATS."""

from tests.simulator.faults.storm import fault
from tests.simulator.network import Weather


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


@fault(1)
async def service_partition(storm):
    replica = storm.any_replica()
    replica.cut()
    await storm.lasting("service partitions", replica.name, 30)
    replica.mend()


@fault(2)
async def host_partition(storm):
    host = storm.any_host()
    host.cut()
    await storm.lasting("host partitions", host.name, 50)
    host.mend()


@fault(1)
async def cut_between_hosts(storm):
    host = storm.any_host()
    host.sim.transfers.is_reachable = False
    await storm.lasting("cuts between hosts", host.name, 20)
    host.sim.transfers.is_reachable = host.is_on
