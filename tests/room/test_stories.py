"""Room that is made on a live cell, by real agents."""

from moorage.replay.explain import explain
from tests.harness import GIB, vm
from tests.scheduler.moving import add_hosts


async def scattered(cell, *hosts):
    await cell.client.update_project("default", min_run_s=0)
    for name in hosts:
        fields = {"host": name, "disks_mib": (GIB,), "storage": "local", "restartable": True}
        await cell.client.create_instances(vm(f"on-{name}", gpu="T4-4Q", **fields))


async def test_a_create_waits_for_its_moves_and_history_says_why_they_were_made(cell):
    a, b = await add_hosts(cell, "a", "b")
    await scattered(cell, "a", "b")

    batch = await cell.client.create_instances(vm("train", gpu="T4-16Q", make_room=True))

    assert [(each.state, each.host) for each in batch.instances] == [("running", "a")]
    assert [len(each.inspect().vgpus) for each in (a, b)] == [1, 2]
    told = await explain(cell.client.history, "on-a")
    assert told.placements[-1].because == "room that was made for train"
    assert told.placements[-1].now == told.placements[-1].recorded


async def test_the_cards_that_a_rebalance_frees_can_be_used_as_it_returns(cell):
    await add_hosts(cell, "a", "b", "c")
    await scattered(cell, "a", "b", "c")

    assert (await cell.client.rebalance()).freed_cards == 2

    await cell.client.create_instances(vm("train", count=2, gpu="T4-16Q"))
