"""What a system on a disk needs: the platform that it had, and enough memory."""

import pytest

from moorage.client import Conflict, Constraint, Invalid, ResizeInstance
from moorage.domain.storage.volumes import BootPlatform
from moorage.replay.redecide import redecide
from moorage.replay.states import Replay
from tests.compatibility.formats import FIXTURES
from tests.harness import GIB, vm, volume
from tests.replay.stories import export_of
from tests.scheduler.moving import add_hosts

WINDOWS = {"os": "windows", "firmware": "uefi", "secure_boot": True, "tpm": True}
LINUX = {"os": "linux", "firmware": "uefi", "secure_boot": False, "tpm": False}


async def platform_of(cell, name):
    instance = await cell.client.instance(name)
    return {field: getattr(instance, field) for field in WINDOWS}


async def keep_disk_of(cell, name, disk=None):
    await cell.client.stop_instances(name)
    await cell.client.detach_volume(disk or f"{name}-boot")
    await cell.client.delete_instances(name)


async def test_a_boot_disk_boots_again_with_its_platform_unless_another_is_asked_for(cell):
    (machine,) = await add_hosts(cell, "only")
    await cell.client.create_instances(vm("old", image="tiny", **WINDOWS))
    await keep_disk_of(cell, "old")

    batch = await cell.client.create_instances(vm("new", disks_mib=(GIB,), volumes=("old-boot",)))

    assert await platform_of(cell, "new") == WINDOWS
    assert [disk.name for disk in batch.instances[0].disks if disk.boot] == ["old-boot"]
    assert [disk.slot for disk in machine.hypervisor.spec("new").disks if disk.boot] == [1]
    await keep_disk_of(cell, "new", "old-boot")
    await cell.client.create_instances(vm("newer", volumes=("old-boot",), tpm=False))
    assert await platform_of(cell, "newer") == WINDOWS | {"tpm": False}


async def test_beside_an_image_a_former_boot_disk_is_only_data(cell):
    await add_hosts(cell, "only")
    await cell.client.create_instances(vm("old", image="tiny", **WINDOWS))
    await keep_disk_of(cell, "old")

    await cell.client.create_instances(vm("rescue", image="tiny", volumes=("old-boot",)))

    assert await platform_of(cell, "rescue") == LINUX
    await cell.client.stop_instances("rescue")
    with pytest.raises(Conflict, match=r"expects windows.*TPM.*create NAME --volume old-boot"):
        await cell.client.attach_volume("old-boot", "rescue", boot=True)


async def test_a_linux_disk_may_rescue_windows_and_stays_linux(cell):
    await add_hosts(cell, "only")
    await cell.client.create_instances(vm("tools", image="tiny"))
    await keep_disk_of(cell, "tools")
    await cell.client.create_instances(vm("desk", image="tiny", **WINDOWS))
    await cell.client.stop_instances("desk")

    await cell.client.attach_volume("tools-boot", "desk", boot=True)

    await cell.client.delete_instances("desk")
    await cell.client.create_instances(vm("again", volumes=("tools-boot",)))
    assert await platform_of(cell, "again") == LINUX


async def test_a_first_disk_keeps_a_platform_that_was_chosen_and_namesakes_must_agree(cell):
    await add_hosts(cell, "a", "b")
    for name in "ab":
        await cell.client.create_volume(volume("system", host=name, storage="local"))
    await cell.client.create_instances(vm("old", volumes=("system@a",), firmware="bios"))
    await cell.client.delete_instances("old")

    with pytest.raises(Conflict, match=r"different platforms.*NAME@HOST"):
        await cell.client.create_instances(vm("new", volumes=("system",)))
    await cell.client.create_instances(vm("new", volumes=("system@a",)))

    assert await platform_of(cell, "new") == LINUX | {"firmware": "bios"}


async def test_the_boot_disks_of_release_1_know_their_platform():
    replay, seen = Replay(export_of((FIXTURES / "export-1.jsonl").read_bytes())), []

    for seq in range(1, 60):
        await replay.seek(seq)
        cell = replay.cell
        seen += [
            cell.volumes[disk.volume].booted_as == instance.spec.platform.of_boot_disk
            for instance in cell.instances.values()
            for disk in instance.disks
            if disk.boot
        ]

    assert seen and all(seen)


@pytest.mark.parametrize(
    ("disk", "boots"),
    [({}, True), ({"firmware": "bios"}, False), ({"tpm": True}, False), ({"os": "windows"}, False)],
)
def test_a_disk_boots_only_on_a_machine_that_has_all_that_it_had(disk, boots):
    assert BootPlatform(**disk).boots_on(BootPlatform()) is boots


async def test_an_instance_with_a_boot_disk_never_gets_under_64_mib(cell):
    await add_hosts(cell, "only")
    client, words = cell.client, r"with 8 MiB of memory.*64MiB, or did you mean 8GiB"
    await client.create_instances(vm("web", image="tiny", memory_mib=64))
    await client.create_instances(vm("bare", memory_mib=8))
    await client.stop_instances("bare")

    with pytest.raises(Invalid, match=words):
        await client.create_instances(vm("small", image="tiny", memory_mib=8))
    with pytest.raises(Invalid, match=words):
        await client.resize_instance(ResizeInstance(name="web", add_memory_mib=-56))
    await keep_disk_of(cell, "web")
    with pytest.raises(Invalid, match=words):
        await client.create_instances(vm("small", volumes=("web-boot",), memory_mib=8))
    with pytest.raises(Invalid, match=words):
        await client.attach_volume("web-boot", "bare", boot=True)


async def test_what_an_earlier_release_let_pass_is_decided_again_and_can_be_mended(
    cell, monkeypatch
):
    await add_hosts(cell, "only", meta={"rack": "a"})
    slip = (Constraint("meta.rak", "!=", "a"),)
    with monkeypatch.context() as older:
        for check in ("require_memory_to_boot", "require_no_slip"):
            older.setattr(f"moorage.scheduler.decisions.instances.create.{check}", lambda *_: None)
        await cell.client.create_instances(vm("web", image="tiny", memory_mib=8, constraints=slip))

    await cell.client.resize_instance(ResizeInstance(name="web", vcpus=1))

    redecided = await redecide(cell.client.history)
    assert (redecided.placements, redecided.differences) == (2, ())
