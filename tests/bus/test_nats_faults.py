"""What Moorage works around in nats-py, each shown with the plain client on a real server.

A failure here is good news: it names a workaround that can go. Raise the oldest nats-py that
pyproject.toml allows when you remove it.
"""

import asyncio
import contextlib
import logging
import os
import re
import signal
import socket
import ssl
import sys
from functools import partial
from unittest.mock import AsyncMock

import pytest
from nats.aio.client import Client
from nats.aio.transport import TcpTransport
from nats.errors import NoServersError

from moorage.access.certificates import Authority, new_authority
from moorage.bus.nats_patches import PatchedNats
from moorage.devcell.children import Child, stop
from moorage.devcell.nats_server import find_nats_server
from tests.harness import end, eventually

READY = r"client connections on [\d.]+:(\d+)(?s:.*)Server is ready"


def fixed(workaround):
    return f"nats-py no longer has this fault: remove {workaround}, and this test"


class Server:
    def __init__(self, folder, exits):
        self._folder = folder
        self._exits = exits
        self.errors = []

    async def start(self, config=""):
        (path := self._folder / "nats.conf").write_text(config)
        command = [find_nats_server(), "-c", str(path), "-a", "127.0.0.1", "-p", "-1"]
        self.child = Child("nats-server", command, self._folder / "nats.log")
        self._exits.push_async_callback(stop, [self.child])
        self.port = int((await self.child.says(READY, 30))[1])

    async def connect(self, kind=Client, **options):
        async def note(error):
            self.errors.append(error)

        client = kind()
        await client.connect(f"nats://127.0.0.1:{self.port}", error_cb=note, **options)
        self._exits.push_async_callback(close, client)
        return client


async def close(client):
    with contextlib.suppress(OSError):
        await client.close()


@pytest.fixture
async def server(tmp_path):
    async with contextlib.AsyncExitStack() as exits:
        yield Server(tmp_path, exits)


async def test_what_a_lost_connection_left_unsent_is_sent_on_the_next(server):
    await server.start()

    async def is_sent(kind):
        client, heard = await server.connect(kind, reconnect_time_wait=0.01), []

        async def hear(message):
            heard.append(message.data)

        await client.subscribe("ledger", cb=hear)
        await client._process_op_err(ConnectionResetError())
        await client.publish("ledger", b"stale")
        await eventually(lambda: client.is_connected)
        await client.publish("ledger", b"fresh")
        await eventually(lambda: heard, holds=lambda heard: b"fresh" in heard)
        return b"stale" in heard

    assert await is_sent(Client), fixed("PatchedNats._process_connect_init")
    assert not await is_sent(PatchedNats)


async def test_flush_overtakes_what_was_published(server):
    await server.start("trace: true")

    async def last_heard(kind):
        client = await server.connect(kind)
        await client.publish(kind.__name__)
        await client.flush()
        await server.child.says(f"PUB {kind.__name__}", 30)
        return re.findall(r"<<- \[(PUB|PING)", server.child.output())[-1]

    assert await last_heard(Client) == "PUB", fixed("PatchedNats.flush")
    assert await last_heard(PatchedNats) == "PING"


async def test_a_subject_that_is_not_utf8_ends_all_reading(server, caplog):
    await server.start()
    clients = plain, patched = await server.connect(), await server.connect(PatchedNats)
    heard = {client: await client.subscribe("news.*") for client in clients}
    for client in clients * 2:  # The first flush may overtake the subscription.
        await client.flush()

    _, writer = await asyncio.open_connection("127.0.0.1", server.port)
    with contextlib.closing(writer):
        writer.write(b"PUB news.\xff 0\r\n\r\nPUB news.good 0\r\n\r\n")
        await eventually(lambda: plain._reading_task.done() or heard[plain].pending_msgs)

    assert not heard[plain].pending_msgs, fixed("PatchedNats._build_message")
    assert "UnicodeDecodeError" in caplog.text
    assert (await heard[patched].next_msg(30)).subject == "news.good"


@pytest.fixture
async def tls(server, tmp_path):
    """Start the server with TLS, and give what its clients need."""
    authority = Authority(new_authority("lab"))
    (pem := tmp_path / "node.pem").write_text(authority.for_peer("node", ["127.0.0.1"]))
    await server.start(f'tls {{ cert_file: "{pem}", key_file: "{pem}" }}')
    return ssl.create_default_context(cadata=authority.certificate)


@contextlib.asynccontextmanager
async def frozen(server):
    server.child._process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.child._process.pid, os.WSTOPPED)
    try:
        for _ in range(3):  # Read what it has sent, which would break off the ending of TLS.
            await asyncio.sleep(0)
        yield
    finally:
        server.child._process.send_signal(signal.SIGCONT)


async def test_closing_waits_for_a_frozen_server_to_end_tls(server, tls):
    clients = [await server.connect(kind, tls=tls) for kind in (Client, PatchedNats)]

    async with frozen(server):
        plain, patched = (asyncio.create_task(each.close()) for each in clients)
        await patched
        assert not plain.done(), fixed("the expiry in PatchedNats.close")
    await plain


@pytest.mark.parametrize("is_flushed", [False, True])
@pytest.mark.parametrize("has_tls", [False, True])
async def test_closing_ends_though_a_frozen_server_leaves_bytes_unsent(
    server, tls, has_tls, is_flushed
):
    if not has_tls:
        await server.start()
    closed = AsyncMock()
    client = await server.connect(PatchedNats, tls=tls if has_tls else None, closed_cb=closed)
    sock = client._transport._bare_io_writer.get_extra_info("socket")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)

    async with frozen(server):
        await client.publish("news", bytes(client.max_payload))
        if is_flushed:
            await eventually(lambda: not client.pending_data_size)
        await client.close()

        assert (sock.fileno(), closed.await_count) == (-1, 1)


async def test_reconnecting_waits_for_a_frozen_server_to_end_tls(server, tls):
    gone = []

    async def note(kind):
        gone.append(kind)

    clients = [
        await server.connect(kind, tls=tls, disconnected_cb=partial(note, kind))
        for kind in (Client, PatchedNats)
    ]

    async with frozen(server):
        for each in clients:
            await each._process_op_err(ConnectionResetError())
        assert await eventually(lambda: gone) == [PatchedNats], fixed("`_attempt_reconnect`")
    await eventually(lambda: all(each._reconnection_task.done() for each in clients))
    assert all(each.is_connected for each in clients)


async def test_asyncio_warns_when_a_tls_connection_ends(server, tls, caplog, monkeypatch):
    client = await server.connect(tls=tls, allow_reconnect=False)
    logger = logging.getLogger("asyncio")
    filters = logger.filters
    monkeypatch.setattr(logger, "filters", [])

    await stop([server.child])
    await eventually(lambda: client.is_closed)

    warnings = [record for record in caplog.records if "eof_received" in record.message]
    assert warnings, fixed("the log filter in nats_patches.py")
    assert not all(lets_through(warnings[0]) for lets_through in filters)


async def test_a_cancellation_is_swallowed_while_it_flushes(server):
    await server.start()
    client = await server.connect(pending_size=1024)

    async def publish():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await client.publish("news", bytes(2048))

    await asyncio.wait([task := asyncio.create_task(publish())])

    assert task.cancelling()
    assert not task.cancelled(), fixed("`cancellable`")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="asyncio.wait_for has been fixed")
async def test_a_cancellation_is_lost_when_it_comes_with_the_reply(server):
    await server.start()
    plain, patched = await server.connect(), await server.connect(PatchedNats)

    async def is_cancelled(client, replies):
        questions = await client.subscribe(subject := client.new_inbox())
        task = asyncio.create_task(client.request(subject, timeout=30))
        question = await questions.next_msg(30)
        (reply,) = getattr(client, replies).values()
        reply.set_result(question)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelling()
        return task.cancelled()

    assert not await is_cancelled(plain, "_resp_map"), fixed("the first reason of `request`")
    assert await is_cancelled(patched, "_replies")
    assert not patched._replies


async def closes_while_reconnecting(client, to_port, steps):
    """Whether it closes well, so many steps of the loop after it has lost its connection."""
    client.set_server_pool([f"nats://127.0.0.1:{to_port}"])
    client.options.update(max_reconnect_attempts=-1, reconnect_time_wait=0)
    await client._process_op_err(ConnectionResetError())
    for _ in range(steps):
        await asyncio.sleep(0)
    await asyncio.wait([closing := asyncio.create_task(client.close())])
    is_over = client.is_closed and client._reconnection_task.done()
    while client._reconnection_task.cancel():
        await asyncio.sleep(0)
    return is_over and not closing.cancelled()


async def test_closing_does_not_always_end_the_reconnecting(server):
    await server.start()

    async def bad_moments(kind, port):
        clients = enumerate([await server.connect(kind) for _ in range(30)])
        return [n for n, each in clients if not await closes_while_reconnecting(each, port, n)]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = closed.getsockname()[1]
        assert await bad_moments(Client, nobody), fixed("PatchedNats.close")
        assert await bad_moments(PatchedNats, nobody) == []
    assert await bad_moments(PatchedNats, server.port) == []


async def test_the_servers_id_is_not_public(server):
    await server.start()
    client = await server.connect()

    public = [name for name in dir(client) if not name.startswith("_")]
    values = [repr(getattr(client, name, None)) for name in public if name != "ssl_context"]

    is_public = any(client._server_info["server_id"] in value for value in values)
    assert not is_public, fixed("the use of `_server_info` in Bus.server_info")


async def test_reconnecting_for_ever_also_keeps_the_first_connection_from_failing():
    errors = []

    async def give_up_at_last(error):
        errors.append(error)
        if len(errors) == 10:
            raise RuntimeError("it goes on trying")

    with socket.socket() as closed, contextlib.suppress(RuntimeError, OSError, NoServersError):
        closed.bind(("127.0.0.1", 0))
        await Client().connect(
            f"nats://127.0.0.1:{closed.getsockname()[1]}",
            max_reconnect_attempts=-1,
            reconnect_time_wait=0,
            error_cb=give_up_at_last,
        )

    assert len(errors) == 10, fixed("the change of `options` after connecting")


async def test_a_request_that_is_denied_waits_for_its_timeout(server):
    await server.start(
        'authorization { users: [{user: ann, password: a, permissions: {publish: "allowed"}}] }'
    )
    client = await server.connect(user="ann", password="a")

    task = asyncio.create_task(client.request("denied", timeout=60))
    await eventually(lambda: server.errors or task.done())
    await client.flush()

    assert not task.done(), fixed("Bus.denied")
    assert "permissions violation" in str(server.errors[0])
    await end(task)


async def test_an_object_without_its_chunks_is_awaited_for_ever(server, tmp_path):
    await server.start(f'jetstream {{ store_dir: "{tmp_path}" }}')
    jetstream = (await server.connect()).jetstream()
    store = await jetstream.create_object_store("files")
    await store.put("notes", b"text")
    await jetstream.purge_stream("OBJ_files", subject="$O.files.C.>")

    task = asyncio.create_task(store.get("notes"))

    async def is_waiting():
        return task.done() or await jetstream.consumers_info("OBJ_files")

    await eventually(is_waiting)
    await jetstream.account_info()
    assert not task.done(), fixed("the timeout in ledger/side_stores/cloud_init.py")
    await end(task)


async def test_connect_and_its_ping_are_two_writes(server, monkeypatch):
    """On a busy machine the server refuses and hangs up between them, and its reason is lost."""
    await server.start()
    writes = []

    def write(transport, payload, real=TcpTransport.write):
        writes.append(bytes(payload))
        real(transport, payload)

    monkeypatch.setattr(TcpTransport, "write", write)
    await server.connect()
    await server.connect(PatchedNats)

    plain, patched = (each for each in writes if each.startswith(b"CONNECT"))
    assert not plain.endswith(b"PING\r\n"), fixed("PatchedNats._connect_command")
    assert patched.endswith(b"PING\r\n")
