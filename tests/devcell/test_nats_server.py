import re
import shutil
import socket

import pytest

from moorage.bus.connection import connect
from moorage.devcell.nats_server import running_nats
from moorage.domain.errors import Conflict, Failed, Invalid


def connection(server):
    return connect(server.url, "default", name="test", patient=False)


async def test_streams_survive_a_crash_and_the_port_stays(tmp_path):
    async with running_nats(tmp_path / 'a "store" $HOME') as server:
        port = server.port
        async with connection(server) as bus:
            await bus.nats.jetstream().add_stream(name="kept", subjects=["kept"])
            await bus.nats.jetstream().publish("kept", b"fact")

        server.kill()
        await server.start()

        assert server.url == f"nats://127.0.0.1:{port}"
        async with connection(server) as bus:
            assert (await bus.nats.jetstream().get_msg("kept", 1)).data == b"fact"


async def test_the_stores_limit_does_not_follow_the_free_disk(tmp_path):
    async with running_nats(tmp_path):
        assert re.search(r"Max Storage: +100\.00 GB", (tmp_path / "nats-server.log").read_text())


async def test_leaving_stops_the_server(tmp_path):
    async with running_nats(tmp_path) as server:
        server.require_running()

    with pytest.raises(Failed, match="nats-server"):
        server.require_running()


async def test_another_server_on_the_port_is_not_taken_for_ours(tmp_path):
    async with running_nats(tmp_path / "first") as first:
        with pytest.raises(Conflict, match=f"port {first.port} .* is in use"):
            async with running_nats(tmp_path / "second", first.port):
                pass


async def test_a_port_that_something_else_holds_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(Conflict, match="--port"):
        async with running_nats(tmp_path, other.getsockname()[1]):
            pass


async def test_a_port_that_cannot_exist_is_invalid(tmp_path):
    with pytest.raises(Invalid, match="65535"):
        async with running_nats(tmp_path, 70000):
            pass


async def test_with_no_server_the_error_says_how_to_install_one(tmp_path, monkeypatch):
    monkeypatch.delenv("MOORAGE_NATS_SERVER", raising=False)
    monkeypatch.setattr(shutil, "which", lambda *args, **kwargs: None)

    with pytest.raises(Failed, match="install nats-server"):
        async with running_nats(tmp_path):
            pass


@pytest.mark.parametrize(
    ("program", "complaint"), [("no-such-program", "not a program"), ("true", "not a nats-server")]
)
async def test_a_wrong_choice_of_program_is_named(tmp_path, monkeypatch, program, complaint):
    monkeypatch.setenv("MOORAGE_NATS_SERVER", program)

    with pytest.raises(Failed, match=complaint):
        async with running_nats(tmp_path):
            pass
