"""The cards' contract on the kernel's sample drivers, and the real agent through its faults."""

import dataclasses
import time
import uuid
from pathlib import Path

import libvirt
import pytest

from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.sysfs import RealSysfs
from moorage.agent.hypervisor.driver import LibvirtHypervisor
from moorage.agent.hypervisor.settings import LibvirtSettings
from tests.agent.gpus.mdev_contract import MdevContract
from tests.agent.gpus.rig import Rig, simulated
from tests.agent.hypervisor.contract import eventually
from tests.agent.hypervisor.specs import EVERY_KIND, domain_spec
from tests.lab.cell import running_lab_cell

SETTINGS = LibvirtSettings(domain_type="qemu")
DEVICES = Path("/sys/bus/mdev/devices")
MDPY = Path("/sys/class/mdev_bus/mdpy/mdev_supported_types/mdpy-vga")


def mdevs():
    return {device.name for device in DEVICES.iterdir()}


def remove(ids):
    for id in ids:
        (DEVICES / id / "remove").write_text("1")


def until(condition):
    """pytest bounds the wait."""
    while not condition():
        time.sleep(0.001)


@pytest.fixture(autouse=True)
def empty_cards():
    assert mdevs() == set()
    yield
    remove(mdevs())


class TestSampleDrivers(MdevContract):
    @pytest.fixture
    async def rig(self):
        # Only the hypervisor is simulated, since a test cannot change the real one's boot id.
        sim = simulated()

        def reboot():
            remove(mdevs())
            sim.reboot()

        machine = dataclasses.replace(sim.machine, sysfs=RealSysfs())
        return await Rig(machine, lambda sysfs, fuse: Gpus(sysfs), reboot).start()


async def test_libvirt_takes_a_domain_with_every_kind_of_gpu(tmp_path):
    hypervisor = LibvirtHypervisor(SETTINGS, tmp_path, {})
    await eventually(hypervisor.capabilities)
    spec = domain_spec(vgpus=EVERY_KIND)

    await hypervisor.define(spec)

    domain = await hypervisor.domain(spec.id)
    await hypervisor.undefine(spec.id)
    mdev, function, whole = EVERY_KIND
    assert (domain.vgpus, domain.pci) == ((mdev,), function.addresses + whole.addresses)


def test_a_guest_outlasts_a_killed_agent_and_lost_mdevs_beside_a_foreign_one(tmp_path):
    foreign = str(uuid.uuid4())
    (MDPY / "create").write_text(foreign)
    connection = libvirt.open(SETTINGS.uri)
    create = "instance create web --vcpus 1 --memory 64MiB --firmware bios --gpu mdpy-vga"

    def running():
        return connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_RUNNING)

    with running_lab_cell(tmp_path) as cell:
        # Under emulation the agent may stand still for longer than six ordinary beats.
        agent = cell.add_host("gpu-1", heartbeat_s=60)
        assert cell.error(f"{create}:4", status=1)["code"] == "no_capacity"

        with cell.started(f"{create}:3") as creation:
            until(lambda: len(mdevs()) > 1)
            agent.kill()
            print(f"killed with {len(mdevs()) - 1} of 3 mdevs made")
            agent.start()
            assert creation.wait() == 0
        ours = mdevs() - {foreign}
        assert (len(ours), len(running())) == (3, 1)

        agent.kill()
        running()[0].destroy()
        remove(ours)
        agent.start()
        until(running)
        assert mdevs() == ours | {foreign}

        cell.run("instance delete web")
        assert (mdevs(), connection.listAllDomains()) == ({foreign}, [])
