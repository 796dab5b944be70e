"""What real guests see of the machines that are defined for them."""

import json
import subprocess
import uuid
from xml.etree.ElementTree import SubElement, fromstring, tostring

import pytest
from msgspec.structs import replace

from moorage.agent.domains import DomainNic
from moorage.agent.storage.seeds import build_seed
from moorage.domain.guests.slots import NEW_TOPOLOGY, pci_address
from moorage.messages.reports import CloudInit
from tests.agent.hypervisor.contract import ended, eventually, started
from tests.lab.rig import LabRig, by_address

pytestmark = pytest.mark.timeout(300)

QEMU = "{http://libvirt.org/schemas/domain/qemu/1.0}"
NICS = tuple(DomainNic("lab", f"02:00:00:00:00:0{n}") for n in range(NEW_TOPOLOGY.nics))
# QEMU's test devices stand in for GPUs. The first kind has a BAR that is twice OVMF's default
# window, and I/O ports, of which OVMF has enough for only nine root ports.
STAND_INS = [({"driver": "pci-testdev", "membar": 2**36}, "1b36:0005:65536")] * 8
STAND_INS += [({"driver": "edu"}, "1234:11e8:1")] * 8


def put_test_devices_for_vgpus(host, spec):
    with host.connection() as connection:
        domain = fromstring(connection.lookupByUUIDString(spec.id).XMLDesc())
        arguments = SubElement(domain, f"{QEMU}commandline")
        for hostdev, (device, _) in zip(domain.findall("devices/hostdev"), STAND_INS, strict=True):
            domain.find("devices").remove(hostdev)
            bus = int(hostdev.find("address").get("bus"), 16)
            for word in ("-device", json.dumps({**device, "bus": f"pci.{bus}"})):
                SubElement(arguments, f"{QEMU}arg", value=word)
        connection.defineXML(tostring(domain, encoding="unicode"))


def address_of(disk):
    return pci_address(NEW_TOPOLOGY.disk_bus(disk.slot))


async def sees_disk(rig, spec, disk, size_mib):
    async def seen():
        disks = by_address((await rig.said(spec, "DISKMAP"))[-1])
        return disks.get(address_of(disk)) == f"{disk.serial}:{size_mib}"

    await eventually(seen)


@pytest.mark.parametrize("firmware", ["uefi", "bios"])
async def test_a_full_guest_finds_each_device_where_its_topology_says(hypervisor, rig, firmware):
    seed = rig.folder / "seed.iso"
    boot, last = rig.boot_disk(slot=9), rig.disk(15)
    data = [rig.disk(slot) for slot in range(15) if slot != boot.slot]
    spec = rig.spec(
        "full",
        firmware=firmware,
        disks=(*data, boot),
        nics=NICS,
        vgpus=tuple(str(uuid.uuid4()) for _ in range(NEW_TOPOLOGY.gpus)),
        seed=str(seed),
    )
    user_data = "#cloud-config\n# lab-address: 192.0.2.7/24\n"
    seed.write_bytes(build_seed(spec.id, spec.name, CloudInit(user_data)))
    await hypervisor.define(spec)
    put_test_devices_for_vgpus(rig.host, spec)

    await hypervisor.start(spec.id)
    await rig.booted(spec)

    async def reported(word):
        return by_address((await rig.said(spec, word))[0])

    assert await reported("DISKMAP") == {
        **{address_of(disk): f"{disk.serial}:1" for disk in data},
        address_of(boot): f"{boot.serial}:27",
        pci_address(NEW_TOPOLOGY.spare_bus(0)): "cidata:0",
    }
    assert await reported("NICS") == {
        pci_address(NEW_TOPOLOGY.nic_bus(index)): nic.mac for index, nic in enumerate(NICS)
    }
    assert await reported("GPUS") == {
        pci_address(NEW_TOPOLOGY.gpu_bus(index)): seen for index, (_, seen) in enumerate(STAND_INS)
    }
    assert (await rig.said(spec, "FIRMWARE"))[0].startswith(firmware)
    assert await rig.said(spec, "TPM") == ["none"]
    assert f"meta-data instance-id: {spec.id}" in await rig.said(spec, "NOCLOUD")
    assert "1 packets received" in rig.host.ping("192.0.2.7")
    assert sorted((await hypervisor.domain(spec.id)).disks) == list(range(15))
    owner = rig.host.run("stat", "-c", "%U", f"/proc/{rig.host.qemu_pid(spec.id)}")
    assert owner.strip() == "libvirt-qemu"

    await hypervisor.plug_disk(spec.id, last)
    await sees_disk(rig, spec, last, size_mib=1)
    await hypervisor.grow_disk(spec.id, last.slot, 8)
    await sees_disk(rig, spec, last, size_mib=8)

    # A guest that powers off while nobody is looking has still not crashed.
    await hypervisor.ask_to_stop(spec.id)
    rig.stop_daemon()

    async def powered_down():
        return "Power down" in await rig.console(spec)

    await eventually(powered_down)
    rig.start_daemon()
    assert await ended(hypervisor, spec) == "off"


async def test_uefi_variables_and_the_tpm_go_with_the_guests_folder(
    rig, root_lab_host, guest_image
):
    there = LabRig(root_lab_host, rig.folder, guest_image)
    spec = rig.spec("web", firmware="uefi", tpm=True, disks=(rig.boot_disk(),))
    await started(there.hypervisor, spec)
    await there.booted(spec)
    (resets,) = await there.said(spec, "TPM")
    await there.hypervisor.cut_power(spec.id)
    await there.hypervisor.undefine(spec.id)

    moved = replace(spec.files, folder=f"{spec.files.folder}-moved")
    subprocess.run(["mv", spec.files.folder, moved.folder], check=True)
    await started(rig.hypervisor, replace(spec, files=moved))
    await rig.booted(spec)

    assert await rig.said(spec, "FIRMWARE") == ["uefi boots=2"]
    assert await rig.said(spec, "TPM") == [f"2 resets={int(resets.split('=')[1]) + 1}"]
    assert list((root_lab_host.folder / "lib/swtpm").iterdir()) == []


async def test_secure_boot_refuses_an_unsigned_loader(hypervisor, rig):
    spec = rig.spec("web", firmware="uefi", secure_boot=True, disks=(rig.boot_disk(),))

    await started(hypervisor, spec)

    async def verdict():
        lines = await rig.said(spec, "BdsDxe:")
        return next((line for line in lines if line.startswith(("starting", "failed"))), None)

    assert "Access Denied" in await eventually(verdict)
