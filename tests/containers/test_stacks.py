"""The compose files as they are shipped, with credentials on."""

import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.containers.machine import ADDRESS, DEPLOY, USER, until
from tests.lab.certificates import install_on_host, uri_for
from tests.lab.hosts import BRIDGE, LabHost
from tests.lab.rig import guest_said

# The images are built before its clock starts.
pytestmark = pytest.mark.timeout(600, func_only=True)

NEIGHBOUR = "192.0.2.2"
SERVICES = {"scheduler", "volume-placer", "slot-allocator", "supervisor", "gateway"}


def start_agent(machine):
    etc, state = machine.folder / "etc", machine.folder / "state"
    credentials = machine.cell / "access/credentials/agent-host-1.pem"
    machine.run(f"install -D -m 600 {credentials} {etc}/agent.pem")
    machine.run(f"install -d {state}")
    (etc / "agent.yaml").write_text(
        (DEPLOY / "agent.yaml").read_text()
        + f"state_dir: {state}\nreserved_memory_mib: 512\nnetworks: {{lab: br-lab}}\n"
        + "libvirt: {domain_type: qemu}\n"
    )
    machine.up("compose.agent.yaml")
    return state


def console(machine):
    return machine.moorage("instance logs web")["text"]


def test_a_guest_outlasts_a_restart_of_every_container(machine, guest_image):
    machine.make_cell(4222)
    fence = "{agent: fence_redfish, options: {systems_uri: /redfish/v1/Systems/1}}"
    (machine.cell / "fencing.yaml").write_text(f"hosts: {{host-1: {fence}}}")
    machine.up("compose.yaml")
    assert machine.moorage("access add agent host-1")["nodes"] == {"nats-1": "admits"}
    state = start_agent(machine)
    machine.wait_for_health()
    machine.run(f"cp {guest_image} {state}/lab.img")
    machine.moorage(f"image add lab {state}/lab.img")
    (user_data := machine.folder / "user-data").write_text(
        "#cloud-config\n# lab-address: 192.0.2.7/24\n"
    )

    machine.moorage(
        "instance create web --vcpus 1 --memory 256MiB --image lab --network lab --tpm "
        f"--user-data {user_data}"
    )

    until(lambda: guest_said(console(machine), "READY"))
    web = machine.moorage("instance show web")
    qemu = machine.host.qemu_pid(web["id"])
    before = machine.containers()
    assert before.pop("init")["State"]["ExitCode"] == 0
    assert set(before) == {"nats", "agent", *SERVICES}

    for name, container in before.items():
        machine.run(f"podman stop {container['Id']}")
        assert machine.containers()[name]["State"]["ExitCode"] == 0, f"{name} had to be killed"
        if name == "nats":
            until(lambda: not machine.is_healthy(before["scheduler"]))
        machine.run(f"podman start {container['Id']}")
    machine.wait_for_health()
    machine.wait_for_host("host-1")

    # This takes the ledger, each of the services, and an agent that has found its guest again.
    machine.moorage("volume create data --size 8MiB")
    machine.moorage("volume attach data web")
    serial = machine.moorage("volume show data")["disk"]["serial"]
    until(lambda: serial in guest_said(console(machine), "DISKMAP")[-1])
    assert machine.get("http://127.0.0.1:8080/v1/instances/web")["state"] == "running"
    assert machine.host.qemu_pid(web["id"]) == qemu
    assert guest_said(console(machine), "FIRMWARE") == ["uefi boots=1"]
    assert "1 packets received" in machine.host.ping("192.0.2.7")
    machine.moorage("instance delete web")
    assert machine.host.holdings() == []


def test_a_cell_is_restored_as_the_guide_says(machine):
    machine.make_cell(4222)
    machine.up("compose.yaml")
    machine.wait_for_health()
    machine.moorage("project create lab")
    machine.moorage(f"ledger export {(backup := machine.folder / 'cell.jsonl')}")
    machine.moorage("project create later")

    machine.compose("compose.yaml", "stop")
    machine.run(f"mv {machine.cell}/ledger/nats-1 {machine.cell}/lost-store")
    machine.compose("compose.yaml", "start nats")
    credentials = machine.cell / "access/credentials/service-services.pem"
    machine.moorage(f"ledger restore {backup} --credentials {credentials}")
    machine.compose("compose.yaml", "start")
    machine.wait_for_health()
    machine.moorage("ledger resume")

    assert {each["name"] for each in machine.moorage("project list")} == {"default", "lab"}


@pytest.fixture
def neighbour(machine, scratch):
    """A second host, wired to the first one's bridge."""
    host = LabHost(scratch / "host-2", "libvirt-qemu")
    host.power_on()
    try:
        host.run("ip", "address", "flush", "dev", BRIDGE)
        host.join_bridge_of(machine.host, f"{NEIGHBOUR}/24")
        yield host
    finally:
        host.power_off()


def test_an_agent_in_a_container_receives_a_cold_move_over_tls_and_hears_of_a_revocation(
    machine, neighbour, scratch
):
    machine.make_cell(4222)
    machine.up("compose.yaml")
    machine.wait_for_health()
    invitations = {}
    for host, address in ((machine.host, ADDRESS), (neighbour, NEIGHBOUR)):
        invited = machine.moorage(f"access invite {host.folder.name} --address {address}")
        invitations[address] = json.loads(Path(invited["file"]).read_text())
        install_on_host(host.folder / "pki", invitations[address])
        host.stop_daemon()
        host.start_daemon()
    start_agent(machine)
    config = {
        "credentials": f"{machine.cell}/access/credentials/agent-host-2.pem",
        "state_dir": f"{scratch}/state-2",
        "libvirt": {"domain_type": "qemu", "address": f"qemu+tls://{NEIGHBOUR}/system"},
    }
    (file := scratch / "host-2.yaml").write_text(json.dumps(config))
    agent = (sys.executable, "-m", "moorage.cli", "agent", "--config", file)
    subprocess.Popen([*neighbour.inside(), *agent])  # It ends with its host.
    until(lambda: len(machine.moorage("host list")) == 2)
    for name in ("host-1", "host-2"):
        machine.wait_for_host(name)
    machine.moorage("instance create web --vcpus 1 --memory 256MiB --disk 8MiB --host host-2")

    machine.moorage("instance move web --grace 0")

    web = machine.moorage("instance show web")
    assert (web["host"], web["state"]) == ("host-1", "running")
    own = invitations[NEIGHBOUR]
    visit = f"virsh --connect {uri_for(own['certificate'], ADDRESS, own, scratch / 'pki')} hostname"
    assert machine.run(visit).strip() == "host-1"
    machine.moorage("access revoke host-2")
    machine.run(f"podman restart {machine.containers()['agent']['Id']}")
    until(lambda: machine.attempt(visit).returncode)


def wait_for_init(machine, nodes, patience_s=30):
    """With the cure of docs/operating.md for a node that NATS has left out of the new cluster."""
    ids = {name: each["Id"] for name, each in machine.containers().items()}
    for node in itertools.cycle(reversed(nodes)):
        give_up = time.monotonic() + patience_s
        while time.monotonic() < give_up:
            said = machine.attempt(f"podman logs --tail 5 {ids['init']}")
            if "with 3 replicas" in said.stdout:
                return
            time.sleep(1)
        if "no suitable peers" in said.stderr:
            machine.run(f"podman stop {ids[node]}")
            machine.run(f"podman start {ids[node]}")


def test_three_nodes_admit_and_revoke_and_need_no_one_container(machine):
    nodes = ("nats-1", "nats-2", "nats-3")
    machine.make_cell(4222, 4223, 4224)
    machine.up("compose.cluster.yaml")
    wait_for_init(machine, nodes)
    machine.wait_for_health()
    containers = machine.containers()
    assert set(containers) == {"init", *nodes, *(f"{s}-{n}" for s in SERVICES for n in (1, 2))}
    assert "with 3 replicas" in machine.run(f"podman logs {containers.pop('init')['Id']}")

    added = machine.moorage("access add viewer victor")
    assert added["nodes"] == dict.fromkeys(nodes, "admits")
    machine.run(f"cp -p {added['file']} {machine.folder}/victor.pem")
    as_victor = f"host list --credentials {machine.folder}/victor.pem"
    assert machine.moorage(as_victor) == []
    assert machine.moorage("access revoke victor")["nodes"] == dict.fromkeys(nodes, "refuses")
    refused = json.loads(machine.attempt(f"moorage {as_victor} --json").stdout)
    assert refused["error"]["code"] == "forbidden"

    needs = {
        "nats": {"nats", "ledger"},
        "supervisor": {"service-services.pem", "fencing.yaml"},
        "gateway": {"gateway-gateway.pem", "gateway"},
    }
    for name, container in containers.items():
        given = {each["Source"].rpartition("/")[2] for each in container["Mounts"]}
        assert given == needs.get(name.rpartition("-")[0], {"service-services.pem"})
        status = f"/proc/{container['State']['Pid']}/status"
        assert machine.run(f"grep -E '^(Uid|CapEff)' {status}").split() == [
            *("Uid:", *[USER] * 4),
            *("CapEff:", "0" * 16),
        ]

    firsts = [each["Id"] for name, each in containers.items() if name.endswith("-1")]
    machine.run(f"podman stop {' '.join(firsts)}")
    # The others may have been connected to nats-1, and it may have been the leader.
    machine.wait_for_health(stopped=firsts)
    (image := machine.folder / "empty.img").write_bytes(bytes(2**20))
    machine.moorage(f"image add empty {image} --format raw")
    images = machine.get("http://127.0.0.1:8081/v1/images")["items"]
    assert [each["name"] for each in images] == ["empty"]
