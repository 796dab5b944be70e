import asyncio
import json
import shutil
import signal

import pytest

from moorage import client
from moorage.access import nats_config
from moorage.bus.connection import Bus, connect
from moorage.client import Forbidden, NotFound, Unavailable
from moorage.devcell.nats_server import find_nats_server, version_of
from moorage.ledger.stream import Stream
from moorage.messages import operations
from moorage.messages.commands import Command
from moorage.messages.operations import OPERATIONS
from moorage.messages.reports import CloudInit, Desired, FetchCloudInit, Report
from tests.cli.program import Program
from tests.harness import PATIENCE, eventually, vm

# So long that a refusal which came as a timeout would end the test instead.
NEVER_S = 1000


async def is_denied(bus, subject, body=None):
    with pytest.raises(Forbidden, match="may not send to"):
        await bus.request(subject, body or {}, dict, NEVER_S)


async def overhears(bus: Bus, subject):
    heard = []

    async def hear(message):
        heard.append(message.subject)

    await bus.nats.subscribe(subject, cb=hear)
    await bus.flush()
    return heard


async def test_each_role_does_its_work_and_the_record_says_who_asked(secured):
    machine = await secured.add_host("gpu-1")
    await secured.add("operator", "alice")
    await secured.add("viewer", "victor")
    gateway = await secured.bus("gateway", "gateway")

    async with client.connect(credentials=secured.file("operator", "alice")) as alice:
        (web,) = (await alice.create_instances(vm("web", user_data="#!secret"))).instances
        assert b"login" in b"".join([data async for data in alice.console("web")])
    await client.Client(gateway.acting_as("bob"), PATIENCE).reboot_instances("web")

    victor = await secured.client("viewer", "victor")
    assert [each.state for each in await victor.instances()] == ["running"]
    assert machine.storage.seed(web.id).user_data == "#!secret"
    decisions = [each async for record in victor.history.records() for each in record.decisions]
    assert [(each.asked.verb, each.actor) for each in decisions if each.asked] == [
        ("instance.create", "user:alice"),
        ("instance.reboot", "user:bob"),
    ]


async def test_viewer_may_send_no_command_and_read_no_user_data_or_console(secured):
    await secured.add("viewer", "victor")
    bus = await secured.bus("viewer", "victor")

    with pytest.raises(Forbidden, match="viewer victor may not"):
        await client.Client(bus, PATIENCE).create_instances(vm("web"))
    secret = (operations.READ_USER_DATA, operations.READ_CONSOLE)
    secret += (operations.READ_SESSION, operations.WRITE_SESSION, operations.CLOSE_SESSION)
    secret += (operations.READ_WHOLE_LEDGER, operations.COMPARE_INSTANCES)
    secret += (operations.READ_WHOLE_CHECKPOINT, operations.COMPACT_LEDGER)
    for operation in OPERATIONS.values():
        subject = bus.subjects.of(operation.verb)
        if issubclass(operation.request, Command) or operation in secret:
            await is_denied(bus, subject)
        else:
            assert (await bus.nats.request(subject, b"{}", timeout=30)).data


async def test_reload_takes_consoles_from_a_connected_viewer_of_an_older_release(
    secured, monkeypatch
):
    with monkeypatch.context() as older:
        rights = [*nats_config._FOR_VIEWERS, operations.READ_CONSOLE]
        older.setattr(nats_config, "_FOR_VIEWERS", rights)
        await secured.add("viewer", "victor")
    victor = await secured.client("viewer", "victor")

    async def answer():
        with pytest.raises((NotFound, Forbidden)) as raised:
            await anext(victor.console("web"))
        return raised.value.code

    assert await answer() == "not_found"
    program, reload = Program("", secured.folder), f"access reload --dir {secured.folder}"

    if version_of(find_nats_server()) < (2, 10):
        assert "SIGHUP" in (await asyncio.to_thread(program.error, reload, 1))["message"]
        secured.server.send_signal(signal.SIGHUP)
    else:
        assert await asyncio.to_thread(program.json, reload) == {"reloaded": ["nats-1"]}

    await eventually(answer, holds=lambda code: code == "forbidden")
    assert await victor.instances() == []


async def test_user_cannot_ask_in_another_name_or_in_none(secured):
    admin = await secured.bus("operator", "admin")

    await is_denied(admin, "moorage.east.v1.as.alice.instance.create")
    await is_denied(admin, "moorage.east.v1.instance.create")
    await is_denied(admin, "moorage.east.v1.from-host.gpu-1.report")


async def test_agent_speaks_only_for_its_own_host_and_hears_nothing_of_another(secured):
    await secured.add_host("gpu-1")
    await secured.add("agent", "gpu-2")
    other = await secured.bus("agent", "gpu-2")
    of_gpu_1 = (
        "moorage.east.v1.to-host.gpu-1.*",
        "_INBOX_agent_gpu-1.>",
        "moorage.east.ledger",
        ">",
    )
    overheard = [await overhears(other, subject) for subject in of_gpu_1]
    by_a_service = await overhears(await secured.bus("service", "services"), of_gpu_1[1])
    admin = await secured.client("operator", "admin")
    (web,) = (await admin.create_instances(vm("web", user_data="#!secret"))).instances

    await is_denied(other, other.subjects.from_host("gpu-1", "report"), Report(identity="x"))
    await is_denied(other, other.subjects.from_host("gpu-1", "cloud-init"), FetchCloudInit(web.id))
    await is_denied(other, "moorage.east.v1.as.admin.instance.list")
    with pytest.raises(NotFound):
        own = other.subjects.from_host("gpu-2", "cloud-init")
        await other.request(own, FetchCloudInit(web.id), CloudInit, NEVER_S)
    own = other.subjects.from_host("gpu-2", "report")
    assert (await other.request(own, Report(identity="x"), Desired, NEVER_S)).claims == ()
    assert (overheard, bool(by_a_service)) == ([[]] * 4, True)


@pytest.mark.parametrize("who", [("operator", "admin"), ("agent", "gpu-1"), ("gateway", "gateway")])
async def test_only_services_write_the_ledger_directly_or_by_a_reply_subject(secured, who):
    await secured.add("agent", "gpu-1")
    bus, head = await secured.bus(*who), await secured.head()
    allowed = "from-host.gpu-1.report" if who[0] == "agent" else "as.admin.host.list"
    ledger, stream = bus.subjects.ledger, bus.subjects.stream

    for subject in (ledger, f"$JS.API.STREAM.INFO.{stream}", f"$JS.API.STREAM.DELETE.{stream}"):
        await is_denied(bus, subject)
    await bus.nats.publish(f"moorage.east.v1.{allowed}", b"{}", reply=ledger)
    # The service takes a subject's requests in order, so it has seen that one by now.
    assert json.loads((await bus.nats.request(f"moorage.east.v1.{allowed}", b"{}", 30)).data)

    assert await Stream(await secured.bus("service", "services")).head() == head


async def test_host_is_answered_in_no_inbox_but_its_own(secured):
    await secured.add("agent", "gpu-1")
    agent, service = await secured.bus("agent", "gpu-1"), await secured.bus("service", "services")
    others = ("_INBOX_service_services.x", "_INBOX_agent_gpu-10.x", "_INBOX_operator_admin.x")
    overheard = [await overhears(service, inbox) for inbox in others]
    subject = agent.subjects.from_host("gpu-1", "report")

    for inbox in others:
        await agent.nats.publish(subject, b"{}", reply=inbox)
    await agent.request(subject, Report(identity="x"), Desired, NEVER_S)
    await service.flush()

    assert overheard == [[]] * 3


async def test_revoked_host_is_cut_off_for_good_while_the_others_go_on(secured):
    await secured.add_host("gpu-1")
    await secured.add("agent", "gpu-2")
    admin = await secured.bus("operator", "admin")
    shutil.copy(secured.file("agent", "gpu-2"), secured.file("agent", "kept"))
    connected = asyncio.Event()

    async def stay_connected():
        async with secured.connecting("agent", "gpu-2"):
            connected.set()
            await asyncio.Future()

    staying = asyncio.create_task(stay_connected())
    await eventually(connected.is_set)
    await secured.revoke("gpu-2")

    with pytest.raises(Forbidden, match="agent gpu-2; they are revoked"):
        await staying
    await secured.add("agent", "gpu-2")
    with pytest.raises(Forbidden, match="revoked"):
        await secured.bus("agent", "kept")
    await client.Client(admin, PATIENCE).create_instances(vm("web"))
    assert admin.reconnects == 0


async def test_connecting_without_credentials_or_to_an_open_cell_with_them_says_so(secured, cell):
    held = (await secured.bus("operator", "admin")).credentials

    with pytest.raises(Forbidden, match="is secured; give --credentials"):
        async with connect(held.server, "east", name="test", patient=True):
            pass
    with pytest.raises(Forbidden, match="it has no TLS"):
        async with connect(cell.nats.url, "east", held, name="test", patient=True):
            pass


async def test_holder_of_credentials_is_not_sent_to_a_dev_cell_while_nats_is_down(secured):
    secured.server.kill()
    secured.server.wait()

    with pytest.raises(Unavailable, match=r"cannot reach NATS .*; see that it is running") as down:
        await secured.bus("operator", "admin")
    assert "moorage dev" not in down.value.message
