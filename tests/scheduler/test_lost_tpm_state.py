"""A guest that has run gets a blank TPM only when an operator accepts the loss."""

import pytest

from moorage.client import Failed, ResizeInstance
from tests.harness import vm, volume
from tests.scheduler.changing import returns, running, volume_reaches
from tests.scheduler.moving import add_hosts, lose, runs_on, says


async def run_vault(cell, **fields):
    """On `old`. Returns the mapping in which its TPM state lies, beside its shared boot disk."""
    (old,) = await add_hosts(cell, "old")
    await cell.client.create_instances(vm("vault", image="tiny", storage="nfs", tpm=True, **fields))
    await add_hosts(cell, "new")
    (boot,) = old.storage._shared.volumes.values()
    assert boot.guests
    return boot.guests


async def waits_until_the_loss_is_accepted(cell, states):
    await says(cell, "vault", "its TPM state is missing")
    assert (states, [name for each in cell.machines.values() for name in running(each)]) == ({}, [])

    await cell.client.stop_instances("vault")
    await cell.client.evacuate_instance("vault", accept_data_loss=True)
    await cell.client.start_instances("vault")
    assert states


async def test_state_that_is_lost_while_the_guest_is_released_is_missed(cell):
    states = await run_vault(cell)
    await cell.client.stop_instances("vault", release=True)
    states.clear()

    await cell.client.start_instances("vault", wait=False)

    await waits_until_the_loss_is_accepted(cell, states)


async def test_resize_does_not_hide_a_loss(cell):
    states = await run_vault(cell)
    await cell.client.stop_instances("vault")
    states.clear()

    await cell.client.resize_instance(ResizeInstance(name="vault", vcpus=4))
    await cell.client.start_instances("vault", wait=False)

    await waits_until_the_loss_is_accepted(cell, states)


async def test_evacuated_guest_waits_for_its_state(cell):
    states = await run_vault(cell)
    states.clear()

    await lose(cell, "old")

    await waits_until_the_loss_is_accepted(cell, states)


async def test_state_that_is_put_back_is_used(cell):
    states = await run_vault(cell)
    backup = dict.fromkeys(states, "sealed")
    states.clear()
    await lose(cell, "old")
    await says(cell, "vault", "its TPM state is missing")

    states.update(backup)

    await runs_on(cell, "vault", "new")
    assert states == backup


async def test_accepting_one_loss_does_not_accept_the_next(cell):
    states = await run_vault(cell)
    for _ in range(2):
        await cell.client.stop_instances("vault", release=True)
        states.clear()

        await cell.client.start_instances("vault", wait=False)

        await waits_until_the_loss_is_accepted(cell, states)


async def test_giving_up_a_data_disk_does_not_give_up_the_tpm_state(cell):
    states = await run_vault(cell)
    await cell.client.stop_instances("vault")
    await cell.client.create_volume(volume("data", storage="local", host="old"))
    await cell.client.attach_volume("data", "vault")
    states.clear()
    await returns(cell, "old", wiped=["volumes"])
    await volume_reaches(cell, "data", "missing")

    await cell.client.evacuate_instance("vault", accept_data_loss=True)
    await cell.client.start_instances("vault", wait=False)

    await waits_until_the_loss_is_accepted(cell, states)


async def test_loss_that_a_move_finds_can_be_accepted(cell):
    states = await run_vault(cell)
    await cell.client.stop_instances("vault")
    await cell.client.resize_instance(ResizeInstance(name="vault", vcpus=4))
    states.clear()

    with pytest.raises(Failed, match="its TPM state is missing"):
        await cell.client.move_instance("vault")

    await cell.client.evacuate_instance("vault", accept_data_loss=True)
    await cell.client.start_instances("vault")


async def test_guest_whose_host_died_before_its_disk_was_made_gets_its_first_tpm(cell):
    await add_hosts(cell, "old")
    await cell.stop_agent("old")
    await cell.client.create_instances(
        vm("vault", image="tiny", storage="nfs", tpm=True), wait=False
    )
    await add_hosts(cell, "new")

    await lose(cell, "old")

    await runs_on(cell, "vault", "new")


async def lose_a_live_moves_source(cell):
    old, new = await add_hosts(cell, "old", "new")
    await cell.client.create_instances(vm("vault", tpm=True, host="old"))
    old.transfers.takes_s = 600
    await cell.client.move_instance("vault", live=True, wait=False)
    await says(cell, "vault", "live to new: sending")
    await lose(cell, "old")
    await says(cell, "vault", "its TPM state is missing")
    return old, new


async def test_state_that_a_live_move_never_delivered_comes_back_with_its_source(cell):
    old, _ = await lose_a_live_moves_source(cell)

    await cell.start_agent("old")

    await runs_on(cell, "vault", "old")
    assert old.storage.local.guests


async def test_state_that_a_live_move_never_delivered_is_missed(cell):
    _, new = await lose_a_live_moves_source(cell)

    await cell.client.evacuate_instance("vault", accept_data_loss=True, wait=False)
    await runs_on(cell, "vault", "new", "stopped")
    await cell.client.start_instances("vault", wait=False)

    await waits_until_the_loss_is_accepted(cell, new.storage.local.guests)
