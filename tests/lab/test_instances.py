"""An instance's life, from the command line down to what the real guest says on its console."""

import libvirt
import pytest

from tests.lab.hosts import wait_until
from tests.lab.rig import guest_said

pytestmark = pytest.mark.timeout(400)

CREATE = "instance create web --vcpus 1 --memory 256MiB --image lab"
USER_DATA = "#cloud-config\n# lab-address: 192.0.2.7/24\n# a secret\n"
SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA ada@lab"


@pytest.fixture
def agent(lab_cell, lab_host, guest_image):
    agent = lab_cell.add_host("host-1", lab_host)
    lab_cell.run(f"image add lab {guest_image}")
    return agent


def test_a_guest_outlasts_its_agent_and_libvirtd_and_leaves_nothing(lab_cell, lab_host, agent):
    cell = lab_cell
    cell.write("user-data", USER_DATA)
    cell.write("key.pub", SSH_KEY)

    cell.run(f"{CREATE} --network lab --user-data user-data --ssh-key key.pub --tpm")

    console, web = cell.booted("web"), cell.json("instance show web")
    (nic,), pid = web["nics"], lab_host.qemu_pid(web["id"])
    assert web["state"] == "running"
    assert guest_said(console, "FIRMWARE") == ["uefi boots=1"]
    assert guest_said(console, "TPM")[0].startswith("2 resets=")
    assert guest_said(console, "NICS") == [f"{nic['pci']}={nic['mac']}"]
    assert guest_said(console, "NOCLOUD") == [
        f"meta-data instance-id: {web['id']}",
        "meta-data local-hostname: web",
        "meta-data public-keys:",
        f"meta-data - {SSH_KEY}",
        *(f"user-data {line}" for line in USER_DATA.splitlines()),
    ]
    assert "1 packets received" in lab_host.ping("192.0.2.7")
    assert lab_host.run("stat", "-c", "%U", f"/proc/{pid}") == "libvirt-qemu\n"

    agent.kill()
    agent.start()
    lab_host.stop_daemon()
    assert "1 packets received" in lab_host.ping("192.0.2.7")
    assert cell.json("instance logs web")["text"].startswith(console)
    # The order makes the agent ask libvirtd now. Unless the problem has been reported by the time
    # that libvirtd is back, the report could still come after the wait for the host.
    cell.run("instance start web --no-wait")
    cell.until("host show host-1", lambda host: "libvirtd" in host["problem"])
    lab_host.start_daemon()
    agent.wait_until_usable()

    # Only an agent that has found its guest again can give it a disk.
    cell.run("volume create data --size 8MiB")
    cell.run("volume attach data web")
    cell.sees_its_disks("web")
    assert lab_host.qemu_pid(web["id"]) == pid
    assert cell.json("instance show web")["state"] == "running"

    # The guest answers this with its own `poweroff`, which Moorage has not asked for.
    with lab_host.domain(web["id"]) as domain:
        domain.shutdown()
    stopped = cell.until("instance show web", lambda web: web["state"] != "running")
    assert (stopped["state"], stopped["detail"]) == ("stopped", "the guest powered itself off")

    # A new libvirtd no longer knows how the guest ended.
    agent.kill()
    lab_host.stop_daemon()
    lab_host.start_daemon()
    agent.start()
    cell.run("volume detach data")
    assert cell.json("instance show web")["state"] == "stopped"
    with lab_host.domain(web["id"]) as domain:
        assert not domain.isActive()

    cell.run("instance start web")
    assert lab_host.qemu_pid(web["id"]) != pid

    cell.run("instance delete web")
    cell.run("volume delete data")
    assert cell.json("instance list") == cell.json("volume list") == []
    with lab_host.connection() as connection:
        assert connection.listAllDomains() == []
    (image,) = cell.json("image list")
    assert agent.files() == {"lock", "notes.json", f"local/images/{image['sha256']}"}
    assert list(lab_host.folder.rglob(f"*{web['id']}*")) == []
    assert [each.name for each in cell.services if "a secret" in each.output()] == []


def test_disks_keep_their_addresses_whatever_comes_and_goes(lab_cell, lab_host, agent):
    cell = lab_cell
    for size_mib, name in enumerate(("aaa", "aab", "hot"), start=2):
        cell.run(f"volume create {name} --size {size_mib}MiB")
    (web,) = cell.json(f"{CREATE} --disk 8MiB")["instances"]
    cell.booted("web")
    assert cell.sees_its_disks("web") == {"web-boot": 0, "web-disk1": 1}

    cell.run("instance stop web")
    assert "Power down" in cell.text("instance logs web")
    cell.run("volume attach aaa web")
    cell.run("volume attach aab web")
    cell.run("instance start web")
    cell.booted("web", times=2)
    assert cell.sees_its_disks("web") == {"web-boot": 0, "web-disk1": 1, "aaa": 2, "aab": 3}

    with lab_host.domain(web["id"]) as domain:
        domain.suspend()
        assert cell.error("volume detach aaa --timeout 3", status=75)["code"] == "outcome_unknown"
        held = cell.json("volume show aaa")["disk"]
        assert (held["state"], held["slot"]) == ("detaching", 2)
        assert cell.json("volume attach hot web")["disk"]["slot"] == 4
        domain.resume()
    cell.until("volume show aaa", lambda volume: volume["instance"] is None)
    assert cell.sees_its_disks("web") == {"web-boot": 0, "web-disk1": 1, "aab": 3, "hot": 4}

    cell.run("volume detach web-disk1")
    cell.run("volume attach aaa web")
    assert cell.json("volume resize hot --size 64MiB")["size_mib"] == 64
    layout = {"web-boot": 0, "aaa": 1, "aab": 3, "hot": 4}
    assert cell.sees_its_disks("web") == layout

    cell.run("instance reboot web")
    console = cell.booted("web", times=3)
    assert cell.sees_its_disks("web") == layout
    assert guest_said(console, "FIRMWARE") == [f"uefi boots={n}" for n in (1, 2, 3)]


def test_what_ran_is_started_again_after_a_crash_or_a_power_cut(lab_cell, lab_host, agent):
    cell = lab_cell
    running, stopped = cell.json(f"{CREATE} --count 2 --tpm")["instances"]
    cell.run("instance stop --force web-2")

    def start_number(instance):
        """libvirt numbers each start. It is -1 while the domain is not running."""
        with lab_host.domain(instance["id"]) as domain:
            return domain.ID() if domain.state()[0] == libvirt.VIR_DOMAIN_RUNNING else -1

    first = start_number(running)
    lab_host.signal(lab_host.qemu_pid(running["id"]), "KILL")
    wait_until(lambda: start_number(running) > first)

    lab_host.power_off()
    lab_host.power_on()
    assert start_number(running) == -1
    agent.start()

    wait_until(lambda: start_number(running) > 0)
    cell.until("instance show web-1", lambda web: web["state"] == "running")
    assert [web["state"] for web in cell.json("instance list")] == ["running", "stopped"]
    assert start_number(stopped) == -1
