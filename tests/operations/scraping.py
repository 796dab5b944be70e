"""What a prober, a Prometheus and a systemd see of a process."""

import asyncio
import contextlib
import socket

from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually


async def exchange(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(data)
        head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
    return int(head.split()[1]), body


async def get(port, path):
    return await exchange(port, f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())


async def readyz_says(port, words):
    """Wait until it does, and return the status."""
    status, _ = await eventually(
        lambda: get(port, "/readyz"), holds=lambda reply: reply[1].startswith(words)
    )
    return status


async def scrape(port):
    """Each sample's value, under its name and its labels' values."""
    families = text_string_to_metric_families((await get(port, "/metrics"))[1])
    return {
        " ".join(
            [sample.name, *(value for _, value in sorted(sample.labels.items()))]
        ): sample.value
        for family in families
        for sample in family.samples
    }


class Systemd:
    def __init__(self, name):
        self.env = {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "150000"}
        self.heard = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(name.replace("@", "\0"))
        asyncio.get_running_loop().add_reader(self._socket, self._hear)

    def _hear(self):
        self.heard += self._socket.recv(4096).decode().splitlines()

    async def hears(self, line, times=1):
        await eventually(lambda: self.heard.count(line) >= times)

    def close(self):
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
