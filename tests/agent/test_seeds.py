"""Which guests get a cloud-init seed, and which NICs it lists."""

import pytest

from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages.reports import CloudInit
from tests.harness import GIB, eventually, vm
from tests.replay.stories import exported, recover, resume
from tests.scheduler.moving import add_hosts, lose, runs_on

NETWORKS = ("lan", "san")


def web(name="web", **fields):
    return vm(name, **{"image": "tiny", "networks": NETWORKS, "storage": "nfs"} | fields)


async def seed_of(cell, name):
    """What it holds, and the networks of the NICs that it lists."""
    instance = await cell.client.instance(name)
    machine = cell.machines[instance.host]
    if machine.hypervisor.spec(name).files.seed is None:
        return None
    networks = {nic.mac: nic.network for nic in instance.nics}
    listed = tuple(networks[nic.mac] for nic in machine.storage.facts_in_seed(instance.id).nics)
    return machine.storage.seed(instance.id), listed


@pytest.fixture
async def cell(cell):
    await add_hosts(cell, "a", "b", networks=list(NETWORKS))
    return cell


async def test_every_instance_of_an_image_has_a_seed_that_covers_each_nic(cell):
    await cell.client.create_instances(web("bare"))
    assert await CloudInitStore(cell.bus).names() == set()
    await cell.client.create_instances(web("scripted", user_data="#!x"))
    await cell.client.create_instances(web("windows", os="windows"))
    await cell.client.create_instances(web("blank", image=None, disks_mib=(GIB,)))

    assert await seed_of(cell, "bare") == (CloudInit(), NETWORKS)
    assert (await cell.client.instance("bare")).detail == ""
    held, listed = await seed_of(cell, "scripted")
    assert (held.user_data, listed) == ("#!x", NETWORKS)
    assert await seed_of(cell, "windows") == (CloudInit(), ())
    assert await seed_of(cell, "blank") is None


async def test_a_reused_boot_disk_is_told_of_its_new_nics(cell):
    await cell.client.create_instances(web("old"))
    await cell.client.stop_instances("old")
    await cell.client.detach_volume("old-boot")

    await cell.client.create_instances(vm("new", volumes=("old-boot",), networks=("san",)))

    assert await seed_of(cell, "new") == (CloudInit(), ("san",))


async def test_a_seed_follows_its_guest_through_moves_and_an_evacuation(cell):
    await cell.client.create_instances(web(host="a"))

    for live, left in ((True, "a"), (False, "b")):
        await cell.client.move_instance("web", live=live)
        assert await seed_of(cell, "web") == (CloudInit(), NETWORKS)
        # The source tidies up after the move has finished.
        await eventually(cell.machines[left].storage.local.seeds.copy, holds=lambda seen: not seen)

    await lose(cell, "a")
    await runs_on(cell, "web", "b")
    assert await seed_of(cell, "web") == (CloudInit(), NETWORKS)


async def test_an_instance_that_resuming_adopts_keeps_its_seed(cell):
    data = await exported(cell)
    await cell.client.create_instances(web())
    await recover(cell, data)
    await resume(cell)

    await cell.client.stop_instances("web", release=True)
    await cell.client.start_instances("web")

    assert await seed_of(cell, "web") == (CloudInit(), NETWORKS)


async def test_a_guest_whose_user_data_is_lost_keeps_its_nics(cell):
    await cell.client.create_instances(web(user_data="#!x"))
    await cell.client.stop_instances("web", release=True)
    store = CloudInitStore(cell.bus)
    await store.delete(*await store.names())

    await cell.client.start_instances("web")

    assert await seed_of(cell, "web") == (CloudInit(), NETWORKS)
