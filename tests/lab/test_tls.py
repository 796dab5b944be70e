"""A real libvirtd with the certificates of `moorage access invite`."""

import json
import shutil
import subprocess
import sys

import pytest

from moorage.access.folder import create_folder, open_folder
from moorage.access.invitations import invite, revoked_hosts
from moorage.access.roster import parse_nodes
from tests.lab.certificates import install_on_host, uri_for
from tests.lab.hosts import LabHost

ADDRESS = "192.0.2.1"
ENFORCE = "import sys, moorage.agent.link.revocations as r; r.enforce(sys.argv[1].encode())"


def cell_in(folder):
    create_folder(folder, "east", parse_nodes([ADDRESS]), "/store")
    return open_folder(folder)


def invited(access, host, address=None):
    invite(access, host, address)
    return json.loads(access.invitation_of(host).read_text())


@pytest.fixture
def access(scratch):
    with cell_in(scratch / "access") as access:
        yield access


@pytest.fixture
def host(scratch, access):
    host = LabHost(scratch / "host", "root")
    (host.folder / "pki").mkdir(parents=True)
    install_on_host(host.folder / "pki", invited(access, "gpu-1", ADDRESS))
    host.power_on()
    yield host
    host.power_off()


@pytest.fixture
def admits(host, access, scratch):
    own, folders = invited(access, "gpu-1"), (scratch / f"pki-{n}" for n in range(99))

    def admits(holder):
        virsh = ("virsh", "--connect", uri_for(holder, ADDRESS, own, next(folders)), "hostname")
        done = subprocess.run([*host.inside(), *virsh], capture_output=True, text=True)
        # What the client itself has against a certificate, it says with the file's name.
        assert ".pem" not in done.stderr
        return done.stdout.strip() == "host"

    return admits


def test_it_admits_the_cells_hosts_and_nobody_else(access, admits, scratch):
    node = [(access.path / "nats" / name).read_text() for name in ("nats-1.pem", "ca.pem")]
    with cell_in(scratch / "other") as other:
        stranger = invited(other, "gpu-2")
    neighbour = invited(access, "gpu-2")

    assert admits(neighbour["certificate"])
    assert not admits(neighbour["credentials"])
    assert not admits(access.file_of(access.find("admin", None)).read_text())
    assert not admits("".join(node))
    assert not admits(stranger["certificate"] + stranger["authority"])


def test_a_revoked_host_is_refused_for_good_and_its_name_can_join_again(
    host, access, admits, scratch
):
    def enforce(pem):
        host.run(sys.executable, "-c", ENFORCE, pem)

    def revoke(access, name):
        access.revoke(access.find(name, None))
        return revoked_hosts(access)

    second, moved = invited(access, "gpu-2"), invited(access, "gpu-2", "198.51.100.2")
    third = invited(access, "gpu-3")
    fourth = invited(access, "gpu-4")
    shutil.copytree(access.path, scratch / "backup")
    enforce(older := revoke(access, "gpu-2"))
    assert [admits(each["certificate"]) for each in (second, moved, third)] == [False, False, True]

    enforce(revoke(access, "gpu-3"))
    enforce(older)
    with cell_in(scratch / "other") as other:
        for name in "abc":
            invited(other, name)
            enforce(revoke(other, name))

    assert not admits(third["certificate"])
    assert admits(invited(access, "gpu-2")["certificate"])
    with open_folder(scratch / "backup") as gone_back:
        enforce(revoke(gone_back, "gpu-4"))
    assert not admits(fourth["certificate"])
