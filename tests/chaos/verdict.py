"""The end of every run: the cell has healed, and must now be as its users were told."""

import asyncio
import time
from collections import Counter

from moorage import client
from tests.chaos import checks
from tests.chaos.load import Promises

_CONVERGE_S = 90


async def settle(cell, operator, promises):
    await _none_left(lambda: _unsettled(cell, operator, promises))


async def judge(cell, promises, lost=()):
    """`lost` are records that hosts have acted on, and that the store no longer has."""
    async with client.connect(cell.cluster.url, "default") as operator:
        await settle(cell, operator, promises)
        records = await cell.stored()
        checks.check_ledger(records, promises)

        # With everything deleted, whatever is still there or still counted has leaked.
        if instances := await operator.instances():
            await operator.delete_instances(*(each.name for each in instances))
        for volume in await operator.volumes():
            await operator.delete_volume(volume.id)
        await settle(cell, operator, Promises())
        for host in await operator.hosts():
            assert (host.free_vcpus, host.free_memory_mib) == (host.vcpus, host.memory_mib)
            assert not any(card.used for card in host.cards)
            assert not any(pool.claimed_mib for pool in host.storage)
    decisions = [decision for each in [*records, *lost] for decision in each["decisions"]]
    events = [event for decision in decisions for event in decision["events"]]
    moves = Counter(event["instance"] for event in events if event["event"] == "move.begun")
    states = checks.check_history(cell.folder, promises, moves)
    # A simulated card refuses to be oversold, so an attempt would show only as a failed start.
    assert [event for event in events if event.get("status", {}).get("state") == "failed"] == []
    print(
        f"{len(promises.acknowledged)} acknowledged, {len(promises.refused)} refused, "
        f"{len(promises.failures)} given up on and repeated, longest {promises.longest_s:.1f} s; "
        f"{len(records)} records, {moves.total()} moves, {states} states of machines"
    )


async def _unsettled(cell, operator, promises):
    promised = {(g.name, g.state) for g in promises.guests.values() if g.state != "deleted"}
    shown = {(each.name, each.state) for each in await operator.instances()}
    volumes = {each.id for each in await operator.volumes() if each.state == "ready"}
    return [
        *checks.differences(cell.folder, promises),
        *(f"promised: {each}" for each in promised - shown),
        *(f"shown: {each}" for each in shown - promised),
        *(f"the cell differs on volume {id}" for id in volumes ^ promises.volumes.keys()),
        *(
            f"{host.name} is {host.state}"
            for host in await operator.hosts()
            if host.state != "ready"
        ),
    ]


async def _none_left(look):
    give_up = time.monotonic() + _CONVERGE_S
    while left := await look():
        assert time.monotonic() < give_up, "\n".join(["the cell does not converge:", *left])
        await asyncio.sleep(0.3)
