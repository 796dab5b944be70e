import asyncio
from unittest.mock import patch

import pytest

from moorage.agent.guests import start_waits
from moorage.agent.guests import steps as guests
from moorage.client import Failed
from tests.harness import GIB, eventually, pool, vm, volume
from tests.scheduler.moving import QUICK

STORAGE = [pool(), pool("nfs", 9000, shared=True)]


async def add_hosts(cell, count, **fields):
    await cell.add_host("gpu", count=count, gpus=["T4"], storage=STORAGE, **fields)
    await cell.add_image()
    return list(cell.machines.values())


async def all_gpus_are_free(cell):
    held = [machine.inspect().vgpus for machine in cell.machines.values()]
    return not any(held) and all(host.fits["T4-16Q"] for host in await cell.client.hosts())


@pytest.mark.parametrize("storage", ["local", "nfs"])
async def test_start_that_fails_is_tried_elsewhere_with_fresh_disks(cell, storage):
    broken, sound = await add_hosts(cell, 2)
    broken.hypervisor.refuse_starts("the device is refused")

    batch = await cell.client.create_instances(
        vm("web", gpu="T4-4Q", image="tiny", disks_mib=(GIB,), storage=storage)
    )

    (member,), web = batch.instances, await cell.client.instance("web")
    assert (member.host, member.state, web.host, web.detail) == ("gpu-2", "running", "gpu-2", "")
    assert [failure.host for failure in web.failures] == ["gpu-1"]
    assert (broken.inspect().domains, broken.inspect().vgpus) == ((), ())
    own = sorted(disk.volume for disk in member.disks)
    await eventually(lambda: sorted(broken.storage.inspect()) == own * (storage == "nfs"))
    assert sorted(sound.storage.inspect()) == own
    assert [(disk.slot, disk.boot) for disk in web.disks] == [(0, True), (1, False)]
    assert {each.storage for each in await cell.client.volumes()} == {storage}


async def test_after_three_hosts_it_is_failed_holds_no_gpu_and_shows_each_cause(cell):
    first, second, third, _ = await add_hosts(cell, 4)
    first.hypervisor.refuse_starts("no IOMMU")
    second.storage.refuse("create", "the image is broken")
    third.hypervisor.refuse_starts("out of memory")

    with pytest.raises(Failed) as failed:
        await cell.client.create_instances(vm("web", gpu="T4-4Q", image="tiny", storage="local"))

    web = await cell.client.instance("web")
    assert (web.state, web.host, web.gpus) == ("failed", None, ())
    assert [failure.host for failure in web.failures] == ["gpu-1", "gpu-2", "gpu-3"]
    for cause in ("no IOMMU", "the image is broken", "out of memory", "3 places were tried"):
        assert cause in failed.value.message
    assert await all_gpus_are_free(cell)
    await cell.client.delete_instances("web")
    await eventually(lambda: not any(each.storage.inspect() for each in cell.machines.values()))


async def test_used_local_disk_is_never_left_behind(cell):
    home, _ = await add_hosts(cell, 2)
    await cell.client.create_instances(vm("web", gpu="T4-4Q", image="tiny", storage="local"))
    disks = home.storage.inspect()
    home.hypervisor.refuse_starts("no IOMMU")

    home.hypervisor.guest_crashes("web")

    assert "its disk web-boot cannot leave gpu-1" in (await cell.reaches("web", "failed")).detail
    assert await all_gpus_are_free(cell)
    home.hypervisor.refuse_starts(None)
    await cell.client.start_instances("web")
    assert home.storage.inspect() == disks
    assert (await cell.client.instance("web")).failures == ()


async def test_disk_is_used_even_if_the_agent_died_as_the_guest_started(cell):
    home, _ = await add_hosts(cell, 2, fleet=QUICK)
    start = home.hypervisor.start

    async def start_and_never_return(id):
        home.hypervisor.start = start
        await start(id)
        await asyncio.Future()

    home.hypervisor.start = start_and_never_return
    await cell.client.create_instances(vm("web", image="tiny", storage="local"), wait=False)
    await eventually(lambda: home.hypervisor.inspect() == [("web", "running")])
    disks = home.storage.inspect()
    await cell.stop_agent("gpu-1")
    home.reboot()
    home.hypervisor.refuse_starts("no IOMMU")

    await cell.start_agent("gpu-1")

    await cell.reaches("web", "failed")
    assert home.storage.inspect() == disks


async def test_refusal_just_after_a_reboot_is_waited_out_but_not_for_ever(cell, monkeypatch):
    (machine,) = await add_hosts(cell, 1, fleet=QUICK)
    monkeypatch.setattr(guests, "_RETRY_S", 0.01)
    await cell.client.create_instances(vm("web", gpu="T4-4Q", image="tiny"))

    async def reboot_into_a_refusal():
        await cell.stop_agent("gpu-1")
        machine.reboot()
        machine.hypervisor.refuse_starts("the vGPU manager is not running")
        await cell.start_agent("gpu-1")
        assert "vGPU manager" in (await cell.reaches("web", "pending")).detail

    await reboot_into_a_refusal()
    machine.hypervisor.refuse_starts(None)
    assert (await cell.reaches("web", "running")).failures == ()

    await reboot_into_a_refusal()
    monkeypatch.setattr(start_waits, "PATIENCE_S", 0)
    await cell.reaches("web", "failed")


async def test_newcomer_whose_card_has_just_died_gets_the_sibling_card(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"], storage=[pool()])
    await cell.client.create_volume(volume("data"))
    first, second = (card.id for card in (await cell.client.host("gpu-1")).cards)
    machine.driver.fail(first)

    batch = await cell.client.create_instances(vm("web", gpu="T4-4Q", volumes=("data",)))

    assert [gpu.card for gpu in batch.instances[0].gpus] == [second]
    assert [failure.card for failure in (await cell.client.instance("web")).failures] == [first]


async def test_used_shared_disk_comes_along(cell):
    home, _ = await add_hosts(cell, 2)
    await cell.client.create_volume(volume("data", storage="nfs"))
    await cell.client.create_instances(vm("web", image="tiny", volumes=("data",), host="gpu-1"))
    before = await cell.client.instance("web")
    await cell.client.stop_instances("web")
    home.hypervisor.refuse_starts("no IOMMU")

    await cell.client.start_instances("web")

    after = await cell.client.instance("web")
    assert (after.host, after.disks) == ("gpu-2", before.disks)


async def test_failed_start_is_retried_by_a_scheduler_that_starts_later(cell):
    broken, _ = await add_hosts(cell, 2)
    broken.hypervisor.refuse_starts("no IOMMU")
    await cell.stop_agent("gpu-1")
    await cell.client.create_instances(vm("web", gpu="T4-4Q"), wait=False)
    await cell.stop_service("scheduler")
    await cell.start_agent("gpu-1")
    await cell.host_reaches("gpu-1", lambda host: not host.instances)

    await cell.start_service("scheduler")

    assert (await cell.reaches("web", "running")).host == "gpu-2"


async def test_reboot_before_a_failed_start_is_given_up_does_not_hide_its_cause(cell):
    (broken,) = await add_hosts(cell, 1)
    broken.hypervisor.refuse_starts("no IOMMU")
    letting_go = asyncio.Event()
    with patch.object(broken.hypervisor, "undefine", lambda id: letting_go.wait()):
        await cell.client.create_instances(vm("web"), wait=False)
        await cell.instance_reaches("web", lambda web: web.failures)
        await cell.client.cordon_host("gpu-1")
        await cell.client.reboot_instances("web", force=True, wait=False)
        letting_go.set()

    assert "no IOMMU" in (await cell.reaches("web", "failed")).detail


async def test_start_makes_a_disk_that_failed_once_more(cell):
    (machine,) = await add_hosts(cell, 1)
    machine.storage.refuse("create", "disk full")
    with pytest.raises(Failed, match="disk full; no other host can take it"):
        await cell.client.create_instances(vm("web", image="tiny", storage="local"))

    machine.storage.refuse("create", None)
    await cell.client.start_instances("web")

    assert machine.hypervisor.inspect() == [("web", "running")]


async def test_instance_that_never_ran_is_not_tied_to_the_host_that_failed_it(cell):
    (broken,) = await add_hosts(cell, 1)
    broken.storage.refuse("create", "disk full")
    with pytest.raises(Failed):
        await cell.client.create_instances(vm("web", image="tiny", storage="local"))
    await cell.add_host("later", storage=[pool()])

    await cell.client.start_instances("web")

    assert (await cell.client.instance("web")).host == "later"
