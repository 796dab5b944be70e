"""Faults that strike a cell while it is paused, or just before."""

import json

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from moorage.client import ResizeInstance
from moorage.messages.events import ClaimReleased, HostMemoryReported, MoveSwitched
from moorage.state.cell import Cell
from moorage.state.fold.hosts import new_generation
from tests.harness import GIB, eventually, vm
from tests.replay.stories import (
    QUICK,
    STORAGE,
    add_hosts,
    exported,
    go_back,
    lose,
    plan_with,
    recover,
    resume,
)
from tests.replay.test_resume import has_heard
from tests.scheduler import moving
from tests.scheduler.test_moves import contents, hold_in, local, shared, write


async def test_a_host_accounts_again_when_the_store_loses_its_account(cell):
    await add_hosts(cell, 2, fleet=QUICK)
    before = await cell.stored()
    await cell.client.create_instances(vm("db"))
    await go_back(cell, before)
    await plan_with(cell)
    paused = await cell.stored()
    account = next(at for at, data in enumerate(paused) if b"host.accounted" in data)

    await go_back(cell, paused[:account])

    assert ("db", "adopted") in await resume(cell)


async def test_a_disk_detached_just_before_the_pause_outlives_its_instance(cell):
    await cell.add_host("gpu-1", storage=STORAGE, fleet=QUICK)
    await cell.client.create_instances(vm("db", disks_mib=(GIB,)))
    before = await cell.stored()
    await cell.client.stop_instances("db")
    await cell.stop_agent("gpu-1")
    await go_back(cell, before)
    (data,) = await cell.client.volumes()
    await cell.client.detach_volume(data.id, wait=False)
    await cell.start_agent("gpu-1", wait=False)
    await resume(cell)

    await cell.client.delete_instances("db")

    assert [each.id for each in await cell.client.volumes()] == [data.id]


async def test_a_busy_host_that_was_off_during_a_compaction_pauses_nothing(cell):
    await cell.add_host("gpu-1", fleet=QUICK)
    for number in range(8):
        await cell.client.create_instances(vm(f"web{number}", vcpus=1))
    await cell.power_off("gpu-1")
    await cell.client.cordon_host("gpu-1")
    *_, last, head = [record async for record in cell.client.history.records()]
    await cell.client.history.compact(head.seq, last.id)

    await cell.start_agent("gpu-1")

    await cell.client.stop_instances("web0")


def test_a_host_that_came_back_during_its_fencing_can_quote_what_it_heard_then():
    state = Cell()
    for seq in range(1, 100):
        new_generation(state, "gpu-1", seq, f"id-{seq}")

    assert {(1, "id-1"), (95, "id-95")} <= set(state.quotable["gpu-1"])
    assert len(state.quotable["gpu-1"]) < 50


async def test_vgpu_is_removed_though_the_store_has_lost_the_order_to_remove_it(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4"], fleet=QUICK)
    stored = await cell.stored()
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))
    await cell.stop_agent("gpu-1")
    (domain,) = await machine.hypervisor.domains()
    await machine.hypervisor.cut_power(domain.id)
    await machine.hypervisor.undefine(domain.id)
    notes = json.loads(await machine.machine.notebook.read())
    del notes["memory"]["claims"]
    await machine.machine.notebook.write(json.dumps(notes).encode())
    await go_back(cell, stored)
    await cell.start_agent("gpu-1")
    assert machine.gpus.discover().vgpus

    await resume(cell)

    await eventually(lambda: not machine.gpus.discover().vgpus)


async def test_guest_that_a_lost_order_stopped_on_a_fenced_host_did_not_power_itself_off(cell):
    await cell.add_host("old", fleet=QUICK)
    await cell.client.create_instances(vm("web"))
    data = await exported(cell)
    await cell.client.stop_instances("web", force=True)
    await cell.power_off("old")
    await recover(cell, data)
    await cell.client.fence_host("old", already_off=True)
    await resume(cell)

    await cell.start_agent("old")

    await eventually(lambda: cell.machines["old"].hypervisor.starts("web") == 2)


async def test_a_resize_that_was_under_way_ends_and_leaves_no_vgpu_behind(cell):
    await add_hosts(cell, 1, fleet={"heartbeat_s": 0.3})
    machine = cell.machines["gpu-1"]
    await cell.client.create_instances(vm("db", gpu="T4-4Q"))
    before = await cell.stored()
    machine.hypervisor.stall("db", "busy")
    await cell.client.resize_instance(ResizeInstance(name="db", vcpus=8), wait=False)
    await has_heard(cell, machine)
    await go_back(cell, before)
    await plan_with(cell)
    machine.hypervisor.unstall()

    await resume(cell)

    await cell.reaches("db", "running")
    assert (machine.hypervisor.spec("db").vcpus, len(machine.inspect().vgpus)) == (8, 1)


@pytest.mark.parametrize("fenced", ["during the pause", "before it too"])
async def test_target_of_a_lost_move_keeps_the_only_disk_though_it_was_fenced(cell, fenced):
    """Neither host of the move can tell the paused cell that it finished."""
    old, new, _ = await moving.add_hosts(cell, "old", "new", "witness", fleet={"heartbeat_s": 0.3})
    await cell.client.create_instances(local())
    await hold_in(cell, "receiving")
    before = await cell.stored()
    old.transfers.takes_s = 0
    await moving.runs_on(cell, "web", "new")
    await cell.host_reaches("old", lambda host: not host.instances)
    write(new, "written since")
    await cell.client.create_instances(vm("db", host="witness"))
    for name in cell.machines:
        await cell.power_off(name)
    await go_back(cell, before)
    if fenced == "before it too":
        await cell.client.fence_host("new", already_off=True)
        await cell.host_reaches("new", lambda host: not host.instances)
    await cell.start_agent("witness", wait=False)
    await plan_with(cell, obstacles=2)
    for name in ("old", "new"):
        await cell.client.fence_host(name, already_off=True)
    await resume(cell)

    await cell.start_agent("new", wait=False)

    await cell.host_reaches("new", lambda host: host.state == "ready" and not host.instances)
    assert contents(new) == ["written since"] * 2


@pytest.mark.parametrize("fenced", [["new"], ["new", "old"]])
async def test_guest_runs_again_on_its_source_if_the_target_is_fenced_in_a_pause(cell, fenced):
    old, _ = await moving.add_hosts(cell, "old", "new", fleet={"heartbeat_s": 0.3})
    await cell.client.create_instances(local())
    write(old, "precious")
    await hold_in(cell, "receiving")
    data = await exported(cell)
    for name in fenced:
        await cell.power_off(name)
    await recover(cell, data)
    for name in fenced:
        await cell.client.fence_host(name, already_off=True)
    await resume(cell)

    for name in fenced:
        await cell.start_agent(name, wait=False)

    await eventually(old.hypervisor.inspect, holds=[("web", "running")].__eq__)
    await moving.runs_on(cell, "web", "old")
    assert contents(old) == ["precious"] * 2


async def test_a_guest_that_is_given_back_to_its_source_never_powered_itself_off(cell):
    """The source has heard that the move switched, and the target is fenced unheard."""
    old, new = await moving.add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    await hold_in(cell, "receiving")
    stored = await cell.stored()
    new.hypervisor.stall("web")
    old.transfers.takes_s = 0
    await eventually(lambda: moving.recorded(cell, MoveSwitched))
    await has_heard(cell, old)
    await cell.stop_agent("new")
    await go_back(cell, stored)
    await plan_with(cell, obstacles=1)
    await cell.client.fence_host("new", already_off=True)

    await resume(cell)

    await eventually(old.hypervisor.inspect, holds=[("web", "running")].__eq__)


async def test_a_late_account_does_not_stand_for_good(cell):
    machine = await cell.add_host("gpu-1", fleet=QUICK)
    before = await cell.stored()
    await cell.client.create_instances(vm("db"))
    await go_back(cell, before)
    await plan_with(cell)
    (reported,) = await moving.recorded(cell, HostMemoryReported)
    domains = [replace(each, migrating=True) for each in reported.account.domains]
    late = replace(reported.account, domains=domains, digest="late")

    await cell.desired(machine, account=to_builtins(late))

    assert len(await moving.recorded(cell, HostMemoryReported)) > 1
    assert ("db", "adopted") in await resume(cell)


async def test_a_disk_that_went_to_another_guest_outlives_its_old_instance(cell):
    """That instance is deleted after the store has gone back, and before anyone has noticed."""
    await add_hosts(cell, 1)
    await cell.client.create_instances(vm("old", disks_mib=(GIB,), storage="local"))
    await cell.client.stop_instances("old", release=True, force=True)
    await cell.client.create_instances(vm("new"))
    before = await cell.stored()
    await cell.client.detach_volume("old-disk1")
    await cell.client.attach_volume("old-disk1", "new")
    await cell.stop_agent("gpu-1")
    await go_back(cell, before)
    await cell.client.delete_instances("old", wait=False)
    await cell.start_agent("gpu-1")

    await resume(cell)

    assert [each.name for each in await cell.client.instances()] == ["new"]
    (disk,) = await cell.client.volumes()
    assert (disk.state, disk.instance) == ("ready", "new")


async def test_a_pause_cancels_a_migration(cell):
    old, new = await moving.add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    before = await cell.stored()
    await hold_in(cell, "sending", live=True)

    await go_back(cell, before)
    await resume(cell)

    assert (old.hypervisor.inspect(), new.hypervisor.inspect()) == ([("web", "running")], [])


async def test_a_cell_is_not_resumed_while_a_guest_may_yet_arrive_elsewhere(cell):
    old, new = await moving.add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    before = await cell.stored()
    await hold_in(cell, "sending", live=True)
    await cell.stop_agent("old")  # Its successor does not follow the migration, nor cancel it.
    await go_back(cell, before)
    await cell.start_agent("old")

    await eventually(
        lambda: plan_with(cell, obstacles=1), holds=lambda plan: "migrating" in plan.obstacles[0]
    )
    old.transfers.takes_s = 0

    await resume(cell)
    await cell.reaches("web", "running")
    assert old.hypervisor.inspect() + new.hypervisor.inspect() == [("web", "running")]


async def test_a_cell_is_not_resumed_on_an_account_from_before_a_guest_arrived(cell):
    old, new = await moving.add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    before = await cell.stored()
    await hold_in(cell, "sending", live=True)
    await cell.stop_agent("old")
    await go_back(cell, before)
    await cell.start_agent("old")
    await eventually(
        lambda: plan_with(cell, obstacles=1), holds=lambda plan: "migrating" in plan.obstacles[0]
    )
    await cell.stop_agent("new")
    old.transfers.takes_s = 0

    await eventually(
        lambda: plan_with(cell, obstacles=1), holds=lambda plan: "migrated" in plan.obstacles[0]
    )
    await cell.start_agent("new")

    await resume(cell)
    assert (old.hypervisor.inspect(), new.hypervisor.inspect()) == ([], [("web", "running")])


async def delete_in_a_migration(cell):
    """The source's agent is stopped. Gives both machines, and the records before the move."""
    old, new = await moving.add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    before = await cell.stored()
    await hold_in(cell, "sending", live=True)
    await cell.stop_agent("old")
    await cell.client.delete_instances("web", wait=False)
    return old, new, before


async def test_a_deletion_that_waited_for_a_migration_is_finished_by_a_resume(cell):
    old, new, before = await delete_in_a_migration(cell)
    old.transfers.takes_s = 0
    await eventually(new.hypervisor.inspect)
    await has_heard(cell, new)
    await go_back(cell, before)
    await cell.start_agent("old")

    await resume(cell)

    await eventually(cell.client.instances, holds=lambda instances: not instances)


async def test_migration_is_in_the_way_though_its_guest_is_being_deleted(cell):
    old, _, before = await delete_in_a_migration(cell)
    old.hypervisor.stall("web")
    await cell.start_agent("old")
    await has_heard(cell, old)

    await go_back(cell, before)

    await eventually(lambda: plan_with(cell, 1), holds=lambda it: "migrating" in it.obstacles[0])


@pytest.mark.parametrize("storage", ["local", "nfs"])
async def test_source_that_has_not_cleaned_up_does_not_get_a_deleted_instance_back(cell, storage):
    old, _ = await moving.add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("web", image="tiny", storage=storage, host="old"))
    await cell.client.stop_instances("web")
    data = await exported(cell)
    old.hypervisor.stall("web", "busy")
    await cell.client.move_instance("web", to="new")
    await cell.client.delete_instances("web", wait=False)
    await eventually(lambda: moving.recorded(cell, ClaimReleased))

    await recover(cell, data)

    assert ("web", "missing") in await resume(cell)
    old.hypervisor.unstall()
    await cell.host_reaches("old", lambda host: not host.instances)
    await cell.client.start_instances("web")
    assert (await cell.client.instance("web")).state == "running"


async def test_target_of_a_lost_move_cleans_up_though_another_move_has_its_epoch(cell):
    _, new, _ = await moving.add_hosts(cell, "old", "new", "third")
    await cell.client.create_instances(shared())
    before = await cell.stored()
    await hold_in(cell, "sending", live=True)
    await has_heard(cell, new)
    assert new.storage.local.seeds
    for name in ("old", "new", "third"):
        await cell.stop_agent(name)
    await go_back(cell, before)
    await cell.client.move_instance("web", to="third", wait=False)
    cell.machines["old"].reboot()
    for name in ("old", "new", "third"):
        await cell.start_agent(name, wait=False)

    await resume(cell)

    await eventually(lambda: not new.storage.local.seeds)


async def test_disk_that_was_deleted_while_its_witness_was_off_is_not_adopted(cell):
    await moving.add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    before = await cell.stored()
    await cell.client.stop_instances("web")
    await cell.stop_agent("old")
    await go_back(cell, before)
    await lose(cell, "old")
    await cell.client.delete_instances("web")
    await cell.start_agent("old", wait=False)

    await plan_with(cell)
    await cell.client.resume()

    assert await cell.client.volumes() == []
