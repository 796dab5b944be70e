"""What holds for every command, shown without a cell."""

import os
import signal
import subprocess
import sys

import pytest

from moorage.cli.invocation import Invocation
from moorage.cli.settings import Settings, locate
from moorage.client import Invalid


@pytest.mark.parametrize(
    ("arguments", "usage"),
    [
        ("", "moorage COMMAND"),
        ("--cell host -h", "moorage COMMAND"),
        ("--project list instance --help", "moorage instance COMMAND"),
        ("instance create list --vcpus 2 --help", "moorage instance create ["),
        ("serve gateway add-token --help", "moorage serve gateway add-token --tokens FILE"),
    ],
)
def test_help_is_that_of_the_command_and_needs_no_parser(arguments, usage):
    command = [sys.executable, "-X", "importtime", "-m", "moorage.cli", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert done.stdout.startswith(f"Usage: {usage}")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"cyclopts", "rich", "msgspec", "nats"}


def test_a_noun_alone_lists_its_commands(offline):
    out, _ = offline.run("instance")

    assert "List the instances." in out


def test_a_query_imports_nothing_that_only_others_need(offline):
    command = [sys.executable, "-X", "importtime", "-m", "moorage.cli", "instance", "list"]
    done = subprocess.run(command, capture_output=True, text=True, env=offline.env)

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "nats" in imported
    assert not imported & {"structlog", "rich", "yaml", "re2", "libvirt", "httpx", "cryptography"}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("instance lst", 'Did you mean "list"'),
        ("instance", "name a command"),
        ("instance create web --vcpus -2 --memory 1G", "vcpus must be 1 or more, not -2"),
        ("instance show \udcff", "not valid UTF-8"),
    ],
)
def test_a_usage_error_is_json_too(offline, command, words):
    error = offline.error(command, 2)

    assert error["code"] == "invalid"
    assert words in error["message"]


def test_a_person_reads_errors_on_standard_error(offline):
    out, err = offline.run("host list", 69)

    assert out == ""
    assert err.startswith(f"error: cannot reach NATS at {offline.env['MOORAGE_SERVER']}")


def test_a_server_that_never_answers_is_unreachable_within_the_timeout(offline, silent_port):
    silent_port.listen()

    error = offline.error("instance stop web --timeout 0.2s", 69)

    assert "nothing was sent" in error["message"]


def test_ctrl_c_ends_a_command_quietly(offline, silent_port):
    silent_port.listen()
    with offline.started("host list") as process, silent_port.accept()[0]:
        process.send_signal(signal.SIGINT)

        assert process.communicate() == ("", "")
        assert process.returncode == 130


def test_a_reader_that_left_is_no_error_to_report(offline):
    reading, writing = os.pipe()
    os.close(reading)
    with offline.started("host list --json", stdout=writing) as process:
        os.close(writing)

        assert process.communicate()[1] == ""
        assert process.returncode == 141


def test_settings_come_from_flags_then_variables_then_files(tmp_path, monkeypatch):
    def located(server=None, own=None):
        return locate(Invocation(server=server, cell=None, json=False), own)[:2]

    for name in ("MOORAGE_SERVER", "MOORAGE_CELL", "MOORAGE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert located() == ("nats://127.0.0.1:4222", "default")

    (tmp_path / "moorage").mkdir()
    (tmp_path / "moorage/config.yaml").write_text("server: saved\ncell: east\n")
    assert located() == ("saved", "east")
    assert located(own=Settings(server="agents")) == ("agents", "east")

    monkeypatch.setenv("MOORAGE_SERVER", "variable")
    assert located(own=Settings(server="agents")) == ("variable", "east")
    assert located(server="flag") == ("flag", "east")
    with pytest.raises(Invalid, match="--server is empty"):
        located(server="")

    monkeypatch.setenv("MOORAGE_CONFIG", str(tmp_path / "absent.yaml"))
    with pytest.raises(Invalid, match=r"absent\.yaml"):
        located()
