"""No wrong clock harms a cell: a machine's, NATS's, or the one that dated release 1's records."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.scheduler import user_data
from moorage.supervisor.decisions import fencing
from tests.cli.program import Program
from tests.clocks import Clocks, ledger_of_release_1
from tests.harness import eventually, running_cell, vm
from tests.intervals import shorten_intervals
from tests.ledger.faults import Interrupted
from tests.replay.stories import exported, recover, resume
from tests.supervisor.test_fencing import Bmc, reaches, supervise


@pytest.fixture
def clocks(monkeypatch):
    """Name it before `cell`, whose services begin their first pause as they start."""
    return Clocks(monkeypatch)


async def restart(cell, role):
    await cell.stop_service(role)
    await cell.start_service(role)


async def set_nats(cell, clocks, **ahead):
    """Wait until the supervisor has heard of it, which a jump back does not show."""
    clocks.nats_ahead, readings = timedelta(**ahead), clocks.readings
    await eventually(lambda: clocks.readings > readings + 3 * len(cell.services))


async def delete_and_reuse_the_name(cell):
    await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web"))
    await cell.client.delete_instances("web", request_id="d1")
    return (await cell.client.create_instances(vm("web"))).instances[0].id


async def repeat_the_delete(cell):
    await cell.client.create_instances(vm("db"))
    await cell.client.delete_instances("web", request_id="d1", wait=False)
    web = await cell.client.instance("web")
    return web.id, web.state


async def moorage(cell, folder, command):
    return await asyncio.to_thread(Program(cell.nats.url, folder).json, command)


async def test_replica_two_days_ahead_repeats_no_delete_and_hides_no_record(clocks, cell, tmp_path):
    newer = await delete_and_reuse_the_name(cell)
    with clocks.machine(days=2):
        await restart(cell, "scheduler")

    assert await repeat_the_delete(cell) == (newer, "running")
    assert (await moorage(cell, tmp_path, "replay --at 0s"))["seq"] == await cell.head()
    assert (await cell.records())[-1].time <= datetime.now(UTC)


@pytest.mark.parametrize("days", [2, -2])
async def test_jump_of_nats_clock_repeats_no_delete_and_hides_no_record(
    clocks, cell, tmp_path, days
):
    newer = await delete_and_reuse_the_name(cell)
    await set_nats(cell, clocks, days=days)

    assert await repeat_the_delete(cell) == (newer, "running")
    assert (await moorage(cell, tmp_path, "replay --at 0s"))["seq"] == await cell.head()
    assert (await moorage(cell, tmp_path, "replay --at 3d"))["seq"] == 0


async def test_time_never_goes_back_when_nats_nodes_differ(clocks, cell):
    await cell.add_host("gpu-1")
    with clocks.node(days=2):
        await restart(cell, "scheduler")
    await cell.client.create_instances(vm("web"))
    with clocks.node(days=-2):
        await restart(cell, "scheduler")
    await cell.client.create_instances(vm("db"))

    times = [record.time for record in await cell.records()]
    assert times == sorted(set(times))
    assert times[-1] > datetime.now(UTC) + timedelta(days=1)


async def test_user_data_of_a_slow_scheduler_is_not_taken_for_an_orphan(clocks, cell, monkeypatch):
    sweeps, versions = [], CloudInitStore.versions

    async def counted(store):
        sweeps.append(store)
        return await versions(store)

    async def three_sweeps():
        before = len(sweeps)
        await eventually(lambda: len(sweeps) > before + 3)

    machine = await cell.add_host("gpu-1")
    monkeypatch.setattr(CloudInitStore, "versions", counted)
    monkeypatch.setattr(user_data, "_SWEEP_EVERY_S", 0.02)
    await cell.stop_service("scheduler")
    with clocks.machine(days=-2):
        await cell.start_service("scheduler", partial(Interrupted, meanwhile=three_sweeps))

    (web,) = (await cell.client.create_instances(vm("web", user_data="#!x"))).instances

    assert machine.storage.seed(web.id).user_data == "#!x"


async def test_commands_cost_no_question_about_the_time(clocks, monkeypatch, tmp_path, logs):
    monkeypatch.setattr("moorage.ledger.clock.READ_EVERY_S", 3600)
    async with running_cell(tmp_path) as cell:
        readings = clocks.readings
        await cell.add_image()
        assert clocks.readings == readings > 0


async def test_restore_sets_the_time_right_and_is_still_later_than_the_one_before(clocks, cell):
    async def restored_at():
        await recover(cell, await exported(cell))
        await resume(cell)
        return datetime.fromisoformat((await cell.desired(machine))["restore"]["time"])

    machine = await cell.add_host("gpu-1", fleet={"heartbeat_s": 0.1})
    clocks.nats_ahead = timedelta(days=400)
    first = await restored_at()
    clocks.nats_ahead = timedelta()

    assert await restored_at() > first
    assert (await cell.records())[-1].time <= datetime.now(UTC)


async def test_restore_that_sets_the_time_back_makes_no_lease_longer(clocks, cell):
    await cell.add_host("gpu-1", fleet={"heartbeat_s": 0.1})
    clocks.nats_ahead = timedelta(days=400)
    await recover(cell, await exported(cell))
    await resume(cell)
    await cell.client.create_instances(vm("desk", lease_s=3600))
    clocks.nats_ahead = timedelta()

    await recover(cell, await exported(cell))

    assert (await cell.client.instance("desk")).lease_ends <= datetime.now(UTC) + timedelta(hours=1)


async def test_supervisor_three_minutes_slow_powers_a_host_off_once(clocks, cell, tmp_path):
    bmc = Bmc(tmp_path / "bmc")
    with clocks.machine(minutes=-3):
        await supervise(cell, bmc, interval_s=0.1)
    await cell.start_service("supervisor")  # Its clock is right, and it watches for lost attempts.

    await cell.power_off("gpu-1")

    await reaches(cell, "gpu-1", "fenced")
    assert len(bmc.asked()) == 1


async def test_fencing_by_a_supervisor_a_day_ahead_holds_up_no_other(clocks, cell, tmp_path):
    bmc = Bmc(tmp_path / "bmc")
    with clocks.machine(days=1):
        await supervise(cell, bmc, interval_s=0.1)
    await cell.client.fence_host("gpu-1")
    await cell.stop_service("supervisor")
    await cell.start_service("supervisor", fencing=bmc.settings(cell.machines, interval_s=0.1))

    await cell.power_off("gpu-2")

    await reaches(cell, "gpu-2", "fenced")


async def test_lost_attempt_is_given_up_although_nats_clock_has_gone_back(
    clocks, cell, tmp_path, monkeypatch
):
    monkeypatch.setattr(fencing, "_GRACE_S", -119.5)  # Half a second, with the default timeout.
    bmc = Bmc(tmp_path / "bmc")
    (bmc.folder / "slow").touch()
    await supervise(cell, bmc, automatic=False)
    await cell.client.fence_host("gpu-1", wait=False)
    await cell.stop_service("supervisor")

    clocks.nats_ahead = timedelta(days=-2)
    await cell.start_service("supervisor")

    await reaches(cell, "gpu-1", "ready")


async def test_fencing_that_release_1_dated_a_day_ahead_holds_up_no_fencing_and_no_replay(
    tmp_path, logs, monkeypatch
):
    shorten_intervals(monkeypatch)
    stored = ledger_of_release_1("host.fencing-begun", datetime.now(UTC) + timedelta(days=1))
    async with running_cell(tmp_path, stored) as cell:
        for host in await cell.client.hosts():
            await cell.client.cordon_host(host.name)
            await cell.host_reaches(host.name, lambda host: host.state != "fencing")
        await cell.add_host("new", count=3, fleet={"heartbeat_s": 0.1})
        await cell.stop_service("supervisor")
        await cell.start_service("supervisor", fencing=Bmc(tmp_path / "bmc").settings(["new-1"]))

        await cell.power_off("new-1")

        await reaches(cell, "new-1", "fenced")
        head = await cell.head()
        assert (await moorage(cell, tmp_path, "replay --at 0s"))["seq"] >= head
        await moorage(cell, tmp_path, "ledger export all.jsonl")
        assert (await moorage(cell, tmp_path, "replay --at 0s --from all.jsonl"))["seq"] >= head
        await moorage(cell, tmp_path, "ledger compact --before 0s --archive old.jsonl")
        assert (await moorage(cell, tmp_path, "replay --at 0s"))["seq"] >= head
