"""A file deletes only what it made, and only when it is asked to."""

import pytest

from moorage.client import (
    Client,
    Conflict,
    CreateNetwork,
    CreateSnapshot,
    CreateVolume,
    RestoreSnapshot,
)
from tests.apply.examples import WHOLE, one
from tests.harness import PATIENCE, vm

NOTHING = "instances: []"


async def names(cell):
    return sorted(f"{e.project}/{e.name}" for e in await cell.client.instances(all_projects=True))


async def test_all_that_it_made_goes_and_nothing_else(cell, apply, plan):
    await apply(WHOLE)
    await cell.client.create_instances(vm("own"))
    await cell.client.create_volume(CreateVolume(name="data", size_mib=8))
    await cell.client.create_network(CreateNetwork(name="own", subnet="10.0.9.0/24"))
    await cell.add_image("own")

    assert await apply(NOTHING) == []
    erased = [name for each in (await plan(NOTHING)).unpruned for name in each.erases]
    assert sorted(erased) == ["data", "desk-1-boot", "desk-1-disk1", "desk-2-boot", "desk-2-disk1"]
    assert len(await apply(NOTHING, prune=True)) == 8

    client = cell.client
    left = (
        client.projects(),
        client.networks(),
        client.images(),
        client.volumes(all_projects=True),
    )
    assert [[each.name for each in await listing] for listing in left] == [
        ["default"],
        ["own"],
        ["own"],
        ["data"],
    ]
    assert await names(cell) == ["default/own"]


async def test_files_of_one_name_and_one_file_in_two_projects_keep_apart(cell, apply):
    await cell.client.create_project("lab")
    await apply(one(name="first"), file="a/cell.yaml")
    await apply(one(name="second"), file="b/cell.yaml")
    await apply(one(name="second"), file="b/cell.yaml", project="lab")

    await apply(NOTHING, file="b/cell.yaml", prune=True)

    assert await names(cell) == ["default/first", "lab/second"]


async def test_a_file_with_a_name_is_known_in_another_checkout(cell, apply):
    await apply(f"name: site\n{one()}", file="a/cell.yaml")

    assert await apply(f"name: site\n{NOTHING}", file="b/x.yaml", prune=True) == [
        "delete instance web"
    ]


async def test_a_namesake_that_someone_made_later_stays(cell, apply):
    await apply(one())
    await cell.client.delete_instances("web")
    await cell.client.create_instances(vm("web"))
    await apply(one())

    assert await apply(NOTHING, prune=True) == []


async def test_a_protected_instance_stops_it_before_anything_is_deleted(cell, apply, plan):
    await apply(one("protect: true"))

    with pytest.raises(Conflict, match="would delete web, which is protected"):
        await plan(NOTHING, prune=True)


async def test_a_volume_passes_to_the_instance_that_takes_anothers_place(cell, apply):
    volume = "volumes: [{name: data, size: 8MiB}]\n"
    await apply(volume + one("volumes: [data]", name="old"))

    await apply(volume + one("volumes: [data]", name="new"), prune=True)
    assert (await cell.client.volume("data")).instance == "new"

    assert await apply(one("volumes: [data]", name="new"), prune=True) == []
    assert await apply(volume + one(name="new")) == []
    await apply(volume + one(name="new"), prune=True)
    assert (await cell.client.volume("data")).instance is None


async def test_an_instances_own_disk_that_the_file_still_has_is_not_erased(apply, plan):
    await apply(one("disks: [8MiB]", name="old"))

    with pytest.raises(Conflict, match="deleting old would erase old-disk1"):
        await plan(one("volumes: [old-disk1]", name="new"), prune=True)


async def test_a_project_that_cannot_go_holds_up_nothing_else(cell, apply, plan):
    await apply("projects: [{name: old, share: {T4: 2}}]")
    await cell.client.create_instances(vm("own", project="old"))

    with pytest.raises(Conflict, match="project old still has 1 instance"):
        await (await plan("projects: [{name: new, share: {T4: 2}}]", prune=True)).carry_out()
    assert (await cell.client.project("new")).share == {"T4": 2}


async def test_a_volume_stays_the_files_through_a_restore(cell, apply):
    await apply("volumes: [{name: data, size: 8MiB}]\n" + one("volumes: [data]"))
    await cell.client.create_snapshot(CreateSnapshot(instance="web", name="then"))
    await cell.client.restore_snapshot(RestoreSnapshot(instance="web", name="then"))

    assert await apply(NOTHING, prune=True) == ["delete instance web", "delete volume data"]


async def test_a_member_cannot_pass_their_things_off_as_an_operator_s_file_s(cell, apply):
    await apply(one())
    file_id = (await cell.client.instance("web")).file_id
    await cell.client.add_member("default", "mallory")
    member = Client(cell.bus.acting_as("mallory", as_member=True), PATIENCE)
    await member.create_instances(vm("planted", protect=True, file_id=file_id))
    await member.create_volume(CreateVolume(name="planted", size_mib=8, file_id=file_id))

    assert await apply(NOTHING, prune=True) == ["delete instance web"]


async def test_a_member_s_file_prunes_what_members_made_with_it(cell, apply):
    await cell.client.add_member("default", "ada")
    cell.client = Client(cell.bus.acting_as("ada", as_member=True), PATIENCE)
    await apply(one() + "volumes: [{name: data, size: 1GiB}]")

    assert await apply(NOTHING, prune=True) == ["delete instance web", "delete volume data"]
