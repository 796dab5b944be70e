"""Lending and taking back in a live cell."""

import pytest

from moorage.client import Failed, OverQuota, UpdateInstances
from moorage.messages.codec import encode
from moorage.messages.replies import Eviction
from moorage.replay.explain import explain
from moorage.replay.members import ProjectPast
from moorage.replay.redecide import redecide
from tests.harness import GIB, eventually, vm
from tests.projects.test_stories import member, told
from tests.replay import stories


async def reaches(client, name, state):
    return await eventually(lambda: client.instance(name), holds=lambda view: view.state == state)


async def test_a_lent_card_comes_back_and_neither_team_learns_of_the_other(cell):
    await cell.add_host("gpu-1", gpus=["T4"], storage=[{}])
    await cell.add_image()
    for project, share, user in (("zebras", 0, "zoe"), ("class", 1, "bob")):
        await cell.client.create_project(project, share={"T4": share}, min_run_s=0)
        await cell.client.add_member(project, user)
    zoe, bob = member(cell, "zoe"), member(cell, "bob")
    job = {"gpu": "T4-16Q", "image": "tiny"}
    with pytest.raises(OverQuota):
        await zoe.create_instances(vm("zebra", **job))
    await zoe.create_instances(vm("zebra", **job, preemptible=True))
    before = await zoe.instance("zebra")

    batch = await bob.create_instances(vm("desk", gpu="T4-4Q", image="tiny"))

    assert (batch.instances[0].state, len(batch.evicts), before.borrowing) == ("running", 1, True)
    assert "evicted" in (await reaches(zoe, "zebra", "queued")).detail
    assert b"zebra" not in encode([batch, await bob.queue(), await told(bob)])
    why = encode(
        [await (await ProjectPast.open(zoe.history, None)).explain("zebra"), await zoe.queue()]
    )
    assert b"past its share" in why
    assert not any(word in why for word in (b"desk", b"class", b"bob"))
    placements = (await explain(cell.client.history, "zebras/zebra")).placements
    assert "taken back for class/desk" in placements[-1].because

    await bob.update_instances(UpdateInstances(names=("desk",), lease_s=0.05))

    assert (await reaches(zoe, "zebra", "running")).disks == before.disks
    assert (await bob.instance("desk")).state == "stopped"
    assert (await redecide(cell.client.history)).differences == ()


async def test_a_start_shows_beforehand_whom_it_would_evict(cell):
    await cell.add_host("gpu-1", gpus=["T4"])
    await cell.client.update_project("default", min_run_s=0)
    await cell.client.create_project("class", share={"T4": 1})
    await cell.client.add_member("class", "bob")
    bob, operator = member(cell, "bob"), cell.client.in_project("class")
    await bob.create_instances(vm("desk", gpu="T4-4Q"))
    await bob.stop_instances("desk", release=True)
    await cell.client.create_instances(vm("job", gpu="T4-16Q", preemptible=True))
    head = await cell.head()

    plans = [await each.start_instances("desk", dry_run=True) for each in (operator, bob)]

    assert [plan.evicts for plan in plans] == [(Eviction(x, "gpu-1"),) for x in ("job", None)]
    assert [each.name for each in (await bob.delete_instances("desk", dry_run=True)).instances] == [
        "desk"
    ]
    assert await cell.head() == head
    assert (await bob.start_instances("desk")).evicts == plans[1].evicts


async def test_a_hosts_error_names_no_other_projects_guest(cell):
    machine = await cell.add_host("gpu-1")
    await cell.client.create_project("class")
    await cell.client.add_member("class", "bob")
    bob = member(cell, "bob")
    machine.hypervisor.refuse_starts("0000:3b:00.4 is in use by domain moorage-zebra-7-0a1b2c3d")

    with pytest.raises(Failed, match=r"in use by domain moorage-\*-0a1b2c3d"):
        await bob.create_instances(vm("desk"))

    assert b"zebra" not in encode([await bob.instance("desk"), await told(bob)])


async def test_an_instance_that_left_the_queue_in_lost_records_keeps_its_guest_and_disk(cell):
    await stories.add_hosts(cell, 1)
    await cell.client.cordon_host("gpu-1")
    await cell.client.create_instances(vm("job", queue=True, disks_mib=(GIB,), lease_s=3600))
    stored = await cell.stored()
    await cell.client.uncordon_host("gpu-1")
    before = await cell.reaches("job", "running")

    await stories.go_back(cell, stored)
    await stories.plan_with(cell)  # Until the pause, the queue could start it a second time.
    await cell.client.uncordon_host("gpu-1")
    await stories.resume(cell)

    after = await cell.reaches("job", "running")
    assert (after.machine, after.disks) == (before.machine, before.disks)
    assert (after.lease_ends is not None, await cell.client.queue()) == (True, [])
