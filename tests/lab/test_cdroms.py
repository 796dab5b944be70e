"""A real guest starts from a CD, and its media change while it runs."""

import subprocess
from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

pytestmark = pytest.mark.timeout(400)

MIB = 2**20


def make_iso(folder, name, *options):
    command = ["xorrisofs", "-quiet", "-o", folder.with_name(f"{name}.iso"), "-V", name]
    subprocess.run([*command, *options, folder], check=True)


def test_a_blank_disk_boots_from_its_cd_and_media_change_and_are_ejected(
    lab_cell, lab_host, guest_image
):
    cell = lab_cell
    partition = cell.write("cd/esp.img", guest_image.read_bytes()[MIB : 25 * MIB])
    make_iso(partition.parent, "installer", "-e", partition.name, "-no-emul-boot")
    make_iso(cell.write("more/viostor.inf", "").parent, "drivers")
    cell.add_host("host-1", lab_host)
    for name in ("installer", "drivers"):
        cell.run(f"image add {name} {cell.folder / name}.iso")

    cell.run(
        "instance create desk --vcpus 1 --memory 256MiB --disk 64MiB "
        "--cdrom installer --cdrom drivers"
    )

    cell.booted("desk")
    id = cell.json("instance show desk")["id"]
    pid = lab_host.qemu_pid(id)

    def labels():
        with lab_host.domain(id) as domain:
            drives = fromstring(domain.XMLDesc()).findall("devices/disk[@device='cdrom']")
        paths = (each.find("source[@file]") for each in drives)
        return [None if each is None else label_of(each.get("file")) for each in paths]

    assert labels() == ["installer", "drivers"]
    cell.run("instance update desk --cdrom drivers")
    assert labels() == ["drivers", None]
    cell.run("instance update desk --eject")
    assert (labels(), lab_host.qemu_pid(id)) == ([None, None], pid)


def label_of(path):
    return Path(path).read_bytes()[32808:32840].decode().strip()
