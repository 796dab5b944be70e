"""Faults that strike a cell while it is paused, or just before."""

from tests.harness import vm
from tests.replay.stories import QUICK, add_hosts, go_back, plan_with, resume


async def test_a_host_accounts_again_when_the_store_loses_its_account(cell):
    await add_hosts(cell, 2, fleet=QUICK)
    before = await cell.stored()
    await cell.client.create_instances(vm("db"))
    await go_back(cell, before)
    await plan_with(cell)
    paused = await cell.stored()
    account = next(at for at, data in enumerate(paused) if b"host.accounted" in data)

    await go_back(cell, paused[:account])

    assert ("db", "adopted") in await resume(cell)
