import asyncio
import json
import stat

import pytest
from cryptography import x509

from moorage.access.folder import create_folder, open_folder
from moorage.access.invitations import invite
from moorage.access.reloading import announce_revoked_hosts
from moorage.access.roster import parse_nodes
from moorage.client import Failed, Invalid
from moorage.messages.reports import FetchRevocations, Revocations
from tests.cli.program import Program


@pytest.fixture
def access(tmp_path):
    create_folder(tmp_path / "access", "east", parse_nodes(["127.0.0.1:1"]), "/store")
    with open_folder(tmp_path / "access") as access:
        yield access


def invited(access, host, address=None):
    invite(access, host, address)
    return json.loads(access.invitation_of(host).read_text())


def certificate_of(invitation):
    return x509.load_pem_x509_certificate(invitation["certificate"].encode())


def test_a_repeat_changes_nothing_and_a_new_address_only_the_certificate(access):
    first = invited(access, "gpu-1", " GPU-1.Example. ")
    again, moved = invited(access, "gpu-1"), invited(access, "gpu-1", "[2001:DB8::1]")

    assert first | {"revoked": ""} == again | {"revoked": ""}
    assert first["address"] == "gpu-1.example"
    names = certificate_of(moved).extensions.get_extension_for_class(x509.SubjectAlternativeName)
    assert {str(name.value) for name in names.value} == {"gpu-1", "2001:db8::1"}
    assert moved["credentials"] == first["credentials"]
    assert stat.S_IMODE(access.invitation_of("gpu-1").stat().st_mode) == 0o600


def test_a_host_that_was_added_before_keeps_its_identity(access):
    added = access.add("agent", "gpu-1")

    assert invite(access, "gpu-1", None) == added


def test_a_lost_authority_is_not_replaced_unasked(access):
    invite(access, "gpu-1", None)
    (access.path / "libvirt-authority.pem").unlink()

    with pytest.raises(Invalid, match="put it back from a backup"):
        invite(access, "gpu-2", None)


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("../roster", None),
        ("gpu-1", "gpu-1:16514"),
        ("gpu-1", "qemu+tls://gpu-1/system"),
        ("gpu-1", "10.0.0.0/8"),
        ("gpu-1", "fe80::1%eth0"),
        ("gpu-1", "0.0.0.0"),
        ("gpu-1", ""),
    ],
)
def test_what_is_no_name_or_no_address_adds_nobody(access, host, address):
    before = access.roster

    with pytest.raises(Invalid):
        invite(access, host, address)

    assert access.roster == before


async def test_a_revocation_that_the_cell_cannot_take_says_so(access):
    access.revoke(invite(access, "gpu-1", None))

    with pytest.raises(Failed, match="run `moorage access reload`"):
        await announce_revoked_hosts(access)
    assert not access.invitation_of("gpu-1").exists()


async def test_a_host_that_asks_later_learns_who_was_revoked(secured, tmp_path):
    program = Program("", tmp_path)
    program.write("moorage/config.yaml", f"access_dir: {secured.folder}")
    await secured.add("agent", "gpu-1")
    agent = await secured.bus("agent", "gpu-1")

    async def listed():
        subject = agent.subjects.from_host("gpu-1", "revocations")
        return (await agent.request(subject, FetchRevocations(), Revocations, 5)).pem

    path = await asyncio.to_thread(program.text, "access invite gpu-2")
    invitation = json.loads((tmp_path / path.strip()).read_text())
    assert await listed() == ""
    await asyncio.to_thread(program.text, "access revoke gpu-2")

    (revoked,) = x509.load_pem_x509_crl((await listed()).encode())
    assert revoked.serial_number == certificate_of(invitation).serial_number
