"""Debian with systemd, cloud-init and sshd. See scripts/build-real-guest."""

import json
import re
import shlex
import subprocess

import pytest

from tests.consoles.terminal import serial_console
from tests.lab.ansible import run_ansible
from tests.lab.cell import running_lab_cell
from tests.lab.consoles import capture_screen
from tests.lab.hosts import BRIDGE, CACHE, SCRIPTS, LabHost
from tests.lab.sites import two_sites

pytestmark = pytest.mark.timeout(1800)

BRIDGES = {"front": BRIDGE, "back": "br-back"}
SUBNETS = {"front": "192.0.2", "back": "198.51.100"}
USER_DATA = """\
#cloud-config
write_files:
  - {path: /etc/greeting, content: "ahoy ⚓"}
runcmd:
  - cp /etc/greeting /run/greeted
"""


@pytest.fixture(scope="session")
def real_guest_image():
    subprocess.run([SCRIPTS / "build-real-guest", CACHE], check=True)
    return CACHE / "real-guest.qcow2"


@pytest.fixture
def host(scratch):
    """A host with two bridges that lead nowhere. On each, DHCP offers a default route and one
    address, which ends in 7."""
    host = LabHost(scratch / "host", "libvirt-qemu")
    host.power_on()
    host.run("ip", "link", "add", BRIDGES["back"], "up", "type", "bridge")
    host.run("ip", "address", "add", f"{SUBNETS['back']}.1/24", "dev", BRIDGES["back"])
    dnsmasq = ("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--leasefile-ro", "--port=0")
    ranges = (f"--dhcp-range={subnet}.7,{subnet}.7" for subnet in SUBNETS.values())
    with subprocess.Popen([*host.inside(), *dnsmasq, *ranges]):
        yield host
        host.power_off()


@pytest.fixture
def cell(real_guest_image, host, scratch):
    image = scratch / real_guest_image.name  # The checkout may be closed to other users.
    subprocess.run(["install", "--mode=644", real_guest_image, image], check=True)
    with running_lab_cell(scratch) as cell:
        cell.add_host("host-1", host, networks=BRIDGES)
        cell.run(f"image add debian {image}")
        yield cell


def test_the_real_guest_takes_its_host_name_key_and_user_data_from_its_seed_on_two_nics(cell, host):
    key = cell.folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    cell.write("user-data", USER_DATA)

    def ssh(network, command):
        options = ("BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=accept-new")
        options += (f"UserKnownHostsFile={cell.folder}/known_hosts",)
        client = ("ssh", "-n", "-F", "none", "-i", key, *(f"-o{each}" for each in options))
        return host.run(*client, f"debian@{SUBNETS[network]}.7", command).strip()

    cell.run(
        "instance create web --vcpus 1 --memory 1GiB --image debian "
        "--network front --network back --ssh-key key.pub --user-data user-data"
    )

    cell.console_until("web", re.compile(r"Cloud-init v\. \S+ finished").search)
    web = cell.json("instance show web")
    assert "status: done" in ssh("front", "cloud-init status --wait")
    assert ssh("front", "test -d /sys/firmware/efi && hostname") == "web"
    assert ssh("front", "cat /var/lib/cloud/data/instance-id") == web["id"]
    assert ssh("back", "cat /run/greeted") == "ahoy ⚓"

    links = {link["address"]: link for link in json.loads(ssh("back", "ip -json address"))}
    assert [nic["network"] for nic in web["nics"]] == ["front", "back"]
    for nic in web["nics"]:
        addresses = [each["local"] for each in links[nic["mac"]]["addr_info"]]
        assert f"{SUBNETS[nic['network']]}.7" in addresses
    routes = json.loads(ssh("back", "ip -json route show default"))
    assert {route["gateway"]: route["metric"] for route in routes} == {
        f"{SUBNETS['front']}.1": 100,
        f"{SUBNETS['back']}.1": 200,
    }

    cell.run("instance stop web")
    assert "Power down" in cell.text("instance logs web")


def test_with_no_key_and_no_user_data_it_takes_its_name_and_gets_no_user(cell):
    cell.run("instance create bare --vcpus 1 --memory 1GiB --image debian --network front")

    console = cell.console_until("bare", re.compile(r"Cloud-init v\. \S+ finished.*\n").search)

    assert "Datasource DataSourceNoCloud" in console
    assert "root@bare" in console and f"{SUBNETS['front']}.7" in console
    assert "for user debian" not in console and "WARNING" not in console


@pytest.fixture
def two_hosts(real_guest_image, lab_host, root_lab_host, scratch):
    image = scratch / real_guest_image.name
    subprocess.run(["install", "--mode=644", real_guest_image, image], check=True)
    with running_lab_cell(scratch) as cell, two_sites(cell, lab_host, root_lab_host, scratch):
        cell.run(f"image add debian {image}")
        cell.run("network create lab --subnet 192.0.2.0/24 --range 192.0.2.50-192.0.2.59")
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", scratch / "key"], check=True
        )
        yield cell, {"old": root_lab_host, "new": lab_host}


def test_a_person_lives_in_it_restores_it_and_makes_more_of_it(two_hosts):
    cell, hosts = two_hosts
    shape = "--vcpus 1 --memory 768MiB --network lab --storage local --ssh-key key.pub"
    cell.env["PATH"] = f"{cell.folder}/bin:{cell.env['PATH']}"

    def ssh(name, command):
        """Only a host is on its bridge, so ssh runs there."""
        inside = shlex.join(hosts[cell.json(f"instance show {name}")["host"]].inside())
        options = f"-F none -i {cell.folder}/key -oBatchMode=yes -oIdentitiesOnly=yes"
        options += f" -oStrictHostKeyChecking=accept-new -oUserKnownHostsFile={cell.folder}/known"
        cell.write("bin/ssh", f'#!/bin/sh\nexec {inside} /usr/bin/ssh {options} "$@"').chmod(0o755)
        return cell.text(f"instance ssh debian@{name} -- {shlex.quote(command)}").strip()

    def comes_up(name, times=1):
        finished = re.compile(r"Cloud-init v\. \S+ finished")
        cell.console_until(name, lambda text: len(finished.findall(text)) >= times)

    def identity(name):
        return ssh(
            name, "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub; hostname"
        ).splitlines()

    cell.run(f"instance create desk --image debian --host old {shape}")
    comes_up("desk")
    assert "192.0.2.50/24" in ssh("desk", "ip -brief address")
    assert '"ping": "pong"' in run_ansible(
        cell,
        "ansible",
        *("project_default", "-u", "debian", "-m", "ping"),
        ssh_executable=cell.folder / "bin/ssh",
        ssh_args="",
        pipelining=True,
        timeout=120,
    )
    with serial_console(cell, "desk") as terminal:
        terminal.type("\r")
        terminal.shows("desk login: ")
        terminal.type("debian\r")
        terminal.shows("Password:")
        terminal.leave()
    size, is_blank = capture_screen(cell, "desk")
    assert min(size) >= 400 and not is_blank

    own = identity("desk")
    ssh("desk", "echo first >thesis")  # Only a freeze puts this on the disk so soon.
    assert not cell.json("snapshot create desk --name monday")["crash_consistent"]
    ssh("desk", "echo second >thesis && sync")
    cell.run("snapshot restore desk monday")
    comes_up("desk", 2)
    assert (ssh("desk", "cat thesis"), identity("desk")) == ("first", own)

    cell.run("image create golden --from-instance desk --storage local")
    cell.run("instance delete desk")
    cell.run(f"instance create clone --count 2 --image golden --host new {shape}")
    for name in ("clone-1", "clone-2"):
        comes_up(name)
        assert ssh(name, "cat thesis") == "first"
    for values in zip(own, identity("clone-1"), identity("clone-2"), strict=True):
        assert len({each.partition(" root@")[0] for each in values}) == 3, values
