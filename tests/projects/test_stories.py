"""Teams on one cell."""

import asyncio

import pytest

from moorage.client import Client, Forbidden, NotFound
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.gateway.tokens import Caller, Tokens, add_token
from moorage.messages.codec import encode
from moorage.replay import archiving
from moorage.replay.entries import Selection, selected
from moorage.replay.explain import explain
from moorage.replay.members import ProjectPast
from moorage.replay.redecide import redecide
from tests.gateway.serving import bearer, messages, reply, serving
from tests.harness import GIB, PATIENCE, eventually, vm, volume
from tests.replay import stories


def member(cell, name):
    return Client(cell.bus.acting_as(name, as_member=True), PATIENCE)


@pytest.fixture
async def alice(cell):
    await stories.add_hosts(cell, 2)
    await cell.client.create_project("lab")
    await cell.client.add_member("lab", "alice")
    return member(cell, "alice")


async def told(client, **selection):
    past = await ProjectPast.open(client.history, None)
    return [each async for record in past.records(Selection(**selection)) for each in record]


async def test_an_operator_tells_namesakes_apart_and_drains_them_all(cell, alice):
    admin = cell.client
    for client in (admin, alice):
        request = vm("web", gpu="T4-4Q", disks_mib=(GIB,), storage="local", host="gpu-1")
        await client.create_instances(request)

    assert [each.project for each in await admin.instances()] == ["default"]
    assert [each.project for each in await admin.in_project("lab").volumes()] == ["lab"]
    assert len(await admin.instances(all_projects=True)) == 2
    (card,) = (await admin.host("gpu-1")).cards
    assert [each.instance for each in card.vgpus] == ["lab/web", "web"]
    assert {each.name for each in (await admin.plan_drain("gpu-1")).instances} == {"lab/web", "web"}

    assert (await admin.drain_host("gpu-1")).instances == 0

    for subject, project, name in (("web", None, "web"), ("web", "lab", "lab/web")):
        explained = await explain(admin.history, subject, project)
        assert {each.instances for each in explained.timeline} == {(name,)}
        assert [each.recorded.places[0].name for each in explained.placements] == [name] * 2
    of_lab = selected(admin.history, Selection(instance="lab/web"))
    assert [(e.seq, e.text) async for e in of_lab] == [
        (e.seq, e.text) for e in await told(alice, instance="web")
    ]
    assert (await redecide(admin.history)).differences == ()
    async with serving(cell.bus) as http:
        picture = reply(await http.get("/dashboard/picture"))
        assert picture["hosts"][1]["instances"] == ["lab/web", "web"]
        page = reply(await http.get("/dashboard/instance?name=lab/web"))
        assert page["instance"]["project"] == "lab"
        assert reply(await http.get("/dashboard/story?name=lab/web"))["placements"]


async def test_hosts_bring_instances_and_volumes_back_into_a_project_that_was_lost(cell):
    await stories.add_hosts(cell, 1)
    await cell.client.create_instances(vm("web"))
    data = await stories.exported(cell)
    await cell.client.create_project("lab")
    lab = cell.client.in_project("lab")
    await lab.create_instances(vm("web", owner="otto", disks_mib=(GIB,)))
    await lab.create_volume(volume("data"))

    await stories.recover(cell, data)
    findings = await stories.resume(cell)

    assert findings == {(n, "adopted") for n in ("lab", "lab/web", "lab/web-disk1", "lab/data")}
    assert [each.name for each in await lab.volumes()] == ["data", "web-disk1"]
    assert await cell.client.volumes() == []
    assert (await member(cell, "otto").instance("web")).project == "lab"


async def test_taking_a_member_out_ends_their_streams(cell, alice, tmp_path):
    token = bearer(add_token(tmp_path / "tokens", Caller("alice", "member")))
    await alice.create_instances(vm("web"))
    pages, console = alice.history.of_project(follow=True), alice.console("web", follow=True)
    await anext(pages), await anext(console)

    async def rest_of(stream):
        return [each async for each in stream]

    async with (
        serving(cell.bus, Tokens(tmp_path / "tokens")) as http,
        http.stream("GET", "/v1/events?since=0s", headers=token) as response,
    ):
        stream = messages(response)
        await alice.stop_instances("web", force=True, wait=False)
        assert (await anext(stream))[2]["events"][0]["actor"] == "user:alice"

        await cell.client.remove_member("lab", "alice")
        await cell.client.create_instances(vm("later", project="lab"))

        *before, (kind, _, last) = await rest_of(stream)
    assert (kind, last["error"]["code"]) == ("error", "forbidden")
    assert "later" not in repr(before)
    ends = await asyncio.gather(rest_of(pages), rest_of(console), return_exceptions=True)
    assert [type(each) for each in ends] == [Forbidden, Forbidden]


async def test_a_new_project_inherits_no_history_from_its_namesake(cell, alice):
    await alice.create_instances(vm("old"))
    with pytest.raises(NotFound):
        await alice.start_instances("older")
    await alice.delete_instances("old")
    await cell.client.delete_project("lab")
    await cell.client.create_project("lab")
    await cell.client.add_member("lab", "bob")

    bob = member(cell, "bob")

    assert [each.kind for each in await told(bob)] == ["project.created", "project.member-added"]
    assert [each async for each in bob.history.refusals()] == []


async def test_history_and_request_ids_of_a_member_outlast_a_compaction(cell, alice, tmp_path):
    request = vm("web", request_id="one")
    await cell.client.create_instances(request)
    first = await alice.create_instances(request)
    await alice.stop_instances("web", force=True)
    await archiving.compact(cell.client.history, await cell.head(), tmp_path / "archive")

    await alice.start_instances("web")

    assert (await alice.create_instances(request)).instances[0].id == first.instances[0].id
    (entry,) = await told(alice, kinds=("instance",))
    assert entry.text == f"lab/web on {first.instances[0].host}: start"


async def test_a_batch_whose_entry_fits_no_message_is_in_a_members_history(cell):
    await cell.add_host("gpu-1", cpus=1000, storage=[{}])
    await cell.stop_agent("gpu-1")
    await cell.client.create_project(project := "p" * 63)
    await cell.client.add_member(project, "alice")
    alice = member(cell, "alice")
    request = vm("w" * 50, count=268, vcpus=1, memory_mib=1, disks_mib=(1,) * 16)
    await alice.create_instances(request, wait=False)

    entries = await told(alice, kinds=("instances.created",))

    assert len(encode(entries)) > MAX_MESSAGE_BYTES
    assert [member.name for each in entries for member in each.event.members] == request.names


async def test_the_cure_for_a_lost_disk_names_the_project(cell, alice):
    await cell.add_host("frail", fleet=stories.QUICK, storage=[{}])
    await alice.create_instances(vm("web", disks_mib=(GIB,), host="frail"))

    await stories.lose(cell, "frail")

    cure = "moorage instance evacuate web --project lab --accept-data-loss"
    await eventually(lambda: alice.instance("web"), holds=lambda web: cure in web.detail)
