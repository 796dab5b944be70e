"""Debian with systemd, cloud-init and sshd. See scripts/build-real-guest."""

import json
import re
import subprocess

import pytest

from tests.lab.cell import running_lab_cell
from tests.lab.hosts import BRIDGE, CACHE, SCRIPTS, LabHost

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
