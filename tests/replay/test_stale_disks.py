"""A host that fell silent during a move must not get the guest back from its older claim."""

import pytest
from msgspec.structs import replace

from moorage.messages import events
from moorage.replay.restoring import restore
from tests.harness import eventually, vm, volume
from tests.replay.stories import (
    export_of,
    exported,
    go_back,
    lose,
    lose_streams,
    pad,
    plan_with,
    recover,
    resume,
    start_services,
)
from tests.replay.test_resume import deaf_to, has_heard, is_switch, switch
from tests.scheduler.moving import FOREVER_S, add_hosts, recorded, runs_on, says
from tests.scheduler.test_moves import contents, local, shared, write


async def silent_source(cell, spec=local):
    await cell.client.create_instances(replace(spec(), host="silent"))
    write(cell.machines["silent"], "stale")
    data = await exported(cell)
    with deaf_to(lambda claim: claim.standby and claim.epoch == 1):
        await cell.client.move_instance("web", to="old", wait=False)
        await runs_on(cell, "web", "old")
        await cell.stop_agent("silent")
    return data


async def silent_target(cell, spec=local):
    """The start fails there, and it never hears that the guest has gone back."""
    await cell.client.create_instances(spec())
    write(cell.machines["old"], "stale")
    data = await exported(cell)
    cell.machines["silent"].hypervisor.refuse_starts("no")
    with deaf_to(lambda claim: claim.ended and claim.epoch == 2):
        await cell.client.move_instance("web", to="silent", wait=False)
        await eventually(lambda: recorded(cell, events.MoveAbandoned))
        await runs_on(cell, "web", "old")
        await cell.stop_agent("silent")
    cell.machines["silent"].hypervisor.refuse_starts(None)
    return data


async def released(cell, home="old"):
    await cell.client.stop_instances("web", release=True, force=True, wait=False)
    await cell.host_reaches(home, lambda host: not host.instances)
    await has_heard(cell, cell.machines[home])
    return home


async def moved_and_released(cell):
    await cell.client.move_instance("web", to="new", wait=False)
    await runs_on(cell, "web", "new")
    return await released(cell, "new")


async def switched(cell):
    with deaf_to(is_switch):
        await switch(cell, cell.machines["old"])
        await cell.stop_agent("new")
    return "old"


@pytest.mark.parametrize(
    ("then", "fenced"),
    [(released, None), (moved_and_released, None), (switched, None), (switched, "new")],
)
@pytest.mark.parametrize("story", [silent_source, silent_target])
async def test_guest_keeps_its_newest_disks(cell, story, then, fenced):
    old, _, _ = await add_hosts(cell, "old", "new", "silent")
    data = await story(cell)
    await cell.host_reaches("silent", lambda host: host.state != "ready")
    write(old, "precious")
    home = await then(cell)

    await recover(cell, data)
    if fenced:
        await lose(cell, fenced)
    for name, agent in cell.agents.items():
        if agent.done() and name != fenced:
            await cell.start_agent(name, wait=False)
    await resume(cell)
    assert (await cell.client.instance("web")).host in (home, None)
    await cell.client.start_instances("web")

    await runs_on(cell, "web", home)
    assert {each.host for each in await cell.client.volumes()} == {home}
    assert contents(cell.machines[home]) == ["precious"] * 2


@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.parametrize("story", [silent_source, silent_target])
async def test_released_guest_does_not_start_from_its_shared_disk(cell, story, is_exported):
    _, silent = await add_hosts(cell, "old", "silent")
    earlier = await exported(cell)
    data = await story(cell, shared)
    await cell.host_reaches("silent", lambda host: host.state != "ready")
    await released(cell)

    await recover(cell, data if is_exported else earlier)
    await cell.start_agent("silent", wait=False)
    await resume(cell)

    await runs_on(cell, "web", None, "stopped")
    assert silent.hypervisor.inspect() == []
    await cell.client.start_instances("web")
    assert (await cell.client.instance("web")).state == "running"


@pytest.mark.parametrize("is_fenced", [False, True])
async def test_switch_that_the_ledger_has_stands_against_older_copies(cell, is_fenced):
    old, _, _ = await add_hosts(cell, "old", "new", "silent")
    await silent_source(cell)
    await cell.host_reaches("silent", lambda host: host.state != "ready")
    await switched(cell)
    stored = await cell.stored()
    await cell.client.create_instances(vm("other", host="old"))
    await has_heard(cell, old)

    await go_back(cell, stored)
    await plan_with(cell, obstacles=2)
    await (lose(cell, "new") if is_fenced else cell.start_agent("new", wait=False))
    await cell.start_agent("silent", wait=False)

    assert ("web", "missing") not in await resume(cell)
    assert {each.host for each in await cell.client.volumes()} == {"new"}


@pytest.mark.parametrize("story", [silent_source, silent_target])
async def test_disks_are_missing_though_a_silent_host_has_older_copies(cell, story):
    """Nobody knows whether the guest ran on `new`, so the copies on `middle` may be old too."""
    old, middle, _, _ = await add_hosts(cell, "old", "middle", "new", "silent")
    await story(cell)
    await cell.host_reaches("silent", lambda host: host.state != "ready")
    data = await exported(cell)
    await cell.client.move_instance("web", to="middle", wait=False)
    await runs_on(cell, "web", "middle")
    await cell.host_reaches("old", lambda host: not host.instances)
    await has_heard(cell, old)
    write(middle, "precious")
    with deaf_to(is_switch):
        await switch(cell, middle)
        await cell.stop_agent("new")

    await recover(cell, data)
    await lose(cell, "new")
    await cell.start_agent("silent", wait=False)

    assert await resume(cell) == {(name, "missing") for name in ("web", "web-boot", "web-disk1")}
    assert contents(middle) == ["precious"] * 2


@pytest.mark.parametrize("story", [silent_source, silent_target])
async def test_disks_are_missing_though_only_a_silent_host_has_copies(cell, story):
    old, _, silent = await add_hosts(cell, "old", "new", "silent")
    await story(cell)
    await cell.host_reaches("silent", lambda host: host.state != "ready")
    data = await exported(cell)
    await cell.client.move_instance("web", to="new", wait=False)
    await runs_on(cell, "web", "new")
    await cell.host_reaches("old", lambda host: not host.instances)
    await has_heard(cell, old)
    await cell.stop_agent("new")

    await recover(cell, data)
    await lose(cell, "new")
    await cell.start_agent("silent", wait=False)

    assert await resume(cell) == {(name, "missing") for name in ("web", "web-boot", "web-disk1")}
    assert ("web", "running") not in silent.hypervisor.inspect()


async def test_disks_are_missing_though_their_old_host_expects_them_back(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(local())
    data = await exported(cell)
    await cell.client.move_instance("web", to="new")
    await cell.host_reaches("old", lambda host: not host.instances)
    new.transfers.takes_s = FOREVER_S
    await cell.client.move_instance("web", to="old", wait=False)
    await says(cell, "web", "receiving")
    await has_heard(cell, old)

    await lose_streams(cell)
    await cell.stop_agent("new")
    await restore(cell.bus, export_of(data))
    await start_services(cell)
    await lose(cell, "new")

    assert await resume(cell) == {(name, "missing") for name in ("web", "web-boot", "web-disk1")}


async def test_disk_is_not_missing_beside_an_older_copy_from_an_earlier_ledger(cell):
    old, _ = await add_hosts(cell, "old", "silent")
    await cell.client.create_instances(replace(local(), host="silent"))
    first = await exported(cell)
    await pad(cell, 60)
    await cell.client.resize_volume("web-disk1", 4096)
    with deaf_to(lambda claim: claim.standby and claim.epoch == 1):
        await cell.client.move_instance("web", to="old", wait=False)
        await runs_on(cell, "web", "old")
        await cell.stop_agent("silent")
    await cell.host_reaches("silent", lambda host: host.state != "ready")
    await released(cell)
    await recover(cell, first)
    await cell.start_agent("silent", wait=False)
    await plan_with(cell)
    await cell.stop_agent("silent")
    await resume(cell)
    second = await exported(cell)
    await cell.client.create_volume(volume("later", storage="local", host="old"))
    await has_heard(cell, old)

    await recover(cell, second)
    await cell.start_agent("silent", wait=False)

    assert "missing" not in {outcome for _, outcome in await resume(cell)}
