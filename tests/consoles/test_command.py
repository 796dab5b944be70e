"""`moorage instance console`, as the real program."""

import asyncio
import json
import os
import socket
import subprocess

import pytest

from moorage.cli.consoles import peers, vnc
from moorage.client import Conflict
from tests.cli.program import Program
from tests.consoles.terminal import serial_console, vnc_port
from tests.harness import end, eventually, vm


async def test_a_person_uses_the_terminal_a_pipe_and_a_viewer(cell, tmp_path):
    machine = await cell.add_host("gpu-1", gpus=["T4"])
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))
    program = Program(cell.nats.url, tmp_path)

    def person():
        with vnc_port(program, "web") as (port, screen):
            with socket.create_connection(("127.0.0.1", port)) as viewer:
                assert viewer.recv(12) == b"RFB 003.008\n"

            with serial_console(program, "web") as terminal:
                terminal.type("given up\x03hostname\r")
                terminal.shows("hostname\r\nweb\r\nweb:~# ")
                terminal.leave()

            with program.started("instance console web", stdin=subprocess.PIPE) as piped:
                out, err = piped.communicate("echo a\x1db\npoweroff\n")
            assert out == "echo ab\nab\nweb:~# poweroff\nPower down\n"
            closed = "the console of web has closed: the guest has stopped"
            assert (piped.returncode, err) == (1, f"error: {closed}\n")
            assert json.loads(screen.stdout.readline())["error"]["message"] == closed
            assert screen.wait() == 1

    await asyncio.to_thread(person)
    assert machine.hypervisor.consoles.held() == []


async def test_the_screen_is_not_for_the_other_users_of_the_machine(cell, monkeypatch, capsys):
    machine = await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web"))
    monkeypatch.setattr(peers, "user_at", lambda peer, own: os.geteuid() + 1)

    with vnc.listening(0) as listener:
        address = listener.getsockname()
        with pytest.raises(Conflict, match="Address already in use; choose another --port"):
            vnc.listening(address[1])
        serving = asyncio.create_task(
            vnc.serve_viewers(cell.client, "web", listener, as_json=False)
        )
        reader, writer = await asyncio.open_connection(*address)

        assert await reader.read() == b""
        assert len(machine.hypervisor.consoles.held()) == 1
        writer.close()
        await end(serving)

    out, err = capsys.readouterr()
    assert out == f"vnc://127.0.0.1:{address[1]}\n"
    assert "refused a connection" in err


@pytest.mark.parametrize(
    ("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")]
)
async def test_a_connection_has_an_owner_only_while_it_is_open(family, host):
    if family == socket.AF_INET6 and not os.path.exists("/proc/net/tcp6"):  # noqa: PTH110
        pytest.skip("this kernel has no IPv6")
    with vnc.listening(0) as listener, socket.socket(family) as viewer:
        own = listener.getsockname()
        viewer.connect((host, own[1]))
        accepted, peer = listener.accept()
        with accepted:
            assert peers.user_at(peer, own) == os.geteuid()
            viewer.close()
            await eventually(lambda: peers.user_at(peer, own) is None)
