import contextlib
import gzip
import hashlib
import os
import select
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from moorage.access.certificates import Authority, new_authority
from moorage.client import Invalid, describe_image
from moorage.domain.sizes import MIB
from moorage.fetching import downloads
from moorage.fetching.sources import open_source
from tests.disks import mbr_disk

DATA = mbr_disk(2 * MIB) + b"root"
PACKED = gzip.compress(DATA)
CHUNKED = {"Transfer-Encoding": "chunked"}
ANSWERS = {
    "/moved": (302, {"Location": "/disk.img"}, b""),
    "/loop": (302, {"Location": "/loop"}, b""),
    "/absent": (404, {}, b"no such image"),
    "/packed": (200, {"Content-Encoding": "gzip"}, PACKED),
    "/short": (200, {"Content-Length": 1100}, DATA[:100]),
    "/short-chunks": (200, CHUNKED, b"4\r\nboot\r\n"),
}


class Mirror(BaseHTTPRequestHandler):
    """Also a proxy, which answers for any host."""

    def do_GET(self):
        self.server.requests.append(self)
        if self.path == "/silent":
            self.rfile.read()
            return
        if self.path in ("/trickle", "/endless-redirect"):
            self.trickle(200 if self.path == "/trickle" else 302)
            return
        status, headers, body = ANSWERS.get(urlsplit(self.path).path, (200, {}, DATA))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def trickle(self, status):
        self.send_response(status)
        self.send_header("Location", "/disk.img")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while not select.select([self.connection], [], [], 0.01)[0]:
                self.wfile.write(b".")

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    servers = []

    def start(tls=None):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Mirror))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def download(url):
    with open_source(url) as blocks:
        return b"".join(blocks)


async def test_an_image_is_pinned_through_a_redirect(serve):
    mirror = serve()

    image = await describe_image("debian", f"{mirror.url}/moved")

    assert (image.sha256, image.size_mib) == (hashlib.sha256(DATA).hexdigest(), 3)
    assert image.source == f"{mirror.url}/moved"
    assert mirror.requests[-1].headers["User-Agent"].startswith("moorage/")


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/my disk.img", "/my%20disk.img"),
        ("/büro.img", "/b%C3%BCro.img"),
        ("/my%20disk.img?signature=a%2Fb+c%3D", "/my%20disk.img?signature=a%2Fb+c%3D"),
    ],
)
async def test_a_url_may_be_typed_or_pasted(serve, typed, sent):
    mirror = serve()

    await describe_image("debian", mirror.url + typed)

    assert [request.path for request in mirror.requests] == [sent]


def test_nothing_is_decompressed(serve):
    mirror = serve()

    assert download(f"{mirror.url}/packed") == PACKED
    assert mirror.requests[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/absent", "HTTP 404 Not Found"),
        ("/loop", "redirects"),
        ("/short", "ended 1,000 bytes early"),
        ("/short-chunks", "ended early"),
        ("x/disk.img", "Invalid port"),
    ],
)
async def test_a_failed_download_names_its_cause(serve, path, cause):
    with pytest.raises(Invalid, match=f"cannot read the image http.*{cause}"):
        await describe_image("debian", serve().url + path)


def test_a_silent_server_is_given_up(serve, monkeypatch):
    monkeypatch.setattr(downloads, "SILENCE_S", 0.01)

    with pytest.raises(OSError, match="timed out"):
        download(f"{serve().url}/silent")


def test_a_download_that_trickles_is_given_up(serve, monkeypatch):
    monkeypatch.setattr(downloads, "OVERALL_S", 0.05)

    with pytest.raises(OSError, match="the download takes more than"):
        download(f"{serve().url}/trickle")


def test_the_body_of_a_redirect_is_not_waited_for(serve):
    assert download(f"{serve().url}/endless-redirect") == DATA


def test_the_environment_chooses_the_proxy(serve, monkeypatch):
    mirror, proxy = serve(), serve()
    monkeypatch.setenv("http_proxy", proxy.url.replace("http://", "ann:secret@"))
    monkeypatch.setenv("all_proxy", proxy.url.replace("http", "socks5"))

    assert download(f"{mirror.url}/far.img") == DATA
    monkeypatch.setenv("NO_PROXY", "fd00::/8,[::1],127.0.0.1")
    assert download(f"{mirror.url}/near.img") == DATA

    assert [request.path for request in proxy.requests] == [f"{mirror.url}/far.img"]
    assert proxy.requests[0].headers["Proxy-Authorization"].startswith("Basic ")
    assert [request.path for request in mirror.requests] == ["/near.img"]


def test_a_socks_proxy_is_refused(serve, monkeypatch):
    mirror = serve()
    monkeypatch.setenv("http_proxy", mirror.url.replace("http", "socks5"))

    with pytest.raises(OSError, match="http_proxy must name an HTTP proxy"):
        download(f"{mirror.url}/disk.img")


def test_a_server_is_trusted_once_the_system_trusts_its_authority(serve, tmp_path, monkeypatch):
    authority, tls = Authority(new_authority("lab")), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "mirror.pem").write_text(authority.for_peer("mirror", ["127.0.0.1"]))
    (tmp_path / "ca.pem").write_text(authority.certificate)
    tls.load_cert_chain(tmp_path / "mirror.pem")
    url = f"{serve(tls).url}/disk.img"

    with pytest.raises(OSError, match="certificate verify failed"):
        download(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert download(url) == DATA


def test_the_client_starts_without_httpx():
    script = "import sys, moorage.client; sys.exit('httpx' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
