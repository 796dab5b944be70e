import asyncio
import os
import stat
import textwrap
from pathlib import Path

import pytest

from moorage.access.folder import create_folder, open_folder
from moorage.access.roster import parse_nodes
from moorage.bus.connection import connect
from moorage.bus.credentials import read_credentials
from moorage.client import Conflict, Invalid
from tests.cli.program import Program


@pytest.fixture
def folder(tmp_path):
    create_folder(tmp_path / "access", "east", parse_nodes(["nats.example"]), "/var/lib/nats")
    return tmp_path / "access"


def test_every_file_is_private_and_none_is_ever_written_over(folder):
    assert {stat.S_IMODE(each.stat().st_mode) for each in folder.rglob("*")} == {0o600, 0o700}
    assert "sync_interval: always" in (folder / "nats/nats-1.conf").read_text()
    with pytest.raises(Conflict, match="not an empty folder"):
        create_folder(folder, "east", parse_nodes(["other.example"]), "/var/lib/nats")


def test_a_nodes_store_has_a_limit_that_a_restart_does_not_lower(folder):
    assert "max_file_store: 100GB," in (folder / "nats/nats-1.conf").read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write in another user's folder")
def test_what_root_writes_belongs_to_the_folders_owner(tmp_path):
    os.chown(tmp_path, 65532, 65531)
    create_folder(tmp_path, "east", parse_nodes(["nats.example"]), "/var/lib/nats")
    with open_folder(tmp_path) as access:
        access.add("agent", "gpu-1")

    assert {(each.stat().st_uid, each.stat().st_gid) for each in tmp_path.rglob("*")} == {
        (65532, 65531)
    }


def test_one_name_is_one_user_but_may_also_be_a_host(folder):
    with open_folder(folder) as access:
        with pytest.raises(Conflict, match="already the operator admin"):
            access.add("viewer", "admin")
        access.add("agent", "admin")
        with pytest.raises(Conflict, match="both operator and agent"):
            access.find("admin", None)
        with pytest.raises(Invalid):
            access.add("viewer", "x.>")


@pytest.mark.parametrize(
    "nodes",
    [["a", "b"], ["a", "a", "b"], ["a:4222", "a:6222", "b"], ['a"\nb'], ["a:0"], ["0.0.0.0"]],
)
def test_wrong_nodes_are_refused(nodes):
    with pytest.raises(Invalid):
        parse_nodes(nodes)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n{textwrap.indent(text, '    ').rstrip()}".encode(),
    ],
)
def test_credentials_survive_mail_and_editors(folder, saved):
    file = folder / "credentials/operator-admin.pem"
    file.write_bytes(saved(file.read_text()))

    held = read_credentials(file)

    assert (held.cell, held.user, held.server) == ("east", "admin", "tls://nats.example:4222")


def test_credentials_that_are_cut_short_or_open_to_all_are_refused_unquoted(folder):
    file = folder / "credentials/operator-admin.pem"
    text = file.read_text()
    key = text.split("PRIVATE KEY-----")[1].split()[0]
    for damaged, words in ((text[:-200], "does not hold"), (text.replace(key, "A"), "damaged")):
        file.write_text(damaged)
        with pytest.raises(Invalid, match=words) as refusal:
            read_credentials(file)
        assert key not in refusal.value.message
    file.chmod(0o644)
    with pytest.raises(Invalid, match="chmod 600"):
        read_credentials(file)


async def test_service_refuses_an_open_nats_off_loopback_before_it_connects(monkeypatch):
    monkeypatch.setattr("moorage.bus.connection._open", pytest.fail)

    with pytest.raises(Invalid, match="--insecure"):
        async with connect("nats.invalid", "east", name="test", patient=True, must_be_safe=True):
            pass


async def test_commands_take_the_cell_from_their_credentials_and_name_a_refusal(secured):
    await secured.add("viewer", "victor")
    await secured.add("agent", "gpu-1")
    program = Program("", secured.folder)
    program.env["MOORAGE_CREDENTIALS"] = str(secured.file("viewer", "victor"))

    def use():
        assert program.json("host list") == []
        assert program.error("host cordon gpu-1", 1)["code"] == "forbidden"
        assert "the services' credentials" in program.error("init", 1)["message"]
        as_other = f"agent --name gpu-2 --credentials {secured.file('agent', 'gpu-1')}"
        assert "those of agent gpu-1" in program.error(as_other, 1)["message"]

    await asyncio.to_thread(use)


def test_git_ignores_a_cells_secrets_in_a_checkout():
    rules = (Path(__file__).parents[2] / ".gitignore").read_text().splitlines()

    assert {"moorage-access/", "deploy/.env"} <= set(rules)
