"""The kernel's sample mdev drivers under libvirt. ../test_mdev.py runs this."""

import json
import uuid
from pathlib import Path

import libvirt
import libvirt_qemu
import pytest

from moorage.agent.errors import HostError
from moorage.agent.hypervisor.driver import LibvirtHypervisor
from moorage.agent.hypervisor.settings import LibvirtSettings
from moorage.domain.guests.slots import NEW_TOPOLOGY
from tests.agent.hypervisor.contract import eventually, started
from tests.agent.hypervisor.specs import domain_spec

SETTINGS = LibvirtSettings(domain_type="qemu")
MDPY_DEVICE = 0x000F


@pytest.fixture
def vgpus():
    ids = tuple(str(uuid.uuid4()) for _ in range(2))
    for id in ids:
        Path("/sys/class/mdev_bus/mdpy/mdev_supported_types/mdpy-vga/create").write_text(id)
    yield ids
    for id in ids:
        Path(f"/sys/bus/mdev/devices/{id}/remove").write_text("1")


def devices_by_bus(spec):
    """What QEMU has behind each root port, under the number that the guest's firmware gave it."""
    domain = libvirt.open(SETTINGS.uri).lookupByUUIDString(spec.id)
    answer = libvirt_qemu.qemuMonitorCommand(domain, '{"execute": "query-pci"}', 0)
    (root,) = json.loads(answer)["return"]
    return {
        device["bus"]: device["id"]["device"]
        for port in root["devices"]
        for device in port.get("pci_bridge", {}).get("devices", [])
    }


async def test_a_domain_holds_its_mdevs_at_fixed_ports_and_alone(vgpus, tmp_path):
    hypervisor = LibvirtHypervisor(SETTINGS, tmp_path, {})
    await eventually(hypervisor.capabilities)
    holder = await started(hypervisor, domain_spec("holder", memory_mib=64, vgpus=vgpus))

    async def numbered():
        devices = devices_by_bus(holder)
        return len(devices) == len(vgpus) and devices

    assert await eventually(numbered) == {
        NEW_TOPOLOGY.gpu_bus(index): MDPY_DEVICE for index in range(len(vgpus))
    }
    assert (await hypervisor.domain(holder.id)).vgpus == vgpus
    for vgpu, reason in ((vgpus[1], "in use by"), (str(uuid.uuid4()), "not found")):
        rival = domain_spec("rival", memory_mib=64, vgpus=(vgpu,))
        with pytest.raises(HostError, match=reason):
            await started(hypervisor, rival)
        await hypervisor.undefine(rival.id)

    await hypervisor.cut_power(holder.id)
    await hypervisor.undefine(holder.id)
