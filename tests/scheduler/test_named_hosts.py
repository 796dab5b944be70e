"""What is asked for on one host happens there, or fails."""

import pytest

from moorage.client import Failed, NoCapacity
from tests.harness import vm, volume
from tests.scheduler.moving import add_hosts


async def card_refuses(cell, name):
    (card,) = (await cell.client.host(name)).cards
    cell.machines[name].driver.fail(card.id, "refuses")


@pytest.mark.parametrize("storage", ["local", "nfs"])
async def test_an_instance_fails_on_its_named_host_when_the_card_there_refuses(cell, storage):
    _, b = await add_hosts(cell, "a", "b")
    await card_refuses(cell, "a")

    with pytest.raises(Failed, match=r"web is failed \(a: .*it was created for a"):
        await cell.client.create_instances(
            vm("web", gpu="T4-4Q", image="tiny", storage=storage, host="a")
        )

    assert b.inspect().domains == ()


async def test_a_start_tries_the_named_host_again(cell):
    _, b = await add_hosts(cell, "a", "b")
    b.hypervisor.refuse_starts("no IOMMU")
    with pytest.raises(Failed):
        await cell.client.create_instances(vm("web", host="b"))

    with pytest.raises(Failed, match="it was created for b"):
        await cell.client.start_instances("web")
    b.hypervisor.refuse_starts(None)
    await cell.client.start_instances("web")

    assert (await cell.client.instance("web")).host == "b"


async def test_a_stop_lets_an_instance_go_elsewhere_than_its_named_host(cell):
    await add_hosts(cell, "a", "b")
    await card_refuses(cell, "a")
    with pytest.raises(Failed):
        await cell.client.create_instances(vm("web", gpu="T4-4Q", host="a"))
    await cell.client.cordon_host("a")
    with pytest.raises(NoCapacity, match="1 is not a"):
        await cell.client.start_instances("web")

    await cell.client.stop_instances("web")
    await cell.client.start_instances("web")

    assert (await cell.client.instance("web")).host == "b"


async def test_a_move_or_a_volume_that_its_named_host_refuses_goes_to_no_third(cell):
    _, b, c = await add_hosts(cell, "a", "b", "c")
    await cell.client.create_instances(vm("web", gpu="T4-4Q", host="a"))
    await card_refuses(cell, "b")
    b.storage.refuse("create", "the disk is full")

    with pytest.raises(Failed, match="web is running on a"):
        await cell.client.move_instance("web", to="b")
    with pytest.raises(Failed, match="the disk is full"):
        await cell.client.create_volume(volume("data", host="b"))

    assert (c.inspect().domains, list(c.storage.inspect())) == ((), [])
