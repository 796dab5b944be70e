"""Resuming from an export that knows nothing of the disks and the moves that came after it."""

from unittest.mock import AsyncMock, patch

import pytest
from msgspec.structs import replace

from moorage.agent.link import exchange
from moorage.agent.link.exchange import Link
from moorage.agent.link.memory import gist_of
from moorage.client import UpdateInstances
from moorage.domain.errors import Unavailable
from tests.harness import GIB, eventually, vm
from tests.replay.stories import exported, go_back, lose, lose_streams, plan_with, recover, resume
from tests.scheduler.moving import add_hosts, runs_on, says
from tests.scheduler.test_moves import contents, hold_in, local, shared, write


async def test_disks_that_changed_hands_stay_with_the_guests_that_have_them(cell):
    await add_hosts(cell, "old")
    await cell.client.create_instances(vm("web", count=2, disks_mib=(GIB,), storage="local"))
    data = await exported(cell)
    for name in ("web-1", "web-2"):
        await cell.client.detach_volume(f"{name}-disk1")
    await cell.client.attach_volume("web-1-disk1", "web-2")
    await cell.client.attach_volume("web-2-disk1", "web-1")
    before = await cell.client.instances()

    await recover(cell, data)
    await resume(cell)

    assert await cell.client.instances() == before


@pytest.mark.parametrize("release", [False, True])
async def test_disk_that_was_kept_does_not_go_with_its_old_instance(cell, release):
    (old,) = await add_hosts(cell, "old")
    await cell.client.create_instances(vm("web", disks_mib=(GIB,), storage="local"))
    write(old, "precious")
    data = await exported(cell)
    if release:
        await cell.client.stop_instances("web", release=True, force=True)
        await cell.host_reaches("old", lambda host: not host.instances)
    await cell.client.detach_volume("web-disk1")
    await cell.client.delete_instances("web")
    await has_heard(cell, old)

    await recover(cell, data)
    assert await resume(cell) == {("web", "missing")}
    await cell.client.delete_instances("web")

    assert contents(old) == ["precious"]


async def has_heard(cell, machine):
    await eventually(
        lambda: cell.desired(machine, has_desired=True), holds=lambda reply: reply.get("unchanged")
    )


async def test_guest_that_was_still_shutting_down_for_a_move_runs_again(cell):
    old, _ = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    data = await exported(cell)
    with patch.object(old.hypervisor, "ask_to_stop", AsyncMock()) as button:
        await cell.client.move_instance("web", to="new", wait=False)
        await eventually(lambda: button.await_count)
        await recover(cell, data)
        await resume(cell)
        old.hypervisor.guest_powers_off("web")

    await eventually(lambda: old.hypervisor.starts("web") == 2)
    await runs_on(cell, "web", "old")


async def test_guest_that_was_stopped_for_a_move_runs_again(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    write(old, "precious")
    data = await exported(cell)
    await hold_in(cell, "receiving")

    await recover(cell, data)
    await resume(cell)

    assert (await runs_on(cell, "web", "old")).detail == ""
    assert (old.hypervisor.inspect(), new.hypervisor.inspect()) == ([("web", "running")], [])
    assert contents(old) == ["precious"] * 2


async def test_live_move_that_ends_during_the_outage_leaves_one_guest(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    data = await exported(cell)
    await hold_in(cell, "sending", live=True)
    await lose_streams(cell)
    old.transfers.takes_s = 0
    await eventually(new.hypervisor.inspect)

    await recover(cell, data)
    assert await resume(cell) == {("web", "moved")}

    await runs_on(cell, "web", "new")
    assert (old.hypervisor.inspect(), new.hypervisor.inspect()) == ([], [("web", "running")])
    assert new.hypervisor.starts("web") == 0


async def test_next_move_does_not_take_up_one_that_the_export_lacks(cell):
    """It gets the same number, and the source has noted that it stopped the guest for that."""
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    data = await exported(cell)
    await hold_in(cell, "receiving")
    await cell.client.cancel_move("web")
    await runs_on(cell, "web", "old")
    await cell.host_reaches("new", lambda host: not host.instances)
    await recover(cell, data)
    await resume(cell)
    write(old, "written since")

    await hold_in(cell, "receiving")

    assert old.hypervisor.inspect() == [("web", "stopped")]
    old.transfers.takes_s = 0
    await runs_on(cell, "web", "new")
    assert contents(new) == ["written since"] * 2


async def test_target_that_never_heard_that_its_move_failed_does_not_get_the_guest(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    data = await exported(cell)
    new.hypervisor.stall("web")
    await cell.client.move_instance("web", wait=False)
    await says(cell, "web", "starting")
    await has_heard(cell, new)
    await lose(cell, "new")
    await cell.client.evacuate_instance("web", accept_data_loss=True)
    await runs_on(cell, "web", "old")
    write(old, "written since")
    await cell.client.stop_instances("web", force=True)
    await recover(cell, data)
    new.hypervisor.unstall()
    await cell.start_agent("new")

    await resume(cell)

    await runs_on(cell, "web", "old", "stopped")
    assert contents(old) == ["written since"] * 2


async def test_guest_whose_lease_was_renewed_after_the_export_runs_for_one_more_lease(cell):
    await add_hosts(cell, "old")
    await cell.client.create_instances(vm("desk", lease_s=3600))
    await cell.client.update_instances(UpdateInstances(names=("desk",), lease_s=0.01))
    await cell.host_reaches("old", lambda host: not host.instances)
    ended = (await cell.client.instance("desk")).lease_ends
    data = await exported(cell)
    await cell.client.update_instances(UpdateInstances(names=("desk",), lease_s=3600))
    await cell.client.start_instances("desk")

    await recover(cell, data)
    await resume(cell)

    await cell.host_reaches("old", lambda host: not host.instances)
    assert (await cell.client.instance("desk")).lease_ends > ended


def deaf_to(is_lost):
    """No host gets a desired state that has such a claim."""

    async def whole(link, desired, real=Link._whole):
        if any(map(is_lost, desired.claims)):
            raise Unavailable("the reply is lost")
        return await real(link, desired)

    return patch.object(Link, "_whole", whole)


def is_switch(claim):
    return claim.move and claim.move.task == "starting"


async def switch(cell, source, *, live=False):
    await cell.client.move_instance("web", to="new", live=live, wait=False)
    await says(cell, "web", "starting")
    await has_heard(cell, source)


@pytest.mark.parametrize(("live", "home"), [(False, "old"), (True, "new")])
@pytest.mark.parametrize("exported_on", [None, "old", "first"])
async def test_guest_stays_whole_if_only_its_source_has_heard_of_the_switch(
    cell, live, home, exported_on
):
    old, new, _ = await add_hosts(cell, "old", "new", "first")
    data = await exported(cell)
    await cell.client.create_instances(
        replace(shared() if live else local(), host=exported_on or "old")
    )
    if exported_on:
        data = await exported(cell)
    if exported_on == "first":
        await cell.client.move_instance("web", to="old")
        await cell.host_reaches("first", lambda host: not host.instances)
    write(old, "precious")
    before = await cell.client.instance("web")

    with deaf_to(is_switch):
        await switch(cell, old, live=live)
        await recover(cell, data)

    assert "missing" not in {outcome for _, outcome in await resume(cell)}
    assert (await runs_on(cell, "web", home)).disks == before.disks
    assert {each.host for each in await cell.client.volumes()} == {home}
    assert len(old.hypervisor.inspect() + new.hypervisor.inspect()) == 1
    assert contents(old) == ([] if live else ["precious"] * 2)


@pytest.mark.parametrize("exported_on", ["old", "first"])
async def test_source_that_forgets_standby_disks_gets_no_guest_without_them(
    cell, exported_on, monkeypatch
):
    """As the agent of release 0.1 does."""
    monkeypatch.setattr(exchange, "gist_of", lambda d: replace(gist_of(d), standby_disks=()))
    old, _, _ = await add_hosts(cell, "old", "new", "first")
    await cell.client.create_instances(replace(local(), host=exported_on))
    data = await exported(cell)
    if exported_on == "first":
        await cell.client.move_instance("web", to="old")
        await cell.host_reaches("first", lambda host: not host.instances)
    write(old, "precious")

    with deaf_to(is_switch):
        await switch(cell, old)
        await recover(cell, data)
    findings = await resume(cell)

    if exported_on == "old":
        assert "missing" not in {outcome for _, outcome in findings}
        await runs_on(cell, "web", "old")
    else:
        assert ("web", "missing") in findings
    assert contents(old) == ["precious"] * 2


async def test_source_of_a_lost_switch_does_not_bring_back_a_deleted_guests_disk(cell):
    old, _ = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    before = await cell.stored()
    with deaf_to(is_switch):
        await switch(cell, old)
        for name in ("old", "new"):
            await cell.stop_agent(name)
    await go_back(cell, before)
    await lose(cell, "old")
    await cell.client.delete_instances("web", wait=False)

    for name in ("new", "old"):
        await cell.start_agent(name, wait=False)
    await plan_with(cell)
    await cell.client.resume()

    assert {each.state for each in await cell.client.volumes()} <= {"deleting"}
