"""What can be checked of deploy/ with no root. tests/containers runs it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.config import AgentConfig, load_config

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_agents_file_is_valid_as_it_is_and_with_every_example_on(tmp_path):
    assert load_config(DEPLOY / "agent.yaml", name=None) == replace(
        AgentConfig(), credentials="/etc/moorage/agent.pem"
    )
    text = re.sub(r"^#(?=\w|  )", "", (DEPLOY / "agent.yaml").read_text(), flags=re.MULTILINE)
    (tmp_path / "agent.yaml").write_text(text)

    config = load_config(tmp_path / "agent.yaml", name=None)

    assert (config.name, config.networks) == ("gpu-1", {"lan": "br0"})
    assert [pool.shared for pool in config.storage] == [False, True]
    assert config.gpus.passthrough[0].address == "0000:af:00.0"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_has_no_word_against_the_unit(tmp_path):
    unit = tmp_path / "moorage-agent.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("/opt/moorage/bin/moorage", sys.executable))

    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    # It only warns of a key that it does not know, and speaks of the machine's own units too.
    assert done.returncode == 0, done.stderr
    assert unit.name not in done.stderr


def test_the_unit_starts_neither_of_libvirts_daemons_and_outlasts_the_guests():
    lines = (DEPLOY / "moorage-agent.service").read_text().splitlines()
    keys = dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))

    assert "virt" not in keys["Wants"] and not {"Requires", "BindsTo"} & set(keys)
    assert {"libvirtd.service", "virtqemud.service"} <= set(keys["After"].split())
    assert keys["Before"] == "libvirt-guests.service"


@pytest.mark.parametrize("part", ["runtime", "build", "gateway"])
def test_what_is_installed_is_what_was_tested(part):
    def pins(name):
        return set(re.findall(r"^\S+==\S+", (DEPLOY / name).read_text(), flags=re.MULTILINE))

    assert pins(f"requirements-{part}.txt") - pins("requirements.txt") == set(), "run `just pin`"
