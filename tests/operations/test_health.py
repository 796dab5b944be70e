import asyncio
import contextlib

import pytest

from moorage.client import Failed, Invalid
from moorage.runtime import health
from moorage.runtime.listening import Address, parse_address
from moorage.runtime.vitals import Vitals
from tests.operations.scraping import exchange, get


@pytest.fixture
async def port():
    async with health.serving_endpoints(Address("127.0.0.1", 0), Vitals()) as address:
        yield address.port


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /healthz?verbose HTTP/1.0\n\n", 200),
        (b"GET /readyz HTTP/1.1\r\n\r\n", 503),
        (b"GET / HTTP/1.1\r\n\r\n", 404),
        (b"POST /metrics HTTP/1.1\r\n\r\n", 405),
        (b"\x16\x03\x01\xff\n", 400),
        (b"GET /healthz HTTP/2.0\r\n\r\n", 400),
        (b"GET /healthz HTTP/1.1\r\nno colon\r\n\r\n", 400),
        (b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 1300 + b"\r\n", 200),
        (b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 1400 + b"\r\n", 400),
        (b"GET /" + b"a" * 9000, 400),
        (b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 2000, 400),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_whatever_is_sent_gets_a_status(port, sent, status):
    assert (await exchange(port, sent))[0] == status
    assert await exchange(port, b"HEAD /healthz HTTP/1.1\r\n\r\n") == (200, "")


async def test_idle_clients_make_way_for_a_probe(port):
    with contextlib.ExitStack() as exits:
        readers = []
        for _ in range(health.MAX_CLIENTS):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            exits.callback(writer.close)
            readers.append(reader)

        assert await get(port, "/healthz") == (200, "alive\n")
        assert await readers[0].read() == b""
        assert not readers[-1].at_eof()


async def test_a_client_that_never_finishes_is_dropped(port, monkeypatch):
    monkeypatch.setattr(health, "PATIENCE_S", 0.01)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(b"GET /metrics HTTP/1.1\r\n")

        assert await reader.read() == b""


async def test_a_port_in_use_is_named(port):
    with pytest.raises(Failed, match=f"metrics on 127.0.0.1:{port}.*in use"):
        async with health.serving_endpoints(Address("127.0.0.1", port), Vitals()):
            pass


def test_a_bare_port_is_on_loopback():
    assert parse_address(" 9100\r\n", "it") == ("127.0.0.1", 9100)
    assert parse_address("0.0.0.0:80", "it") == ("0.0.0.0", 80)
    assert parse_address("[::1]:80", "it") == ("::1", 80)
    for text in (":9100", "65536", "host", "http://host:1", "::1:80", "a..b:1", "-1"):
        with pytest.raises(Invalid, match="it must be a port"):
            parse_address(text, "it")
