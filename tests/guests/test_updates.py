"""Changing an instance where it is."""

import pytest

from moorage.client import Conflict, Constraint, Invalid, OverQuota, UpdateInstances
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from tests.harness import GIB, eventually, vm
from tests.keys import ED25519 as KEY
from tests.sharing.fleet import Fleet


def test_labels_constraints_and_switches_change_and_the_guest_runs_on():
    fleet = Fleet(1, 1)
    fleet.run("desk", labels={"term": "spring", "room": "a"}, host="gpu-1")
    order = fleet.cell.instance("desk").order
    there = (Constraint("node.unique.name", "=", "gpu-2"),)

    changes = {"set_labels": {"term": "fall"}, "unset_labels": ("room",), "constraints": there}
    fleet.do("update", "desk", **changes, priority=3, queue=True)

    view = fleet["desk"]
    assert (view.labels, view.priority, view.queue) == ({"term": "fall"}, 3, True)
    assert (view.host, fleet.cell.instance("desk").order) == ("gpu-1", order)
    fleet.do("stop", "desk", release=True)
    fleet.do("start", "desk")
    assert fleet["desk"].host == "gpu-2"


def test_a_borrower_cannot_keep_its_card_by_ceasing_to_be_preemptible():
    fleet = Fleet(1, lab=0)
    fleet.borrow("lab/job")

    with pytest.raises(OverQuota):
        fleet.do("update", "lab/job", preemptible=False)


def test_a_new_priority_changes_whose_turn_it_is():
    fleet = Fleet(1)
    fleet.run("full")
    for name in ("first", "second"):
        fleet.borrow(name)

    fleet.do("update", "second", priority=1)
    fleet.do("delete", "full")

    assert fleet.those("running") == {"second"}


def test_what_is_protected_is_not_deleted_until_that_is_lifted():
    fleet = Fleet(1)
    fleet.run("licences", protect=True)

    with pytest.raises(Conflict, match="update licences --no-protect"):
        fleet.do("delete", "licences")
    fleet.do("update", "licences", protect=False)
    fleet.do("delete", "licences")

    assert len(fleet.cell.instances) == 0


async def test_new_keys_reach_the_seed_at_the_next_start_and_the_old_are_dropped(cell):
    machine = await cell.add_host("gpu-1")
    script = "#!/bin/sh\necho secret\n"
    (desk,) = (await cell.client.create_instances(vm("desk", user_data=script))).instances

    await cell.client.update_instances(UpdateInstances(names=("desk",), ssh_keys=(KEY,)))

    assert machine.storage.seed(desk.id).user_data == script
    await cell.client.reboot_instances("desk")
    seed = machine.storage.seed(desk.id)
    assert (seed.user_data, seed.ssh_keys) == (None, (KEY,))
    assert machine.storage.facts_in_seed(desk.id).id == (await cell.client.instance("desk")).seed_id
    await eventually(CloudInitStore(cell.bus).names, holds=lambda names: len(names) == 1)
    assert not any(KEY.encode() in record for record in await cell.stored())


async def test_a_guest_installs_from_a_cd_whose_medium_can_be_changed(cell):
    machine = await cell.add_host("gpu-1", storage=[{}])
    for number, name in enumerate(("windows", "drivers", "office")):
        await cell.add_image(name, sha256=str(number) * 64, iso=True, os="windows", tpm=True)
    with pytest.raises(Invalid, match="--cdrom windows"):
        await cell.client.create_instances(vm("desk", image="windows"))

    def media():
        return [path and path[-1] for path in machine.hypervisor.spec("desk").media]

    async def insert(*names):
        await cell.client.update_instances(UpdateInstances(names=("desk",), cdroms=names))

    await cell.client.create_instances(vm("desk", cdroms=("windows", "drivers"), disks_mib=(GIB,)))

    view = await cell.client.instance("desk")
    assert (view.os, view.tpm, view.disks[0].boot, media()) == ("windows", True, True, ["0", "1"])
    with pytest.raises(Conflict, match="is in a CD-ROM drive of desk"):
        await cell.client.delete_image("drivers")
    machine.storage.refuse("create", "the disk is full")
    await insert("office")
    assert "not changed yet: the disk is full" in (await cell.client.instance("desk")).detail
    await insert()
    await cell.instance_reaches("desk", lambda view: not view.detail)
    machine.storage.refuse("create", None)
    await insert("office")
    assert (media(), machine.hypervisor.starts("desk")) == (["2", None], 1)
