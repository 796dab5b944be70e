"""Room that is made on a live cell, by real agents."""

import pytest

from moorage.client import Failed, NoCapacity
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
    assert told.placements[-1].surveys == {}


async def test_a_refusal_with_advice_is_explained_on_the_fleet_as_it_was(cell):
    await add_hosts(cell, "a", "b")
    await scattered(cell, "a", "b")
    with pytest.raises(NoCapacity, match="would make room"):
        await cell.client.create_instances(vm("train", gpu="T4-16Q"))

    (denial,) = (await explain(cell.client.history, "train")).refusals

    assert denial.surveys["train"].able == 0


@pytest.mark.parametrize("is_rebalance", [False, True])
async def test_a_guest_whose_new_card_fails_gets_its_old_one_back(cell, is_rebalance):
    (machine,) = await add_hosts(cell, "a", gpus=["T4", "T4"])
    await scattered(cell, "a")
    (old,) = (await cell.client.instance("on-a")).gpus
    await cell.client.cordon_host("a", card=old.card)
    (fixed,) = (await cell.client.create_instances(vm("fixed", gpu="T4-4Q"))).instances
    await cell.client.uncordon_host("a", card=old.card)
    machine.driver.fail(fixed.gpus[0].card, "refuses")

    train = vm("train", gpu="T4-16Q", make_room=True)
    with pytest.raises(Failed):
        await (cell.client.rebalance() if is_rebalance else cell.client.create_instances(train))

    assert (await cell.reaches("on-a", "running")).gpus == (old,)


async def test_the_cards_that_a_rebalance_frees_can_be_used_as_it_returns(cell):
    await add_hosts(cell, "a", "b", "c")
    await scattered(cell, "a", "b", "c")

    assert (await cell.client.rebalance()).freed_cards == 2

    await cell.client.create_instances(vm("train", count=2, gpu="T4-16Q"))
