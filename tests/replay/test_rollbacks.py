"""An operator puts back a copy of NATS's store, and tells nobody."""

import shutil
from unittest.mock import AsyncMock

import pytest

from moorage.agent.errors import NotNow
from moorage.agent.link.exchange import Link
from moorage.agent.notes import Notes
from moorage.client import Conflict
from moorage.messages.events import CellWentBack
from moorage.replay.redecide import redecide
from tests.harness import GIB, ROLES, eventually, pool, vm, volume
from tests.replay.stories import (
    QUICK,
    exported,
    go_back,
    plan_with,
    recover,
    resume,
    start_services,
)
from tests.replay.test_resume import has_heard
from tests.scheduler.changing import returns, volume_reaches
from tests.scheduler.moving import add_hosts, lose, recorded, runs_on, says
from tests.scheduler.test_moves import contents, hold_in, local, shared, write


class Store:
    def __init__(self, cell, folder):
        self._cell = cell
        self._live, self._copy = folder / "nats" / "jetstream", folder / "copy"

    def copy(self):
        shutil.copytree(self._live, self._copy)

    async def put_back(self):
        cell, reconnects = self._cell, self._cell.bus.reconnects
        for role in ROLES:
            await cell.stop_service(role)
        await cell.nats.stop()
        shutil.rmtree(self._live)
        shutil.copytree(self._copy, self._live)
        await cell.nats.start()
        await eventually(lambda: cell.bus.reconnects > reconnects)


@pytest.fixture
def store(cell, tmp_path):
    return Store(cell, tmp_path)


def guests(*machines):
    return [machine.hypervisor.inspect() for machine in machines]


async def stop_agents(cell):
    for name in cell.agents:
        await cell.stop_agent(name)


async def write_records(cell, count):
    """Each concerns both hosts' generations, which so pass those that the hosts have seen."""
    for _ in range(count // 2):
        for name in ("old", "new"):
            await cell.client.uncordon_host(name)


async def test_guest_that_moved_after_the_copy_runs_once(cell, store):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared("db"))
    store.copy()
    await cell.client.move_instance("db")
    await cell.host_reaches("old", lambda host: not host.instances)
    head = await cell.head()
    await stop_agents(cell)

    await store.put_back()
    await start_services(cell)
    await write_records(cell, head)
    await cell.start_agent("old")
    await cell.start_agent("new")

    await plan_with(cell)
    with pytest.raises(Conflict, match="moorage ledger resume"):
        await cell.client.stop_instances("db")
    assert (await cell.doctor())["restore"].level == "error"
    assert await resume(cell) == {("db", "moved")}
    await runs_on(cell, "db", "new")
    assert guests(old, new) == [[], [("db", "running")]]
    assert new.hypervisor.starts("db") == 1
    assert (await redecide(cell.client.history)).differences == ()


async def test_copy_taken_during_a_cold_move_costs_no_disk(cell, store):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    await hold_in(cell, "receiving")
    store.copy()
    old.transfers.takes_s = 0
    await runs_on(cell, "web", "new")
    await cell.host_reaches("old", lambda host: not host.instances)
    write(new, "written since")

    await store.put_back()
    await start_services(cell)

    assert await resume(cell) == {("web", "moved")}
    await runs_on(cell, "web", "new")
    assert (contents(old), contents(new)) == ([], ["written since"] * 2)


async def test_host_that_knows_nothing_is_told_nothing_until_the_others_are_heard(cell, logs):
    """Only `new` knows that the guest was evacuated, and `old` is the first to come back."""
    old, new = await add_hosts(cell, "old", "new", fleet={"heartbeat_s": 0.3})
    await cell.client.create_instances(shared("db"))
    stored = await cell.stored()
    await lose(cell, "old")
    await runs_on(cell, "db", "new")
    await cell.stop_agent("new")

    await go_back(cell, stored)
    await cell.start_agent("old", wait=False)
    await cell.start_agent("new")

    assert await resume(cell) == {("db", "moved")}
    starts = [line for line in logs if (line["event"], line.get("name")) == ("started", "db")]
    assert [line["host"] for line in starts] == ["old", "new"]
    assert guests(old, new) == [[], [("db", "running")]]


async def test_no_host_is_told_anything_before_one_that_joined_later_can_be_heard(
    cell, monkeypatch
):
    """The older ledger cannot call `new`, which alone knows that the guest runs."""
    monkeypatch.setattr("moorage.supervisor.roll_call._MOST_FOR_STRANGERS_S", 10)
    (old,) = await add_hosts(cell, "old", fleet={"heartbeat_s": 0.3})
    await cell.client.create_instances(vm("db"))
    await cell.client.stop_instances("db", release=True)
    await cell.stop_agent("old")
    stored = await cell.stored()
    await cell.client.cordon_host("old")
    (new,) = await add_hosts(cell, "new")
    await cell.client.start_instances("db")
    await cell.stop_agent("new")

    await go_back(cell, stored)
    beats = await cell.bus.nats.subscribe(cell.bus.subjects.from_host("old", "beat"))
    await cell.client.start_instances("db", wait=False)
    await cell.start_agent("old", wait=False)
    for _ in range(2):
        await beats.next_msg(timeout=30)
    await cell.start_agent("new")

    assert guests(old, new) == [[], [("db", "running")]]
    await resume(cell)
    await runs_on(cell, "db", "new")


async def test_instances_that_the_ledger_never_heard_of_are_adopted_whole(cell):
    old, _ = await add_hosts(cell, "old", "new")
    stored = await cell.stored()
    await cell.add_image("later")
    await cell.client.create_volume(volume("data", storage="nfs"))
    request = vm(
        "web",
        count=2,
        gpu="T4-4Q",
        image="later",
        storage="local",
        networks=("default",),
        labels={"team": "a"},
        anti_affinity="web",
    )
    await cell.client.create_instances(request)
    await cell.client.attach_volume("data", "web-1")
    await cell.client.stop_instances("web-2", force=True)
    before = await cell.client.instances()

    await go_back(cell, stored)

    found = {name for name, outcome in await resume(cell) if outcome == "adopted"}
    assert found == {"web-1", "web-2", "web-1-boot", "web-2-boot", "data", "later"}
    assert await cell.client.instances() == before
    await cell.client.delete_instances(labels={"team": "a"})
    assert [each.name for each in await cell.client.volumes()] == ["data"]
    assert (old.inspect().domains, old.inspect().vgpus) == ((), ())


async def test_name_that_was_given_again_goes_to_the_guest_that_runs(cell):
    (old,) = await add_hosts(cell, "old")
    first = await cell.client.create_instances(vm("web", disks_mib=(GIB,), storage="local"))
    stored = await cell.stored()
    await cell.client.delete_instances("web")
    second = await cell.client.create_instances(vm("web", disks_mib=(GIB,), storage="local"))
    write(old, "precious")

    await go_back(cell, stored)
    await resume(cell)

    gone = first.instances[0].id
    assert {each.name: (each.id, each.state) for each in await cell.client.instances()} == {
        "web": (second.instances[0].id, "running"),
        f"web-{gone[:8]}": (gone, "stopped"),
    }
    await cell.client.delete_instances(f"web-{gone[:8]}")
    assert (contents(old), old.hypervisor.starts("web")) == (["precious"], 1)


async def test_host_that_joined_after_the_copy_pauses_the_cell_whenever_it_returns(cell):
    await add_hosts(cell, "old")
    stored = await cell.stored()
    (late,) = await add_hosts(cell, "late")
    await cell.client.create_instances(vm("web", host="late"))
    await cell.stop_agent("late")
    await go_back(cell, stored)
    await cell.client.create_instances(vm("other"))

    await cell.start_agent("late")

    assert await resume(cell) == {("web", "adopted")}
    await runs_on(cell, "web", "late")
    assert late.hypervisor.starts("web") == 1


async def test_first_report_from_a_new_mainboard_pauses_the_cell_before_it_is_answered(cell):
    """The older ledger has nothing on the host, so it takes the new mainboard without a rebind."""
    (old,) = await add_hosts(cell, "old")
    stored = await cell.stored()
    await cell.client.create_instances(vm("web"))
    await cell.stop_agent("old")
    await go_back(cell, stored)
    await cell.host_reaches("old", lambda host: host.state == "suspect")

    reply = await cell.desired(old, hardware="another", boot="another")

    assert reply["paused"]


async def test_restarts_and_old_notes_pause_nothing(cell):
    (old,) = await add_hosts(cell, "old")
    await cell.client.create_instances(vm("web"))
    notes = await old.machine.notebook.read()
    for _ in range(20):
        await cell.client.uncordon_host("old")
    await cell.stop_agent("old")
    await old.machine.notebook.write(notes)
    await cell.stop_service("supervisor")

    await cell.start_service("supervisor")
    await cell.start_agent("old")

    await cell.host_reaches("old", lambda host: host.state == "ready")
    await cell.client.create_instances(vm("other"))
    assert await recorded(cell, CellWentBack) == []


async def test_what_a_host_has_reported_still_counts_once_it_is_fenced(cell):
    await add_hosts(cell, "old", "new")
    stored = await cell.stored()
    await cell.client.create_instances(shared("db"))
    await go_back(cell, stored)
    await plan_with(cell)

    await lose(cell, "old")

    assert ("db", "adopted") in await resume(cell)
    await runs_on(cell, "db", "new")


@pytest.mark.parametrize("is_lost", [False, True])
async def test_disk_that_was_detached_on_either_side_outlives_its_instance(cell, is_lost):
    (old,) = await add_hosts(cell, "old", fleet={"heartbeat_s": 5})
    await cell.client.create_instances(vm("web", disks_mib=(GIB,), storage="local"))
    write(old, "precious")
    stored = await cell.stored()
    await cell.client.reboot_instances("web", force=True)
    if is_lost:
        await cell.client.detach_volume("web-disk1")
        await cell.client.attach_volume("web-disk1", "web")
    await cell.stop_agent("old")
    await go_back(cell, stored)
    if not is_lost:
        await cell.client.detach_volume("web-disk1", wait=False)
    await cell.start_agent("old")
    await resume(cell)

    await cell.client.delete_instances("web")

    assert contents(old) == ["precious"]


async def test_volume_that_was_deleted_before_the_loss_was_noticed_stays_deleted(cell):
    (old,) = await add_hosts(cell, "old")
    await cell.client.create_volume(volume("data", storage="local"))
    stored = await cell.stored()
    await cell.client.create_instances(vm("web"))
    await cell.stop_agent("old")
    await go_back(cell, stored)
    await cell.client.delete_volume("data", wait=False)
    await cell.start_agent("old")

    await resume(cell)

    await eventually(cell.client.volumes, holds=lambda volumes: not volumes)
    assert contents(old) == []


async def test_disk_that_was_being_deleted_with_an_instance_now_unknown_does_not_return(cell):
    (old,) = await add_hosts(cell, "old")
    stored = await cell.stored()
    await cell.client.create_instances(vm("web", disks_mib=(GIB,), storage="local"))
    await cell.client.stop_instances("web", force=True, release=True)
    old.storage.refuse("delete", "the disk is busy")
    await cell.client.delete_instances("web", wait=False)
    await eventually(cell.client.volumes, holds=lambda volumes: "busy" in volumes[0].detail)
    await cell.stop_agent("old")
    await go_back(cell, stored)
    old.storage.refuse("delete", None)
    await cell.start_agent("old")

    await resume(cell)

    await eventually(cell.client.volumes, holds=lambda volumes: not volumes)
    assert contents(old) == []


async def test_disk_that_was_attached_in_lost_records_stays_with_its_released_instance(cell):
    await add_hosts(cell, "old")
    await cell.client.create_instances(vm("web"))
    await cell.client.create_volume(volume("data", storage="local"))
    stored = await cell.stored()
    await cell.client.attach_volume("data", "web")
    await cell.client.stop_instances("web", force=True, release=True)
    await go_back(cell, stored)

    await resume(cell)

    assert [(each.name, each.instance) for each in await cell.client.volumes()] == [("data", "web")]


async def test_volume_is_not_made_in_room_that_lost_records_have_taken(cell):
    old = await cell.add_host("old", storage=[pool("local", size_gib=20)], fleet=QUICK)
    stored = await cell.stored()
    await cell.client.create_volume(volume("first", 15))
    await cell.stop_agent("old")
    await go_back(cell, stored)
    await cell.client.create_volume(volume("second", 15), wait=False)
    await cell.start_agent("old")

    await resume(cell)

    assert [each.state for each in await cell.client.volumes()] == ["ready", "failed"]
    assert len(old.storage.inspect()) == 1


async def test_guest_whose_deletion_its_host_has_not_heard_holds_up_no_resume(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared("db"))
    await cell.stop_agent("old")
    await cell.client.move_instance("db", to="new", wait=False)
    await says(cell, "db", "sending")
    new.hypervisor.undefine = AsyncMock(side_effect=NotNow("libvirtd is away"))
    await cell.client.delete_instances("db", wait=False)
    stored = await cell.stored()
    await cell.client.delete_instances("db", wait=False)
    await has_heard(cell, new)
    await go_back(cell, stored)
    await plan_with(cell, obstacles=1)
    del new.hypervisor.undefine
    await cell.start_agent("old")

    await resume(cell)

    await eventually(lambda: guests(old, new) == [[], []])


@pytest.mark.parametrize("storage", ["local", "nfs"])
async def test_disks_are_adopted_from_a_pool_that_is_away_and_new_to_the_ledger(cell, storage):
    await cell.add_host("other", fleet=QUICK)
    stored = await cell.stored()
    await add_hosts(cell, "old")
    await cell.client.create_instances(vm("web", image="tiny", storage=storage, host="old"))
    await returns(cell, "old", storage=[])
    await go_back(cell, stored)
    await eventually(cell.client.hosts, holds=lambda hosts: len(hosts) == 2)
    await resume(cell)
    await volume_reaches(cell, "web-boot", "missing")

    await returns(cell, "old")

    await volume_reaches(cell, "web-boot", "ready")
    await cell.client.start_instances("web")
    assert [disk.name for disk in (await cell.client.instance("web")).disks] == ["web-boot"]


async def test_what_a_resume_has_settled_is_no_news_at_the_next_pause(cell):
    await add_hosts(cell, "old")
    stored = await cell.stored()
    await cell.client.create_instances(vm("web"))
    await go_back(cell, stored)
    await plan_with(cell)
    await cell.stop_agent("old")
    await cell.client.resume()
    await cell.client.stop_instances("web", force=True, wait=False)

    await recover(cell, await exported(cell))
    await cell.start_agent("old")

    assert await resume(cell) == set()
    await runs_on(cell, "web", "old", "stopped")


async def test_tombstone_of_a_fenced_host_takes_no_shared_disk_from_its_instance(cell):
    """It names none, and the host that the guest went to has never heard of that."""
    old, _ = await add_hosts(cell, "old", "new", fleet={"heartbeat_s": 0.3})
    await cell.client.create_instances(shared("db"))
    before, data = await cell.client.instance("db"), await exported(cell)
    await lose(cell, "old")
    await runs_on(cell, "db", "new")
    old.hypervisor.stall("db")
    await cell.start_agent("old")
    await lose(cell, "new")
    await recover(cell, data)
    old.hypervisor.unstall()
    await cell.client.fence_host("new", already_off=True)

    await resume(cell)

    assert (await cell.client.instance("db")).disks == before.disks


async def test_host_that_the_ledger_has_lost_is_a_witness_of_a_second_loss_too(cell):
    before = await cell.stored()
    machine = (await add_hosts(cell, "late"))[0].machine
    await cell.stop_agent("late")
    await (notes := Notes(machine.notebook)).load("late", None)
    link = Link(cell.bus, "late", notes, machine.nameplate())

    for _ in range(2):
        await go_back(cell, before)
        # With no inventory yet, it does not join again.
        assert (await link.exchange(None, None, (), (), ())).paused
