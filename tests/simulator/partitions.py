"""Cells whose cards are handed over, for MIG or for mixed sizes, and the faults of such cards."""

import asyncio

from tests.simulator.loop import current_process

FIRST_SEED = 3_003_000
"""From this seed on the cards are so, and users do all that they do in the seeds before."""

CARDS = (["M"], ["M"], ["X"], ["M", "M"], ["M", "M"], ["X", "X"], ["M", "X"])


async def xid(storm):
    """The operator reboots the host after one that marks a card."""
    host, number = storm.any_host(), storm.dice.choice([13, 31, 79])
    for card in host.sim.driver.cards:
        host.sim.driver.raise_xid(card, number)
    await storm.lasting(f"Xids {number}", host.name, 30)
    if number == 79 and host.is_on:
        host.power_off()
        await asyncio.sleep(0.5)
        host.power_on()


async def crash_in_a_change_of_cards(storm):
    """The agent dies at its next change of a card, such as between a partition and its vGPU."""
    host = storm.any_host()
    driver = host.sim.driver
    changed = driver.changed

    def die():
        changed()
        if current_process() is host.process:
            del driver.changed
            storm.note("agent crashes in a change of cards", host.name)
            host.crash()
            storm.world.network.later(2, host.start)
            raise asyncio.CancelledError  # Or it would go on until it next waits.

    if "changed" not in vars(driver):
        driver.changed = die
        await storm.ends_within(20)
        if vars(driver).get("changed") is die:
            del driver.changed


FAULTS = {xid: 1, crash_in_a_change_of_cards: 3}
