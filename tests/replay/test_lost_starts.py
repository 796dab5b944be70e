"""A start is lost with the store, and the ledger goes on before that start's host is heard."""

import pytest
from msgspec.structs import replace

from moorage.client import Conflict
from moorage.supervisor.decisions import resuming
from tests.harness import eventually, volume
from tests.replay.stories import go_back, lose, pad, plan_with, resume
from tests.replay.test_resume import has_heard
from tests.replay.test_stale_disks import released
from tests.scheduler.moving import add_hosts, runs_on
from tests.scheduler.test_moves import contents, local, shared


async def lost_start(cell, padding=20):
    """On `new`, with the volume `data`. That host has since rebooted, and is silent."""
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared())
    await cell.client.create_volume(volume("data", storage="nfs"))
    await released(cell)
    stored = await cell.stored()
    await cell.stop_agent("old")
    await cell.host_reaches("old", lambda host: host.state != "ready")
    await pad(cell, padding)
    await cell.client.start_instances("web")
    await cell.client.attach_volume("data", "web")
    await has_heard(cell, new)
    await cell.stop_agent("new")
    new.reboot()

    await go_back(cell, stored)
    await cell.start_agent("old")
    await cell.host_reaches("new", lambda host: host.state != "ready")
    return new


async def start_and_stop(cell, *, release):
    await cell.client.start_instances("web")
    await cell.client.stop_instances("web", release=release, force=True)
    await cell.start_agent("new", wait=False)


async def test_it_stands_though_its_disk_has_changed_since(cell):
    await lost_start(cell, padding=0)
    for gib in range(50, 62):
        await cell.client.resize_volume("web-boot", gib * 1024)
    await cell.start_agent("new", wait=False)
    await resume(cell)

    await runs_on(cell, "web", "new")


async def test_it_stands_against_a_later_start_that_failed(cell):
    await lost_start(cell)
    cell.machines["old"].hypervisor.refuse_starts("no")
    await cell.client.start_instances("web", wait=False)
    await cell.instance_reaches("web", lambda now: now.state == "failed")
    await cell.host_reaches("old", lambda host: not host.instances)
    cell.machines["old"].hypervisor.refuse_starts(None)
    await cell.start_agent("new", wait=False)
    await resume(cell)

    await runs_on(cell, "web", "new")


async def test_later_stop_stands_against_it(cell):
    new = await lost_start(cell)
    await start_and_stop(cell, release=False)
    await resume(cell)

    await runs_on(cell, "web", "old", "stopped")
    assert ("web", "running") not in new.hypervisor.inspect()


@pytest.mark.parametrize("is_cut_short", [False, True])
async def test_later_release_stands_against_it(cell, monkeypatch, is_cut_short):
    def cut_short(state):
        raise Conflict("cut short")

    new = await lost_start(cell)
    await start_and_stop(cell, release=True)
    if is_cut_short:
        await plan_with(cell)
        with monkeypatch.context() as patch:
            patch.setattr(resuming, "_end_copies", cut_short)
            with pytest.raises(Conflict, match="cut short"):
                await cell.client.resume()
    await resume(cell)

    await runs_on(cell, "web", None, "stopped")
    assert new.hypervisor.inspect() == []
    assert "data" in [disk.name for disk in (await cell.client.instance("web")).disks]


async def test_disk_of_a_guest_that_was_deleted_on_a_fenced_host_since_is_deleted(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(replace(local(), host="new"))
    await cell.client.stop_instances("web")
    stored = await cell.stored()
    await cell.client.start_instances("web")
    await has_heard(cell, new)
    await cell.stop_agent("new")
    await go_back(cell, stored)
    await cell.client.delete_instances("web", wait=False)
    await lose(cell, "new")
    await eventually(cell.client.instances, holds=lambda instances: not instances)

    await cell.start_agent("new", wait=False)
    await resume(cell)

    await eventually(cell.client.volumes, holds=lambda volumes: not volumes)
    assert contents(new) == []
