"""A guest that the agent of release 1 has defined. It takes what tests/upgrade/install adds."""

from pathlib import Path
from xml.etree.ElementTree import fromstring, tostring

import libvirt
import libvirtmod
import pycdlib
import pytest
from msgspec.structs import asdict

from tests.lab.rig import guest_said
from tests.upgrade.releases import RELEASE_1

pytestmark = pytest.mark.timeout(400)


def release_1_with_libvirt(folder):
    """The words that run it. Its environment lacks what only an agent needs."""
    folder.mkdir()
    for path in (Path(libvirt.__file__), Path(libvirtmod.__file__), Path(pycdlib.__file__).parent):
        (folder / path.name).symlink_to(path)
    return ["env", f"PYTHONPATH={folder}", RELEASE_1 / "bin/python", "-P"]


def test_it_runs_on_untouched_and_its_next_start_moves_no_device(lab_cell, lab_host, guest_image):
    cell = lab_cell
    python, settings = release_1_with_libvirt(cell.folder / "lent"), asdict(lab_host.settings)
    known_then = {key: settings[key] for key in ("uri", "domain_type", "swtpm_dir")}
    agent = cell.add_host("host-1", lab_host, python, libvirt=known_then)
    cell.run(f"image add lab {guest_image} --firmware bios")
    cell.run(
        "instance create web --vcpus 1 --memory 256MiB --image lab --disk 8MiB --disk 8MiB "
        "--network lab --network lab"
    )
    cell.booted("web")
    id = cell.json("instance show web")["id"]

    def as_it_runs():
        with lab_host.domain(id) as domain:
            return lab_host.qemu_pid(id), domain.XMLDesc()

    before = as_it_runs()
    assert "org.qemu.guest_agent.0" not in before[1]
    assert "upgraded" in cell.error("snapshot create web", 1)["message"]
    agent.kill()
    cell.add_host("host-1", lab_host).wait_until_usable()

    cell.run("snapshot create web")
    assert as_it_runs()[0] == before[0]
    assert devices(as_it_runs()[1]) == devices(before[1])

    cell.run("instance stop web")
    cell.run("instance start web")
    console = cell.booted("web", 2)
    assert "org.qemu.guest_agent.0" in as_it_runs()[1]
    for word in ("NICS", "DISKMAP"):
        first, *_, last = guest_said(console, word)
        assert set(first.split()) <= set(last.split()) and "=" in first


def devices(xml):
    return [tostring(each) for each in fromstring(xml).iter("address")]
