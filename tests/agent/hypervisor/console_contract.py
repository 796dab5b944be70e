"""What the agent relies on in a hypervisor's consoles. It takes the fixtures of `contract.py`."""

import asyncio
import struct
from contextlib import closing

import pytest

from moorage.agent.errors import HostError, NotNow
from tests.agent.hypervisor.contract import eventually, started

LIMIT = 4096


async def read_until(stream, text):
    seen = b""
    while text not in seen:
        data = await stream.read(LIMIT)
        assert data, seen
        seen += data
    return seen


async def reaches_its_end(stream):
    while await stream.read(LIMIT):
        pass
    await stream.write(b"too late")
    return await stream.read(LIMIT) == b""


async def screen_size(read, write):
    """Greet a VNC server as a viewer that shares the screen."""

    async def take(count):
        data = b""
        while len(data) < count:
            data += await read()
        return data

    assert await take(12) == b"RFB 003.008\n"
    await write(b"RFB 003.008\n")
    assert await take(2) == b"\x01\x01", "it must ask for no password"
    await write(b"\x01")
    assert await take(4) == bytes(4)
    await write(b"\x01")
    return struct.unpack_from(">HH", await take(24))


class ConsoleContract:
    async def test_only_an_active_domain_has_consoles(self, hypervisor, rig):
        spec = rig.spec("web")
        for kind in ("serial", "vnc"):
            with pytest.raises(HostError, match="no domain is defined"):
                await hypervisor.open_console(spec.id, kind)

        await hypervisor.define(spec)

        for kind in ("serial", "vnc"):
            with pytest.raises(NotNow, match="is not active"):
                await hypervisor.open_console(spec.id, kind)

    async def test_the_newest_stream_has_the_serial_port(self, hypervisor, rig):
        spec = await started(hypervisor, rig.spec("web", disks=(rig.boot_disk(),)))
        await rig.booted(spec)

        async def is_logged(text):
            return text in (await hypervisor.console(spec.id, 0, 2**20))[0]

        with closing(await hypervisor.open_console(spec.id, "serial")) as hasty:
            await hasty.write(b"in haste\r")
        await eventually(lambda: is_logged(b"in haste"))
        with closing(await hypervisor.open_console(spec.id, "serial")) as first:
            await first.write(b"first\r")
            await read_until(first, b"first")
            with closing(await hypervisor.open_console(spec.id, "serial")) as second:
                assert await reaches_its_end(first)
                first.close()
                await second.write(b"second\r")
                assert b"too late" not in await read_until(second, b"second")

    async def test_viewers_share_the_screen_and_outlast_the_daemon(self, hypervisor, rig):
        spec = await started(hypervisor, rig.spec("web"))
        serial, *screens = [
            await hypervisor.open_console(spec.id, kind) for kind in ("serial", "vnc", "vnc")
        ]

        rig.stop_daemon()

        with closing(serial):
            assert await reaches_its_end(serial)
        with pytest.raises(NotNow):
            await hypervisor.open_console(spec.id, "serial")
        for screen in screens:
            assert min(await screen_size(lambda s=screen: s.read(LIMIT), screen.write)) >= 200
        for screen in screens:
            screen.close()

    async def test_consoles_end_with_a_guest_that_never_read_its_input(self, hypervisor, rig):
        spec = await started(hypervisor, rig.spec("web"))
        rig.pause(spec)
        serial, screen = [await hypervisor.open_console(spec.id, k) for k in ("serial", "vnc")]
        flood = asyncio.gather(*(serial.write(bytes(32 * 1024)) for _ in range(64)))
        await screen_size(lambda: screen.read(LIMIT), screen.write)
        assert (await hypervisor.domain(spec.id)).state == "paused"
        assert not flood.done()

        await hypervisor.cut_power(spec.id)

        with closing(serial), closing(screen):
            await flood
            assert await reaches_its_end(serial)
            assert await reaches_its_end(screen)
