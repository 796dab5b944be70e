import asyncio

import pytest
from msgspec.structs import replace

from moorage.client import Conflict, Invalid, NoCapacity
from moorage.messages import events
from tests.harness import GIB, eventually, vm, volume
from tests.scheduler.moving import QUICK, add_hosts, lose, runs_on, says


async def test_vgpu_instance_waits_for_the_fence_and_then_runs_on_a_vgpu_of_another_host(cell):
    old, new = await add_hosts(cell, "old", "new")
    empty = await cell.client.host("old")
    await cell.client.create_instances(
        vm("web", gpu="T4-8Q", image="tiny", disks_mib=(GIB,), networks=("default",), host="old")
    )
    before, old_spec = await cell.client.instance("web"), old.hypervisor.spec("web")

    await cell.power_off("old")
    waiting = await cell.client.instance("web")
    assert (waiting.state, waiting.host, new.inspect().domains) == ("unknown", "old", ())

    await cell.client.fence_host("old", already_off=True)
    after, new_spec = await runs_on(cell, "web", "new"), new.hypervisor.spec("web")
    assert (after.id, after.disks, after.nics) == (before.id, before.disks, before.nics)
    assert new_spec.files.folder == old_spec.files.folder
    assert (len(new.inspect().vgpus), new_spec.vgpus != old_spec.vgpus) == (1, True)

    await cell.start_agent("old")
    back = await cell.host_reaches("old", lambda host: host.state == "ready")
    assert (back.cards, back.free_vcpus, old.inspect().domains) == (empty.cards, 64, ())
    assert new.hypervisor.inspect() == [("web", "running")]
    assert len(new.storage.inspect()) == 2


async def test_each_host_sees_only_its_own_claim(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", gpu="T4-8Q", image="tiny", host="old"))
    await lose(cell, "old")
    await runs_on(cell, "web", "new")

    (stale,), (live,) = [(await cell.desired(each))["claims"] for each in (old, new)]

    assert (stale["epoch"], stale["ended"], stale.get("disks")) == (1, True, None)
    assert (live["epoch"], live.get("ended"), len(live["gpus"])) == (2, None, 1)


async def test_evacuation_is_done_only_when_the_guest_is_seen_running_elsewhere(cell):
    await add_hosts(cell, "old")
    await cell.add_host("new", gpus=["T4"])
    await cell.client.create_instances(vm("web", host="old"))
    await cell.stop_agent("new")

    await lose(cell, "old")

    await runs_on(cell, "web", "new", "pending")
    await cell.start_agent("new")
    await runs_on(cell, "web", "new")


async def test_source_that_returns_in_the_middle_does_not_start_what_has_moved(cell):
    (old,) = await add_hosts(cell, "old")
    new = await cell.add_host("new", gpus=["T4"])
    await cell.client.create_instances(vm("web", gpu="T4-4Q", host="old"))
    await cell.stop_agent("new")
    await lose(cell, "old")
    await runs_on(cell, "web", "new", "pending")
    started = []
    old.hypervisor.start = started.append

    await cell.start_agent("old")
    await cell.host_reaches("old", lambda host: host.state == "ready")
    await cell.start_agent("new")

    await runs_on(cell, "web", "new")
    assert (started, old.hypervisor.inspect()) == ([], [])
    assert new.hypervisor.inspect() == [("web", "running")]


async def test_host_takes_no_work_and_starts_nothing_until_its_stale_copies_are_gone(cell):
    old, _ = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("moves", gpu="T4-4Q", host="old"))
    await cell.client.create_instances(vm("stays", image="tiny", storage="local", host="old"))
    await lose(cell, "old")
    await runs_on(cell, "moves", "new")
    undefine, may_clean = old.hypervisor.undefine, asyncio.Event()

    async def undefine_later(id):
        await may_clean.wait()
        await undefine(id)

    old.hypervisor.undefine = undefine_later
    await cell.start_agent("old")

    await cell.host_reaches("old", lambda host: host.state == "quarantined")
    with pytest.raises(NoCapacity, match="1 is not ready"):
        await cell.client.create_instances(vm("other", host="old"))
    assert old.hypervisor.starts("stays") == 1
    may_clean.set()
    await cell.host_reaches("old", lambda host: host.state == "ready")
    await eventually(lambda: old.hypervisor.inspect() == [("stays", "running")])


async def test_instance_that_fits_nowhere_says_why_and_moves_when_room_appears(cell):
    await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", count=2, gpu="T4-8Q", host="old"))
    await cell.client.create_instances(vm("squatter", gpu="T4-8Q", host="new"))
    await cell.client.stop_instances("web-1")

    await lose(cell, "old")

    await runs_on(cell, "web-2", "new")
    await says(cell, "web-1", "is fenced: it fits nowhere (2 hosts: 1 is not ready, 1 has no room")
    await cell.client.delete_instances("squatter")
    await runs_on(cell, "web-1", "new", "stopped")
    assert ("web-1", "running") not in cell.machines["new"].hypervisor.inspect()


async def test_rules_hold_and_an_instances_own_rack_is_not_in_its_way(cell):
    for name, rack in (("a1", "a"), ("a2", "a"), ("b1", "b"), ("b2", "b")):
        await cell.add_host(name, meta={"rack": rack}, cpus=8 if rack == "b" else 64, fleet=QUICK)
    group = {"anti_affinity": "db", "spread_by": "meta.rack"}
    await cell.client.create_instances(vm("one", host="a1", **group))
    await cell.client.create_instances(vm("two", host="b1", **group))

    await lose(cell, "a1")

    await runs_on(cell, "one", "a2")


async def test_batch_that_fits_only_together_is_evacuated_whole(cell):
    await add_hosts(cell, "old", "new", gpus=["T4"] * 3)
    shape = {"gpu": "T4-8Q:2", "gpu_policy": "distinct-cards"}
    await cell.client.create_instances(vm("web", count=3, host="old", **shape))

    await lose(cell, "old")

    for number in (1, 2, 3):
        await runs_on(cell, f"web-{number}", "new")


async def test_local_disks_wait_for_their_host_or_for_their_owners_word(cell):
    old, new = await add_hosts(cell, "old", "new")
    data = await cell.client.create_volume(volume("data", host="old", storage="local"))
    await cell.client.create_instances(vm("web", image="tiny", storage="local", volumes=("data",)))
    with pytest.raises(Conflict, match="host fence old"):
        await cell.client.evacuate_instance("web", accept_data_loss=True)
    await lose(cell, "old")
    await says(cell, "web", "its disk web-boot is on that host")
    with pytest.raises(Invalid, match="--accept-data-loss"):
        await cell.client.evacuate_instance("web", accept_data_loss=False)

    await cell.client.evacuate_instance("web", accept_data_loss=True)

    (boot,) = (await runs_on(cell, "web", "new")).disks
    assert (boot.name, boot.slot, boot.boot) == ("web-boot", 0, True)
    assert new.storage.inspect() == [boot.volume] == [(await cell.client.volume("web-boot")).id]
    await cell.start_agent("old")
    await eventually(lambda: old.storage.inspect() == [data.id])


async def test_delete_on_a_fenced_host_finishes_and_leaks_nothing_when_it_returns(cell):
    old, _ = await add_hosts(cell, "old", "new")
    request = vm("web", gpu="T4-4Q", image="tiny", storage="local")
    await cell.client.create_instances(replace(request, host="old"))
    await cell.power_off("old")
    await cell.client.delete_instances("web", wait=False)

    await cell.client.fence_host("old", already_off=True)

    await eventually(cell.client.instances, holds=lambda left: not left)
    await cell.client.create_instances(request)
    await cell.start_agent("old")
    await eventually(lambda: not old.storage.inspect() and not old.hypervisor.inspect())
    assert (await cell.client.instance("web")).state == "running"


async def test_pending_detach_and_reboot_do_not_hold_an_evacuation_up(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_volume(volume("data", host="old", storage="local"))
    await cell.client.create_instances(vm("web", image="tiny", volumes=("data",)))
    await cell.power_off("old")
    await cell.client.detach_volume("data", wait=False)
    await cell.client.reboot_instances("web", wait=False)

    await cell.client.fence_host("old", already_off=True)

    assert [disk.name for disk in (await runs_on(cell, "web", "new")).disks] == ["web-boot"]
    assert new.hypervisor.starts("web") == 1


async def test_two_schedulers_move_each_instance_once(cell):
    await add_hosts(cell, "old", "new", cpus=512, memory_mib=1024 * GIB, inert=True)
    await cell.start_service("scheduler")
    await cell.client.create_instances(vm("web", count=150, host="old"), wait=False)

    await lose(cell, "old")

    await cell.host_reaches("new", lambda host: host.instances == 150)
    recorded = [e for r in await cell.records() for d in r.decisions for e in d.events]
    assert sum(isinstance(event, events.ClaimPlaced) for event in recorded) == 150


async def test_host_is_removed_only_once_nothing_of_its_users_is_on_it(cell):
    await add_hosts(cell, "old", "new")
    await cell.client.create_volume(volume("data", host="old", storage="local"))
    await cell.client.create_volume(volume("shared", host="old", storage="nfs"))
    await cell.client.create_instances(vm("web", host="old"))
    with pytest.raises(Conflict, match="stop its agent first"):
        await cell.client.remove_host("old")
    await cell.power_off("old")
    with pytest.raises(Conflict, match="still has web; fence it"):
        await cell.client.remove_host("old")
    await cell.client.fence_host("old", already_off=True)
    await runs_on(cell, "web", "new")
    with pytest.raises(Conflict, match="still has volume data"):
        await cell.client.remove_host("old")
    await cell.client.delete_volume("data", wait=False)

    await cell.client.remove_host("old")

    assert [host.name for host in await cell.client.hosts()] == ["new"]
    assert [(each.name, each.host) for each in await cell.client.volumes()] == [("shared", "new")]


async def test_released_instance_whose_deletion_waits_for_a_host_goes_once_that_is_fenced(cell):
    await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", image="tiny", storage="local", host="old"))
    await cell.client.stop_instances("web", release=True)
    await cell.power_off("old")
    await cell.client.delete_instances("web", wait=False)

    await cell.client.fence_host("old", already_off=True)

    await eventually(cell.client.instances, holds=lambda left: not left)


async def test_uefi_variables_are_taken_from_a_boot_disk_that_was_still_detaching(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", image="tiny", storage="nfs", host="old"))
    await cell.client.stop_instances("web")
    web = await cell.client.instance("web")
    await cell.power_off("old")
    await cell.client.detach_volume("web-boot", wait=False)

    await cell.client.fence_host("old", already_off=True)

    await runs_on(cell, "web", "new", "stopped")
    await eventually(lambda: new.storage.has_file(f"/sim/new/guests/guest-{web.id}"))
    assert not new.storage.has_file(f"/sim/shared:nfs/volumes/{web.disks[0].volume}/guest-{web.id}")


async def test_tombstone_of_a_shared_volume_outlives_the_removal_of_its_host(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_volume(volume("data", host="old", storage="nfs"))
    await cell.power_off("new")
    await lose(cell, "old")
    await cell.client.delete_volume("data", wait=False)

    await cell.client.remove_host("old")

    await cell.start_agent("new")
    await eventually(lambda: not new.storage.inspect())


@pytest.mark.parametrize("boots_from_another", [False, True])
async def test_boot_disk_detached_from_an_instance_that_a_dead_host_was_releasing(
    cell, boots_from_another
):
    await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", image="tiny", storage="nfs", host="old"))
    await cell.client.create_volume(volume("spare", storage="nfs"))
    await cell.client.stop_instances("web")
    await cell.power_off("old")
    if boots_from_another:
        await cell.client.attach_volume("spare", "web", boot=True, wait=False)
    await cell.client.detach_volume("web-boot", wait=False)
    await cell.client.stop_instances("web", release=True, wait=False)

    await cell.client.fence_host("old", already_off=True)

    await cell.reaches("web", "stopped")
    if boots_from_another:  # Its UEFI variables must first be moved, which takes a host.
        assert (await cell.client.volume("web-boot")).disk.state == "detaching"
        await cell.client.start_instances("web")
        await eventually(lambda: is_free(cell, "web-boot"))
    assert await is_free(cell, "web-boot")


async def is_free(cell, name):
    return (await cell.client.volume(name)).instance is None


async def test_tpm_state_with_no_boot_disk_is_given_up_only_on_its_owners_word(cell):
    await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", tpm=True, host="old"))

    await lose(cell, "old")

    await says(cell, "web", "its TPM state is on that host")
    await cell.client.evacuate_instance("web", accept_data_loss=True)
    await runs_on(cell, "web", "new")
