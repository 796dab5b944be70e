"""A move whose target loses hardware or files after the switch. The source's copy must last."""

from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from moorage.agent.errors import HostError, NotNow
from moorage.agent.guests import start_waits
from moorage.agent.guests.moves import Moves
from moorage.agent.volumes.steps import Volumes
from moorage.agent.workers import Found
from moorage.client import Conflict
from moorage.messages.events import ClaimObserved
from moorage.simulation.hardware.storage import SimStorage
from tests.harness import GIB, eventually, pool, vm, volume
from tests.replay.test_resume import deaf_to, is_switch, switch
from tests.scheduler.changing import returns
from tests.scheduler.moving import add_hosts, lose, recorded, runs_on, says
from tests.scheduler.test_moves import contents, local, shared, write


async def test_a_move_ends_though_its_target_lost_its_card_as_it_started_the_guest(cell):
    _, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(shared(gpu="T4-4Q"))
    new.hypervisor.start = start = AsyncMock(side_effect=NotNow("libvirtd has gone away"))
    await cell.client.move_instance("web", to="new", wait=False)
    await eventually(lambda: start.await_count)

    await returns(cell, "new", gpus=[])

    await cell.instance_reaches("web", lambda web: web.moving_to is None)
    await cell.client.move_instance("web", to="old")
    await runs_on(cell, "web", "old")


async def start_cut_short(cell, request=None, attached=None):
    """A move with local disks. Its target may have run the guest, and now has no card."""
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(request or local(gpu="T4-4Q"))
    if attached:
        await cell.client.create_volume(attached)
        await cell.client.attach_volume(attached.name, "web")
    write(old, "precious")
    new.hypervisor.start = start = AsyncMock(side_effect=NotNow("libvirtd has gone away"))
    await cell.client.move_instance("web", to="new", wait=False)
    await eventually(lambda: start.await_count)
    await returns(cell, "new", gpus=[])
    vars(new.hypervisor).pop("start", None)
    return old


async def test_a_stop_ends_a_move_of_local_disks_whose_target_lost_its_card(cell):
    old = await start_cut_short(cell)

    await cell.client.stop_instances("web")

    await cell.instance_reaches("web", lambda web: web.moving_to is None)
    await cell.client.move_instance("web", to="old")
    await cell.client.start_instances("web")
    assert contents(old) == ["precious"] * 2


async def test_no_stop_ends_a_move_whose_target_lost_the_disks_too(cell):
    old = await start_cut_short(cell)
    cell.machines["new"].storage.local.volumes.clear()
    await returns(cell, "new", gpus=[])
    await says(cell, "web", "missing")

    reply = await cell.send("instance.stop", {"names": ["web"], "force": True})

    assert reply["error"]["code"] == "conflict"
    assert "evacuate web --accept-data-loss" in reply["error"]["message"]
    assert contents(old) == ["precious"] * 2


@pytest.mark.parametrize("lost", ["volumes", "guests"])
async def test_accepting_the_targets_loss_returns_to_the_sources_copies(cell, lost):
    request = vm("web", gpu="T4-4Q", disks_mib=(GIB,), storage="local", host="old", tpm=True)
    old = await start_cut_short(cell, request)
    getattr(cell.machines["new"].storage.local, lost).clear()
    await returns(cell, "new")
    await eventually(lambda: cell.client.host("new"), holds=lambda host: host.mismatches)

    await cell.client.evacuate_instance("web", accept_data_loss=True)

    await runs_on(cell, "web", "old", "stopped")
    await cell.client.start_instances("web")
    assert contents(old) == ["precious"]


async def test_a_stop_that_came_before_the_disks_were_missed_ends_no_move(cell):
    old = await start_cut_short(cell)
    await says(cell, "web", "card")
    await cell.stop_agent("new")
    cell.machines["new"].storage.local.volumes.clear()
    await cell.client.stop_instances("web", wait=False)

    await cell.start_agent("new")

    await says(cell, "web", "is missing from")
    assert (await cell.client.instance("web")).moving_to == "new"
    assert contents(old) == ["precious"] * 2
    await cell.client.evacuate_instance("web", accept_data_loss=True)
    await runs_on(cell, "web", "old", "stopped")


def has_failed(observations):
    return any(each.status.state == "failed" for each in observations)


@pytest.mark.parametrize("is_fenced", [False, True])
@pytest.mark.parametrize("lost", ["volumes", "guests"])
async def test_a_stopped_instance_stays_if_the_target_loses_what_it_received(cell, lost, is_fenced):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(
        vm("web", disks_mib=(GIB,), storage="local", host="old", tpm=True)
    )
    await cell.client.stop_instances("web")
    write(old, "precious")
    with deaf_to(is_switch):
        await switch(cell, old)
        await cell.stop_agent("new")
    getattr(new.storage.local, lost).clear()
    if is_fenced:
        await lose(cell, "old")

    await cell.start_agent("new")
    if is_fenced:
        await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)
        await cell.start_agent("old")

    await cell.instance_reaches("web", lambda web: (web.host, web.moving_to) == ("old", None))
    await runs_on(cell, "web", "old", "stopped")
    await cell.client.start_instances("web")
    assert contents(old) == ["precious"]


async def switched(cell, request):
    """The target's agent has stopped before it heard of the switch."""
    old, _ = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(request)
    write(old, "precious")
    with deaf_to(is_switch):
        await switch(cell, old)
        await cell.stop_agent("new")
    return old


async def loses_its_copy_with_the_source_fenced(cell, lost):
    old = await switched(cell, vm("web", disks_mib=(GIB,), storage="local", host="old", tpm=True))
    getattr(cell.machines["new"].storage.local, lost).clear()
    await lose(cell, "old")
    await cell.start_agent("new")
    await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)
    await cell.host_reaches("new", lambda host: host.state == "ready")
    return old


@pytest.mark.parametrize("lost", ["volumes", "guests"])
async def test_a_fenced_source_keeps_what_the_target_has_lost(cell, monkeypatch, lost):
    """The failed start is heard of before the volume's own look at its disk."""
    monkeypatch.setattr(Volumes, "_look_for", AsyncMock(side_effect=lambda v: Found(v.status)))
    old = await loses_its_copy_with_the_source_fenced(cell, lost)

    await cell.start_agent("old")

    await runs_on(cell, "web", "old")
    assert contents(old) == ["precious"]


async def test_giving_up_a_fenced_source_keeps_what_the_target_still_has(cell):
    await loses_its_copy_with_the_source_fenced(cell, "guests")

    await cell.client.evacuate_instance("web", accept_data_loss=True, wait=False)
    await runs_on(cell, "web", "new", "stopped")
    await cell.client.evacuate_instance("web", accept_data_loss=True)

    await cell.client.start_instances("web")
    assert contents(cell.machines["new"]) == ["precious"]


@pytest.mark.parametrize("is_fenced", [False, True])
async def test_an_older_agent_shows_its_loss_by_its_pools(cell, monkeypatch, is_fenced):
    """It looks for no loss, and waits for no pool."""
    monkeypatch.setattr(Moves, "_find_loss", AsyncMock(return_value=None))
    old = await (switched(cell, local()) if is_fenced else start_cut_short(cell))
    monkeypatch.setattr(start_waits, "_is_missing_hardware", lambda claim, error: False)
    if is_fenced:
        await lose(cell, "old")
    await returns(cell, "new", storage=[pool("other")])
    await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)

    if is_fenced:
        await cell.start_agent("old")
    else:
        await cell.client.evacuate_instance("web", accept_data_loss=True)

    await cell.instance_reaches("web", lambda web: (web.host, web.moving_to) == ("old", None))
    assert contents(old) == ["precious"] * 2


async def test_a_disk_that_the_target_cannot_read_counts_as_lost(cell):
    old = await start_cut_short(cell)
    await cell.stop_agent("new")
    cell.machines["new"].storage.open = AsyncMock(side_effect=HostError("Input/output error"))
    await returns(cell, "new")
    await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)

    await cell.client.evacuate_instance("web", accept_data_loss=True)

    await runs_on(cell, "web", "old", "stopped")
    assert contents(old) == ["precious"] * 2


@pytest.mark.parametrize("is_fenced", [False, True])
@pytest.mark.parametrize("image", [None, "tiny"], ids=["no boot disk", "block device"])
async def test_tpm_state_that_lies_on_the_host_is_a_copy_too(cell, monkeypatch, image, is_fenced):
    serve_block_devices(monkeypatch)
    request = vm("web", image=image, disks_mib=(GIB,), storage="nfs", host="old", tpm=True)
    old = await switched(cell, request)
    cell.machines["new"].storage.local.guests.clear()
    if is_fenced:
        await lose(cell, "old")

    await cell.start_agent("new")
    await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)
    if is_fenced:
        await cell.start_agent("old")

    await runs_on(cell, "web", "old")
    assert old.storage.local.guests


def serve_block_devices(monkeypatch):
    """Nothing can lie beside one, so a guest's files stay on its host."""
    open_disk, ensure_files = SimStorage.open, SimStorage.ensure_guest_files

    async def as_block(storage, volume):
        return replace(await open_disk(storage, volume), block=True)

    async def on_the_host(storage, id, name, *, disks, boot, **more):
        return await ensure_files(storage, id, name, disks=(), boot=None, **more)

    monkeypatch.setattr(SimStorage, "open", as_block)
    monkeypatch.setattr(SimStorage, "ensure_guest_files", on_the_host)


async def test_deleting_the_instance_does_not_cost_a_volume_that_outlives_it(cell):
    old = await start_cut_short(cell, attached=volume("keep", storage="local", host="old"))
    await returns(cell, "new", wiped=["volumes"])
    await says(cell, "web", "is missing")

    with pytest.raises(Conflict, match="evacuate web --accept-data-loss"):
        await cell.client.delete_instances("web")
    await cell.client.evacuate_instance("web", accept_data_loss=True)
    await cell.client.delete_instances("web")

    assert contents(old) == ["precious"]


async def test_a_stop_ends_a_move_whose_only_missing_disk_is_shared(cell):
    await start_cut_short(cell, attached=volume("data", storage="nfs"))
    for name in ("old", "new"):
        await returns(cell, name, storage=[pool()])
    await says(cell, "web", "disk data is missing")

    await cell.client.stop_instances("web")

    await runs_on(cell, "web", "new", "stopped")
    assert contents(cell.machines["new"]) == ["precious"] * 2


async def test_consent_to_go_back_is_none_to_lose_a_source_that_is_then_fenced(cell):
    old = await start_cut_short(cell)
    await returns(cell, "new", wiped=["volumes"])
    await says(cell, "web", "is missing")
    await cell.power_off("old")
    await cell.host_reaches("old", lambda host: host.state == "suspect")

    await cell.client.evacuate_instance("web", accept_data_loss=True, wait=False)
    await eventually(lambda: recorded(cell, ClaimObserved), holds=has_failed)
    await cell.client.fence_host("old", already_off=True)
    await cell.start_agent("old")

    await runs_on(cell, "web", "old", "stopped")
    assert contents(old) == ["precious"] * 2


async def test_no_move_goes_back_to_a_source_that_returns_without_its_pool(cell):
    await loses_its_copy_with_the_source_fenced(cell, "guests")

    await returns(cell, "old", storage=[pool("other")])
    await cell.client.evacuate_instance("web", accept_data_loss=True, wait=False)

    await runs_on(cell, "web", "new", "stopped")
    assert contents(cell.machines["new"]) == ["precious"]


async def test_a_shared_pool_that_the_target_has_lost_is_no_lost_copy(cell):
    await add_hosts(cell, "third")
    await switched(cell, shared(tpm=True))
    await lose(cell, "old")

    await returns(cell, "new", storage=[pool()])

    await runs_on(cell, "web", "third")


async def test_a_target_that_waits_for_hardware_still_looks_for_its_tpm_state(cell):
    old = await switched(cell, vm("web", host="old", tpm=True))
    new = cell.machines["new"]
    new.hypervisor.start = start = AsyncMock(side_effect=NotNow("libvirtd has gone away"))
    await cell.start_agent("new")
    await eventually(lambda: start.await_count)
    await cell.stop_agent("new")
    new.storage.ensure_guest_files = AsyncMock(side_effect=HostError("Input/output error"))
    await returns(cell, "new", memory_mib=600)
    await says(cell, "web", "Input/output error")

    await cell.client.evacuate_instance("web", accept_data_loss=True)

    await runs_on(cell, "web", "old", "stopped")
    assert old.storage.local.guests
