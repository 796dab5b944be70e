"""Taking snapshots and restoring them, also when something breaks meanwhile."""

import asyncio
from datetime import timedelta

import pytest

from moorage.agent.volumes import copies
from moorage.client import Conflict, Failed, NoCapacity, OverQuota, UpdateInstances
from moorage.domain.storage.snapshots import Snapshot
from moorage.volume_placer.decisions import snapshots
from tests.guests.copies import desk, held_up, nothing_leaks, read, restore, snapshot, write
from tests.harness import GIB, eventually, volume
from tests.replay.stories import exported, recover, resume
from tests.scheduler.moving import add_hosts, lose, runs_on, says


@pytest.fixture
async def old(cell):
    (machine,) = await add_hosts(cell, "old")
    await cell.client.create_instances(desk(gpu="T4-8Q", networks=("default",)))
    await write(cell, "desk", "first")
    return machine


async def test_a_restore_brings_back_every_disk_and_keeps_the_rest(cell, old):
    before = await cell.client.instance("desk")
    taken = await snapshot(cell)
    await write(cell, "desk", "second")
    assert (taken.state, taken.storage, old.hypervisor.starts("desk")) == ("ready", "nfs", 1)

    planned = await restore(cell, dry_run=True)
    assert [each.volume for each in planned.erases] == ["desk-boot", "desk-disk1"]
    assert await read(cell, "desk") == ["second"] * 2
    await restore(cell)

    after = await cell.client.instance("desk")
    assert await read(cell, "desk") == ["first"] * 2
    assert (after.state, after.nics, after.gpus) == ("running", before.nics, before.gpus)
    assert [(d.name, d.pci, d.path) for d in after.disks] == [
        (d.name, d.pci, d.path) for d in before.disks
    ]
    await nothing_leaks(cell)


async def test_a_stopped_guest_stays_stopped_and_its_snapshot_is_whole(cell, old):
    await cell.client.stop_instances("desk")
    assert not (await snapshot(cell)).crash_consistent
    await write(cell, "desk", "second")

    await restore(cell)

    assert (await cell.client.instance("desk")).state == "stopped"
    assert await read(cell, "desk") == ["first"] * 2


async def test_a_running_guest_is_frozen_if_it_has_an_agent_and_is_thawed(cell, old):
    assert (await snapshot(cell, "without")).crash_consistent
    old.hypervisor.start_guest_agent("desk")

    assert not (await snapshot(cell, "with")).crash_consistent
    assert not old.hypervisor.is_frozen("desk")


async def test_the_next_agent_thaws_a_guest_that_one_left_frozen(cell, old, monkeypatch):
    old.hypervisor.start_guest_agent("desk")
    with monkeypatch.context() as killed:
        killed.setattr(old.machine.snapshots, "begin_backup", lambda volume: asyncio.Future())
        killed.setattr(old.hypervisor, "thaw", lambda id: asyncio.Future())
        killed.setattr("moorage.agent.volumes.freezing._PROMPT_S", 0)
        await snapshot(cell, wait=False)
        await eventually(lambda: old.hypervisor.is_frozen("desk"))
        await cell.stop_agent("old")
    await cell.client.delete_snapshot("desk", "monday", wait=False)

    await cell.start_agent("old")

    await eventually(lambda: not old.hypervisor.is_frozen("desk"))
    await nothing_leaks(cell)


async def test_keep_drops_the_oldest_of_its_own_series_once_the_new_one_is_whole(cell, old):
    await snapshot(cell, "mine")
    for night in ("one", "two", "three"):
        await snapshot(cell, night, keep=2)
    old.storage.refuse("create", "No space left on device")

    with pytest.raises(Failed, match="No space left"):
        await snapshot(cell, "four", keep=2)

    await eventually(
        cell.client.snapshots, holds=lambda now: [s.name for s in now] == ["mine", "two", "three"]
    )
    await nothing_leaks(cell)


async def test_an_instance_that_is_gone_comes_back_with_its_mac(cell, old):
    before = await cell.client.instance("desk")
    await snapshot(cell)
    await cell.client.delete_instances("desk")

    await restore(cell)

    after = await cell.client.instance("desk")
    assert (after.state, after.nics, len(after.gpus)) == ("running", before.nics, 1)
    assert await read(cell, "desk") == ["first"] * 2
    await nothing_leaks(cell)


async def test_an_instance_whose_host_is_dead_comes_back_on_another(cell, old):
    await add_hosts(cell, "new")
    await snapshot(cell)
    await lose(cell, "old")

    await restore(cell)

    await runs_on(cell, "desk", "new")
    assert await read(cell, "desk") == ["first"] * 2
    await cell.start_agent("old")
    await cell.host_reaches("old", lambda host: host.state == "ready")
    await nothing_leaks(cell)


async def test_one_in_another_hosts_own_pool_is_fetched_from_there(cell, old):
    await add_hosts(cell, "new")
    await snapshot(cell, storage="local")
    await write(cell, "desk", "second")
    await cell.client.move_instance("desk", to="new")

    await restore(cell)

    assert await read(cell, "desk") == ["first"] * 2


@pytest.mark.parametrize("copy", [snapshot, restore])
async def test_a_long_copy_tells_its_progress_and_can_be_cancelled(cell, old, copy, monkeypatch):
    monkeypatch.setattr(copies, "TELL_EVERY_S", 0.05)
    if copy is restore:
        await snapshot(cell)
    await write(cell, "desk", "second")
    kept = await cell.client.snapshots()
    await held_up(cell, copy)
    await says(cell, "desk", "MiB copied")
    assert (await cell.send("volume.detach", {"volume": "desk-disk1"}))["error"]["code"] == "busy"

    await cell.client.cancel_copies("desk")

    await eventually(cell.client.snapshots, holds=lambda now: now == kept)
    await nothing_leaks(cell)
    assert (await read(cell, "desk"), old.hypervisor.starts("desk")) == (["second"] * 2, 1)


async def test_half_a_snapshot_is_not_on_offer_and_goes_with_its_host(cell, old):
    await add_hosts(cell, "new")
    await held_up(cell, snapshot)
    assert [each.state for each in await cell.client.snapshots()] == ["pending"]

    await lose(cell, "old")

    await eventually(cell.client.snapshots, holds=lambda now: not now)
    assert "old" in (await cell.client.instance("desk")).failed_copy


@pytest.mark.parametrize("copy", [snapshot, restore])
async def test_an_agent_that_is_killed_begins_the_copy_again(cell, old, copy):
    if copy is restore:
        await snapshot(cell)
    await held_up(cell, copy)
    await cell.stop_agent("old")
    old.transfers.takes_s = 0

    await cell.start_agent("old")

    await cell.instance_reaches("desk", lambda now: (now.state, now.detail) == ("running", ""))
    await write(cell, "desk", "second")
    await restore(cell)
    assert await read(cell, "desk") == ["first"] * 2
    await nothing_leaks(cell)


async def test_a_restore_that_fills_the_pool_leaves_the_old_disks(cell, old):
    await snapshot(cell)
    await write(cell, "desk", "second")
    old.storage.refuse("create", "No space left on device")

    with pytest.raises(Failed, match="No space left"):
        await restore(cell)

    assert (await read(cell, "desk"), old.hypervisor.starts("desk")) == (["second"] * 2, 1)
    await nothing_leaks(cell)


async def test_its_bytes_count_in_the_pool_and_against_the_project(cell, old):
    await cell.client.create_volume(volume("filler", 948, storage="local"))
    with pytest.raises(NoCapacity, match="the copy needs"):
        await snapshot(cell, storage="local")
    await cell.client.delete_volume("filler")
    await cell.client.update_project("default", limits={"storage_mib": 3 * GIB})

    await snapshot(cell)

    with pytest.raises(OverQuota, match="storage"):
        await snapshot(cell, "tuesday")
    await cell.client.delete_snapshot("desk", "monday")
    await snapshot(cell, "tuesday")


async def test_protection_refuses_a_restore_until_it_is_lifted(cell, old):
    await cell.client.update_instances(UpdateInstances(names=("desk",), protect=True))
    await snapshot(cell)

    with pytest.raises(Conflict, match="protected"):
        await restore(cell)
    await cell.client.update_instances(UpdateInstances(names=("desk",), protect=False))
    await restore(cell)


async def test_a_ledger_from_before_a_snapshot_and_its_restore_loses_neither(cell, old):
    data = await exported(cell)
    await snapshot(cell)
    await restore(cell)
    await write(cell, "desk", "second")
    await nothing_leaks(cell)

    await recover(cell, data)
    findings = await resume(cell)

    assert {name[:-9] for name, outcome in findings if outcome == "missing"} == {
        "desk-boot",
        "desk-disk1",
    }
    assert await read(cell, "desk") == ["second"] * 2
    await restore(cell)
    assert await read(cell, "desk") == ["first"] * 2


async def test_a_resume_keeps_a_whole_one_whose_host_never_heard_it_finished(
    cell, old, monkeypatch
):
    data = await exported(cell)
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "is_unfinished", False)  # So that nothing finishes it.
        await snapshot(cell, wait=False)
        await eventually(cell.stored, holds=lambda records: b'"contents"' in records[-1])
    await write(cell, "desk", "second")

    await recover(cell, data)
    await resume(cell)

    await restore(cell)
    assert await read(cell, "desk") == ["first"] * 2


async def test_a_resume_finishes_one_that_was_begun_in_lost_records(cell, old):
    data = await exported(cell)
    await held_up(cell, snapshot)
    await cell.stop_agent("old")
    old.transfers.takes_s = 0

    await recover(cell, data)
    await cell.start_agent("old")
    await resume(cell)

    await eventually(cell.client.snapshots, holds=lambda now: [s.state for s in now] == ["ready"])


async def test_keep_drops_first_what_a_wrong_clock_has_dated_ahead(cell, old, monkeypatch):
    def ahead(real=snapshots.Snapshot, **fields):
        return real(**fields | {"taken_at": fields["taken_at"] + timedelta(days=3)})

    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "Snapshot", ahead)
        await snapshot(cell, "ahead", keep=1)

    await snapshot(cell, "new", keep=1)

    await eventually(cell.client.snapshots, holds=lambda now: [s.name for s in now] == ["new"])


async def update(cell, **fields):
    await cell.client.update_instances(UpdateInstances(names=("desk",), **fields))


async def test_its_seed_does_not_change_under_a_restore(cell, old):
    await snapshot(cell)
    await held_up(cell, restore)

    answer = await cell.send("instance.update", {"names": ["desk"], "user_data": "#!/bin/sh"})

    assert answer["error"]["code"] == "busy"


async def test_an_attached_volume_comes_back_once_in_its_pool_and_outlives_the_instance(cell, old):
    await cell.client.create_volume(volume("data", 1, storage="nfs"))
    await cell.client.attach_volume("data", "desk")
    await snapshot(cell)
    await cell.client.detach_volume("data")

    for _ in range(2):
        await restore(cell)
    await cell.client.delete_instances("desk")

    left = [(each.name[:5], each.storage) for each in await cell.client.volumes()]
    assert sorted(left) == [("data", "nfs"), ("data-", "nfs")]


async def test_it_goes_to_no_former_owner_and_to_no_later_namesakes(cell, old):
    await update(cell, owner="otto")
    await snapshot(cell)
    await update(cell, owner="ada")
    await cell.client.delete_instances("desk")
    await cell.client.create_instances(desk(owner="bo"))

    with pytest.raises(Conflict, match="another owner"):
        await restore(cell)
    await cell.client.delete_instances("desk")
    await restore(cell)

    assert (await cell.client.instance("desk")).owner == "ada"


async def test_one_that_is_gone_can_be_tried_again_and_waits_if_the_cell_is_full(cell, old):
    await update(cell, protect=True)
    await snapshot(cell)
    await update(cell, protect=False)
    await cell.client.delete_instances("desk")
    await cell.client.create_instances(desk("other", gpu="T4-16Q"))
    await held_up(cell, restore)
    await cell.client.cancel_copies("desk")
    old.transfers.takes_s = 0

    await restore(cell)

    assert (await cell.client.instance("desk")).state == "queued"
    await cell.client.delete_instances("other")
    await runs_on(cell, "desk", "old")
    assert await read(cell, "desk") == ["first"] * 2


async def test_a_guest_whose_agent_is_away_is_thawed_when_that_is_back(cell, old, monkeypatch):
    async def begin_backup(volume):
        agent, domain.guest_agent = domain.guest_agent, None
        asyncio.get_running_loop().call_later(0.1, setattr, domain, "guest_agent", agent)
        await real(volume)

    old.hypervisor.start_guest_agent("desk")
    (domain,), real = old.hypervisor._state.own.values(), old.machine.snapshots.begin_backup
    monkeypatch.setattr(old.machine.snapshots, "begin_backup", begin_backup)

    await snapshot(cell)

    await eventually(lambda: domain.guest_agent and not domain.guest_agent.is_frozen)
