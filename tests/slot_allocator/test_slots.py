import asyncio

import pytest

from moorage.agent.errors import VolumeMissing
from moorage.client import Conflict, Failed, Invalid, VolumeView
from moorage.domain.guests.slots import Topology
from moorage.scheduler.decisions.instances import create
from tests.harness import GIB, eventually, pool, vm, volume


@pytest.fixture
async def machine(cell):
    """A host on which `web` runs, with a boot disk."""
    machine = await cell.add_host("node", gpus=["T4"], storage=[pool()])
    await cell.add_image()
    await cell.client.create_instances(vm("web", gpu="T4-4Q", image="tiny", networks=("default",)))
    return machine


async def make(cell, *names):
    await asyncio.gather(*(cell.client.create_volume(volume(name, 1)) for name in names))


async def slots(cell, name="web"):
    return {disk.name: disk.slot for disk in (await cell.client.instance(name)).disks}


async def is_free(cell, name):
    return (await cell.client.volume(name)).instance is None


async def in_domain(machine, instance):
    return (await machine.hypervisor.domain(instance.id)).disks


async def test_disks_keep_their_slots_whatever_comes_and_goes(cell, machine):
    await make(cell, "zeta", "alpha", "beta", "aaa")
    before = await cell.client.instance("web")
    await cell.client.attach_volume("zeta", "web")
    await cell.client.stop_instances("web")
    await cell.client.attach_volume("alpha", "web")
    await cell.client.attach_volume("beta", "web")
    await cell.client.start_instances("web")

    await cell.client.detach_volume("alpha")
    await cell.client.attach_volume("aaa", "web")
    await cell.client.reboot_instances("web")

    after = await cell.client.instance("web")
    assert await slots(cell) == {"web-boot": 0, "zeta": 1, "aaa": 2, "beta": 3}
    assert await in_domain(machine, after) == {disk.slot: disk.serial for disk in after.disks}
    assert (after.disks[0], after.gpus, after.nics) == (before.disks[0], before.gpus, before.nics)
    assert after.disks[3].path == f"/dev/disk/by-id/virtio-{after.disks[3].serial}"


async def test_boot_disk_is_explicit_and_changes_only_while_stopped(cell, machine):
    await make(cell, "rescue")
    with pytest.raises(Conflict, match="only while it is stopped"):
        await cell.client.attach_volume("rescue", "web", boot=True)
    with pytest.raises(Conflict, match="only while it is stopped"):
        await cell.client.detach_volume("web-boot")

    await cell.client.stop_instances("web")
    await cell.client.attach_volume("rescue", "web", boot=True)
    await cell.client.start_instances("web")
    assert [disk.boot for disk in machine.hypervisor.spec("web").disks] == [False, True]

    await cell.client.stop_instances("web")
    await cell.client.attach_volume("web-boot", "web", boot=True)
    await cell.client.start_instances("web")
    assert [disk.boot for disk in machine.hypervisor.spec("web").disks] == [True, False]


async def test_slot_is_freed_only_when_the_guest_has_let_go(cell, machine):
    await make(cell, "data", "next")
    await cell.client.attach_volume("data", "web")
    machine.hypervisor.pause("web")

    await cell.client.detach_volume("data", wait=False)
    again = await cell.client.detach_volume("data", wait=False)
    await cell.client.attach_volume("next", "web")

    assert (again.disk.state, again.detail) == ("detaching", "the guest has not let go of it yet")
    assert await slots(cell) == {"web-boot": 0, "data": 1, "next": 2}
    with pytest.raises(Conflict, match="detach it first"):
        await cell.client.delete_volume("data")
    machine.hypervisor.resume("web")
    await eventually(lambda: is_free(cell, "data"))
    assert await slots(cell) == {"web-boot": 0, "next": 2}


async def test_disk_that_the_guest_never_got_is_detached_too(cell, machine):
    await make(cell, "data")
    await cell.stop_agent("node")
    await cell.client.attach_volume("data", "web", wait=False)
    await cell.client.detach_volume("data", wait=False)

    await cell.start_agent("node")

    await eventually(lambda: is_free(cell, "data"))
    assert await slots(cell) == {"web-boot": 0}


async def test_concurrent_attaches_share_no_slot_and_the_seventeenth_disk_is_refused(cell, machine):
    names = [f"v{number}" for number in range(16)]
    await make(cell, *names)
    await cell.start_service("slot-allocator")

    replies = await asyncio.gather(
        *(cell.client.attach_volume(name, "web") for name in names), return_exceptions=True
    )

    (refusal,) = (reply for reply in replies if not isinstance(reply, VolumeView))
    assert isinstance(refusal, Invalid)
    assert "web has 16 disks, which is the limit" in refusal.message
    assert sorted((await slots(cell)).values()) == list(range(16))
    assert len(await in_domain(machine, await cell.client.instance("web"))) == 16


async def test_concurrent_attaches_share_no_volume(cell, machine):
    await make(cell, "data")
    await cell.client.create_instances(vm("other", count=5))
    await cell.start_service("slot-allocator")

    replies = await asyncio.gather(
        *(cell.client.attach_volume("data", f"other-{n}") for n in range(1, 6)),
        return_exceptions=True,
    )

    assert sorted(type(reply).__name__ for reply in replies) == ["Conflict"] * 4 + ["VolumeView"]


async def test_volume_on_another_host_is_refused_and_a_namesake_here_is_meant(cell, machine):
    await cell.add_host("far", storage=[pool()])
    await cell.client.create_volume(volume("data", host="far"))

    with pytest.raises(Conflict, match="which web cannot reach from node"):
        await cell.client.attach_volume("data", "web")

    await cell.client.create_volume(volume("data", host="node"))
    assert (await cell.client.attach_volume("data", "web")).host == "node"
    assert (await cell.client.detach_volume("data")).instance is None


async def test_slots_and_layout_stay_when_an_instance_comes_back_on_another_host(cell):
    await cell.add_host("node", count=2, storage=[pool("nfs", shared=True)])
    await cell.client.create_instances(vm("web", disks_mib=(GIB,) * 3, host="node-1"))
    await cell.client.stop_instances("web", release=True)
    await cell.client.detach_volume("web-disk2")
    await cell.client.cordon_host("node-1")

    await cell.client.start_instances("web")

    spec = cell.machines["node-2"].hypervisor.spec("web")
    assert [disk.slot for disk in spec.disks] == [0, 2]


async def test_instance_keeps_its_ports_when_a_release_gives_new_ones_more(
    cell, machine, monkeypatch
):
    before = machine.hypervisor.spec("web").platform.topology
    monkeypatch.setattr(create, "NEW_TOPOLOGY", Topology(disks=32, nics=8, gpus=16, spare=0))
    await cell.client.create_instances(vm("newer", gpu="T4-4Q"))

    await cell.client.stop_instances("web", release=True)
    await cell.client.start_instances("web")

    assert machine.hypervisor.spec("web").platform.topology == before
    assert (await cell.client.instance("web")).gpus[0].pci == "0000:15:00.0"
    assert (await cell.client.instance("newer")).gpus[0].pci == "0000:29:00.0"


async def test_one_disks_trouble_is_not_anothers(cell, machine):
    await make(cell, "bad", "good")
    opened = machine.storage.open

    async def open_all_but_bad(volume):
        if volume.name == "bad":
            raise VolumeMissing("it is missing")
        return await opened(volume)

    machine.storage.open = open_all_but_bad
    with pytest.raises(Failed, match="bad is attaching: it is missing"):
        await cell.client.attach_volume("bad", "web")

    assert (await cell.client.attach_volume("good", "web")).disk.state == "attached"
    await cell.client.detach_volume("bad")
    assert (await cell.client.instance("web")).detail == ""
