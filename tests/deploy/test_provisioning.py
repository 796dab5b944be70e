"""The parts of deploy/join that need no root. tests/real_host runs it whole."""

import json
import stat

import pytest

from moorage.access.folder import create_folder, open_folder
from moorage.access.invitations import invite, revoked_hosts
from moorage.access.roster import parse_nodes
from moorage.agent.config import load_config
from provisioning import agent, hypervisor
from provisioning.files import MARK, file_holds, file_sets, settings_in
from provisioning.invitation import read_invitation
from provisioning.plan import Refusal, carry_out


def apply(*plans, **flags):
    carry_out("test", [each for plan in plans for each in plan], **{"dry_run": False} | flags)


@pytest.fixture
def invited(tmp_path):
    create_folder(tmp_path / "access", "east", parse_nodes(["nats.example"]), "/store")

    def invited(host, address=None):
        with open_folder(tmp_path / "access") as access:
            invite(access, host, address)
            return access.invitation_of(host)

    return invited


def test_one_file_of_the_operators_holds_up_the_whole_plan(tmp_path, capsys):
    new, theirs = tmp_path / "etc/new", tmp_path / "theirs"
    theirs.write_bytes(b"\xff mine")

    def plans():
        return file_holds(new, MARK + "key", 0o600), file_holds(theirs, MARK + "ours")

    with pytest.raises(Refusal, match="--overwrite"):
        apply(*plans())
    apply(*plans(), overwrite=True, dry_run=True)
    assert sorted(tmp_path.iterdir()) == [theirs]
    assert f"! replace {theirs}" in capsys.readouterr().out

    apply(*plans(), overwrite=True)
    assert stat.S_IMODE(new.stat().st_mode) == 0o600
    assert [list(plan) for plan in plans()] == [[], []]
    theirs.write_text("mine again")
    apply(*plans(), overwrite=True)
    kept = [each.read_bytes() for each in sorted(tmp_path.glob("theirs.before-moorage*"))]
    assert kept == [b"\xff mine", b"mine again"]
    apply(file_holds(new, MARK + "another key", 0o600))
    assert new.read_text() == MARK + "another key"


@pytest.mark.parametrize(
    ("text", "is_theirs"),
    [
        ("#ON_BOOT=start\n", False),
        ("URIS=default", False),
        ("ON_BOOT=start\n", True),
        ("ON_BOOT=ignore\r\n\t export ON_BOOT='start' # since May\r\n", True),
    ],
)
def test_a_setting_is_added_and_the_rest_of_its_file_stays(tmp_path, text, is_theirs):
    (path := tmp_path / "libvirt-guests").write_bytes(text.encode())

    (change,) = file_sets(path, {"ON_BOOT": "ignore"})
    change.make()

    assert (change.overwrites, "in place of ON_BOOT=start" in change.summary) == (is_theirs,) * 2
    assert path.read_bytes().startswith(text.encode())
    assert settings_in(path)["ON_BOOT"] == "ignore"
    assert list(file_sets(path, {"ON_BOOT": "ignore"})) == []


def test_variables_are_read_as_compose_reads_them(tmp_path):
    text = "A=/srv/my cell # here\r\n B = 'a # b'\r\nC=\r\n#D=1\r\nE=no#5\r\n"
    (path := tmp_path / ".env").write_bytes(text.encode("utf-8-sig"))

    assert settings_in(path) == {"A": "/srv/my cell", "B": "a # b", "C": "", "E": "no#5"}


@pytest.mark.parametrize(
    "line",
    ["tls_no_verify_certificate = 1", 'ca_file="/etc/ssl/ca.pem"', "tls_allowed_dn_list = ["],
)
def test_no_port_is_opened_on_a_daemon_that_would_admit_others(tmp_path, line):
    (config := tmp_path / "libvirtd.conf").write_text(f'#{line}\nauth_tls = "none"\n')
    hypervisor.require_default_tls(config)
    config.write_text(f"{line}\n")

    with pytest.raises(Refusal, match=f"sets {line.partition('=')[0].strip()}.*--keep-tls"):
        hypervisor.require_default_tls(config)


@pytest.mark.parametrize(
    ("host", "address", "uri"),
    [
        ("gpu-1", None, "qemu+tls://gpu-1/system"),
        ("no", "10.0.0.5", "qemu+tls://10.0.0.5/system"),
        ("010", "2001:db8::1", "qemu+tls://[2001:db8::1]/system"),
    ],
)
def test_the_first_file_of_an_agent_has_its_name_address_and_networks(
    invited, tmp_path, host, address, uri
):
    text = agent.first_file(read_invitation(invited(host, address)), {"1": "br0", "on": "br1"})
    (path := tmp_path / "agent.yaml").write_text(text)

    config = load_config(path, name=None)

    assert (config.name, config.address, config.networks) == (host, uri, {"1": "br0", "on": "br1"})


def test_certificates_are_renewed_unasked_but_not_by_another_cells_or_revoked_ones(
    invited, tmp_path
):
    def install(path, **flags):
        apply(hypervisor.certificates(read_invitation(path), tmp_path / "pki"), **flags)

    (stale := tmp_path / "stale.json").write_bytes(invited("gpu-1").read_bytes())
    install(stale)
    with open_folder(tmp_path / "access") as access:
        access.revoke(access.find("gpu-1", None))
        (tmp_path / "pki/CA/cacrl.pem").write_text(revoked_hosts(access))
    install(invited("gpu-1"))
    create_folder(tmp_path / "other", "east", parse_nodes(["nats.example"]), "/store")
    with open_folder(tmp_path / "other") as other:
        invite(other, "gpu-1", None)

    with pytest.raises(Refusal, match="was revoked"):
        install(stale, overwrite=True)
    with pytest.raises(Refusal, match="--overwrite"):
        install(other.invitation_of("gpu-1"))
    assert list(tmp_path.rglob("*.before-moorage")) == []
    install(other.invitation_of("gpu-1"), overwrite=True)
    assert len(list(tmp_path.rglob("*.before-moorage"))) == 6


def test_another_hosts_invitation_is_refused(invited, tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "FILE", tmp_path / "agent.yaml")
    agent.FILE.write_text(agent.first_file(read_invitation(invited("gpu-1")), {}))

    with pytest.raises(Refusal, match="is gpu-2's"):
        list(agent.files(read_invitation(invited("gpu-2")), {}))


def test_an_invitation_outlasts_an_editor_and_nothing_else_passes_for_one(invited, tmp_path):
    path = invited("gpu-1")
    text, whole = path.read_text(), read_invitation(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_invitation(path) == whole

    for other in (whole.credentials, text[:-200], "", "[]", "{}", '{"format": 1}'):
        path.write_text(other)
        with pytest.raises(Refusal, match="moorage access invite"):
            read_invitation(path)
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(Refusal, match="later release"):
        read_invitation(path)
