"""Mixed-size mode, in which the driver has the last word on each start."""

import pytest

from moorage.client import NoCapacity
from moorage.domain.gpus.catalogue import MIXED_SIZE_CARDS
from tests.agent.gpus.nvidia.handing_over import QUICK, hand_over, placed
from tests.agent.gpus.rig import card, simulated
from tests.harness import eventually, vm

A10 = card("A10", "sriov-mdev", mixed_sizes=True)


def as_the_driver_has_them(machine):
    vgpus = machine.driver.state.vgpus
    names = (name for name, state in machine.hypervisor.inspect() if state == "running")
    return {name: vgpus[machine.hypervisor.spec(name).vgpus[0]].start for name in names}


async def agrees(cell, machine):
    async def look():
        return await placed(cell), as_the_driver_has_them(machine)

    return (await eventually(look, holds=lambda pair: pair[0] == pair[1]))[0]


@pytest.mark.parametrize(
    ("board", "gib", "starts"),
    [
        ("A10", 24, [0]),
        ("A10", 8, [0, 16]),
        ("L4", 4, [0, 8, 12, 20]),
        ("A10", 3, range(0, 24, 3)),
        ("A10", 2, [0, 4, 6, 10, 12, 16, 18, 22]),
        ("A40", 16, [0, 32]),
        ("L40S", 8, [0, 16, 24, 40]),
        ("A40", 4, [0, 8, 12, 20, 24, 32, 36, 44]),
    ],
)
def test_the_catalogue_has_the_drivers_starts(board, gib, starts):
    assert MIXED_SIZE_CARDS[board].profile(f"{board}-{gib}Q").run == (gib, tuple(starts))


def test_boards_of_48_gib_lack_some_starts_for_1_gib():
    counts = [len(MIXED_SIZE_CARDS[b].profile(f"{b}-1Q").starts) for b in ("A40", "L40S")]

    assert counts == [30, 16]


@pytest.mark.parametrize("kind", ["sriov-mdev", "vendor-vfio"])
async def test_sizes_share_a_card_and_it_takes_no_more_than_its_starts(cell, kind):
    machine = await cell.add_host("gpu-1", gpus=[A10 | {"kind": kind}])

    await cell.client.create_instances(vm("large", gpu="A10-12Q"))
    await cell.client.create_instances(vm("small", count=2, gpu="A10-4Q"))

    with pytest.raises(NoCapacity, match="4 of 24 slots free, but no run of 4"):
        await cell.client.create_instances(vm("third", gpu="A10-4Q"))
    starts = sorted((await placed(cell)).values())
    assert starts == sorted(each.start for each in machine.inspect().vgpus) == [0, 12, 20]


def shift(machine, name, start):
    machine.driver.shift(machine.hypervisor.spec(name).vgpus[0], start)


async def test_the_ledger_follows_a_driver_that_moves_a_vgpu(cell, watchful):
    machine = await cell.add_host("gpu-1", gpus=[A10])
    await cell.client.create_instances(vm("small", gpu="A10-4Q"))

    shift(machine, "small", 12)

    assert await agrees(cell, machine) == {"small": 12}
    await cell.client.create_instances(vm("large", gpu="A10-12Q"))
    assert await agrees(cell, machine) == {"small": 12, "large": 0}
    assert len(machine.inspect().vgpus) == 2


async def test_a_claim_whose_start_the_driver_has_just_given_away_gets_another(cell):
    machine = await cell.add_host("gpu-1", gpus=[A10])
    await cell.client.create_instances(vm("small", gpu="A10-4Q"))
    await cell.stop_agent("gpu-1")
    shift(machine, "small", 12)
    created = await cell.client.create_instances(vm("large", gpu="A10-12Q"), wait=False)

    await cell.start_agent("gpu-1")

    await cell.reaches("large", "running")
    (large,) = created.instances
    assert (large.gpus[0].start, await agrees(cell, machine)) == (12, {"small": 12, "large": 0})


async def test_a_guest_that_makes_room_does_not_come_back_to_the_first_free_start(cell, watchful):
    machine = await cell.add_host("gpu-1", gpus=[A10])
    await cell.client.update_project("default", min_run_s=0)
    await cell.client.create_instances(vm("low", gpu="A10-2Q", restartable=True))
    await cell.client.create_instances(vm("high", gpu="A10-2Q"))
    shift(machine, "high", 12)
    await agrees(cell, machine)

    await cell.client.create_instances(vm("large", gpu="A10-12Q", make_room=True))

    assert await agrees(cell, machine) == {"large": 0, "high": 12, "low": 16}


async def test_after_a_reboot_no_guest_takes_the_room_of_a_stopped_one(cell):
    machine = await cell.add_host("gpu-1", gpus=[A10], fleet=QUICK)
    for name, gib in (("stopped", 8), ("middle", 4), ("late", 12)):
        await cell.client.create_instances(vm(name, gpu=f"A10-{gib}Q"))
    await cell.client.stop_instances("stopped")

    await hand_over(cell, machine, reboot=True)
    await eventually(lambda: machine.hypervisor.starts("late") == 2)
    await cell.client.start_instances("stopped")

    assert await agrees(cell, machine) == {"stopped": 0, "middle": 8, "late": 12}


async def test_a_card_that_is_taken_back_is_not_oversold_in_the_other_unit(cell):
    machine = cell.machines["gpu-1"] = simulated(A10, fleet=QUICK)
    await cell.start_agent("gpu-1")
    await cell.client.create_instances(vm("old", gpu="A10-12Q"))

    await hand_over(cell, machine, reboot=True, mixed_sizes=())

    host = await cell.host_reaches("gpu-1", lambda host: host.cards[0].sharing == "equal-size")
    assert (host.fits["A10-12Q"], host.fits["A10-4Q"]) == (1, 0)
