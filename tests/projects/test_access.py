"""Every operation as a member, an owner and a stranger, on a secured NATS and over HTTP.

Whatever belongs to the project next door is named with a marker, and no answer may hold that.
"""

import asyncio
import contextlib
import json

import pytest

from moorage.client import (
    AddImage,
    CaptureImage,
    CreateNetwork,
    CreateSnapshot,
    Forbidden,
    MoorageError,
)
from moorage.gateway.api.handlers import LOOKUPS
from moorage.gateway.api.routes import ROUTES
from moorage.gateway.dashboard.handlers import Dashboard
from moorage.gateway.tokens import Caller, Tokens, add_token
from moorage.messages.operations import CHECKS, OPERATIONS
from moorage.messages.subjects import Subjects
from tests.access.secured import secured_cell
from tests.access.test_roles import is_denied
from tests.cli.program import Program
from tests.gateway.serving import bearer, serving
from tests.harness import GIB, vm, volume

MEMBER, OWNER, STRANGER = USERS = ("alice", "otto", "sam")
NOBODY, MEMBERS, OWNERS_TOO, ALL = (), (MEMBER,), (MEMBER, OWNER), USERS
MARKER = "zebra"
SIZE = {"vcpus": 1, "memory_mib": 512}
DESK, DATA, HOST = {"name": "desk"}, {"volume": "data"}, {"name": "gpu-1"}
SESSION = DESK | {"session": "gpu-1/0"}
SNAPSHOT = {"instance": "desk", "name": "monday"}
PAGE = {"key": "1", "part": "state", "digest": "0" * 64}
IMAGE = {"name": "tiny", "source": "/etc/shadow", "sha256": "0" * 64, "format": "raw"}

RULES = {
    "instance.create": (MEMBERS, {"name": "new", "dry_run": True} | SIZE),
    "instance.show": (OWNERS_TOO, DESK),
    "instance.compare": (MEMBERS, {"each": [{"name": "desk"}]}),
    "instance.load": (OWNERS_TOO, DESK),
    "instance.logs": (OWNERS_TOO, DESK),
    "instance.console": (OWNERS_TOO, DESK),
    "console.read": (OWNERS_TOO, SESSION),
    "console.write": (OWNERS_TOO, SESSION),
    "console.close": (OWNERS_TOO, SESSION),
    "instance.list": (OWNERS_TOO, {}),
    "instance.reboot": (OWNERS_TOO, {"names": ["desk"], "force": True}),
    "instance.stop": (OWNERS_TOO, {"names": ["desk"], "force": True}),
    "instance.start": (OWNERS_TOO, {"names": ["desk"]}),
    "instance.resize": (MEMBERS, DESK | {"vcpus": 1000}),
    "instance.update": (MEMBERS, {"names": ["desk"], "no_lease": True}),
    "queue.list": (OWNERS_TOO, {}),
    "instance.move": (MEMBERS, DESK),
    "instance.cancel-move": (MEMBERS, DESK),
    "instance.evacuate": (MEMBERS, DESK | {"accept_data_loss": True}),
    "volume.create": (MEMBERS, {"name": "new", "size_mib": 1}),
    "volume.show": (MEMBERS, DATA),
    "volume.list": (OWNERS_TOO, {}),
    "volume.attach": (MEMBERS, DATA | {"instance": "desk", "boot": True}),
    "volume.detach": (MEMBERS, DATA),
    "volume.resize": (MEMBERS, DATA | {"size_mib": 1}),
    "volume.delete": (MEMBERS, DATA),
    "image.list": (OWNERS_TOO, {}),
    "image.add": (NOBODY, IMAGE | {"size_mib": 1}),
    "image.create": (MEMBERS, {"name": "golden", "instance": "desk"}),
    "image.delete": (MEMBERS, {"name": "golden"}),
    "instance.rebuild": (MEMBERS, {"names": ["desk"]}),
    "instance.cancel-copy": (MEMBERS, {"names": ["desk"]}),
    "snapshot.create": (MEMBERS, SNAPSHOT),
    "snapshot.list": (OWNERS_TOO, {}),
    "snapshot.restore": (MEMBERS, SNAPSHOT),
    "snapshot.delete": (MEMBERS, SNAPSHOT),
    "network.list": (ALL, {}),
    "network.show": (ALL, {"name": "default"}),
    "network.create": (NOBODY, {"name": "mine", "subnet": "10.0.0.0/24"}),
    "network.delete": (NOBODY, {"name": "default"}),
    "host.list": (ALL, {}),
    "host.show": (ALL, HOST),
    "host.plan-drain": (NOBODY, HOST),
    "host.drain": (NOBODY, HOST),
    "host.maintain": (NOBODY, HOST),
    "host.rebalance": (NOBODY, {}),
    "host.cordon": (NOBODY, HOST),
    "host.uncordon": (NOBODY, HOST),
    "host.fence": (NOBODY, HOST),
    "host.rebind": (NOBODY, HOST),
    "host.remove": (NOBODY, HOST),
    "project.list": (ALL, {}),
    "project.show": (MEMBERS, {"name": "lab"}),
    "project.history": (MEMBERS, {}),
    "usage.list": (MEMBERS, {}),
    "project.create": (NOBODY, {"name": "mine"}),
    "project.update": (NOBODY, {"name": "lab", "limits": {"vcpus": 1000}}),
    "project.delete": (NOBODY, {"name": "lab"}),
    "project.add-member": (NOBODY, {"name": "lab", "user": STRANGER}),
    "project.remove-member": (NOBODY, {"name": "lab", "user": MEMBER}),
    "ledger.refusals": (ALL, {}),
    "ledger.read": (NOBODY, {}),
    "ledger.read-whole": (NOBODY, {}),
    "ledger.user-data": (NOBODY, {"digest": "0" * 64}),
    "ledger.checkpoints": (NOBODY, {}),
    "ledger.checkpoint": (NOBODY, PAGE),
    "ledger.checkpoint-whole": (NOBODY, PAGE),
    "ledger.compact": (NOBODY, {"before": 2, "archived_id": "0" * 32}),
    "ledger.plan-resume": (NOBODY, {}),
    "ledger.resume": (NOBODY, {}),
    "instance.delete": (MEMBERS, {"names": ["spare"]}),
}
"""Who is not forbidden each operation in the project lab, and a request for it."""

ANSWERED_BY_THE_GATEWAY = {
    "/v1/events": (MEMBERS, {"project": "lab", "follow": "false"}),
    "/v1/explain": (MEMBERS, {"project": "lab", "subject": "desk"}),
    "/v1/state": (NOBODY, {}),
} | dict.fromkeys(
    Dashboard("east", None, None).answers().keys() - {"/dashboard/visitor"}, (NOBODY, {})
)


def in_project(project, verb, body):
    takes_one = "project" in OPERATIONS[verb].request.__struct_fields__
    return body | {"project": project} if takes_one else body


def code_of(answer):
    return answer.get("error", {}).get("code", "ok")


class Teams:
    def __init__(self, cell, http, tokens, buses):
        self.cell, self.http, self.tokens, self.buses = cell, http, tokens, buses

    async def over_nats(self, user, verb, body):
        bus = self.buses[user]
        try:
            return await bus.request(bus.subjects.of(verb), body, dict, 30)
        except MoorageError as error:
            return {"error": {"code": error.code, "message": error.message, **error.detail}}

    async def over_http(self, user, verb, body):
        route = [each for each in ROUTES if each.operation.verb == verb][-1]
        rest = {key: value for key, value in body.items() if key not in route.in_path}
        sent = {"params": rest}
        if route.method == "POST":
            sent = {"params": {"project": rest.pop("project")} if "project" in rest else {}}
            sent["json"] = rest
        path, token = route.path.format(**body), self.tokens[user]
        return (await self.http.request(route.method, path, headers=token, **sent)).json()

    async def get(self, user, path, query):
        return await self.http.get(path, params=query, headers=self.tokens[user])


@pytest.fixture
async def teams(tmp_path):
    async with contextlib.AsyncExitStack() as exits:
        cell = await secured_cell(tmp_path, exits)
        await cell.add_host("gpu-1", gpus=["T4"])
        admin, tokens, buses = await cell.client("operator", "admin"), {}, {}
        for user in USERS:
            await cell.add("member", user)
            buses[user] = await cell.bus("member", user)
            tokens[user] = bearer(add_token(tmp_path / "tokens", Caller(user, "member")))
        for project, user in (("lab", MEMBER), (MARKER, f"{MARKER}-user")):
            await admin.create_project(project)
            await admin.add_member(project, user)
        await admin.add_image(AddImage(**IMAGE, size_mib=1))
        await admin.create_network(CreateNetwork(name="default", subnet="10.0.8.0/24"))
        alice = await cell.client("member", MEMBER)
        await alice.create_instances(vm("desk", owner=OWNER, labels={"tier": "front"}))
        await alice.create_instances(vm("spare"))
        await alice.create_volume(volume("data"))
        gateway = await cell.bus("gateway", "gateway")
        http = await exits.enter_async_context(serving(gateway, Tokens(tmp_path / "tokens")))
        yield Teams(cell, http, tokens, buses)


def test_every_operation_and_route_has_a_rule_here():
    assert RULES.keys() == OPERATIONS.keys()
    assert {each.path for each in LOOKUPS} <= ANSWERED_BY_THE_GATEWAY.keys()


async def test_each_caller_may_do_just_what_the_rules_say(teams, tmp_path):
    services = await teams.cell.bus("service", "services")
    for verb, (allowed, body) in RULES.items():
        body = in_project("lab", verb, body)
        for ask in (teams.over_nats, teams.over_http):
            for user in reversed(USERS):
                code = code_of(await ask(user, verb, body))
                assert (code != "forbidden") == (user in allowed), (verb, user, ask.__name__, code)
                assert code != "internal"
        if not allowed:  # The services refuse it too, should NATS let it through.
            subject = Subjects("east", MEMBER, as_member=True).of(verb)
            with pytest.raises(Forbidden, match=f"may not use {verb}"):
                await services.request(subject, body, dict, 30)
    for path, (allowed, query) in ANSWERED_BY_THE_GATEWAY.items():
        for user in USERS:
            status = (await teams.get(user, path, query)).status_code
            assert status == (200 if user in allowed else 403), (path, user)

    plugin = {"name": "x", "size_mib": 1, "parameters": {"device": "/dev/sda"}}
    for user, verb, body in (
        (MEMBER, "volume.create", plugin),
        (MEMBER, "image.delete", {"name": "tiny"}),
        (OWNER, "instance.stop", {"labels": {"tier": "front"}}),
        (OWNER, "instance.stop", {"names": ["desk", "spare"]}),
    ):
        assert code_of(await teams.over_nats(user, verb, body)) == "forbidden"
    for forged in (
        Subjects("east").of("instance.list"),
        Subjects("east", OWNER).of("instance.list"),
        Subjects("east", MEMBER, as_member=True).of("instance.list"),
        Subjects("east").ledger,
        *(teams.buses[OWNER].subjects.of(each.verb) for each in CHECKS.values()),
    ):
        await is_denied(teams.buses[OWNER], forged)
    otto = await teams.cell.client("member", OWNER)
    await otto.stop_instances("desk", force=True)
    assert [(each.name, each.state) for each in await otto.instances()] == [("desk", "stopped")]
    assert await otto.volumes() == []
    program = Program(teams.buses[MEMBER].credentials.server, tmp_path)
    command = f"--credentials {teams.cell.file('member', MEMBER)} events --instance desk"
    told = await asyncio.to_thread(program.text, command)
    assert "lab/desk on gpu-1: stop by force" in told
    assert "spare" not in told


async def plant_markers(admin):
    """Returns the ids of what it made."""
    ids = []
    for project in (MARKER, "default"):
        client = admin.in_project(project)
        fields = {"labels": {MARKER: MARKER, "tier": "front"}, "anti_affinity": MARKER}
        fields |= {"owner": f"{MARKER}-owner", "disks_mib": (GIB,), "gpu": "T4-1Q"}
        fields |= {"image": "tiny", "networks": ("default",)}
        await client.create_instances(vm(f"{MARKER}-1", request_id=f"{MARKER}-{project}", **fields))
        copy = {"instance": f"{MARKER}-1", "name": f"{MARKER}-copy"}
        ids.append((await client.create_snapshot(CreateSnapshot(**copy))).id)
        ids.append((await client.capture_image(CaptureImage(**copy))).volume)
        await client.create_volume(volume(f"{MARKER}-1", request_id=f"taken-{project}"))
        with pytest.raises(MoorageError):
            await client.create_instances(vm("desk", gpu="T4-16Q", labels={MARKER: MARKER}))
        ids += [each.id for each in (*await client.instances(), *await client.volumes())]
    await admin.drain_host("gpu-1", wait=False, request_id=f"{MARKER}-drain")
    await admin.uncordon_host("gpu-1")
    return ids


async def test_nothing_of_another_project_is_in_anything_that_a_member_can_fetch(teams):
    admin = await teams.cell.client("operator", "admin")
    ids = await plant_markers(admin)
    near = "zebr-1"
    probes = [
        ("instance.create", {"name": "large", "gpus": [{"profile": "T4-8Q"}]} | SIZE),
        ("instance.create", {"name": "x", "volumes": [near]} | SIZE),
        ("instance.show", {"name": near}),
        ("instance.stop", {"names": [near]}),
        ("instance.stop", {"labels": {"tier": "front"}, "force": True}),
        ("instance.list", {"host": "gpu-1"}),
        ("instance.list", {"ids": ids}),
        ("instance.list", {"all_projects": True}),
        ("volume.list", {"all_projects": True}),
        ("volume.show", {"volume": near}),
        ("snapshot.list", {"all_projects": True}),
        ("snapshot.restore", {"instance": near, "name": "zebr-copy"}),
        ("instance.create", {"name": "x", "image": "zebr-copy"} | SIZE),
        (
            "instance.create",
            {"name": "x", "networks": [{"network": "default", "address": "10.0.8.2"}]} | SIZE,
        ),
        ("project.show", {"name": "zebr"}),
        ("instance.list", {"project": "zebr"}),
        ("project.history", {"project": "default"}),
        ("usage.list", {"by": f"label:{MARKER}"}),
        *((verb, body) for verb, (_, body) in RULES.items()),
    ]
    heard = []
    for user in USERS:
        for ask in (teams.over_nats, teams.over_http):
            heard += [json.dumps(await ask(user, verb, body)) for verb, body in probes]
        for path, (_, query) in ANSWERED_BY_THE_GATEWAY.items():
            for project in ("lab", "default"):
                heard.append((await teams.get(user, path, query | {"project": project})).text)

    assert [text for text in heard if any(each in text for each in (MARKER, *ids))] == []
    for own in ("locked to", "lab/desk", "claim.evacuation-blocked", "no_capacity"):
        assert any(own in text for text in heard), own
    entries = (await teams.over_nats(MEMBER, "project.history", {}))["entries"]
    with_ids = {each["actor"] for each in entries if each["request_id"]}
    assert with_ids <= {f"user:{MEMBER}", f"user:{OWNER}"} < {each["actor"] for each in entries}

    async def answer(user, verb, body, blank):
        said = await teams.over_nats(user, verb, body)
        assert "error" in said, (user, verb, body)
        return json.dumps(said).replace(blank, "X")

    for verb, (_, body) in RULES.items():
        if in_project("lab", verb, {}):
            there, not_there = [
                await answer(MEMBER, verb, in_project(project, verb, body), project)
                for project in (MARKER, "nowhere")
            ]
            assert there == not_there
    for user, verb, field, real, unreal in (
        (OWNER, "instance.show", "name", "new-neighbour", "nobody"),
        (MEMBER, "volume.show", "volume", ids[-1], "nothing"),
        (STRANGER, "project.show", "name", MARKER, "nowhere"),
    ):
        if user == OWNER:
            await admin.create_instances(vm(real, project="lab"))
        there, not_there = [await answer(user, verb, {field: x}, x) for x in (real, unreal)]
        assert there == not_there
    reused = {"name": f"{MARKER}-1", "size_mib": 1, "request_id": f"taken-{MARKER}"}
    assert code_of(await teams.over_nats(MEMBER, "volume.create", reused)) == "ok"
