"""The real hypervisor, mostly with guests that have no operating system."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree.ElementTree import fromstring

import libvirt
import pytest

from moorage.agent.errors import HostError, NotNow
from moorage.agent.hypervisor.definition import Site, domain_xml
from tests.agent.hypervisor.contract import HypervisorContract, ended, eventually, started, state_of
from tests.lab.rig import LabRig

NETWORKS_PROGRAM = """
import asyncio, pathlib
from moorage.agent.hypervisor.driver import LibvirtHypervisor
from moorage.agent.hypervisor.settings import LibvirtSettings

networks = {"lab": "br-lab", "absent": "br-absent", "no-bridge": "lo"}
hypervisor = LibvirtHypervisor(LibvirtSettings(domain_type="qemu"), pathlib.Path(), networks)
print(*asyncio.run(hypervisor.capabilities()).networks)
"""


@pytest.fixture
def neighbour(root_lab_host, scratch, guest_image):
    (folder := scratch / "neighbour").mkdir()
    return LabRig(root_lab_host, folder, guest_image).hypervisor


class TestContract(HypervisorContract):
    async def test_a_qemu_that_was_told_to_end_has_crashed(self, hypervisor, rig, events):
        spec = await started(hypervisor, rig.spec("web"))

        rig.kill(spec, "TERM")

        assert await ended(hypervisor, spec) == "crashed"


async def test_a_signal_that_no_agent_heard_of_is_a_crash_too(hypervisor, rig):
    spec = await started(hypervisor, rig.spec("web"))
    pid = rig.host.qemu_pid(spec.id)

    # QEMU names the sender only if that is still there.
    rig.host.run("sh", "-c", f"kill -TERM {pid}; while kill -0 {pid}; do sleep 0.05; done")

    assert await ended(hypervisor, spec) == "crashed"


async def test_attributes_are_the_hosts_own(hypervisor, lab_host):
    attributes = (await hypervisor.capabilities()).attributes

    assert attributes["kernel.version"] == os.uname().release
    assert attributes["cpu.arch"] == "x86_64"
    assert attributes["cpu.model"]
    assert attributes["libvirt.version"] in lab_host.run("libvirtd", "--version")
    assert attributes["qemu.version"] in lab_host.run("qemu-system-x86_64", "--version")


def test_a_network_is_offered_only_if_its_bridge_exists(lab_host):
    command = [*lab_host.inside(network=False), sys.executable, "-c", NETWORKS_PROGRAM]

    assert subprocess.check_output(command, text=True).split() == ["lab"]


async def test_libvirt_runs_every_kind_of_definition(hypervisor, rig):
    for changes in ({"os": "windows", "firmware": "uefi"}, {"cpu_model": "Nehalem"}):
        spec = await started(hypervisor, rig.spec("a" * 63, tpm=True, **changes))
        assert await state_of(hypervisor, spec) == "running"

    await hypervisor.define(vast := rig.spec("vast", vcpus=288, memory_mib=2**21))
    assert (await hypervisor.domain(vast.id)).vcpus == 288


def test_libvirt_accepts_every_hyperv_feature(rig):
    """No KVM is needed to check a definition, though it would be to start this one."""
    offered = "relaxed vapic spinlocks vpindex runtime synic stimer frequencies tlbflush ipi"
    site = Site(
        domain_type="qemu",
        bridges={},
        console_log="/log",
        address_bits=46,
        hyperv=tuple(offered.split()),
    )

    with rig.host.connection() as connection:
        xml = domain_xml(rig.spec("windows", os="windows"), site)
        stored = connection.defineXMLFlags(xml, libvirt.VIR_DOMAIN_DEFINE_VALIDATE).XMLDesc()

    assert {each.tag for each in fromstring(stored).find("features/hyperv")} == set(site.hyperv)


async def test_an_operator_can_open_the_display_and_the_console(hypervisor, rig):
    spec = await started(hypervisor, rig.spec("web"))

    with rig.host.connection() as connection:
        domain = connection.lookupByUUIDString(spec.id)
        # These are the calls that `virt-viewer --attach` and `virsh console` make.
        with socket.socket(fileno=domain.openGraphicsFD(0)) as display:
            display.settimeout(60)
            assert display.recv(4) == b"RFB "
        stream = connection.newStream()
        assert domain.openConsole(None, stream) == 0
        stream.abort()
        listen = fromstring(domain.XMLDesc()).find("devices/graphics/listen")

    assert rig.host.run("stat", "-c", "%F", listen.get("socket")).strip() == "socket"


async def test_hung_guests_hold_up_no_other_and_can_be_ended(hypervisor, rig):
    # More than libvirtd serves at once on one connection.
    hung = [await started(hypervisor, rig.spec(f"hung-{n}", memory_mib=32)) for n in range(6)]
    for spec in hung:
        rig.host.signal(rig.host.qemu_pid(spec.id), "STOP")
    stuck = [asyncio.create_task(hypervisor.plug_disk(spec.id, rig.disk(1))) for spec in hung]

    async def all_may_hold_their_disks():
        return all([1 in (await hypervisor.domain(spec.id)).disks for spec in hung])

    await eventually(all_may_hold_their_disks)
    assert await state_of(hypervisor, await started(hypervisor, rig.spec("web"))) == "running"
    await hypervisor.cut_power(hung[0].id)
    assert await state_of(hypervisor, hung[0]) == "crashed"

    rig.stop_daemon()
    outcomes = await asyncio.gather(*stuck, return_exceptions=True)
    for spec in hung[1:]:
        rig.kill(spec)
    assert isinstance(outcomes[0], HostError | NotNow), "its guest ended under it"
    assert [type(outcome) for outcome in outcomes[1:]] == [NotNow] * 5, "their outcome is unknown"


async def test_a_disk_is_never_shrunk(hypervisor, rig):
    disk = rig.disk(1)
    spec = await started(hypervisor, rig.spec("web", disks=(disk,)))

    for size_mib in (8, 8, 4):
        await hypervisor.grow_disk(spec.id, 1, size_mib)

    assert Path(disk.source.path).stat().st_size == 8 * 2**20


async def test_tpm_state_that_libvirt_already_holds_is_not_replaced(hypervisor, rig):
    spec = rig.spec("web", tpm=True)
    state = Path(rig.host.settings.swtpm_dir, spec.id, "tpm2")
    state.mkdir(parents=True)

    with pytest.raises(HostError, match="holds a TPM's state already"):
        await hypervisor.define(spec)
    await hypervisor.undefine(spec.id)

    assert state.is_dir()
