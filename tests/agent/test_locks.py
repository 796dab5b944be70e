"""Disks that are still locked by a host that has died."""

import pytest

from moorage.agent.guests import start_waits
from moorage.agent.guests import steps as guests
from moorage.client import Busy, Invalid
from moorage.messages import events
from tests.harness import host, offline, pool, vm
from tests.scheduler.moving import FOREVER_S, QUICK, add_hosts, lose, recorded, runs_on, says

NFS = [pool("nfs", shared=True, lock_lease_s=FOREVER_S)]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(guests, "_RETRY_S", 0.02)


async def test_a_lock_that_never_ends_is_a_holdup_until_the_dead_host_boots(cell):
    await add_hosts(cell, "old", "new", storage=NFS, fleet=QUICK | {"busy_timeout_s": 0.1})
    await cell.client.create_instances(vm("web", image="tiny", host="old"))

    await lose(cell, "old")

    web = await cell.instance_reaches("web", lambda now: now.holdup == "busy")
    assert (web.state, web.host, web.failures) == ("pending", "new", ())
    assert "another process holds the lock on" in web.detail
    assert "on NFSv3 boot the dead host" in (await cell.doctor())["operations"].message
    await cell.client.stop_instances("web", wait=False)
    await cell.reaches("web", "stopped")
    with pytest.raises(Busy, match="holds the lock"):
        await cell.client.start_instances("web")
    await cell.start_agent("old")
    assert (await runs_on(cell, "web", "new")).detail == ""
    assert not await recorded(cell, events.StartFailed)


async def test_a_host_that_is_wrongly_called_off_keeps_its_guest_from_running_twice(cell):
    _, new = await add_hosts(cell, "old", "new", storage=NFS)
    await cell.client.create_instances(vm("web", image="tiny", host="new"))
    await cell.client.move_instance("web", live=True)
    await cell.stop_agent("old")
    await cell.host_reaches("old", lambda old: old.state == "suspect")

    await cell.client.fence_host("old", already_off=True)

    await says(cell, "web", "holds the lock")
    assert new.hypervisor.inspect() == [("web", "stopped")]


async def test_a_move_whose_target_meets_a_lock_goes_back_in_the_end(cell, monkeypatch):
    monkeypatch.setattr(start_waits, "PATIENCE_S", 0.05)
    _, new = await add_hosts(cell, "old", "new", storage=NFS)
    await cell.client.create_instances(vm("web", image="tiny", host="old"))
    monkeypatch.setattr(new.hypervisor.locks, "is_held_elsewhere", lambda path: True)

    await cell.client.move_instance("web", wait=False)

    await says(cell, "web", "was given up")
    assert "holds the lock" in (await runs_on(cell, "web", "old")).detail


@pytest.mark.parametrize(
    ("entry", "words"),
    [(pool(lock_lease_s=90), "only for a shared"), (pool(shared=True, lock_lease_s=-1), "from 0")],
)
def test_a_lease_that_cannot_be_is_refused(entry, words):
    with pytest.raises(Invalid, match=words):
        offline(host("gpu", storage=[entry]))
