"""Tokens leave loopback only under TLS, or where the operator has said that a proxy has it."""

import asyncio
import os
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from moorage.access.certificates import Authority, new_authority
from moorage.cli.app import dispatch
from moorage.domain.errors import Invalid
from moorage.gateway.tls import checked_tls_files
from moorage.gateway.tokens import Caller, add_token
from tests.cli.program import Program
from tests.gateway.serving import bearer, reply

IS_READY = Path(__file__).parents[2] / "deploy" / "is-ready"
AS_COMPOSE_SETS = {"MOORAGE_TLS_CERT": "", "MOORAGE_TLS_KEY": "", "MOORAGE_PLAIN_HTTP": "false"}


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """It has signed cert.pem, in the working directory, whose key is key.pem."""
    monkeypatch.chdir(tmp_path)
    authority = Authority(new_authority("test"))
    key, begin, rest = authority.for_peer("a", ["127.0.0.1"]).partition("-----BEGIN CERTIFICATE")
    Path("key.pem").write_text(key)
    Path("cert.pem").write_text(begin + rest)
    return authority


async def is_ready(env):
    return (await asyncio.to_thread(subprocess.run, IS_READY, env=env)).returncode == 0


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_it_serves_passes_its_health_check_and_stops(cell, authority, tmp_path, scheme):
    token = add_token(tmp_path / "tokens", Caller("victor", "viewer"))
    program = Program(cell.nats.url, tmp_path)
    program.env |= AS_COMPOSE_SETS
    if scheme == "https":
        program.env |= {"MOORAGE_TLS_CERT": "cert.pem", "MOORAGE_TLS_KEY": "key.pem"}
    trusting = ssl.create_default_context(cadata=authority.certificate)

    with program.started("serve gateway --listen 127.0.0.1:0 --tokens tokens") as process:
        _, url = (await asyncio.to_thread(process.stdout.readline)).split()
        in_container = program.env | {"MOORAGE_LISTEN": url.removeprefix(f"{scheme}://")}
        async with httpx.AsyncClient(base_url=url, verify=trusting, trust_env=False) as http:
            reply(await http.get("/v1/hosts", headers=bearer(token), timeout=60))
            assert await is_ready(in_container)
            # The idle connection must not hold it up until compose kills it.
            process.terminate()
            _, complaints = await asyncio.to_thread(process.communicate, timeout=15)

    assert (url.partition(":")[0], process.returncode, complaints) == (scheme, 0, "")
    assert not await is_ready(in_container)


class WouldListen(Exception):
    pass


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_off_loopback_it_needs_tls_or_the_flag_for_a_proxy(authority, monkeypatch, address):
    def create_server(*args, **options):
        raise WouldListen

    monkeypatch.setattr(socket, "create_server", create_server)
    monkeypatch.setattr("moorage.cli.commands.serve.gateway.configure_logs", lambda level: None)
    monkeypatch.setattr(os, "environ", {"XDG_CONFIG_HOME": str(Path.cwd())})
    Path("tokens").touch()
    serve = ["serve", "gateway", "--listen", address, "--tokens", "tokens"]
    tls = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]

    with pytest.raises(Invalid, match="give --tls-cert and --tls-key, or --plain-http"):
        dispatch(serve)
    for cure in (tls, ["--plain-http"]):
        with pytest.raises(WouldListen):
            dispatch([*serve, *cure])
    with pytest.raises(Invalid, match="contradicts"):
        dispatch([*serve, *tls, "--plain-http"])


@pytest.mark.parametrize(
    ("certificate", "key", "words"),
    [
        ("cert.pem", None, "needs both"),
        ("", "key.pem", "needs both"),
        ("none.pem", "key.pem", "cannot read --tls-cert none.pem: No such file"),
        ("cert.pem", ".", "cannot read --tls-key .: Is a directory"),
        ("key.pem", "cert.pem", "--tls-cert key.pem holds no certificate"),
        ("cert.pem", "cert.pem", "--tls-key cert.pem holds no private key"),
        ("cert.pem", "other.pem", "other.pem is not the key of the first certificate in cert.pem"),
        ("cert.pem", "ed25519.pem", "ed25519.pem is not the key"),
        ("cert.pem", "locked.pem", "locked.pem has a passphrase"),
    ],
)
def test_a_wrong_file_is_named(authority, certificate, key, words):
    Path("other.pem").write_text(authority.for_peer("other", ["127.0.0.1"]))
    for name, lock in (
        ("ed25519.pem", serialization.NoEncryption()),
        ("locked.pem", serialization.BestAvailableEncryption(b"secret")),
    ):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        Path(name).write_bytes(ed25519.Ed25519PrivateKey.generate().private_bytes(*form, lock))

    with pytest.raises(Invalid, match=words):
        checked_tls_files(certificate, key)
    assert checked_tls_files("other.pem", "other.pem")
