"""Cards that the agent partitions, through a whole cell."""

from types import SimpleNamespace

import pytest

from moorage.agent.gpus.kind import CardNotReady
from moorage.client import NoCapacity, ResizeInstance
from moorage.messages.commands import CreateProject
from moorage.messages.operations import CREATE_PROJECT
from tests.agent.gpus.nvidia.handing_over import CARD, QUICK, hand_over, placed, rig_of
from tests.agent.gpus.rig import OWNER, card, simulated, wanted
from tests.harness import eventually, host, vm
from tests.room.fleet import Fleet

A100 = card("A100", "vendor-vfio", mig="managed")


def partitions(machine):
    return sorted((each.start, each.profile) for each in machine.inspect().partitions)


def make_by_hand(machine, profile, start):
    facts = machine.nvml.describe(CARD)
    (number,) = (t.partition_profile for t in facts.types.values() if t.name.endswith(profile))
    machine.nvml.create_partition(CARD, number, start)


@pytest.mark.parametrize("kind", ["sriov-mdev", "vendor-vfio"])
@pytest.mark.parametrize("order", [(3, 4), (4, 3)], ids=["3g first", "4g first"])
async def test_an_a100_is_cut_as_guests_come_and_go_and_again_after_a_reboot(cell, kind, order):
    machine = await cell.add_host("gpu-1", gpus=[A100 | {"kind": kind}], fleet=QUICK)
    await cell.client.create_instances(vm("small", count=7, gpu="A100-1-5C"))
    with pytest.raises(NoCapacity, match="room for 0 of the 1 x A100-1-5C"):
        await cell.client.create_instances(vm("eighth", gpu="A100-1-5C"))
    assert partitions(machine) == [(start, "A100-1-5C") for start in range(7)]

    await cell.client.delete_instances(*(f"small-{n}" for n in range(1, 8)))
    assert partitions(machine) == []
    for slices in order:
        await cell.client.create_instances(vm(f"g{slices}", gpu=f"A100-{slices}-20C"))
    await cell.stop_agent("gpu-1")
    machine.reboot()
    await cell.start_agent("gpu-1", wait=False)

    await eventually(lambda: [machine.hypervisor.starts(name) for name in ("g3", "g4")] == [2, 2])
    assert partitions(machine) == [(0, "A100-4-20C"), (4, "A100-3-20C")]
    assert await placed(cell) == {"g3": 4, "g4": 0}


async def test_a_guest_moves_to_another_start_of_its_card_to_make_room(cell):
    machine = await cell.add_host("gpu-1", gpus=[A100])
    await cell.client.update_project("default", min_run_s=0)
    await cell.client.create_instances(vm("half", gpu="A100-3-20C"))
    await cell.client.create_instances(vm("small", gpu="A100-1-5C", restartable=True))
    await cell.client.delete_instances("half")
    with pytest.raises(NoCapacity, match=r"7 of 8 slots free, but no run of 4(?s:.*)small"):
        await cell.client.create_instances(vm("large", gpu="A100-4-20C"))

    await cell.client.create_instances(vm("large", gpu="A100-4-20C", make_room=True))

    await cell.reaches("small", "running")
    assert partitions(machine) == [(0, "A100-4-20C"), (6, "A100-1-5C")]


async def test_a_share_counts_slots_and_takes_back_the_ones_it_needs(cell):
    machine = await cell.add_host("gpu-1", gpus=[A100])
    await cell.client.update_project("default", min_run_s=0)
    await cell.client.create_project("class", share={"A100": 0.5})
    for name, profile in (("upper", "A100-3-20C"), ("lower", "A100-2-10C")):
        await cell.client.create_instances(vm(name, gpu=profile, preemptible=True, queue=True))

    await cell.client.create_instances(vm("desk", project="class", gpu="A100-4-20C"))

    assert (await cell.client.instance("lower")).state == "queued"
    assert partitions(machine) == [(0, "A100-4-20C"), (4, "A100-3-20C")]


async def test_an_empty_partition_of_someone_elses_closes_the_card_and_stays(cell, watchful):
    machine = await cell.add_host("gpu-1", gpus=[A100])
    await cell.client.create_instances(vm("web", gpu="A100-1-5C"))

    make_by_hand(machine, "A100-2-10C", 0)

    await cell.host_reaches("gpu-1", lambda host: "-gi 2 -dgi" in host.cards[0].problem)
    await cell.client.delete_instances("web")
    assert partitions(machine) == [(0, "A100-2-10C")]
    machine.nvml.destroy_partition(CARD, 2)
    await cell.host_reaches("gpu-1", lambda host: host.cards[0].healthy)


async def test_a_vgpu_that_the_driver_binds_to_a_strangers_partition_is_taken_off_it(monkeypatch):
    rig = await rig_of(sim := simulated(A100))

    def after_a_stranger(*arguments, real=sim.nvml.create_partition):
        monkeypatch.undo()
        make_by_hand(sim, "A100-1-5C", 0)
        real(*arguments)

    monkeypatch.setattr(sim.nvml, "create_partition", after_a_stranger)
    with pytest.raises(CardNotReady, match="bound it to partition 1, which the agent did not make"):
        await rig.claim(wanted(CARD, "A100-1-5C", 6))

    assert (await rig.held(), partitions(sim)) == ({}, [(0, "A100-1-5C")])


async def test_partitions_that_sriov_manage_has_wiped_are_made_again():
    rig, vgpu = await rig_of(sim := simulated(A100)), wanted(CARD, "A100-2-10C", 2)
    await rig.claim(vgpu)
    sim.nvml.watch(CARD, False)

    sim.driver.run_tool(["sriov-manage", "-e", CARD], 1)
    assert partitions(sim) == []
    await rig.claim(vgpu)

    assert partitions(sim) == [(2, "A100-2-10C")]


async def test_a_partition_whose_note_is_lost_is_never_destroyed():
    sim = simulated(A100 | {"kind": "sriov-mdev"})
    rig, vgpu = await rig_of(sim), wanted(CARD, "A100-1-5C", 6)
    await rig.claim(vgpu)
    rig.machine.notebook.data = None

    await (await rig.start()).release(vgpu)

    assert (await rig.held(), partitions(sim)) == ({}, [(6, "A100-1-5C")])


async def test_a_card_in_use_changes_its_mode_only_when_its_guests_have_left(cell):
    machine = cell.machines["gpu-1"] = simulated(A100, fleet=QUICK)
    await hand_over(cell, machine, managed_mig=())
    await cell.client.create_instances(vm("old", gpu="A100-10C"))

    await hand_over(cell, machine, reboot=True, managed_mig=(CARD,))

    await eventually(lambda: machine.hypervisor.starts("old") == 2)
    await cell.host_reaches("gpu-1", lambda host: "once the card is empty" in host.cards[0].problem)
    await cell.client.delete_instances("old")
    await cell.host_reaches("gpu-1", lambda host: "sriov-manage -d" in host.cards[0].problem)
    await hand_over(cell, machine, reboot=True, managed_mig=(CARD,))
    await cell.host_reaches("gpu-1", lambda host: host.fits.get("A100-7-40C"))


async def test_guests_on_partitions_made_by_hand_get_starts_when_the_card_is_handed_over(cell):
    machine = cell.machines["gpu-1"] = simulated(A100)
    machine.nvml.enable_mig(CARD)
    machine.driver.run_tool(["sriov-manage", "-e", CARD], 1)
    make_by_hand(machine, "A100-2-10C", 2)
    await hand_over(cell, machine, managed_mig=())
    await cell.client.create_instances(vm("old", gpu="A100-2-10C"))

    await hand_over(cell, machine, managed_mig=(CARD,))

    await eventually(lambda: placed(cell), holds={"old": 2}.__eq__)
    await cell.client.create_instances(vm("new", count=2, gpu="A100-2-10C"))
    assert [start for start, _ in partitions(machine)] == [0, 2, 4]
    assert machine.hypervisor.starts("old") == 1
    await cell.client.resize_instance(ResizeInstance(name="old", vcpus=1))
    assert (await cell.client.instance("old")).state == "running"


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 3, 0, 2)])
async def test_claims_from_before_a_hand_over_leave_each_other_room_after_a_reboot(order):
    rig = await rig_of(sim := simulated(A100))
    vgpus = [wanted(CARD, f"A100-{shape}C") for shape in ("1-5", "1-5", "2-10", "3-20")]
    rig.claims = [SimpleNamespace(instance=OWNER, ended=False, gpus=vgpus)]

    await rig.claim(*(vgpus[index] for index in order))

    assert len(partitions(sim)) == 4


def test_a_reservation_takes_no_slots_but_those_that_it_waits_for():
    fleet = Fleet.of(host("gpu-1", gpus=[A100], storage=[{}]))
    fleet.offline.obey(CREATE_PROJECT, CreateProject(name="class", share={"A100": 0.75}))
    fleet.borrow("job", gpu="A100-4-20C")
    fleet.ask("class/desk", gpu="A100-4-20C")

    (small,) = fleet.ask("class/small", gpu="A100-1-5C").instances

    assert (fleet["class/desk"].state, small.gpus[0].start) == ("queued", 6)
