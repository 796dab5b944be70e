import asyncio
from collections import Counter

import pytest
from msgspec.structs import replace

from moorage.agent.errors import PoolUnreachable
from moorage.client import Conflict, Constraint, Failed, Invalid, NoCapacity, VolumeView
from moorage.messages import events
from moorage.messages.events import HostReported
from moorage.volume_placer.decisions.volumes import create
from tests.harness import GIB, eventually, host, offline, pool, vm, volume
from tests.scheduler.moving import add_hosts, lose, recorded


async def create_all(cell, requests):
    return await asyncio.gather(*map(cell.client.create_volume, requests), return_exceptions=True)


async def test_equal_volumes_spread_evenly_over_equal_hosts(cell):
    await cell.add_host("node", count=3, storage=[pool()])

    volumes = await create_all(cell, [volume(f"v{number}", 1) for number in range(300)])

    assert Counter(each.host for each in volumes) == {"node-1": 100, "node-2": 100, "node-3": 100}
    assert [len(each.storage.inspect()) for each in cell.machines.values()] == [100, 100, 100]


async def test_one_name_lands_once_on_each_host_and_then_is_refused(cell):
    await cell.add_host("node", count=3, storage=[pool("fast"), pool("slow")])
    await cell.start_service("volume-placer")

    volumes = await create_all(cell, [volume("data")] * 3)

    assert sorted(each.host for each in volumes) == ["node-1", "node-2", "node-3"]
    with pytest.raises(NoCapacity, match="3 have a volume named data already"):
        await cell.client.create_volume(volume("data"))
    with pytest.raises(Conflict, match="give NAME@HOST or an id"):
        await cell.client.volume("data")
    assert (await cell.client.volume("data@node-2")).host == "node-2"


async def test_parallel_creates_never_take_a_pool_past_its_headroom(cell):
    await cell.add_host("node", storage=[pool(size_gib=100)])
    for _ in range(2):
        await cell.start_service("volume-placer")

    replies = await create_all(cell, [volume(f"v{number}", 5) for number in range(40)])

    assert Counter(map(type, replies)) == {VolumeView: 19, NoCapacity: 21}
    refusal = next(reply for reply in replies if isinstance(reply, NoCapacity))
    assert "pool local on node has 0 MiB free beside its 5% headroom" in refusal.message


async def test_shared_pool_is_counted_once_and_holds_a_name_once(cell):
    await cell.add_host("node", count=3, storage=[pool("nfs", 100, shared=True)])

    await cell.client.create_volume(volume("data", 60))

    with pytest.raises(NoCapacity, match="pool nfs has 35 GiB free"):
        await cell.client.create_volume(volume("more", 60))
    with pytest.raises(NoCapacity, match="named data already"):
        await cell.client.create_volume(volume("data", 1))


async def test_space_that_other_things_fill_is_heeded(cell):
    full = await cell.add_host("big", storage=[pool(size_gib=1000)], fleet={"heartbeat_s": 0.2})
    await cell.add_host("small", storage=[pool(size_gib=100)])

    full.storage.fill("local", 900 * GIB)

    await cell.host_reaches("big", lambda host: host.storage[0].free_mib == 50 * GIB)
    assert (await cell.client.create_volume(volume("data"))).host == "small"


async def test_rules_choose_the_host_and_a_named_one_must_pass_them_too(cell):
    await cell.add_host("a", storage=[pool(size_gib=9000)], meta={"disk": "hdd"})
    await cell.add_host("b", storage=[pool()], meta={"disk": "nvme"})
    await cell.add_host("c", storage=[pool(size_gib=50)], meta={"disk": "nvme"}, node_pool="lab")
    fast = (Constraint("meta.disk", "regexp", "^nv"),)

    assert (await cell.client.create_volume(volume("x", constraints=fast))).host == "b"
    assert (await cell.client.create_volume(volume("y", node_pool="lab"))).host == "c"
    with pytest.raises(NoCapacity, match=r"1 does not meet meta\.disk regexp"):
        await cell.client.create_volume(volume("z", host="a", constraints=fast))


async def test_silent_and_cordoned_hosts_are_skipped(cell):
    await cell.add_host("down", storage=[pool(size_gib=9000)], fleet={"heartbeat_s": 0.05})
    await cell.add_host("drained", storage=[pool(size_gib=9000)])
    await cell.add_host("up", storage=[pool()])
    await cell.stop_agent("down")
    await cell.client.cordon_host("drained")
    await cell.host_reaches("down", lambda host: host.state == "suspect")

    assert (await cell.client.create_volume(volume("data"))).host == "up"


async def test_repeated_request_makes_no_second_volume(cell):
    await cell.add_host("node", count=2, storage=[pool()])

    first, again = await create_all(cell, [volume("data", request_id="a1")] * 2)

    assert await cell.client.volumes() == [first] == [again]


@pytest.mark.parametrize("shared", [False, True])
async def test_disk_full_on_one_host_leads_to_another_and_leaks_nothing(cell, shared):
    await cell.add_host("node", count=2, storage=[pool(shared=shared)])
    first, second = cell.machines.values()
    first.storage.refuse("create", "disk full")

    made = await cell.client.create_volume(volume("data"))

    assert (made.host, made.state, made.detail) == ("node-2", "ready", "")
    assert (first.storage.inspect(), second.storage.inspect()) == ([made.id] * shared, [made.id])


async def test_remains_that_cannot_be_removed_yet_are_removed_later(cell):
    await cell.add_host("node", count=2, storage=[pool()])
    broken = cell.machines["node-1"]
    broken.storage.refuse("create", "disk full")
    broken.storage.refuse("delete", "disk full")

    made = await cell.client.create_volume(volume("data"))

    assert (made.host, broken.storage.inspect()) == ("node-2", [made.id])
    broken.storage.refuse("delete", None)
    await cell.stop_agent("node-1")
    await cell.start_agent("node-1")
    await eventually(lambda: not broken.storage.inspect())


async def test_what_a_dead_host_left_of_a_shared_volume_is_not_forgotten(cell):
    broken, other = await add_hosts(cell, "broken", "other")
    for machine in (broken, other):
        machine.storage.refuse("create", "disk full")
    broken.storage.refuse("delete", "disk full")
    await cell.client.create_volume(volume("data", storage="nfs", host="broken"), wait=False)
    await eventually(lambda: recorded(cell, events.VolumeObserved))

    await lose(cell, "broken")

    await eventually(lambda: not other.storage.inspect())


async def test_creation_is_tried_on_three_hosts_and_then_holds_no_bytes(cell):
    await cell.add_host("node", count=4, storage=[pool()])
    for machine in cell.machines.values():
        machine.storage.refuse("create", "disk full")

    with pytest.raises(Failed) as failed:
        await cell.client.create_volume(volume("data"))

    assert failed.value.message.count("disk full") == 3
    assert [host.storage[0].claimed_mib for host in await cell.client.hosts()] == [0] * 4
    await cell.client.delete_volume("data")
    assert await cell.client.volumes() == []


async def test_volume_grows_attached_or_not_and_never_shrinks(cell):
    await cell.add_host("node", storage=[pool(size_gib=100)])
    await cell.client.create_volume(volume("data", 10))

    assert (await cell.client.resize_volume("data", 20 * GIB)).size_mib == 20 * GIB
    await cell.client.create_instances(vm("web", volumes=("data",)))
    assert (await cell.client.resize_volume("data", 30 * GIB)).state == "ready"
    with pytest.raises(Invalid, match="can only grow"):
        await cell.client.resize_volume("data", 29 * GIB)
    with pytest.raises(NoCapacity, match="needs 66 GiB more, but pool local on node has 65 GiB"):
        await cell.client.resize_volume("data", 96 * GIB)


async def test_growth_that_landed_unheard_stays_claimed_when_its_repeat_fails(cell):
    machine = await cell.add_host("node", storage=[pool()])
    await cell.client.create_volume(volume("data", 10))
    (held,) = machine.storage.local.volumes.values()
    held.size_mib = 20 * GIB
    machine.storage.refuse("grow", "quota exceeded")

    assert (await cell.client.resize_volume("data", 20 * GIB)).state == "ready"
    assert (await cell.client.host("node")).storage[0].claimed_mib == 20 * GIB


async def test_failed_growth_gives_the_bytes_back(cell):
    machine = await cell.add_host("node", storage=[pool()])
    await cell.client.create_volume(volume("data", 10))
    machine.storage.refuse("grow", "quota exceeded")

    with pytest.raises(Failed, match="quota exceeded"):
        await cell.client.resize_volume("data", 20 * GIB)

    assert (await cell.client.host("node")).storage[0].claimed_mib == 10 * GIB
    machine.storage.refuse("grow", None)
    assert (await cell.client.resize_volume("data", 20 * GIB)).detail == ""


async def test_own_disks_go_with_an_instance_and_a_volume_survives_it(cell):
    machine = await cell.add_host("node", storage=[pool()])
    data = await cell.client.create_volume(volume("data"))
    await cell.client.create_instances(vm("web", disks_mib=(GIB, GIB), volumes=("data",)))
    kept = await cell.client.detach_volume("web-disk2")

    with pytest.raises(Conflict, match="attached to web; detach it first"):
        await cell.client.delete_volume("data")
    await cell.client.delete_instances("web")

    assert await cell.client.volumes() == [data, kept]
    assert sorted(machine.storage.inspect()) == sorted([data.id, kept.id])


async def test_each_member_gets_a_volume_that_its_host_reaches(cell):
    await cell.add_host("a-bare", gpus=["T4"])
    await cell.add_host("b-no-gpu", storage=[pool()])
    await cell.add_host("gpu", count=2, gpus=["T4"], storage=[pool()])
    await create_all(cell, [volume("data")] * 3)

    with pytest.raises(NoCapacity, match="3 cannot reach a free volume data") as refused:
        await cell.client.create_instances(vm("web", count=3, gpu="T4-4Q", volumes=("data",)))
    batch = await cell.client.create_instances(vm("web", count=2, gpu="T4-4Q", volumes=("data",)))

    assert refused.value.fits == 2
    assert {each.host: each.instance for each in await cell.client.volumes()} == {
        "b-no-gpu": None
    } | {member.host: member.name for member in batch.instances}


async def test_shared_volume_of_a_silent_host_is_deleted_by_another(cell):
    await cell.add_host("node", count=2, storage=[pool(shared=True)], fleet={"heartbeat_s": 0.1})
    await cell.client.create_volume(volume("data", host="node-1"))
    await cell.stop_agent("node-1")
    await cell.host_reaches("node-1", lambda host: host.state == "suspect")

    await cell.client.delete_volume("data")

    assert cell.machines["node-2"].storage.inspect() == []


async def test_image_in_use_is_neither_deleted_nor_replaced(cell):
    await cell.add_host("node", storage=[pool()])
    await cell.add_image()
    await cell.client.create_instances(vm("web", image="tiny"))

    with pytest.raises(Conflict, match=r"base of volume web-boot.*add it under a new name"):
        await cell.client.delete_image("tiny")
    with pytest.raises(Conflict, match="pinned to another file; add this one under a new name"):
        await cell.add_image(sha256="1" * 64)

    await cell.client.delete_instances("web")
    await cell.client.delete_image("tiny")
    assert await cell.client.images() == []


async def test_host_that_lost_its_shared_mount_does_not_hold_the_volume_up(cell):
    await cell.add_host("node", count=2, storage=[pool(shared=True)])

    async def unmounted(volume):
        raise PoolUnreachable("no marker")

    storage = cell.machines["node-1"].storage
    storage.create = storage.delete = unmounted

    assert (await cell.client.create_volume(volume("data"))).host == "node-2"


async def test_repeated_delete_goes_to_another_host_if_the_first_fell_silent(cell):
    await cell.add_host("node", count=2, storage=[pool(shared=True)], fleet={"heartbeat_s": 0.2})
    await cell.client.create_volume(volume("data", host="node-1"))
    await cell.stop_agent("node-1")
    await cell.client.delete_volume("data", wait=False)
    await cell.host_reaches("node-1", lambda host: host.state == "suspect")

    await cell.client.delete_volume("data")

    assert cell.machines["node-2"].storage.inspect() == []


def test_volume_with_parameters_goes_only_to_a_plugin():
    planner = offline(host("node", storage=[pool("folder", 9000), pool("lvm")]))
    inventory = planner.cell.hosts["node"].inventory
    folder, plugin = replace(inventory.pools[0], takes_parameters=False), inventory.pools[1]
    planner.record(HostReported("node", "node", replace(inventory, pools=(folder, plugin))))

    def place(**fields):
        request = volume("data", parameters={"encrypt": "yes"}, **fields)
        return next(create(planner.cell, request, planner.context())).pool

    assert place() == "node/lvm"
    with pytest.raises(NoCapacity, match="no plugin to take its parameters"):
        place(storage="folder")


def test_disks_of_instances_spread_where_no_gpu_decides():
    planner = offline(host("node", count=3, storage=[pool()]))

    batch = planner.create(vm("web", count=9, disks_mib=(100 * GIB,)))

    assert set(Counter(member.host for member in batch.instances).values()) == {3}
