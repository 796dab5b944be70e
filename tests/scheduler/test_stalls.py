"""Work that is blocked goes on as soon as it can, whatever made that possible."""

from unittest.mock import patch

import pytest

from moorage.client import Conflict, Failed
from moorage.ledger.stream import Stream
from moorage.messages.events import ClaimObserved
from moorage.scheduler.decisions.hosts import drain, evacuation
from tests.harness import eventually, vm, volume
from tests.scheduler.moving import add_hosts, lose, recorded, runs_on, says

CARD = "0000:3b:00.0"


async def strand(cell, *pools, stopped=False):
    """`web` waits on a fenced host, with a volume in each pool, named after the pool."""
    await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", image="tiny", storage="nfs", host="old"))
    for pool in pools:
        await cell.client.create_volume(volume(pool, storage=pool, host="old"))
        await cell.client.attach_volume(pool, "web")
    if stopped:
        await cell.client.stop_instances("web")
    await lose(cell, "old")
    await says(cell, "web", "its disk local is on that host")


async def test_instance_is_evacuated_once_its_local_volume_is_detached(cell):
    await strand(cell, "local")

    await cell.client.detach_volume("local", wait=False)

    assert [disk.name for disk in (await runs_on(cell, "web", "new")).disks] == ["web-boot"]


async def test_shared_volume_leaves_an_instance_that_waits_on_a_fenced_host(cell):
    await strand(cell, "local", "nfs")
    await cell.client.create_instances(vm("other"))

    await cell.client.detach_volume("nfs")
    await cell.client.attach_volume("nfs", "other")

    await cell.start_agent("old")
    await eventually(lambda: cell.machines["old"].hypervisor.starts("web") == 2)
    await runs_on(cell, "web", "old")
    assert len(cell.machines["old"].hypervisor.spec("web").disks) == 2
    assert (await cell.client.volume("nfs")).instance == "other"


async def test_drain_goes_on_when_the_last_moves_source_falls_silent(cell):
    a, _, _ = await add_hosts(cell, "a", "b", "c")
    await cell.client.create_instances(vm("web", image="tiny", storage="nfs", host="a"))
    await cell.client.stop_instances("web")
    a.hypervisor.stall("web")  # So that it never cleans up.
    await cell.client.move_instance("web", to="b")
    await cell.client.drain_host("b", wait=False)

    await cell.stop_agent("a")

    await runs_on(cell, "web", "c", "stopped")


@pytest.mark.parametrize("how", ["drain", "move"])
async def test_guest_that_waits_for_its_card_can_be_moved(cell, how):
    old, _ = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("desk", gpu="T4-4Q", image="tiny", host="old"))
    old.driver.fail(CARD)
    await cell.client.reboot_instances("desk", wait=False)

    async def waits():
        return any(each.status.state == "pending" for each in await recorded(cell, ClaimObserved))

    await eventually(waits)
    await (cell.client.drain_host("old") if how == "drain" else cell.client.move_instance("desk"))

    await runs_on(cell, "desk", "new")
    await cell.host_reaches("old", lambda host: host.instances == 0)


async def test_instance_whose_evacuation_fails_holds_up_no_other(cell, logs):
    await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", count=3, host="old"))
    first = (await cell.client.instance("web-1")).id

    def evacuate(state, id, context):
        if id == first:
            raise ZeroDivisionError
        return evacuation.evacuate(state, id, context)

    with patch.dict(vars(evacuation.EVACUATIONS), decide=evacuate):
        await lose(cell, "old")
        await runs_on(cell, "web-2", "new")
        await runs_on(cell, "web-3", "new")
        await cell.stop_service("scheduler")

    assert {line["key"] for line in logs if line.get("exc_info")} == {first}
    logs.clear()


async def test_blocked_drain_is_planned_again_only_when_room_appears(cell):
    await cell.add_host("old", gpus=["T4"])
    await cell.add_host("full", gpus=["T4"])
    await cell.client.create_instances(vm("hog", gpu="T4-16Q", host="full"))
    await cell.client.create_instances(vm("desk", count=4, gpu="T4-4Q", host="old"))
    with pytest.raises(Failed, match="no room left on its cards"):
        await cell.client.drain_host("old")

    with patch.object(drain, "plan_move", wraps=drain.plan_move) as planned:
        await cell.client.create_instances(vm("bystander"))
        planned.reset_mock()  # The pass after the last obstacle's record may end only now.
        await cell.client.create_instances(vm("unrelated", count=3))
        await cell.client.stop_instances("unrelated-1", "hog")
        await cell.client.start_instances("unrelated-1")
        assert planned.call_count == 0

        await cell.client.delete_instances("hog")
        await cell.host_reaches("old", lambda host: not (host.instances or host.draining))


async def test_shared_boot_disk_is_not_left_detaching_from_a_stranded_instance(cell):
    await strand(cell, "local", stopped=True)

    with pytest.raises(Conflict, match="detach it once the instance is evacuated"):
        await cell.client.detach_volume("web-boot")


async def test_room_that_appears_during_a_pass_goes_to_the_instance_that_should_run(cell):
    await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("idle", vcpus=4, host="old"))
    await cell.client.stop_instances("idle")
    await cell.client.create_instances(vm("prod", vcpus=60, host="old"))
    await cell.client.create_instances(vm("third", host="new"))
    await cell.client.cordon_host("new")
    await cell.stop_service("scheduler")
    await lose(cell, "old")
    rivals = [cell.client.uncordon_host("new")]

    class LosesItsFirstRace(Stream):
        async def append(self, data, after):
            if rivals:
                await rivals.pop()
            return await super().append(data, after)

    await cell.start_service("scheduler", LosesItsFirstRace)

    await runs_on(cell, "prod", "new")
    await says(cell, "idle", "too few free CPUs")
