import asyncio

import pytest

from moorage.client import Busy, Client, Conflict, Failed, NoCapacity, OutcomeUnknown, Patience
from moorage.messages import events
from tests.harness import GIB, eventually, pool, vm, volume
from tests.scheduler.moving import (
    FOREVER_S,
    IMPATIENT,
    add_hosts,
    is_empty_again,
    lose,
    recorded,
    runs_on,
    says,
)


def local(name="web", **fields):
    return vm(name, image="tiny", disks_mib=(GIB,), storage="local", host="old", **fields)


def shared(name="web", **fields):
    return vm(name, image="tiny", storage="nfs", host="old", **fields)


def write(machine, text):
    for each in machine.storage.local.volumes.values():
        each.contents = text


def contents(machine):
    return [each.contents for each in machine.storage.local.volumes.values()]


async def hold_in(cell, phase, *, live=False):
    """Begin a move from old to new that goes no further than a phase, until `takes_s` is cut."""
    cell.machines["old"].transfers.takes_s = FOREVER_S
    await cell.client.move_instance("web", to="new", live=live, wait=False)
    await says(cell, "web", phase)
    if live:
        id = (await cell.client.instance("web")).id
        await eventually(lambda: cell.machines["old"].transfers.is_migrating(id))


async def test_cold_move_takes_local_disks_along_and_gets_a_vgpu_of_the_new_host(cell):
    old, new = await add_hosts(cell, "old", "new")
    empty = await cell.client.host("old")
    await cell.client.create_instances(local(gpu="T4-8Q", networks=("default",)))
    before = await cell.client.instance("web")
    write(old, "precious")

    moved = await cell.client.move_instance("web")

    after = await cell.client.instance("web")
    assert (moved.host, after.host, after.state) == ("new", "new", "running")
    assert (after.id, after.disks, after.nics) == (before.id, before.disks, before.nics)
    assert contents(new) == ["precious"] * 2
    assert [vgpu.profile for vgpu in new.inspect().vgpus] == ["T4-8Q"]
    assert {each.host for each in await cell.client.volumes()} == {"new"}
    await is_empty_again(cell, empty)


async def test_live_move_does_not_restart_the_guest_even_after_an_earlier_reboot(cell):
    _, new = await add_hosts(cell, "old", "new")
    empty = await cell.client.host("old")
    await cell.client.create_instances(shared())
    await cell.client.reboot_instances("web")

    await cell.client.move_instance("web", live=True)

    assert new.hypervisor.inspect() == [("web", "running")]
    assert new.hypervisor.starts("web") == 0
    await is_empty_again(cell, empty)


async def test_stopped_instance_moves_and_stays_stopped(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    await cell.client.stop_instances("web")

    await cell.client.move_instance("web")

    await runs_on(cell, "web", "new", "stopped")
    assert new.hypervisor.starts("web") == 0
    await cell.client.start_instances("web")


async def test_refusals_say_why(cell):
    await add_hosts(cell, "old")
    await add_hosts(cell, "small", storage=[pool(size_gib=1)])
    await cell.client.create_instances(local(gpu="T4-4Q"))

    with pytest.raises(Conflict, match="it has a GPU, and its disk web-boot is not in a shared"):
        await cell.client.move_instance("web", live=True)
    with pytest.raises(Conflict, match="on old already"):
        await cell.client.move_instance("web", to="old")
    with pytest.raises(NoCapacity, match="1 has no room for its disks in a local pool local"):
        await cell.client.move_instance("web")
    with pytest.raises(Conflict, match="not moving"):
        await cell.client.cancel_move("web")


async def test_instance_whose_disk_was_never_made_says_so_to_a_move_and_a_drain(cell):
    old, _ = await add_hosts(cell, "old", "new")
    old.storage.refuse("create", "disk full")
    await cell.stop_agent("old")
    await cell.client.create_instances(local(), wait=False)
    await cell.client.stop_instances("web", wait=False)
    await cell.start_agent("old")
    await eventually(cell.client.volumes, holds=lambda all: {v.state for v in all} == {"failed"})

    with pytest.raises(Conflict, match=r"web-boot could not be created.*start web to try again"):
        await cell.client.move_instance("web")
    await cell.client.drain_host("old", wait=False)
    await cell.instance_reaches("web", lambda now: "could not be created" in now.obstacle)

    old.storage.refuse("create", None)
    await cell.client.start_instances("web", wait=False)
    await runs_on(cell, "web", "new")


async def test_volume_takes_its_constraints_along(cell):
    await add_hosts(cell, "old", "same", node_pool="fast")
    await add_hosts(cell, "other")
    await cell.client.create_instances(vm("web", host="old"))
    await cell.client.create_volume(volume("data", storage="local", host="old", node_pool="fast"))
    await cell.client.attach_volume("data", "web")

    with pytest.raises(NoCapacity, match=r"does not meet node\.pool = fast"):
        await cell.client.move_instance("web", to="other")
    assert (await cell.client.move_instance("web")).host == "same"


@pytest.mark.parametrize(
    ("fault", "words", "starts"),
    [
        (lambda old, new: setattr(old.transfers, "is_reachable", False), "cannot reach", 1),
        (lambda old, new: setattr(old.transfers, "corrupts", True), "checksum", 2),
        (lambda old, new: new.storage.refuse("create", "the disk is full"), "disk is full", 2),
        (lambda old, new: new.hypervisor.refuse_starts("no such CPU"), "no such CPU", 2),
    ],
)
async def test_failed_cold_move_leaves_the_instance_running_where_it_was(
    cell, fault, words, starts
):
    old, new = await add_hosts(cell, "old", "new")
    empty = await cell.client.host("new")
    await cell.client.create_instances(local(gpu="T4-4Q"))
    write(old, "precious")
    fault(old, new)

    with pytest.raises(Failed, match=f"web is running on old: .*{words}"):
        await cell.client.move_instance("web")

    await is_empty_again(cell, empty)
    assert old.hypervisor.inspect() == [("web", "running")]
    assert (contents(old), old.hypervisor.starts("web")) == (["precious"] * 2, starts)


async def test_failed_live_move_never_disturbs_the_guest(cell):
    old, new = await add_hosts(cell, "old", "new")
    empty = await cell.client.host("new")
    await cell.client.create_instances(shared())
    new.hypervisor.refuse_starts("no such CPU")

    with pytest.raises(Failed, match="no such CPU"):
        await cell.client.move_instance("web", live=True)

    await is_empty_again(cell, empty)
    assert (old.hypervisor.inspect(), old.hypervisor.starts("web")) == ([("web", "running")], 1)


@pytest.mark.parametrize("live", [False, True])
async def test_move_can_be_cancelled(cell, live):
    await add_hosts(cell, "old", "new")
    empty = await cell.client.host("new")
    await cell.client.create_instances(shared() if live else local())
    await hold_in(cell, "sending" if live else "receiving", live=live)

    await cell.client.cancel_move("web")

    assert "cancelled" in (await runs_on(cell, "web", "old")).detail
    await is_empty_again(cell, empty)


async def test_operation_on_a_migrating_instance_waits_and_then_succeeds(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    await cell.client.create_volume(volume("data", storage="nfs"))
    await hold_in(cell, "sending", live=True)

    with pytest.raises(Busy, match="web is moving"):
        await Client(cell.bus, Patience(busy_s=0.1)).stop_instances("web")
    attaching = asyncio.create_task(cell.client.attach_volume("data", "web"))
    old.transfers.takes_s = 0.3

    assert (await attaching).disk.state == "attached"
    assert len(new.hypervisor.spec("web").disks) == 2


@pytest.mark.parametrize("live", [False, True])
async def test_delete_during_a_failing_move_ends_every_claim_and_revives_none(cell, live):
    old, _ = await add_hosts(cell, "old", "new")
    hosts = await cell.client.hosts()
    await cell.client.create_instances(shared() if live else local(gpu="T4-4Q"))
    await hold_in(cell, "sending" if live else "receiving", live=live)

    old.transfers.is_reachable = False
    await cell.client.delete_instances("web")

    assert await cell.client.hosts() == hosts
    for host in hosts:
        await is_empty_again(cell, host)
    assert old.storage.inspect() == []


async def test_live_move_is_not_submitted_again_by_a_restarted_agent(cell):
    old, new = await add_hosts(cell, "old", "new", fleet={"heartbeat_s": 5})
    await cell.client.create_instances(shared())
    await hold_in(cell, "sending", live=True)
    submitted = dict(old.transfers._leaving)

    await cell.stop_agent("old")
    await cell.start_agent("old")
    old.transfers.takes_s = 0

    await runs_on(cell, "web", "new")
    assert (old.transfers._leaving, new.hypervisor.starts("web")) == (submitted, 0)


@pytest.mark.parametrize("notes", ["wiped", "from a backup"])
async def test_source_that_forgets_a_migration_does_not_start_the_guest_again(cell, notes):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    backup = await old.machine.notebook.read()
    await hold_in(cell, "sending", live=True)
    await cell.stop_agent("old")
    old.transfers.takes_s = 0
    await eventually(new.hypervisor.inspect)
    await cell.client.cancel_move("web", wait=False)

    old.wipe(notes=True)
    if notes == "from a backup":
        await old.machine.notebook.write(backup)
    await cell.start_agent("old", wait=False)
    if notes == "wiped":
        await cell.host_reaches("old", lambda host: host.rival and host.state == "suspect")
        await cell.client.rebind_host("old")

    await runs_on(cell, "web", "new")
    assert (new.hypervisor.inspect(), new.hypervisor.starts("web")) == ([("web", "running")], 0)


async def test_source_that_dies_in_a_live_move_must_be_fenced_before_the_target_starts(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    await hold_in(cell, "sending", live=True)

    await cell.power_off("old")
    assert ((await cell.client.instance("web")).state, new.inspect().domains) == ("unknown", ())

    await cell.client.fence_host("old", already_off=True)
    await runs_on(cell, "web", "new")


async def test_target_that_dies_while_copying_costs_only_a_restart(cell):
    await add_hosts(cell, "old", "new")
    empty = await cell.client.host("new")
    await cell.client.create_instances(local())
    await hold_in(cell, "receiving")

    await cell.power_off("new")

    assert "new fell silent" in (await runs_on(cell, "web", "old")).detail
    await cell.client.fence_host("new", already_off=True)
    await cell.start_agent("new")
    await is_empty_again(cell, empty)


async def test_detach_ends_when_the_last_claim_is_that_of_a_dead_target(cell):
    old, _ = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    await cell.client.create_volume(volume("data", storage="nfs"))
    await cell.client.attach_volume("data", "web")
    await hold_in(cell, "receiving")
    await cell.power_off("new")
    await runs_on(cell, "web", "old")
    await cell.client.stop_instances("web", release=True, wait=False)
    await eventually(lambda: not old.inspect().domains)
    await cell.client.detach_volume("data", wait=False)

    await cell.client.fence_host("new", already_off=True)

    await cell.reaches("web", "stopped")
    assert (await cell.client.volume("data")).instance is None


async def test_source_keeps_its_disks_until_the_guest_is_seen_running_on_the_target(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    write(old, "precious")
    new.hypervisor.stall("web")
    await cell.client.move_instance("web", wait=False)
    await says(cell, "web", "starting")

    await lose(cell, "new")
    await says(cell, "web", "--accept-data-loss")
    assert old.hypervisor.inspect() == [("web", "stopped")]
    await cell.client.evacuate_instance("web", accept_data_loss=True)

    await runs_on(cell, "web", "old")
    assert contents(old) == ["precious"] * 2
    assert await recorded(cell, events.DiskReplaced) == []


async def test_both_claims_are_counted_and_each_host_hears_only_of_its_own(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local(gpu="T4-16Q"))
    await hold_in(cell, "receiving")

    for host in await cell.client.hosts():
        assert (host.fits["T4-16Q"], host.storage[0].claimed_mib) == (0, GIB + 64)
    epochs = [[c["epoch"] for c in (await cell.desired(each))["claims"]] for each in (old, new)]
    assert epochs == [[1], [2]]
    with pytest.raises(NoCapacity, match="a volume named web-boot already"):
        await cell.client.create_volume(volume("web-boot", storage="local"))


async def test_migration_that_an_earlier_agent_submitted_can_still_be_cancelled(cell):
    await add_hosts(cell, "old", "new", fleet={"heartbeat_s": 5})
    await cell.client.create_instances(shared())
    await hold_in(cell, "sending", live=True)
    await cell.stop_agent("old")
    await cell.start_agent("old")

    await cell.client.cancel_move("web")

    await runs_on(cell, "web", "old")


async def test_source_keeps_the_last_usable_disks_when_both_hosts_are_fenced(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    write(old, "precious")
    new.hypervisor.stall("web")
    await cell.client.move_instance("web", wait=False)
    await says(cell, "web", "starting")
    await lose(cell, "old")
    await lose(cell, "new")

    await cell.start_agent("old")
    await cell.host_reaches("old", lambda host: host.state == "ready")
    await cell.client.evacuate_instance("web", accept_data_loss=True)

    await runs_on(cell, "web", "old")
    assert contents(old) == ["precious"] * 2


async def test_target_that_cannot_start_it_keeps_the_disks_if_the_source_is_dead(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    write(old, "precious")
    new.hypervisor.stall("web")
    new.hypervisor.refuse_starts("no such CPU")
    await cell.client.move_instance("web", wait=False)
    await says(cell, "web", "starting")
    await lose(cell, "old")

    new.hypervisor.unstall()

    assert "no such CPU" in (await cell.reaches("web", "failed")).detail
    assert contents(new) == ["precious"] * 2


async def test_forced_stop_ends_a_move_that_hangs_on_its_qemu(cell):
    old, _ = await add_hosts(cell, "old", "new", fleet=IMPATIENT)
    await cell.client.create_instances(local())
    old.hypervisor.stall("web", "qemu-hangs")
    with pytest.raises(OutcomeUnknown):
        await cell.client.move_instance("web")

    await cell.client.stop_instances("web", force=True, wait=False)

    await runs_on(cell, "web", "new", "stopped")


@pytest.mark.parametrize("to_migrate", [False, True])
async def test_paused_guest_is_cut_off_only_if_the_target_may_have_taken_over(cell, to_migrate):
    old, _ = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    await hold_in(cell, "sending", live=True)

    old.hypervisor.pause("web", "migration" if to_migrate else "operator")
    old.transfers.takes_s = 0

    web = await runs_on(cell, "web", *(("new", "running") if to_migrate else ("old", "paused")))
    assert ("was started again" if to_migrate else "was given up") in web.detail
    assert (("web", "paused") in old.hypervisor.inspect()) != to_migrate
