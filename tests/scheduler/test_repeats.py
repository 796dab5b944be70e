"""A command that is repeated under its request id, after what it made or changed was deleted."""

import asyncio

import pytest

from moorage.client import AddImage, Client, Conflict, OutcomeUnknown
from tests.harness import GIB, PATIENCE, eventually, pool, vm, volume
from tests.scheduler.moving import add_hosts, lose


@pytest.mark.parametrize("wait", [True, False])
async def test_repeated_create_of_a_deleted_instance_fails_and_creates_nothing(cell, wait):
    await cell.add_host("node")
    first = await cell.client.create_instances(vm("web", request_id="a1"))
    await cell.client.delete_instances("web")

    with pytest.raises(Conflict, match=r"web has been deleted since.*new request id") as refusal:
        await cell.client.create_instances(vm("web", request_id="a1"), wait=wait)

    assert refusal.value.detail == {"seq": first.seq, "deleted": ["web"]}
    assert await cell.client.instances() == []


async def test_later_namesake_does_not_pass_for_the_deleted_instance(cell):
    await cell.add_host("node")
    await cell.client.create_instances(vm("web", request_id="a1"))
    await cell.client.delete_instances("web")
    await cell.client.create_instances(vm("web"))

    with pytest.raises(Conflict, match="deleted since"):
        await cell.client.create_instances(vm("web", request_id="a1"))


async def test_raw_repeat_names_the_members_being_deleted_and_spares_the_others(cell):
    await cell.add_host("node")
    await cell.stop_agent("node")
    body = {"name": "web", "count": 3, "vcpus": 1, "memory_mib": 512, "user_data": "#cloud-config"}
    first = await cell.send("instance.create", body | {"request_id": "a1"})
    await cell.client.delete_instances("web-2", wait=False)
    head = await cell.head()

    error = (await cell.send("instance.create", body | {"request_id": "a1"}))["error"]

    assert (error["code"], error["deleted"]) == ("conflict", ["web-2"])
    assert "the other 2" in error["message"]
    assert await cell.head() == head
    fetch = {"instance": first["instances"][0]["id"]}
    seed = await cell.send("from-host.node.cloud-init", fetch)
    assert seed["user_data"] == "#cloud-config"


async def test_retry_after_a_lost_reply_learns_of_a_deletion_in_between(cell, monkeypatch):
    await cell.add_host("node")
    request = cell.bus.request

    async def losing_the_reply(*arguments):
        monkeypatch.setattr(cell.bus, "request", request)
        await request(*arguments)
        await cell.client.delete_instances("web")
        raise OutcomeUnknown("no reply")

    monkeypatch.setattr(cell.bus, "request", losing_the_reply)

    with pytest.raises(Conflict, match="web has been deleted since"):
        await cell.client.create_instances(vm("web"), wait=False)
    assert await cell.client.instances() == []


@pytest.mark.parametrize("verb", ["create", "reboot"])
async def test_command_fails_if_its_instance_is_deleted_while_it_waits(cell, verb):
    await cell.add_host("node")
    if verb == "reboot":
        await cell.client.create_instances(vm("web"))
    await cell.stop_agent("node")
    told = []
    client = Client(cell.bus, PATIENCE, told.append)
    waiting = asyncio.create_task(
        client.reboot_instances("web") if verb == "reboot" else client.create_instances(vm("web"))
    )
    await eventually(lambda: told)

    await cell.client.delete_instances("web", wait=False)
    await cell.start_agent("node")

    with pytest.raises(Conflict, match="web has been deleted since"):
        await waiting


@pytest.mark.parametrize("is_gone", [True, False])
async def test_repeated_create_of_a_deleted_volume_fails(cell, is_gone):
    await cell.add_host("node", storage=[pool()])
    await cell.client.create_volume(volume("data", request_id="a1"))
    if not is_gone:
        await cell.stop_agent("node")
    await cell.client.delete_volume("data", wait=is_gone)

    with pytest.raises(Conflict, match="data has been deleted since"):
        await cell.client.create_volume(volume("data", request_id="a1"), wait=False)


async def test_repeated_add_of_a_deleted_image_fails_unless_an_equal_one_is_back(cell):
    add = AddImage(
        name="tiny", source="/tiny", sha256="0" * 64, format="raw", size_mib=64, request_id="a1"
    )
    await cell.client.add_image(add)
    await cell.client.delete_image("tiny")
    with pytest.raises(Conflict, match="tiny has been deleted since"):
        await cell.client.add_image(add)

    await cell.add_image(source="/another")
    with pytest.raises(Conflict, match="tiny has been deleted since"):
        await cell.client.add_image(add)

    await cell.client.delete_image("tiny")
    await cell.add_image(source="/tiny")
    assert [await cell.client.add_image(add)] == await cell.client.images()


@pytest.mark.parametrize(
    ("verb", "body"),
    [
        ("instance.start", {"names": ["web"]}),
        ("instance.stop", {"names": ["web"]}),
        ("instance.reboot", {"names": ["web"]}),
        ("instance.resize", {"name": "web", "vcpus": 3}),
        ("instance.move", {"name": "web"}),
        ("volume.attach", {"volume": "data", "instance": "web"}),
    ],
)
async def test_repeated_change_of_a_deleted_instance_fails_and_spares_a_namesake(cell, verb, body):
    await add_hosts(cell, "a", "b")
    await cell.client.create_instances(vm("web"))
    await cell.client.create_volume(volume("data", storage="nfs"))
    first = await cell.send(verb, body | {"request_id": "a1"})
    assert await cell.send(verb, body | {"request_id": "a1"}) == first
    await cell.client.delete_instances("web")
    await cell.client.create_instances(vm("web"))
    namesake = await cell.client.instance("web")

    error = (await cell.send(verb, body | {"request_id": "a1"}))["error"]

    assert (error["code"], error["seq"], len(error["deleted"])) == ("conflict", first["seq"], 1)
    assert await cell.client.instance("web") == namesake


async def test_repeated_change_of_a_deleted_volume_fails(cell):
    await cell.add_host("node", storage=[pool()])
    await cell.client.create_instances(vm("web"))
    await cell.client.create_volume(volume("data", 1))
    changes = (
        lambda wait: cell.client.resize_volume("data", 2 * GIB, wait=wait, request_id="a1"),
        lambda wait: cell.client.attach_volume("data", "web", wait=wait, request_id="a2"),
        lambda wait: cell.client.detach_volume("data", wait=wait, request_id="a3"),
    )
    for change in changes:
        await change(wait=True)
    await cell.client.delete_volume("data")

    for change in changes:
        with pytest.raises(Conflict, match=r"volume \S+ has been deleted since"):
            await change(wait=False)


async def test_repeated_cordon_of_a_removed_host_fails(cell):
    await add_hosts(cell, "old")
    await cell.client.cordon_host("old", request_id="a1")
    await lose(cell, "old")
    await cell.client.remove_host("old")

    reply = await cell.send("host.cordon", {"name": "old", "request_id": "a1"})

    assert reply["error"]["deleted"] == ["old"]


async def test_repeated_delete_still_holds(cell):
    await cell.add_host("node", storage=[pool()])
    await cell.client.create_instances(vm("web", disks_mib=(GIB,)))
    first = await cell.client.delete_instances("web", request_id="a1")

    assert await cell.client.delete_instances("web", request_id="a1") == first
