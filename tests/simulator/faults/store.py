"""A store that loses its last records: a copy of it is put back, or an export is restored."""

import asyncio
import contextlib
import io

from moorage.domain.errors import Conflict, MoorageError
from moorage.replay.direct import Direct
from moorage.replay.exporting import export
from moorage.replay.exports import Export
from moorage.replay.restoring import restore
from tests.simulator.faults.storm import fault
from tests.simulator.nodes import SUBJECTS


@fault(0.6)
async def store_goes_back(storm):
    """To any earlier record. Services that live through it may have seen the lost records."""
    world, dice, store = storm.world, storm.dice, storm.world.network.store
    async with _alone_at_the_store(storm) as is_in_time:
        if not (is_in_time and (copies := list(store.copies.values()))):
            return
        copy = dice.choice(copies[-dice.choice([4, 30, len(copies)]) :])
        # Without the checkpoint that it starts from, a compacted ledger is only half a copy.
        first = copy[SUBJECTS.stream].first_seq
        is_whole = first == 1 or first > max(world.history.archived.values())
        if is_whole and dice.random() < 0.25:
            storm.note("rollbacks of the ledger alone", "NATS")
            copy = store.streams | {SUBJECTS.stream: copy[SUBJECTS.stream]}
        await put_back(storm, copy, stopped=world.replicas if dice.random() < 0.6 else [])


async def put_back(storm, copy, stopped=()):
    world = storm.world
    world.network.go_down()
    for replica in stopped:
        replica.crash()
    world.network.put_back(copy)
    world.history.go_back(seq := copy[SUBJECTS.stream].last_seq)
    await storm.lasting("stores that went back", f"record {seq}", 5)
    world.network.come_up()
    for replica in stopped:
        replica.start()


@fault(0.4)
async def restore_from_an_export(storm):
    """As docs/guides/backup.md has it, from an export that is up to 30 s old."""
    world, file = storm.world, io.BytesIO()
    async with _alone_at_the_store(storm) as is_in_time:
        try:
            exported = is_in_time and await export(
                Direct(world.beside_nats), file, with_user_data=storm.dice.random() < 0.5
            )
        except MoorageError:
            return
        if not exported or await storm.ends_within(storm.dice.uniform(0, 30)):
            return
        storm.note("restores from an export", f"record {exported.seq}")
        world.network.go_down()
        for replica in world.replicas:
            replica.crash()
        world.network.put_back({})
        world.history.go_back(exported.seq)
        world.network.come_up()
        await _restore(world.beside_nats, Export(file, "the export"))
        for replica in world.replicas:
            replica.start()


async def _restore(bus, export):
    while True:
        await asyncio.sleep(1)
        try:
            return await restore(bus, export)
        except Conflict:  # The last try did all that matters.
            return None
        except MoorageError:
            continue


@contextlib.asynccontextmanager
async def _alone_at_the_store(storm):
    """Whether the storm still rages when its turn comes. It then keeps the store for a while, or
    a seed would be one long pause."""
    async with storm.at_the_store:
        yield not storm.is_over
        await storm.ends_within(storm.dice.uniform(0, 40))
