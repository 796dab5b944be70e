import pytest

from moorage.client import Failed, GpuRequest, Invalid, NoCapacity
from moorage.messages.commands import ResizeInstance
from tests.harness import GIB, vm
from tests.scheduler.moving import add_hosts, is_empty_again, lose, runs_on


def to(**shape):
    return ResizeInstance(name="web", **shape)


async def test_resize_in_place_may_use_what_the_instance_itself_holds(cell):
    (host,) = await add_hosts(cell, "only", cpus=8)
    await cell.client.create_instances(vm("web", vcpus=6, gpu="T4-4Q"))
    folders = dict(host.storage.local.guests)
    host.storage.remove_guest_files = _only_seeds(host.storage.remove_guest_files)

    resized = await cell.client.resize_instance(to(vcpus=8, gpus=(GpuRequest("t4-16q"),)))

    assert (resized.host, host.hypervisor.spec("web").vcpus) == (None, 8)
    assert [vgpu.profile for vgpu in host.inspect().vgpus] == ["T4-16Q"]
    assert (await cell.client.host("only")).free_vcpus == 0
    assert host.storage.local.guests == folders != {}


def _only_seeds(remove):
    async def checked(id, *, only_seed=False):
        assert only_seed, "the guest's UEFI variables were removed"
        await remove(id, only_seed=only_seed)

    return checked


async def test_instance_that_outgrows_its_host_moves(cell):
    await add_hosts(cell, "small", cpus=4)
    await add_hosts(cell, "big")
    empty = await cell.client.host("small")
    await cell.client.create_instances(vm("web", image="tiny", storage="local", host="small"))

    assert (await cell.client.resize_instance(to(vcpus=16))).host == "big"

    assert (await runs_on(cell, "web", "big")).vcpus == 16
    await is_empty_again(cell, empty)


async def test_guest_is_not_stopped_to_shrink_on_a_card_that_can_make_it_no_new_vgpu(cell):
    (machine,) = await add_hosts(cell, "only", gpus=["T4"])
    (web,) = (await cell.client.create_instances(vm("web", gpu="T4-4Q"))).instances
    machine.driver.fail(web.gpus[0].card)
    await cell.client.create_instances(vm("finds-out", gpu="T4-4Q"), wait=False)
    await cell.host_reaches("only", lambda host: not host.cards[0].healthy)

    with pytest.raises(NoCapacity, match="no healthy card"):
        await cell.client.resize_instance(to(vcpus=1))

    assert (await runs_on(cell, "web", "only")).vcpus == 2


async def test_resize_that_fails_or_fits_nowhere_changes_nothing(cell):
    await add_hosts(cell, "small", cpus=4)
    (big,) = await add_hosts(cell, "big")
    await cell.client.create_instances(vm("web", host="small"))
    big.hypervisor.refuse_starts("out of huge pages")

    with pytest.raises(NoCapacity, match="where it is now: small has 4 vCPUs"):
        await cell.client.resize_instance(to(vcpus=100))
    with pytest.raises(Failed, match="out of huge pages"):
        await cell.client.resize_instance(to(vcpus=16))

    assert (await runs_on(cell, "web", "small")).vcpus == 2
    with pytest.raises(Invalid, match="what is to change"):
        to()


async def test_stopped_and_released_instances_are_resized_without_being_started(cell):
    (host,) = await add_hosts(cell, "only")
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))
    await cell.client.stop_instances("web")

    await cell.client.resize_instance(to(gpus=()))
    assert ((await runs_on(cell, "web", "only", "stopped")).gpus, host.inspect().vgpus) == ((), ())

    await cell.client.stop_instances("web", release=True)
    await cell.client.resize_instance(to(memory_mib=8 * GIB))
    await cell.client.start_instances("web")
    assert host.hypervisor.spec("web").memory_mib == 8 * GIB


async def test_evacuation_overrides_a_resize_that_was_under_way(cell):
    old, _ = await add_hosts(cell, "old", "new")
    empty = await cell.client.host("old")
    await cell.client.create_instances(vm("web", host="old"))
    old.hypervisor.stall("web")
    await cell.client.resize_instance(to(vcpus=4), wait=False)
    assert (await cell.client.instance("web")).state == "resizing"

    await lose(cell, "old")

    assert (await runs_on(cell, "web", "new")).vcpus == 4
    await cell.start_agent("old")
    await is_empty_again(cell, empty)
