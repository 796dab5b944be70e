"""Choosing faults. Each begins, lasts a while, and ends, and any may overlap."""

import asyncio

import structlog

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

    def __init__(self, world, only=(), more=None):
        """`more` has faults that only some cells can have, as `FAULTS` does."""
        self.world = world
        self.dice = dice = world.dice
        share = dice.choice([0.15, 0.3, 0.7])
        known = FAULTS | (more or {})
        kinds = only or [each for each in known if dice.random() < share] or known
        self._faults = {each: known.get(each, 1) for each in kinds}
        self._gap_s = dice.choice([2, 4, 8])
        self._over = asyncio.Event()
        self.at_the_store = asyncio.Lock()
        """One operator at a time replaces it."""

    @property
    def is_over(self):
        return self._over.is_set()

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

    def has(self, kind):
        return kind in self._faults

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
