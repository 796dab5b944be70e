"""Faults of a machine's guests, libvirt, disks and cards."""

from tests.simulator import machines
from tests.simulator.faults.storm import INJECTED, fault


@fault(2)
async def guest_ends(storm):
    host = storm.any_host()
    hypervisor = host.sim.hypervisor
    if running := [d.definition for d in machines.domains(host).values() if d.state == "running"]:
        name = (guest := storm.dice.choice(running)).name
        storm.world.guests_that_ended[guest.id] += 1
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


@fault(2)
async def card_fault(storm):
    host, how = storm.any_host(), storm.dice.choice(["errors", "vanishes", "refuses"])
    driver = host.sim.driver
    if not driver.cards:
        return
    card = storm.dice.choice(list(driver.cards))
    if how == "vanishes":  # A guest does not outlive a card that falls off the bus.
        for guest in machines.guests_on_card(host, card):
            storm.world.guests_that_ended[guest.definition.id] += 1
            host.sim.hypervisor.guest_crashes(guest.definition.name)
    driver.fail(card, how)
    storm.world.failed_cards.add((host.name, card))
    await storm.lasting(f"faults of a card: it {how}", f"{card} of {host.name}", 40)
    driver.heal(card)
