"""Real guests move between two hosts, at an operator's command."""

from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

from tests.lab.cell import running_lab_cell
from tests.lab.hosts import wait_until
from tests.lab.rig import guest_said
from tests.lab.sites import has_booted, tpm_resets, two_sites

pytestmark = pytest.mark.timeout(600)

WEB = "web --vcpus 1 --memory 256MiB --image lab --disk 8MiB --network lab --host old"


@pytest.fixture
def cell(lab_host, root_lab_host, scratch, guest_image):
    with running_lab_cell(scratch) as cell:
        cell.run(f"image add lab {guest_image}")
        cell.write("user-data", "#cloud-config\n# lab-marks\n# lab-address: 192.0.2.7/24\n")
        yield cell


@pytest.fixture
def sites(cell, lab_host, root_lab_host, scratch):
    with two_sites(cell, lab_host, root_lab_host, scratch) as sites:
        yield sites


def runs_on(cell):
    web = cell.json("instance show web")
    assert web["state"] == "running"
    return web["host"]


def test_a_guest_on_shared_storage_moves_live(cell, sites):
    old, new = sites
    cell.run(f"instance create {WEB} --storage nfs --user-data user-data")
    web = cell.json("instance show web")
    has_booted(cell.booted("web"), 1, web)
    pid = old.host.qemu_pid(web["id"])

    new.wire.is_cut = True
    assert "cannot be reached" in cell.error("instance move web --live", 1)["message"]
    assert (runs_on(cell), old.host.qemu_pid(web["id"])) == ("old", pid)
    wait_until(lambda: not new.leftovers())

    new.wire.is_cut = False
    cell.run("instance move web --live")

    assert (runs_on(cell), cell.json("instance show web")["disks"]) == ("new", web["disks"])
    wait_until(lambda: not old.leftovers())
    assert "1 packets received" in new.host.ping("192.0.2.7")
    cell.run("volume create late --size 4MiB --storage nfs")
    cell.run("volume attach late web")
    log = cell.until("instance logs web", lambda log: guest_said(log["text"], "DISKMAP"))
    assert cell.sees_its_disks("web") == {"web-boot": 0, "web-disk1": 1, "late": 2}
    assert guest_said(log["text"], "FIRMWARE") == [], "it has not booted here"

    cell.run("volume detach late")
    cell.run("instance reboot web")
    has_booted(cell.booted("web"), 2, web)


def test_a_windows_guest_moves_live_with_its_seed_in_a_cdrom_drive(cell, sites):
    old, new = sites
    (web,) = cell.json(f"instance create {WEB} --storage nfs --os windows")["instances"]

    cell.run("instance move web --live")

    assert runs_on(cell) == "new"
    with new.host.domain(web["id"]) as domain:
        (medium,) = fromstring(domain.XMLDesc()).findall("devices/disk[@device='cdrom']/source")
    seed = Path(medium.get("file"))
    assert seed.is_relative_to(new.agent.state_dir) and web["id"].encode() in seed.read_bytes()
    wait_until(lambda: not old.leftovers())


def test_a_guest_with_local_disks_and_a_tpm_moves_cold(cell, sites):
    old, new = sites
    cell.run(f"instance create {WEB} --storage local --tpm --user-data user-data")
    web = cell.json("instance show web")
    resets = tpm_resets(cell.booted("web"))
    pid = old.host.qemu_pid(web["id"])

    old.wire.is_cut = True
    assert "cannot be reached" in cell.error("instance move web", 1)["message"]
    assert (runs_on(cell), old.host.qemu_pid(web["id"])) == ("old", pid)

    old.wire.is_cut, old.wire.garbles = False, b"lab-mark 1\n"
    assert "is corrupt" in cell.error("instance move web", 1)["message"]
    has_booted(cell.booted("web", times=2), 2, web)
    assert runs_on(cell) == "old"
    wait_until(lambda: not new.leftovers())

    old.wire.garbles = None
    cell.run("instance move web --to new")

    console = cell.booted("web")
    has_booted(console, 3, web)
    assert tpm_resets(console) == resets + 2
    assert (runs_on(cell), cell.json("instance show web")["disks"]) == ("new", web["disks"])
    assert cell.sees_its_disks("web") == {"web-boot": 0, "web-disk1": 1}
    wait_until(lambda: not old.leftovers())
