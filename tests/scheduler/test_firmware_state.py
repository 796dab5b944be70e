"""UEFI variables and TPM state that do not lie beside the disk that boots, between hosts."""

import pytest

from moorage.agent.guests.steps import MAX_RESTARTS
from moorage.client import Conflict, Failed, ResizeInstance
from tests.harness import eventually, vm, volume
from tests.scheduler.moving import add_hosts, lose, runs_on, says


def folder_of(machine):
    """The mapping that holds the folder which the domain of `web` names, and the folder's key."""
    place, _, name = machine.hypervisor.spec("web").files.folder.rpartition("/")
    storage = machine.storage
    beside = storage.local.volumes.get(place) or storage._shared.volumes.get(place)
    return (beside or storage.local).guests, name


def state_on(machine):
    folders, name = folder_of(machine)
    return folders[name]


async def run_web(cell, **fields):
    """Run `web` on `old`, with something in its firmware's state. The volume `disk` is shared."""
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_volume(volume("disk", storage="nfs"))
    await cell.client.create_instances(vm("web", host="old", **fields))
    folders, name = folder_of(old)
    folders[name] = "sealed"
    return old, new


@pytest.mark.parametrize("tpm", [False, True])
async def test_state_with_no_boot_disk_moves_with_its_instance(cell, tpm):
    old, new = await run_web(cell, tpm=tpm)

    await cell.client.move_instance("web")

    assert state_on(new) == "sealed"
    await eventually(lambda: not old.storage.local.guests)


async def test_uefi_variables_of_a_guest_that_boots_from_a_volume_survive_a_release(cell):
    old, new = await run_web(cell, volumes=("disk",))

    await cell.client.stop_instances("web", release=True)
    await cell.client.cordon_host("old")
    await cell.client.start_instances("web")

    assert (state_on(new), old.storage.local.guests) == ("sealed", {})


async def test_uefi_variables_of_a_guest_that_boots_from_a_volume_survive_a_failed_start(cell):
    old, new = await run_web(cell, volumes=("disk",))
    old.hypervisor.refuse_starts("QEMU is broken")

    await cell.client.reboot_instances("web")

    assert state_on(new) == "sealed"


async def test_failed_start_keeps_the_host_that_has_the_tpm_state(cell):
    old, _ = await run_web(cell, tpm=True)
    old.hypervisor.refuse_starts("QEMU is broken")

    with pytest.raises(Failed, match="QEMU is broken"):
        await cell.client.resize_instance(ResizeInstance(name="web", vcpus=3))

    assert (await cell.client.instance("web")).host == "old"
    old.hypervisor.refuse_starts(None)
    await cell.client.start_instances("web")
    assert state_on(old) == "sealed"


async def test_guest_that_keeps_crashing_keeps_its_tpm_state_and_can_be_drained(cell):
    old, new = await run_web(cell, tpm=True)
    for starts in range(1, MAX_RESTARTS + 2):
        await eventually(lambda n=starts: old.hypervisor.starts("web") == n)
        old.hypervisor.guest_crashes("web")
    assert "crashed" in (await runs_on(cell, "web", "old", "failed")).detail

    await cell.client.drain_host("old")

    await runs_on(cell, "web", "new")
    assert state_on(new) == "sealed"


async def test_guest_with_a_tpm_that_has_never_run_is_tried_on_another_host(cell):
    first, _ = await add_hosts(cell, "first", "second")
    first.hypervisor.refuse_starts("QEMU is broken")

    await cell.client.create_instances(vm("web", tpm=True))

    web = await runs_on(cell, "web", "second")
    assert [failure.host for failure in web.failures] == ["first"]


@pytest.mark.parametrize("has_started", [False, True])
async def test_new_boot_disk_holds_the_tpm_state_only_once_the_guest_has_started(cell, has_started):
    _, new = await run_web(cell, tpm=True)
    await cell.client.stop_instances("web")
    await cell.client.attach_volume("disk", "web", boot=True)
    if has_started:
        await cell.client.start_instances("web")

    await lose(cell, "old")

    if has_started:
        await runs_on(cell, "web", "new")
        assert state_on(new) == "sealed"
    else:
        await says(cell, "web", "its TPM state is on that host")
        with pytest.raises(Conflict, match="has yet to move its TPM state"):
            await cell.client.stop_instances("web", release=True)


async def boot_from_the_shared_disk(cell):
    machines = await run_web(cell, image="tiny", storage="local", tpm=True)
    await cell.client.stop_instances("web")
    await cell.client.attach_volume("disk", "web", boot=True)
    return machines


async def test_former_boot_disk_that_holds_the_state_stays_while_its_host_is_fenced(cell):
    await boot_from_the_shared_disk(cell)
    await lose(cell, "old")

    with pytest.raises(Conflict, match=r"TPM state.*--accept-data-loss"):
        await cell.client.detach_volume("web-boot")


async def test_former_boot_disk_that_a_dead_host_never_detached_holds_up_the_evacuation(cell):
    old, _ = await boot_from_the_shared_disk(cell)
    await cell.power_off("old")
    await cell.client.detach_volume("web-boot", wait=False)
    await cell.client.fence_host("old", already_off=True)
    await says(cell, "web", "its disk web-boot is on that host")

    await cell.start_agent("old")
    await cell.host_reaches("old", lambda host: host.state == "ready")
    await cell.client.start_instances("web")

    assert state_on(old) == "sealed"


async def test_former_boot_disk_is_an_ordinary_one_once_the_guest_has_started(cell):
    _, new = await boot_from_the_shared_disk(cell)
    await cell.client.start_instances("web")
    await lose(cell, "old")

    await cell.client.detach_volume("web-boot")

    await runs_on(cell, "web", "new")
    assert state_on(new) == "sealed"
