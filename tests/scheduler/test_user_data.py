import pytest

from moorage.client import Conflict, NoCapacity
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages.records import Asked
from tests.harness import eventually, vm
from tests.keys import ED25519

SECRET = "#cloud-config\npassword: hunter2\n"
KEY = f"{ED25519} someone@laptop"


async def stored(cell):
    return await CloudInitStore(cell.bus).names()


async def test_user_data_reaches_the_guest_and_no_record_log_or_listing(cell, logs):
    machine = await cell.add_host("gpu-1")

    batch = await cell.client.create_instances(vm("web", user_data=SECRET, ssh_keys=(KEY,)))

    seed = machine.storage.seed(batch.instances[0].id)
    assert (seed.user_data, seed.ssh_keys) == (SECRET, (KEY,))
    everything = [await cell.stored(), logs, await cell.send("instance.list", {}), batch]
    assert "hunter2" not in repr(everything)


async def test_only_its_own_host_gets_an_instances_user_data(cell):
    await cell.add_host("gpu", count=2)
    batch = await cell.client.create_instances(vm("web", user_data=SECRET, host="gpu-1"))

    reply = await cell.send("from-host.gpu-2.cloud-init", {"instance": batch.instances[0].id})

    assert reply["error"]["code"] == "not_found"


async def test_user_data_goes_with_its_last_instance(cell):
    await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web", count=2, user_data=SECRET))
    await cell.client.stop_instances("web-2", release=True)

    await cell.client.delete_instances("web-1")
    await cell.client.start_instances("web-2")
    await cell.client.delete_instances("web-2")

    await eventually(lambda: stored(cell), holds=lambda left: not left)


async def test_refusals_and_repeats_leave_no_user_data_behind(cell):
    await cell.add_host("gpu-1")
    request = vm("web", user_data=SECRET, request_id="a1")
    await cell.client.create_instances(request)

    await cell.client.create_instances(request)
    with pytest.raises(NoCapacity):
        await cell.client.create_instances(vm("huge", vcpus=999, user_data=SECRET))

    assert len(await stored(cell)) == 1


async def test_ledger_cannot_confirm_a_guess_yet_other_user_data_is_no_repeat(cell):
    await cell.add_host("gpu-1")
    batch = await cell.client.create_instances(vm("web", user_data=SECRET, request_id="a1"))

    for other in ("#cloud-config\n", None):
        with pytest.raises(Conflict, match="other user data"):
            await cell.client.create_instances(vm("web", user_data=other, request_id="a1"))

    asked = (await cell.records())[batch.seq - 1].decisions[0].asked
    assert asked.digest == Asked.of("instance.create", vm("web")).digest


@pytest.mark.parametrize("dry_run", [False, True])
async def test_what_a_guest_could_not_use_is_refused_whoever_sends_it(cell, dry_run):
    await cell.add_host("gpu-1")
    web = {"name": "web", "vcpus": 1, "memory_mib": 512, "dry_run": dry_run}

    for fields, cause in (
        ({"user_data": "password: hunter2"}, "user_data would be ignored by the guest"),
        ({"ssh_keys": [KEY, ED25519[:-4]]}, "SSH key 2: the key is cut short"),
    ):
        error = (await cell.send("instance.create", web | fields))["error"]
        assert (error["code"], error["message"][: len(cause)]) == ("invalid", cause)

    assert await cell.client.instances() == []
    assert not await stored(cell)
