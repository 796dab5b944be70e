"""Images that are made from instances, and instances that are rebuilt from images."""

import time
from functools import partial

import pytest

from moorage.agent.storage.images.copies import prune
from moorage.client import (
    CaptureImage,
    Conflict,
    Failed,
    NotFound,
    RebuildInstances,
    UpdateInstances,
)
from tests.guests.copies import desk, held_up, nothing_leaks, read, write
from tests.harness import eventually, pool
from tests.scheduler.moving import add_hosts, lose


async def capture(cell, *, wait=True):
    return await cell.client.capture_image(CaptureImage(name="golden", instance="desk"), wait=wait)


async def rebuild(cell, **fields):
    return await cell.client.rebuild_instances(RebuildInstances(names=("desk",), **fields))


@pytest.fixture
async def old(cell):
    machine, _ = await add_hosts(cell, "old", "new", storage=[pool()])
    await cell.client.create_instances(desk(gpu="T4-8Q", networks=("default",)))
    await write(cell, "desk", "set up")
    return machine


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_a_host_that_shares_no_storage_makes_guests_of_it(cell, old, is_stopped):
    if is_stopped:
        await cell.client.stop_instances("desk")
    await capture(cell)
    await cell.client.delete_instances("desk")

    made = await cell.client.create_instances(desk("clone", image="golden", host="new", count=2))

    assert [await read(cell, f"clone-{n}") for n in (1, 2)] == [["set up", ""]] * 2
    seeds = [cell.machines["new"].storage.facts_in_seed(each.id) for each in made.instances]
    assert seeds[0].id != seeds[1].id
    await nothing_leaks(cell)


async def test_it_is_its_projects_own_and_goes_with_its_bytes(cell, old):
    await capture(cell)
    await cell.client.create_project("lab")

    with pytest.raises(NotFound):
        await cell.client.create_instances(desk("clone", image="golden", project="lab"))
    await cell.client.delete_image("golden")
    await nothing_leaks(cell)


async def test_half_an_image_is_not_on_offer(cell, old):
    await held_up(cell, capture)
    assert [each.name for each in await cell.client.images()] == ["tiny"]

    await cell.client.delete_instances("desk")

    await eventually(old.storage.inspect, holds=lambda ids: not ids)
    assert [each.name for each in await cell.client.images()] == ["tiny"]


async def test_a_rebuild_erases_what_it_says_and_keeps_the_rest(cell, old):
    before = await cell.client.instance("desk")
    seed = old.storage.facts_in_seed(before.id)

    planned = await rebuild(cell, dry_run=True)
    assert [each.volume for each in planned.erases] == ["desk-boot"]
    assert await read(cell, "desk") == ["set up"] * 2
    await rebuild(cell)

    after = await cell.client.instance("desk")
    assert await read(cell, "desk") == ["", "set up"]
    assert (after.state, after.nics, after.gpus) == ("running", before.nics, before.gpus)
    assert old.storage.facts_in_seed(before.id).id != seed.id
    await nothing_leaks(cell)


async def test_a_rebuild_that_fails_or_is_refused_erases_nothing(cell, old):
    await cell.add_image("windows", os="windows", firmware="bios")
    old.storage.refuse("create", "No space left on device")

    with pytest.raises(Failed, match="No space left"):
        await rebuild(cell)
    with pytest.raises(Conflict, match="for life"):
        await rebuild(cell, image="windows")
    await cell.client.update_instances(UpdateInstances(names=("desk",), protect=True))
    with pytest.raises(Conflict, match="protected"):
        await rebuild(cell)

    assert (await read(cell, "desk"), old.hypervisor.starts("desk")) == (["set up"] * 2, 1)
    await nothing_leaks(cell)


async def test_a_dead_hosts_disks_are_not_dropped_by_a_rebuild_and_its_images_are_refused(
    cell, old
):
    await capture(cell)
    await lose(cell, "old")

    with pytest.raises(Conflict, match="disk desk-disk1 of desk lies on old"):
        await rebuild(cell)
    with pytest.raises(Conflict, match="golden lies on old"):
        await cell.client.create_instances(desk("clone", image="golden", host="new"))


def test_a_pool_soon_forgets_its_copy_of_a_captured_image(tmp_path, monkeypatch):
    published, captured = tmp_path / ("a" * 64), tmp_path / ("b" * 64)
    for path in (published, captured, captured.with_suffix(".captured")):
        path.touch()
    monkeypatch.setattr(time, "time", partial(float, time.time() + 3600))

    prune(tmp_path, unused_s=86_400)

    assert list(tmp_path.iterdir()) == [published]
