import pytest

from moorage.client import Conflict, Constraint, Invalid, NoCapacity, NotFound
from tests.harness import GIB, cards_of, pool, vm


async def test_batch_spreads_over_sibling_cards(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"])

    batch = await cell.client.create_instances(vm("web", count=2, gpu="T4-4Q:4"))

    assert [(member.name, member.state) for member in batch.instances] == [
        ("web-1", "running"),
        ("web-2", "running"),
    ]
    assert [len(cards_of(member)) for member in batch.instances] == [1, 1]
    assert cards_of(batch.instances[0]) != cards_of(batch.instances[1])
    assert len(machine.inspect().vgpus) == 8


async def test_every_claimed_vgpu_is_in_the_domain(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"])

    await cell.client.create_instances(vm("web", count=2, gpu="T4-4Q:2"))

    held = [*machine.hypervisor.spec("web-1").vgpus, *machine.hypervisor.spec("web-2").vgpus]
    assert len(set(held)) == 4
    assert all(map(machine.sysfs.has_mdev, held))


async def test_batch_that_does_not_fit_creates_nothing_and_says_why(cell):
    await cell.add_host("gpu-1", gpus=["T4", "T4"])
    head = await cell.head()

    with pytest.raises(NoCapacity) as refused:
        await cell.client.create_instances(vm("web", count=3, gpu="T4-4Q:4"))

    assert refused.value.fits == 2
    assert refused.value.message.splitlines() == [
        "cannot place 3 x web (2 vCPUs, 4 GiB, 4 x T4-4Q each): only 2 fit",
        "  1 host: 1 has no room left on its cards",
        "  nearest: gpu-1 would take 2, and then has room for 0 of the 4 x T4-4Q needed",
        "  try --min-count 2",
    ]
    assert await cell.client.instances() == []
    assert await cell.head() == head


async def test_min_count_takes_as_many_as_fit(cell):
    await cell.add_host("gpu-1", gpus=["T4", "T4"])

    batch = await cell.client.create_instances(
        vm("web", count=5, min_count=1, first=7, gpu="T4-8Q:2")
    )

    assert [member.name for member in batch.instances] == ["web-7", "web-8"]


async def test_dry_run_shows_the_plan_and_records_nothing(cell):
    await cell.add_host("gpu", count=2, gpus=["T4"])
    head = await cell.head()

    plan = await cell.client.create_instances(vm("web", count=2, gpu="T4-16Q", dry_run=True))

    assert await cell.head() == head
    made = await cell.client.create_instances(vm("web", count=2, gpu="T4-16Q"))
    assert [(m.host, m.gpus) for m in plan.instances] == [(m.host, m.gpus) for m in made.instances]


async def test_any_nats_client_can_create_with_three_fields(cell):
    await cell.add_host("gpu-1")

    reply = await cell.send("instance.create", {"name": "web", "vcpus": 1, "memory_mib": 512})

    (instance,) = reply["instances"]
    assert instance | {"id": "any"} == {
        "project": "default",
        "owner": None,
        "id": "any",
        "name": "web",
        "host": "gpu-1",
        "state": "pending",
        "gpus": [],
        "disks": [],
        "nics": [],
    }
    assert (await cell.records())[reply["seq"] - 1].decisions[0].asked.verb == "instance.create"


async def test_boot_disk_is_in_slot_0_on_the_host_of_the_gpu(cell):
    await cell.add_host("roomy", storage=[pool(size_gib=9000)])
    machine = await cell.add_host("gpu-1", gpus=["T4"], storage=[pool(size_gib=100)])
    await cell.add_image()

    batch = await cell.client.create_instances(
        vm("web", gpu="T4-4Q", image="tiny", boot_size_mib=20 * GIB, disks_mib=(GIB,))
    )

    boot, data = batch.instances[0].disks
    assert (boot.name, boot.slot, boot.pci, boot.boot) == ("web-boot", 0, "0000:01:00.0", True)
    assert (data.name, data.slot, data.pci, data.boot) == ("web-disk1", 1, "0000:02:00.0", False)
    assert sorted(machine.storage.inspect()) == sorted([boot.volume, data.volume])
    assert [(d.slot, d.boot) for d in machine.hypervisor.spec("web").disks] == [
        (0, True),
        (1, False),
    ]


async def test_a_name_is_taken_once(cell):
    await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web", count=2))

    with pytest.raises(Conflict, match="web-2 exists"):
        await cell.client.create_instances(vm("web", count=2, first=2))

    assert [each.name for each in await cell.client.instances()] == ["web-1", "web-2"]


async def test_cordoned_host_gets_nothing_even_by_name(cell):
    await cell.add_host("gpu", count=2)
    assert (await cell.client.cordon_host("gpu-1")).cordoned

    with pytest.raises(NoCapacity, match="1 is cordoned, 1 is not gpu-1"):
        await cell.client.create_instances(vm("web", host="gpu-1"))

    await cell.client.uncordon_host("gpu-1")
    batch = await cell.client.create_instances(vm("web", host="gpu-1"))
    assert batch.instances[0].host == "gpu-1"


async def test_defaults_come_from_the_image_and_hosts_must_support_them(cell):
    await cell.add_host("a-plain", features=["uefi", "bios"], storage=[pool()])
    await cell.add_image("windows", os="windows", secure_boot=True, tpm=True)

    with pytest.raises(NoCapacity, match="1 does not support secure-boot"):
        await cell.client.create_instances(vm("win", image="windows"))
    await cell.add_host("b-modern", storage=[pool()])
    await cell.client.create_instances(vm("win", image="windows"))
    await cell.client.create_instances(vm("old", image="windows", firmware="bios", tpm=False))

    win, old = await cell.client.instance("win"), await cell.client.instance("old")
    assert (win.host, win.os, win.secure_boot, win.tpm) == ("b-modern", "windows", True, True)
    assert (old.firmware, old.secure_boot, old.tpm) == ("bios", False, False)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"gpu": "T4-4X"}, Invalid, "did you mean T4-4[QCA]"),
        ({"host": "gpu-11"}, NotFound, "did you mean gpu-1"),
        ({"image": "tinny"}, NotFound, "did you mean tiny"),
        ({"image": "tiny", "boot_size_mib": 1}, Invalid, "at least 64MiB"),
        ({"constraints": (Constraint("meta.a", "regexp", "("),)}, Invalid, "pattern"),
        ({"firmware": "bios", "secure_boot": True}, Invalid, "needs UEFI"),
        ({"networks": ("lan",)}, NoCapacity, "has no network lan"),
        ({"gpu": "A10-4Q"}, NoCapacity, "no card that offers A10-4Q"),
        ({"vcpus": 10**6}, NoCapacity, "too few free CPUs"),
        ({"vcpus": 10**30}, Invalid, "vcpus is past the limit of 1,000,000"),
    ],
)
async def test_mistake_is_named_and_changes_nothing(cell, fields, error, words):
    await cell.add_host("gpu-1", gpus=["T4"], storage=[pool()])
    await cell.add_image()
    head = await cell.head()

    with pytest.raises(error, match=words):
        await cell.client.create_instances(vm("web", **fields))

    assert await cell.head() == head


async def test_a_thousand_instances_are_one_record_and_are_listed_whole(cell):
    await cell.add_host("gpu", count=4, cpus=512, gpus=["A40"] * 8, storage=[pool()], inert=True)
    await cell.add_image()

    batch = await cell.client.create_instances(
        vm("web", count=1000, gpu="A40-1Q", memory_mib=512, image="tiny"), wait=False
    )

    (decision,) = (await cell.records())[batch.seq - 1].decisions
    assert len(decision.events[0].members) == 1000
    listed = await cell.client.instances()
    assert [each.name for each in listed] == [f"web-{n}" for n in range(1, 1001)]
    assert (await cell.send("instance.list", {}))["next"] is not None


async def test_batch_whose_reply_would_not_fit_a_message_is_refused_before_it_is_recorded(cell):
    await cell.add_host("big", cpus=4096, memory_mib=4096 * GIB, storage=[pool()], inert=True)

    with pytest.raises(Invalid, match="768 KiB"):
        await cell.client.create_instances(vm("web", count=1000, disks_mib=(1,) * 16), wait=False)

    assert await cell.client.instances() == []


async def test_request_id_is_on_every_line_that_a_request_causes(cell, logs):
    await cell.add_host("gpu-1", gpus=["T4"], storage=[pool()])
    await cell.add_image()

    logs.clear()
    await cell.client.create_instances(vm("web", gpu="T4-4Q", image="tiny", request_id="r1"))
    created = list(logs)
    logs.clear()
    await cell.client.delete_instances("web", request_id="r2")

    assert {"recorded", "created the volume", "started", "claim.observed"} <= {
        line["event"] for line in created
    }
    assert {line.get("request_id") for line in created} == {"r1"}
    assert {"removed", "claim.released", "deleted the volume"} <= {line["event"] for line in logs}
    assert {line.get("request_id") for line in logs} == {"r2"}
