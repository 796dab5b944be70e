"""Real guests are copied while they run, restored, cloned on another host and rebuilt."""

import pytest

from tests.lab.cell import running_lab_cell
from tests.lab.hosts import wait_until
from tests.lab.rig import by_address, guest_said
from tests.lab.sites import has_booted, tpm_resets, two_sites

pytestmark = pytest.mark.timeout(600)

SHAPE = "--vcpus 1 --memory 256MiB --network lab --storage local --user-data user-data"


@pytest.fixture
def cell(lab_host, root_lab_host, scratch, guest_image):
    with running_lab_cell(scratch) as cell:
        cell.run(f"image add lab {guest_image}")
        cell.run(f"image add quick {guest_image} --firmware bios")
        cell.write("user-data", "#cloud-config\n# lab-marks\n")
        yield cell


@pytest.fixture
def sites(cell, lab_host, root_lab_host, scratch):
    with two_sites(cell, lab_host, root_lab_host, scratch) as sites:
        yield sites


def marks(console):
    return set(by_address(guest_said(console, "MARKS")[-1]).values())


def test_a_snapshot_has_the_disks_variables_and_tpm_and_outlives_its_host(cell, sites):
    old, new = sites
    cell.run(f"instance create web --image lab --disk 8MiB --tpm {SHAPE}")
    web = cell.json("instance show web")
    first, other = (old, new) if web["host"] == "old" else (new, old)
    resets = tpm_resets(cell.booted("web"))
    pid = first.host.qemu_pid(web["id"])

    taken = cell.json("snapshot create web --name first")

    assert (taken["storage"], taken["crash_consistent"]) == ("nfs", True)
    assert first.host.qemu_pid(web["id"]) == pid
    cell.run("instance reboot web --force")
    has_booted(cell.booted("web", 2), 2, web)

    cell.run("snapshot restore web first")

    has_booted(console := cell.booted("web", 3), 2, web)
    assert tpm_resets(console) == resets + 1
    cell.sees_its_disks("web")

    cell.run("instance delete web")
    cell.run(f"host cordon {web['host']}")
    wait_until(lambda: not first.leftovers())
    first.agent.kill()
    cell.run("snapshot restore web first")

    has_booted(console := cell.booted("web"), 2, web)
    assert tpm_resets(console) == resets + 1
    assert cell.json("instance show web")["nics"] == web["nics"]
    first.agent.start()
    cell.run("instance delete web")
    cell.run("snapshot delete web first")
    wait_until(lambda: not other.leftovers())
    assert list(cell.folder.glob("export/volumes/*")) == []


def test_an_image_of_a_guest_boots_twice_on_another_host_and_a_rebuild_starts_afresh(cell, sites):
    old, new = sites
    cell.run(f"instance create web --image quick --disk 8MiB --host old {SHAPE}")
    cell.booted("web")
    cell.run("image create golden --from-instance web --storage local")

    cell.run(f"instance create clone --count 2 --image golden --host new {SHAPE}")

    consoles = [cell.booted(name) for name in ("clone-1", "clone-2")]
    assert list(map(marks, consoles)) == [{"2"}, {"2"}]
    ids = {
        line for each in consoles for line in guest_said(each, "NOCLOUD") if "instance-id" in line
    }
    assert len(ids) == 2

    web = cell.json("instance show web")
    cell.run("instance rebuild web")
    seen = by_address(guest_said(cell.booted("web", 2), "MARKS")[-1])
    assert [seen[disk["pci"]] for disk in web["disks"]] == ["1", "2"]

    cell.run("instance stop web")
    assert not cell.json("snapshot create web --name off --storage local")["crash_consistent"]
    cell.run("snapshot delete web off")
    cell.run("instance delete web clone-1 clone-2")
    cell.run("image delete golden")
    wait_until(lambda: not (old.leftovers() or new.leftovers()))
