"""A default export holds no user data. The hosts do, and hand it back."""

import dataclasses
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.storage.pools import HostStorage
from moorage.agent.storage.seeds import build_seed, read_seed
from moorage.agent.storage.settings import PoolSettings
from moorage.client import Failed
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages.reports import CloudInit
from tests.harness import GIB, eventually, vm
from tests.keys import ED25519
from tests.replay.stories import (
    QUICK,
    add_hosts,
    exported,
    go_back,
    lose,
    recover,
    resume,
    runs_off,
)

SECRET = "#cloud-config\npassword: hunter2\n"
KEY = f"{ED25519} someone@laptop"
GIVEN = (SECRET, (KEY,))


def web(**fields):
    defaults = {"user_data": SECRET, "ssh_keys": (KEY,), "disks_mib": (GIB,), "storage": "nfs"}
    return vm("web", **defaults | fields)


async def seed_of(cell, name):
    instance = await cell.client.instance(name)
    seed = cell.machines[instance.host].storage.seed(instance.id)
    return seed.user_data, seed.ssh_keys


async def handed_back(cell, count=1):
    await eventually(CloudInitStore(cell.bus).names, holds=lambda names: len(names) == count)


async def release_and_start(cell, *names):
    await cell.client.stop_instances(*names, release=True)
    await cell.client.start_instances(*names)


async def rewrite_seed(cell, name, **fields):
    instance = await cell.client.instance(name)
    seeds = cell.machines[instance.host].storage.local.seeds
    (path,) = (path for path in seeds if instance.id in path)
    seeds[path] = replace(seeds[path], **fields)


async def exported_before_its_first_boot(cell):
    for name in cell.machines:
        await cell.stop_agent(name)
    await cell.client.create_instances(web(), wait=False)
    return await exported(cell)


@pytest.fixture
async def cell(cell):
    await add_hosts(cell, 2, fleet=QUICK)
    return cell


async def test_guest_is_released_and_started_after_a_restore_from_a_default_export(cell):
    await cell.client.create_instances(web())
    data = await exported(cell)
    await recover(cell, data)
    await resume(cell)

    await release_and_start(cell, "web")

    assert await seed_of(cell, "web") == GIVEN
    assert (await cell.client.instance("web")).detail == ""
    assert b"hunter2" not in data + await exported(cell)


async def test_user_data_is_back_before_its_host_dies(cell):
    (created,) = (await cell.client.create_instances(web())).instances
    await recover(cell, await exported(cell))
    await resume(cell)
    await handed_back(cell)

    await lose(cell, created.host)

    await runs_off(cell, "web", created.host)
    assert await seed_of(cell, "web") == GIVEN


async def test_host_that_was_away_during_the_restore_hands_back_when_it_returns(cell):
    (created,) = (await cell.client.create_instances(web())).instances
    data = await exported(cell)
    await cell.stop_agent(created.host)
    await recover(cell, data)

    await cell.start_agent(created.host)

    await handed_back(cell)


async def test_instance_that_resuming_adopts_keeps_its_user_data(cell):
    data = await exported(cell)
    await cell.client.create_instances(web())
    await recover(cell, data)
    await resume(cell)
    await handed_back(cell)

    await release_and_start(cell, "web")

    assert await seed_of(cell, "web") == GIVEN


@pytest.mark.parametrize("way", ["release", "live move", "cold move"])
async def test_last_copy_is_taken_back_as_its_guest_leaves_the_host(cell, way):
    await cell.client.create_instances(web())
    store = CloudInitStore(cell.bus)
    await store.delete(*await store.names())

    if way == "release":
        await release_and_start(cell, "web")
    else:
        await cell.client.move_instance("web", live=way == "live move")

    assert await seed_of(cell, "web") == GIVEN


async def test_released_member_of_a_batch_gets_what_another_member_held(cell):
    await cell.client.create_instances(web(count=2))
    await cell.client.stop_instances("web-1", release=True)
    await recover(cell, await exported(cell))
    await resume(cell)
    await handed_back(cell)

    await cell.client.start_instances("web-1")

    assert await seed_of(cell, "web-1") == GIVEN


async def test_guest_that_has_run_starts_though_no_host_holds_its_user_data(cell):
    await cell.client.create_instances(web())
    await cell.client.stop_instances("web", release=True)
    await recover(cell, await exported(cell))
    await resume(cell)

    await cell.client.start_instances("web")
    await release_and_start(cell, "web")

    assert await seed_of(cell, "web") == (None, ())
    assert await CloudInitStore(cell.bus).names() == set()


async def test_instance_says_that_it_was_given_an_empty_seed(cell):
    await cell.client.create_instances(web())
    await cell.client.stop_instances("web", release=True)
    await recover(cell, await exported(cell))
    await resume(cell)

    for order in (
        cell.client.start_instances,
        cell.client.start_instances,
        partial(cell.client.move_instance, live=True),
        cell.client.stop_instances,
    ):
        await order("web")
        assert "user data and SSH keys were lost" in (await cell.client.instance("web")).detail


async def test_guest_that_first_ran_after_the_export_starts_without_its_user_data(cell):
    data = await exported_before_its_first_boot(cell)
    for name in cell.machines:
        await cell.start_agent(name)
    await cell.reaches("web", "running")
    await cell.client.stop_instances("web", release=True)
    await recover(cell, data)
    await resume(cell)

    await cell.client.start_instances("web")

    assert "user data and SSH keys were lost" in (await cell.client.instance("web")).detail


async def test_restore_does_not_let_a_guest_boot_for_the_first_time_without_its_keys(cell):
    await recover(cell, await exported_before_its_first_boot(cell))
    for name in cell.machines:
        await cell.start_agent(name)

    await resume(cell)

    await cell.reaches("web", "failed")
    assert "lost before it first ran" in (await cell.client.instance("web")).detail


async def test_guest_that_never_ran_is_not_started_without_its_keys(cell):
    for name in cell.machines:
        await cell.stop_agent(name)
    await cell.client.create_instances(web(), wait=False)
    store = CloudInitStore(cell.bus)
    await store.delete(*await store.names())

    for name in cell.machines:
        await cell.start_agent(name)

    await cell.reaches("web", "failed")
    with pytest.raises(Failed, match="lost before it first ran; delete it, and create it again"):
        await cell.client.start_instances("web")


async def test_altered_seed_reaches_no_other_member_of_its_batch(cell):
    await cell.client.create_instances(web(count=2))
    await rewrite_seed(cell, "web-1", user_data="#!/bin/sh\n")
    await recover(cell, await exported(cell))
    await resume(cell)

    await release_and_start(cell, "web-2")

    assert await seed_of(cell, "web-2") == GIVEN


async def test_what_a_seed_of_release_1_gave_back_is_in_the_next_whole_export(cell):
    await cell.client.create_instances(web())
    await rewrite_seed(cell, "web", salt="")
    await recover(cell, await exported(cell))
    await resume(cell)
    await cell.client.stop_instances("web", release=True)

    await recover(cell, await exported(cell, with_user_data=True))
    await resume(cell)

    await cell.client.start_instances("web")
    assert await seed_of(cell, "web") == GIVEN


@pytest.mark.parametrize("salted", [True, False], ids=["this release", "release 1"])
async def test_real_seed_is_handed_back(cell, tmp_path, salted):
    machine = await cell.add_host("node", fleet=QUICK)
    await cell.stop_agent("node")
    pools = [PoolSettings(name="local", path=str(tmp_path), format="raw", size="8GiB")]
    storage = HostStorage("node", "default", pools, tmp_path / "state", None)
    machine.machine = dataclasses.replace(machine.machine, storage=storage)
    machine.hypervisor._has_file = lambda path: Path(path).exists()
    await cell.start_agent("node")
    (created,) = (await cell.client.create_instances(web(host="node", storage="local"))).instances
    seed = tmp_path / "state" / "seeds" / f"{created.id}.iso"
    names = await CloudInitStore(cell.bus).names()
    if not salted:
        seed.write_bytes(build_seed(created.id, "web", CloudInit(*GIVEN)))
    await recover(cell, await exported(cell))
    await resume(cell)

    await release_and_start(cell, "web")

    assert replace(read_seed(seed), salt="") == CloudInit(*GIVEN)
    assert (await CloudInitStore(cell.bus).names() == names) == salted


async def test_user_data_that_a_store_put_back_lacks_is_handed_back(cell):
    copy = await cell.stored()
    await cell.client.create_instances(web())
    await go_back(cell, copy)
    await resume(cell)
    await handed_back(cell)

    await release_and_start(cell, "web")

    assert await seed_of(cell, "web") == GIVEN
