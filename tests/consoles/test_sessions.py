"""Sessions with consoles, through the public client."""

import asyncio
import base64
import contextlib
import itertools

import pytest
from msgspec.structs import replace

from moorage.agent.consoles import session, sessions
from moorage.agent.link import inventory
from moorage.bus.connection import Bus
from moorage.client import Client, Conflict, Forbidden, NotFound, OutcomeUnknown, UpdateInstances
from moorage.client.calls import consoles as calls
from moorage.domain.guests.consoles import MAX_BACKLOG_BYTES, MAX_SCREENS
from moorage.gateway.tokens import Caller, Tokens, add_token
from moorage.supervisor import consoles as relay
from tests.access.secured import secured_cell
from tests.access.test_roles import is_denied
from tests.agent.hypervisor.console_contract import screen_size
from tests.gateway.serving import bearer, refusal, reply, serving
from tests.harness import PATIENCE, end, eventually, pool, vm


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(session, "_PACE_S", 0.001)
    monkeypatch.setattr(session, "_SETTLE_S", 0.001)
    monkeypatch.setattr(relay, "_WAIT_S", 0.05)


async def answer(console, line):
    """All that a simulated guest sends for a line, up to its next prompt."""
    await console.write(line + b"\r")
    seen = b""
    while not seen.endswith(b":~# "):
        seen += await console.read()
    return seen


@contextlib.asynccontextmanager
async def closed_by(client, name, words, kind=Conflict):
    """What happens within must end a session that is waiting for output."""
    async with client.open_console(name) as console:
        await answer(console, b"")
        reading = asyncio.create_task(console.read())
        yield console
        with pytest.raises(kind, match=f"the console of {name} has closed.*{words}"):
            await reading


def member(cell, name):
    return Client(cell.bus.acting_as(name, as_member=True), PATIENCE)


async def test_a_session_is_recorded_serves_one_user_and_ends_with_the_right(cell, logs):
    machine = await cell.add_host("gpu-1")
    await cell.client.create_project("class")
    await cell.client.add_member("class", "alice")
    admin, alice, otto = (
        cell.client.in_project("class"),
        *(member(cell, n) for n in ("alice", "otto")),
    )
    await alice.create_instances(vm("desk", owner="otto"))

    async with otto.open_console("desk") as console:
        assert await answer(console, b"echo secret") == b"echo secret\r\nsecret\r\ndesk:~# "
    assert machine.hypervisor.consoles.held() == []
    told = (await cell.send("as.alice.member.project.history", {}))["entries"][-1]
    assert (told["kind"], told["actor"]) == ("instance.console-opened", "user:otto")
    assert told["text"] == "class/desk on gpu-1: serial, for user:otto"
    kept = f"{await cell.stored()} {logs}"
    assert "secret" not in kept and base64.b64encode(b"echo secret\r").decode() not in kept

    opening = {"name": "desk", "project": "class", "request_id": "once"}
    opened = await cell.send("as.olga.instance.console", opening)
    assert await cell.send("as.olga.instance.console", opening) == opened
    borrowed = {"name": "desk", "project": "class", "session": opened["session"]}
    for user, step in itertools.product(
        ("as.omar.", "as.alice.member.", ""), ("read", "write", "close")
    ):
        assert (await cell.send(f"{user}console.{step}", borrowed))["error"]["code"] == "not_found"
    assert (await cell.send("as.omar.instance.console", opening))["error"]["code"] == "conflict"
    assert await cell.send("as.olga.console.close", borrowed) == {"offset": 0}
    assert (await cell.send("as.olga.instance.console", opening))["error"]["code"] == "conflict"
    with pytest.MonkeyPatch.context() as later:
        later.setattr(relay, "OPEN_WITHIN_S", 0)
        assert (
            "a new id" in (await cell.send("as.olga.instance.console", opening))["error"]["message"]
        )

    async with closed_by(otto, "desk", "user:alice has opened it elsewhere"):
        await cell.send("as.alice.member.instance.console", {"name": "desk"})
    with pytest.MonkeyPatch.context() as patient:
        patient.setattr(relay, "_WAIT_S", 3)
        async with closed_by(otto, "desk", "you may no longer use it", Forbidden) as console:
            is_waiting = asyncio.Event()
            patient.setattr(session.Session, "_hear", lambda self: is_waiting.set())
            await is_waiting.wait()
            await admin.update_instances(UpdateInstances(names=("desk",), owner="olive"))
            machine.hypervisor.consoles.held()[0].say(b"for the next owner")
            with pytest.raises(Forbidden):
                await console.write(b"poweroff\r")
    async with closed_by(alice, "desk", "alice is no member of project class", Forbidden):
        await admin.remove_member("class", "alice")
    assert (await admin.instance("desk")).state == "running"


async def test_a_session_says_what_became_of_its_guest(cell, monkeypatch):
    client = cell.client
    for name in ("gpu-1", "gpu-2"):
        await cell.add_host(name, storage=[pool("nfs", shared=True)])
    await cell.add_image()
    await client.create_instances(vm("web", image="tiny", host="gpu-1"))
    await client.create_instances(vm("brief"))

    async with closed_by(client, "web", "is moving to another host|has moved to gpu-2"):
        await client.move_instance("web", live=True)
    async with closed_by(client, "web", "the guest (has stopped|restarts)"):
        await client.reboot_instances("web")
    async with closed_by(client, "web", "the agent has restarted", NotFound):
        await cell.stop_agent("gpu-2")
        await cell.start_agent("gpu-2")
    async with closed_by(client, "web", "has stopped"):
        await client.stop_instances("web", release=True)
    async with closed_by(client, "brief", "deleted", (Conflict, NotFound)):
        await client.delete_instances("brief")
    with pytest.raises(Conflict, match="web is stopped, and only a running guest has a console"):
        await client.open_console("web").__aenter__()

    await cell.add_host("brittle", fleet={"heartbeat_s": 0.05})
    await client.create_instances(vm("lost", host="brittle"))
    monkeypatch.setattr(relay, "_TRAVEL_S", 0.2)
    async with closed_by(client, "lost", "lost is on brittle, which has fallen silent"):
        await cell.power_off("brittle")

    real = inventory.inventory_of
    monkeypatch.setattr(inventory, "inventory_of", lambda *of: replace(real(*of), abilities=()))
    await cell.add_host("old")
    await client.create_instances(vm("plain", host="old"))
    with pytest.raises(Conflict, match="on old, whose agent is too old to open consoles"):
        await client.open_console("plain").__aenter__()


async def test_no_byte_is_lost_or_typed_twice_whatever_becomes_of_messages(cell, monkeypatch):
    await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web"))
    replicas = [cell.services["supervisor"], await cell.start_service("supervisor")]
    fates = itertools.cycle(("reply lost", "", "lost", "", "", "repeated", ""))
    request, repeats = Bus.request, []

    async def unreliably(bus, subject, *rest):
        fate = next(fates) if "console" in subject else ""
        if fate == "repeated":
            repeats.append((bus, subject, *rest))
        answered = None if fate == "lost" else await request(bus, subject, *rest)
        if "lost" in fate:
            raise OutcomeUnknown(fate)
        return answered

    async def echoes(console, word):
        assert await answer(console, b"echo " + word) == b"echo %s\r\n%s\r\nweb:~# " % (word, word)

    monkeypatch.setattr(Bus, "request", unreliably)
    monkeypatch.setattr(calls, "MAX_WRITE_BYTES", 7)
    async with cell.client.open_console("web") as console:
        for word in b"one two three four".split():
            await echoes(console, word)

        monkeypatch.setattr(Bus, "request", request)
        assert len(repeats) > 2
        await asyncio.gather(*itertools.starmap(request, repeats), return_exceptions=True)
        await echoes(console, b"after-late-repeats")

        for replica in replicas:
            await end(replica)
        await cell.start_service("supervisor")
        await echoes(console, b"after-a-restart")

    assert b"".join(await cell.stored()).count(b"instance.console-opened") == 1


async def test_a_flood_a_crowd_and_a_vanished_user_harm_no_other_session(cell, monkeypatch):
    hypervisor = (await cell.add_host("gpu-1")).hypervisor
    await cell.client.create_instances(vm("web", count=2))
    client, held = cell.client, hypervisor.consoles.held
    monkeypatch.setattr(sessions, "MAX_SESSIONS", MAX_SCREENS + 2)

    async with client.open_console("web-1") as calm, contextlib.AsyncExitStack() as crowd:
        for _ in range(MAX_SCREENS):
            screen = await crowd.enter_async_context(client.open_console("web-2", "vnc"))
        assert await screen_size(screen.read, screen.write) == (320, 200)
        with pytest.raises(Conflict, match="the screen has 8 sessions, which is its limit"):
            await crowd.enter_async_context(client.open_console("web-2", "vnc"))

        async with closed_by(client, "web-2", "over 1 MiB that was not read"):
            with pytest.raises(Conflict, match="the host has 10 consoles open"):
                await crowd.enter_async_context(client.open_console("web-1", "vnc"))
            held()[-1].say(bytes(MAX_BACKLOG_BYTES + 1))

        async with client.open_console("web-2") as blocked:
            hypervisor.pause("web-2")
            typing = asyncio.create_task(blocked.write(b"\0" * 40_000 + b"echo through"))
            assert b"web-1\r\n" in await answer(calm, b"hostname")
            assert not typing.done()
            typing.cancel()
            hypervisor.resume("web-2")
            assert await answer(blocked, b"") == b"echo through\r\nthrough\r\nweb-2:~# "

    with monkeypatch.context() as idle:
        renewals = []
        idle.setattr(calls, "_RENEW_EVERY_S", 0.01)
        idle.setattr(session.Session, "_hear", lambda self: renewals.append(self))
        async with client.open_console("web-1"):
            await eventually(lambda: len(renewals) > 1)

    monkeypatch.setattr(session, "LEASE_S", 0.1)
    vanished = await cell.send("instance.console", {"name": "web-1"})
    await eventually(held, holds=lambda consoles: consoles == [])
    late = await cell.send("console.read", {"name": "web-1", "session": vanished["session"]})
    assert late["error"]["message"] == "the session was not used for 0.1 s"


async def test_in_a_secured_cell_revoking_ends_it_and_no_other_host_takes_part(
    tmp_path, monkeypatch
):
    async with contextlib.AsyncExitStack() as exits:
        cell, tokens = await secured_cell(tmp_path, exits), tmp_path / "tokens"
        machine = await cell.add_host("gpu-1")
        for role, name in (("member", "otto"), ("agent", "gpu-2")):
            await cell.add(role, name)
        await (await cell.client("operator", "admin")).create_instances(vm("desk", owner="otto"))
        neighbour = await cell.bus("agent", "gpu-2")
        for subject in ("to-host.gpu-1.console-write", "as.otto.member.console.write"):
            await is_denied(neighbour, neighbour.subjects.of(subject))

        otto = bearer(add_token(tokens, Caller("otto", "member")))
        gateway = await cell.bus("gateway", "gateway")
        http = await exits.enter_async_context(serving(gateway, Tokens(tokens)))

        def post(path, **body):
            return http.post(f"/v1/instances/desk/console{path}", json=body, headers=otto)

        key = reply(await post(""))["session"]
        typed = base64.b64encode(b"h").decode()
        assert reply(await post("/write", session=key, data=typed)) == {"offset": 1}
        echo = await eventually(
            lambda: post("/read", session=key), holds=lambda r: r.json()["data"]
        )
        assert reply(echo) == {"data": typed, "offset": 1}
        assert "leave a gap" in refusal(await post("/write", session=key, offset=2), 400, "invalid")

        with monkeypatch.context() as waiting:
            waiting.setattr(session.Session, "_hear", lambda self: tokens.write_text(""))
            machine.hypervisor.consoles.held()[0].say(b"no longer his")
            assert "revoked" in refusal(
                await post("/read", session=key, offset=1), 401, "forbidden"
            )

        revoking = None
        with pytest.raises(Forbidden, match="revoked"):
            async with (
                cell.connecting("member", "otto") as bus,
                Client(bus, PATIENCE).open_console("desk") as console,
            ):
                bus.nats.options["reconnect_time_wait"] = 0.01
                revoking = asyncio.create_task(cell.revoke("otto"))
                await console.read()
        await revoking
