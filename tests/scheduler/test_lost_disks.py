"""A host returns without a pool, or with wiped disks."""

from functools import partial

import pytest

from moorage.client import Conflict, Failed, ResizeInstance
from tests.harness import GIB, eventually, vm, volume
from tests.scheduler.changing import (
    contents,
    hardware_finding,
    returns,
    running,
    volume_reaches,
    write_on_disks,
)
from tests.scheduler.moving import STORAGE, add_hosts, runs_on, says

LOCAL, NFS = STORAGE
LOSSES = pytest.mark.parametrize(
    "loss", [{"storage": [NFS]}, {"wiped": ["volumes"]}], ids=["no-pool", "empty-pool"]
)


async def host_with_a_database(cell):
    (machine,) = await add_hosts(cell, "gpu-1")
    await cell.client.create_volume(volume("data", storage="local"))
    await cell.client.create_volume(volume("spare", storage="local"))
    await cell.client.create_instances(vm("db", image="tiny", storage="local", volumes=("data",)))
    write_on_disks(machine, "accounts")
    return machine


async def test_without_its_pool_a_guest_waits_and_loses_nothing_once_it_is_back(cell):
    machine = await host_with_a_database(cell)
    pools = machine.host.inventory.pools

    await returns(cell, "gpu-1", storage=[NFS])

    spare = await volume_reaches(cell, "spare", "missing")
    assert spare.detail.startswith("gpu-1 no longer has its pool local; bring that back")
    await cell.reaches("db", "pending")
    await says(cell, "db", "disk db-boot is missing")
    assert "it has no pool local for data and 2 more" in (await hardware_finding(cell)).message

    machine.storage.refit(pools)

    await runs_on(cell, "db", "gpu-1")
    await volume_reaches(cell, "spare", "ready")
    assert contents(machine) == ["accounts"] * 3
    assert (await hardware_finding(cell)).level == "ok"


@LOSSES
async def test_missing_volumes_and_their_instance_can_be_deleted(cell, loss):
    machine = await host_with_a_database(cell)
    await returns(cell, "gpu-1", **loss)
    await volume_reaches(cell, "spare", "missing")
    await cell.reaches("db", "pending")

    await cell.client.delete_volume("spare")
    await cell.client.detach_volume("data")
    await cell.client.delete_instances("db")

    assert [(v.name, v.state) for v in await cell.client.volumes()] == [("data", "missing")]
    await cell.client.delete_volume("data")
    assert (await hardware_finding(cell)).level == "ok"
    await returns(cell, "gpu-1")
    await eventually(lambda: contents(machine), holds=lambda left: left == [])


async def test_pool_that_comes_back_loses_only_what_was_deleted_meanwhile(cell):
    machine = await host_with_a_database(cell)
    await returns(cell, "gpu-1", storage=[NFS])
    await cell.client.delete_volume("spare")
    await cell.client.stop_instances("db", release=True)

    await returns(cell, "gpu-1")

    await eventually(lambda: contents(machine), holds=lambda left: left == ["accounts"] * 2)
    await cell.client.start_instances("db")


@LOSSES
async def test_missing_disk_is_made_again_only_when_an_operator_accepts_the_loss(cell, loss):
    machine = await host_with_a_database(cell)
    await add_hosts(cell, "gpu-2")
    before = {each.id for each in await cell.client.volumes()}
    await returns(cell, "gpu-1", **loss)
    for name in ("db-boot", "data", "spare"):
        await volume_reaches(cell, name, "missing")
    await cell.client.stop_instances("db")

    for order in (cell.client.start_instances, cell.client.move_instance):
        with pytest.raises(Conflict, match=r"db-boot is missing.*--accept-data-loss"):
            await order("db")
    with pytest.raises(Conflict, match="spare is missing"):
        await cell.client.attach_volume("spare", "db")
    with pytest.raises(Conflict, match="spare is missing"):
        await cell.client.resize_volume("spare", 20 * GIB)
    with pytest.raises(Failed, match="db-boot is missing"):
        await cell.client.drain_host("gpu-1")
    await cell.client.uncordon_host("gpu-1")
    assert {each.id for each in await cell.client.volumes()} == before
    assert "" not in contents(machine)

    await cell.client.stop_instances("db", release=True)
    await cell.client.evacuate_instance("db", accept_data_loss=True)
    await cell.client.start_instances("db")

    (boot,) = (await cell.client.instance("db")).disks
    assert boot.name == "db-boot" and boot.volume not in before
    assert (await cell.client.volume("data")).state == "missing"


async def test_boot_disk_starts_afresh_on_its_own_host_after_a_wipe(cell):
    machine = await host_with_a_database(cell)
    await returns(cell, "gpu-1", wiped=["volumes", "domains"])
    for name in ("db-boot", "data"):
        await volume_reaches(cell, name, "missing")
    await cell.reaches("db", "pending")
    with pytest.raises(Conflict, match="stop it first"):
        await cell.client.evacuate_instance("db", accept_data_loss=True)

    await cell.client.stop_instances("db")
    await cell.client.evacuate_instance("db", accept_data_loss=True)
    await cell.client.start_instances("db")

    assert (running(machine), contents(machine)) == (["db"], [""])


async def test_volumes_that_are_put_back_from_a_backup_are_used_again(cell):
    machine = await host_with_a_database(cell)
    backup = dict(machine.storage.local.volumes)
    await returns(cell, "gpu-1", wiped=["volumes"])
    await volume_reaches(cell, "spare", "missing")
    await cell.reaches("db", "pending")

    machine.storage.local.volumes.update(backup)

    await runs_on(cell, "db", "gpu-1")
    await volume_reaches(cell, "spare", "ready")
    assert contents(machine) == ["accounts"] * 3


async def test_wiped_definitions_cost_nothing(cell):
    machine = await host_with_a_database(cell)

    await returns(cell, "gpu-1", wiped=["domains"])

    await eventually(lambda: running(machine), holds=lambda names: names == ["db"])
    assert contents(machine) == ["accounts"] * 3


async def test_host_without_a_shared_pool_gives_its_instances_and_volumes_to_others(cell):
    await add_hosts(cell, "gpu-1")
    await cell.client.create_volume(volume("spare", storage="nfs"))
    await cell.client.create_instances(vm("db", image="tiny", storage="nfs", tpm=True))
    await cell.client.stop_instances("db")
    (other,) = await add_hosts(cell, "gpu-2")

    await returns(cell, "gpu-1", storage=[LOCAL])

    await says(cell, "db", "host gpu-1 has no pool nfs")
    await cell.client.move_instance("db")
    await cell.client.start_instances("db")
    await cell.client.delete_volume("spare")
    assert running(other) == ["db"]
    assert other.storage.inspect() == [(await cell.client.volume("db-boot")).id]


async def test_shared_volume_keeps_its_room_until_a_host_that_has_its_pool_is_back(cell):
    await add_hosts(cell, "gpu-1")
    await cell.client.create_volume(volume("spare", storage="nfs"))
    (other,) = await add_hosts(cell, "gpu-2")
    await cell.power_off("gpu-2")
    await returns(cell, "gpu-1", storage=[LOCAL])

    await cell.client.delete_volume("spare", wait=False)

    await eventually(partial(cell.client.volume, "spare"), holds=lambda now: now.host == "gpu-2")
    await cell.start_agent("gpu-2")
    await eventually(cell.client.volumes, holds=lambda volumes: not volumes)
    assert other.storage.inspect() == []


async def test_volume_of_a_shared_pool_that_no_host_has_can_be_deleted(cell):
    (machine,) = await add_hosts(cell, "gpu-1")
    await cell.client.create_volume(volume("spare", storage="nfs"))
    kept = await cell.client.create_volume(volume("kept", storage="nfs"))
    await returns(cell, "gpu-1", storage=[LOCAL])
    assert "no host has its shared pool nfs" in (await cell.client.volume("spare")).detail

    await cell.client.delete_volume("spare")

    await returns(cell, "gpu-1")
    await eventually(machine.storage.inspect, holds=lambda ids: ids == [kept.id])


async def test_guest_whose_tpm_state_is_gone_gets_a_blank_one_only_if_asked(cell):
    (machine,) = await add_hosts(cell, "gpu-1")
    await cell.client.create_instances(vm("vault", tpm=True))
    machine.storage.local.guests.clear()

    await returns(cell, "gpu-1")

    await says(cell, "vault", "its TPM state is missing")
    await cell.client.stop_instances("vault")
    assert "no TPM state for vault" in (await hardware_finding(cell)).message
    with pytest.raises(Conflict, match="TPM state is missing"):
        await cell.client.resize_instance(ResizeInstance(name="vault", vcpus=4))
    assert machine.storage.local.guests == {}

    await cell.client.evacuate_instance("vault", accept_data_loss=True)
    await cell.client.start_instances("vault")
    assert running(machine) == ["vault"]


@pytest.mark.parametrize("wiped", [["domains"], ["domains", "volumes"]], ids="+".join)
async def test_reinstalled_host_starts_what_has_its_disks_and_makes_no_disk_again(cell, wiped):
    machine = await host_with_a_database(cell)
    await cell.client.create_instances(vm("web", image="tiny", storage="nfs"))
    await cell.power_off("gpu-1")
    machine.wipe(notes=True, **dict.fromkeys(wiped, True))

    await cell.start_agent("gpu-1", wait=False)
    await cell.host_reaches("gpu-1", lambda now: now.rival)
    await cell.client.rebind_host("gpu-1")

    if "volumes" in wiped:
        await volume_reaches(cell, "spare", "missing")
        await says(cell, "db", "disk db-boot is missing")
    guests, disks = (["web"], []) if "volumes" in wiped else (["db", "web"], ["accounts"] * 3)
    await eventually(lambda: running(machine), holds=lambda names: names == guests)
    assert contents(machine) == disks


async def test_volume_that_was_deleted_while_its_pool_was_away_goes_when_it_is_mounted(cell):
    (machine,) = await add_hosts(cell, "gpu-1")
    await cell.client.create_volume(volume("spare", storage="local"))
    pools = machine.host.inventory.pools
    await returns(cell, "gpu-1", storage=[NFS])
    await cell.client.delete_volume("spare")
    await cell.client.create_instances(vm("later"))
    assert machine.storage.local.volumes

    machine.storage.refit(pools)

    await eventually(lambda: not machine.storage.local.volumes)
