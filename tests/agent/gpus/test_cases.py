"""What has gone wrong with GPUs in other systems, through the public client."""

import errno

import pytest
from msgspec.structs import replace

from moorage.agent.domains import PciDevices
from moorage.agent.gpus.memory import BLANK
from moorage.agent.gpus.tools import run_tool
from moorage.client import Constraint, NoCapacity, ResizeInstance
from tests.agent.gpus.rig import PARTITIONS, card
from tests.harness import cards_of, eventually, vm
from tests.scheduler.moving import QUICK

FIRST, SECOND = "0000:3b:00.0", "0000:3c:00.0"
FUNCTION = "0000:3b:00.4"

VGPU_KINDS = {
    "mdev": (card("T4", "mdev"), "T4-4Q"),
    "sriov-mdev": (card("T4", "sriov-mdev"), "T4-4Q"),
    "vendor-vfio": (card("T4", "vendor-vfio"), "T4-4Q"),
    "mig": (card("A100", "vendor-vfio", partitions=["A100-1-5C"] * 4), "A100-1-5C"),
}
KINDS = VGPU_KINDS | {"passthrough": (card("A40", "passthrough"), "A40")}
of_every_kind = pytest.mark.parametrize(("gpu", "profile"), KINDS.values(), ids=KINDS)
of_every_vgpu_kind = pytest.mark.parametrize(
    ("gpu", "profile"), VGPU_KINDS.values(), ids=VGPU_KINDS
)


def profiles_on(machine):
    return [vgpu.profile for vgpu in machine.inspect().vgpus]


def set_type(machine, function, number):
    machine.sysfs.write(f"bus/pci/devices/{function}/nvidia/current_vgpu_type", str(number))


async def health_reaches(cell, *healthy):
    return await cell.host_reaches(
        "gpu-1", lambda host: tuple(each.healthy for each in host.cards) == healthy
    )


async def waits(cell, name, cause):
    def says_so(instance):
        assert instance.state != "failed", instance.detail
        return instance.state == "pending" and cause in instance.detail

    await cell.instance_reaches(name, says_so)


async def test_an_a10_with_32_functions_holds_two_12q_vgpus(cell):
    machine = await cell.add_host("gpu-1", gpus=[card("A10", "sriov-mdev")])
    assert len(machine.sysfs.entries("class/mdev_bus")) == 32

    with pytest.raises(NoCapacity, match="only 2 fit"):
        await cell.client.create_instances(vm("web", count=3, gpu="A10-12Q"))
    await cell.client.create_instances(vm("web", count=2, gpu="A10-12Q"))

    assert profiles_on(machine) == ["A10-12Q"] * 2


@of_every_kind
async def test_every_claimed_device_is_attached(cell, gpu, profile):
    machine = await cell.add_host("gpu-1", gpus=[gpu, gpu])

    await cell.client.create_instances(vm("web", gpu=f"{profile}:2"))

    assert len(set(machine.hypervisor.spec("web").vgpus)) == 2
    assert profiles_on(machine) == [profile] * 2


@of_every_vgpu_kind
async def test_every_start_builds_its_devices_from_the_claim(cell, gpu, profile):
    machine = await cell.add_host("gpu-1", gpus=[gpu])
    await cell.client.create_instances(vm("web", gpu=f"{profile}:2"))
    await cell.client.stop_instances("web")
    machine.driver.lose(list(machine.driver.state.vgpus)[-1])

    await cell.client.start_instances("web")

    assert profiles_on(machine) == [profile] * 2


async def test_reports_never_change_ownership(cell, watchful):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"])
    await cell.client.create_instances(vm("web", gpu="T4-16Q"))

    machine.driver.lose(*machine.driver.state.vgpus)
    machine.hypervisor.add_foreign_domain("witness", 1, 512)

    host = await cell.host_reaches("gpu-1", lambda host: host.foreign_domains)
    assert host.fits["T4-16Q"] == 1
    assert [vgpu.instance for each in host.cards for vgpu in each.vgpus] == ["web"]


@of_every_kind
async def test_stops_leak_nothing_and_capacity_returns_with_the_delete(cell, gpu, profile):
    machine = await cell.add_host("gpu-1", gpus=[gpu])
    empty = (await cell.client.host("gpu-1")).fits
    await cell.client.create_instances(vm("web", gpu=profile))
    for _ in range(2):
        await cell.client.stop_instances("web")
        await cell.client.start_instances("web")
    assert profiles_on(machine) == [profile]

    await cell.client.delete_instances("web")

    assert (profiles_on(machine), (await cell.client.host("gpu-1")).fits) == ([], empty)


@pytest.mark.parametrize("kind", ["sriov-mdev", "vendor-vfio"])
async def test_inventory_follows_a_new_mig_partitioning(cell, watchful, kind):
    machine = await cell.add_host("gpu-1", gpus=[card("A100", kind, partitions=PARTITIONS)])
    await cell.client.create_instances(vm("web", gpu="A100-3-20C"))

    machine.driver.partition(FIRST, ["A100-3-20C", "A100-4-20C"])

    await cell.host_reaches("gpu-1", lambda host: host.fits == {"A100-3-20C": 0, "A100-4-20C": 1})
    await cell.client.create_instances(vm("big", gpu="A100-4-20C"))
    assert profiles_on(machine) == ["A100-3-20C", "A100-4-20C"]


@of_every_vgpu_kind
async def test_create_four_remove_two_add_two(cell, gpu, profile):
    machine = await cell.add_host("gpu-1", gpus=[gpu])
    await cell.client.create_instances(vm("old", count=4, gpu=profile))

    await cell.client.delete_instances("old-1", "old-3")
    await cell.client.create_instances(vm("new", count=2, gpu=profile))

    assert profiles_on(machine) == [profile] * 4


async def test_cards_with_and_without_mdevs_serve_one_instance(cell):
    machine = await cell.add_host(
        "gpu-1", gpus=[card("L40S", "vendor-vfio"), card("L40S", "sriov-mdev")]
    )

    await cell.client.create_instances(vm("web", gpu="L40S-48Q:2"))

    function, mdev = machine.hypervisor.spec("web").vgpus
    assert function == PciDevices((FUNCTION,), managed=False)
    assert machine.sysfs.has_mdev(mdev)


@pytest.mark.parametrize("number", [232, 227], ids=["same type", "another type"])
async def test_a_release_does_not_wipe_the_functions_next_owner(cell, number):
    machine = await cell.add_host("gpu-1", gpus=[card("T4", "vendor-vfio")])
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))
    await cell.client.stop_instances("web")
    set_type(machine, FUNCTION, 0)
    set_type(machine, FUNCTION, number)
    if number == 232:
        machine.hypervisor.add_foreign_domain("next", 1, 512, pci=[FUNCTION])

    await cell.client.delete_instances("web")

    assert machine.driver.state.vgpus[FUNCTION].type_id == f"nvidia-{number}"


@of_every_kind
async def test_after_a_reboot_guests_wait_for_the_driver(cell, watchful, gpu, profile):
    machine = await cell.add_host("gpu-1", gpus=[gpu], fleet=QUICK)
    await cell.client.create_instances(vm("web", gpu=profile))

    await cell.stop_agent("gpu-1")
    machine.reboot(driver_loaded=False)
    await cell.start_agent("gpu-1")
    if gpu["kind"] != "passthrough":
        await waits(cell, "web", "its driver is not loaded")
        await health_reaches(cell, False)
        machine.driver.load()
    if "partitions" in gpu:
        await cell.host_reaches("gpu-1", lambda host: "MIG" in host.cards[0].problem)
        machine.driver.partition(FIRST, gpu["partitions"])

    await eventually(lambda: machine.hypervisor.starts("web") == 2)
    await health_reaches(cell, True)
    assert (await cell.reaches("web", "running")).failures == ()
    assert profiles_on(machine) == [profile]


@pytest.mark.parametrize("kind", ["passthrough", "vendor-vfio"])
async def test_a_card_that_took_anothers_address_is_not_attached(cell, watchful, kind):
    machine = await cell.add_host("gpu-1", gpus=[card("A40", kind), card("T4", kind)], fleet=QUICK)
    profile = "A40" if kind == "passthrough" else "A40-4Q"
    await cell.client.create_instances(vm("web", gpu=profile))
    a40, t4 = machine.host.gpus.cards

    await cell.stop_agent("gpu-1")
    machine.driver.reboot(cards=[replace(t4, id=FIRST), replace(a40, id=SECOND)])
    machine.hypervisor.reboot_host()
    await cell.start_agent("gpu-1")

    await waits(cell, "web", f"waiting for card {FIRST}")
    assert (machine.hypervisor.starts("web"), profiles_on(machine)) == (1, [])
    machine.driver.reboot(cards=[a40, t4])
    await cell.reaches("web", "running")
    assert profiles_on(machine) == [profile]


@pytest.mark.parametrize("fault", ["errors", "vanishes"])
@of_every_kind
async def test_a_dead_card_blocks_no_other_and_comes_back(cell, watchful, gpu, profile, fault):
    machine = await cell.add_host("gpu-1", gpus=[gpu, gpu])
    (web,) = (await cell.client.create_instances(vm("web", gpu=profile))).instances
    await cell.client.stop_instances("web")
    assert cards_of(web) == {FIRST}

    await cell.stop_agent("gpu-1")
    machine.driver.fail(FIRST, fault)
    await cell.start_agent("gpu-1")

    await health_reaches(cell, False, True)
    await cell.client.start_instances("web", wait=False)
    await waits(cell, "web", f"waiting for card {FIRST}")
    (other,) = (await cell.client.create_instances(vm("other", gpu=profile))).instances
    assert cards_of(other) == {SECOND}
    machine.driver.heal(FIRST)
    machine.driver.partition(FIRST, gpu.get("partitions", ()))
    await cell.reaches("web", "running")
    await health_reaches(cell, True, True)


async def test_what_was_left_on_a_dead_card_goes_before_the_next_vgpu_is_made(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4"])
    await cell.client.create_instances(vm("web", gpu="T4-16Q"))
    await cell.client.stop_instances("web")
    await cell.stop_agent("gpu-1")
    await cell.client.resize_instance(ResizeInstance(name="web", vcpus=4), wait=False)
    machine.driver.fail(FIRST)
    await cell.start_agent("gpu-1")
    await cell.reaches("web", "stopped")
    await health_reaches(cell, False)

    machine.driver.heal(FIRST)
    await cell.client.start_instances("web")

    assert (await cell.client.instance("web")).failures == ()
    assert profiles_on(machine) == ["T4-16Q"]


@of_every_kind
async def test_a_delete_on_a_dead_card_finishes_and_leaks_nothing(cell, watchful, gpu, profile):
    machine = await cell.add_host("gpu-1", gpus=[gpu])
    empty = (await cell.client.host("gpu-1")).fits
    await cell.client.create_instances(vm("web", gpu=profile))
    machine.driver.fail(FIRST)

    await cell.client.delete_instances("web")

    await cell.stop_agent("gpu-1")
    machine.driver.heal(FIRST)
    await cell.start_agent("gpu-1")
    await cell.host_reaches("gpu-1", lambda host: host.fits == empty)
    assert profiles_on(machine) == []


@of_every_kind
async def test_a_failed_start_leaves_no_device(cell, gpu, profile):
    machine = await cell.add_host("gpu-1", gpus=[gpu, gpu])
    machine.hypervisor.refuse_starts("no IOMMU")

    await cell.client.create_instances(vm("web", gpu=f"{profile}:2"), wait=False)

    await cell.reaches("web", "failed")
    await cell.client.delete_instances("web")
    assert profiles_on(machine) == []


async def test_a_whole_card_that_a_stranger_runs_on_is_counted(cell):
    machine = await cell.add_host("gpu-1", gpus=[card("A40", "passthrough")] * 2)

    machine.hypervisor.add_foreign_domain("legacy", 1, 512, pci=[FIRST, "0000:3b:00.1"])

    await cell.host_reaches("gpu-1", lambda host: host.fits == {"A40": 1})
    await cell.client.create_instances(vm("web", gpu="A40"))
    assert machine.hypervisor.spec("web").vgpus == (PciDevices((SECOND, "0000:3c:00.1"), True),)
    machine.hypervisor.remove_foreign_domain("legacy")
    await cell.host_reaches("gpu-1", lambda host: not host.foreign_domains and host.fits["A40"])


async def test_no_device_is_made_while_its_owner_cannot_be_noted(cell, monkeypatch):
    machine = await cell.add_host("gpu-1", gpus=[card("T4", "vendor-vfio")])
    write, refused = machine.machine.notebook.write, []

    async def write_unless_it_has_an_owner(data):
        if b'"owner"' in data:
            refused.append(data)
            raise OSError(errno.ENOSPC, "No space left on device")
        await write(data)

    monkeypatch.setattr(machine.machine.notebook, "write", write_unless_it_has_an_owner)
    await cell.client.create_instances(vm("web", gpu="T4-4Q"), wait=False)
    await eventually(lambda: refused)

    assert profiles_on(machine) == []
    monkeypatch.undo()
    await cell.reaches("web", "running")


def test_functions_are_enabled_by_the_operators_command_or_the_card_says_why_not(tree):
    tree.gpu(FIRST, driver="nvidia", sriov_totalvfs=32, sriov_numvfs=0)
    gpus = tree.gpus(run_tool, enable_functions=["sh", "-c", "echo cannot unbind $0; exit 1"])

    gpus.set_up.attempt(FIRST, (), BLANK)

    assert gpus.discover().skipped[FIRST].endswith(f"sh failed: cannot unbind {FIRST}")


async def test_a_running_guest_keeps_its_function_though_the_notes_lose_it(cell):
    machine = await cell.add_host("gpu-1", gpus=[card("T4", "vendor-vfio")])
    before = await machine.machine.notebook.read()
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))
    await cell.stop_agent("gpu-1")

    await machine.machine.notebook.write(before)
    await cell.start_agent("gpu-1")

    assert (await cell.client.host("gpu-1")).fits["T4-4Q"] == 3
    await cell.client.delete_instances("web")
    assert profiles_on(machine) == []


async def test_models_and_the_drivers_version_serve_constraints(cell):
    await cell.add_host("old", gpus=["T4"], gpu_driver="535.161.05")
    await cell.add_host("new", gpus=["T4", card("A40", "passthrough")], gpu_driver="570.124.03")

    for name, constraint, expected in (
        ("a", Constraint("attr.gpu.driver.version", "version", "< 550"), "old"),
        ("b", Constraint("attr.gpu.models", "set_contains", "A40"), "new"),
    ):
        batch = await cell.client.create_instances(vm(name, gpu="T4-4Q", constraints=(constraint,)))
        assert batch.instances[0].host == expected
