import msgspec
import pytest

from moorage.agent.domains import DomainSpec, GuestFiles
from moorage.agent.errors import HostError
from moorage.agent.gpus.memory import BLANK
from moorage.domain.errors import Failed
from moorage.domain.guests.slots import Topology
from moorage.domain.guests.specs import Platform
from moorage.domain.ids import derive_uuid
from moorage.messages.reports import DesiredVgpu, DesiredVolume
from moorage.simulation.fleet import DEFAULT_FLEET
from moorage.simulation.hardware.machine import SharedPools, SimMachine

T4_HOST, OTHER_T4_HOST, A10_HOST, _ = DEFAULT_FLEET.hosts
VGPU = DesiredVgpu(derive_uuid("test", "vgpu"), "0000:3c:00.0", "T4-4Q")
WEB = DomainSpec(
    id=derive_uuid("test", "web"),
    name="web",
    vcpus=1,
    memory_mib=1024,
    machine=T4_HOST.inventory.machines[0],
    platform=Platform(
        os="linux",
        firmware="uefi",
        secure_boot=False,
        tpm=False,
        cpu_model="host-model",
        topology=Topology(disks=1, nics=1, gpus=1, spare=0),
    ),
    files=GuestFiles("/guests/web"),
    vgpus=(VGPU.id,),
)


def volume(name, pool):
    return DesiredVolume(id=name, name=name, pool=pool, size_mib=1, request_id="r", generation=1)


async def running_web(folder=None):
    sim = SimMachine(T4_HOST, SharedPools(folder), folder)
    sim.gpus.create(sim.gpus.choose(VGPU, BLANK, ()), BLANK)
    await sim.hypervisor.define(WEB)
    await sim.hypervisor.start(WEB.id)
    return sim


def seen(sim):
    return msgspec.json.decode(msgspec.json.encode(sim.inspect()))


async def test_inspection_shows_domains_and_vgpus():
    assert seen(await running_web()) == {
        "domains": [{"instance": "web", "state": "running"}],
        "vgpus": [{"card": "0000:3c:00.0", "profile": "T4-4Q"}],
    }


async def test_a_vgpu_can_be_taken_from_under_a_running_guest():
    sim = await running_web()

    sim.sysfs.write(f"bus/mdev/devices/{VGPU.id}/remove", "1")

    assert seen(sim) == {"domains": [{"instance": "web", "state": "running"}], "vgpus": []}


async def test_after_a_reboot_a_guest_needs_its_vgpu_made_again():
    sim = await running_web()
    before = await sim.hypervisor.capabilities()

    sim.reboot()

    assert seen(sim) == {"domains": [{"instance": "web", "state": "stopped"}], "vgpus": []}
    assert (await sim.hypervisor.capabilities()).boot_id != before.boot_id
    with pytest.raises(HostError, match="not found"):
        await sim.hypervisor.start(WEB.id)


async def test_with_a_folder_everything_survives_a_restart(tmp_path):
    sim = await running_web(tmp_path)
    await sim.machine.notebook.write(b"\xffnotes")
    await sim.storage.create(volume("near", "gpu-1/local"))
    await sim.storage.create(volume("far", "shared:nfs"))

    shared = SharedPools(tmp_path)
    again, other = (SimMachine(host, shared, tmp_path) for host in (T4_HOST, OTHER_T4_HOST))

    assert again.inspect() == sim.inspect()
    assert await again.machine.notebook.read() == b"\xffnotes"
    assert (again.storage.inspect(), other.storage.inspect()) == (["far", "near"], ["far"])
    assert await other.machine.notebook.read() is None


async def test_a_card_that_the_fleet_file_replaced_holds_nothing(tmp_path):
    await running_web(tmp_path)
    refitted = msgspec.structs.replace(T4_HOST, gpus=A10_HOST.gpus)

    assert SimMachine(refitted, SharedPools(), tmp_path).gpus.discover().vgpus == {}


async def test_an_inert_host_sees_a_vgpu_from_before_go(tmp_path):
    await running_web(tmp_path)
    sim = SimMachine(msgspec.structs.replace(T4_HOST, inert=True), SharedPools(), tmp_path)
    assert list(sim.gpus.discover().vgpus) == [VGPU.id]

    sim.gpus.remove(sim.gpus.find(VGPU, BLANK), BLANK, ())

    assert sim.gpus.discover().vgpus == {}


def test_damaged_state_is_named(tmp_path):
    (tmp_path / "gpu-1.json").write_text("{")

    with pytest.raises(Failed, match=r"gpu-1\.json is damaged"):
        SimMachine(T4_HOST, SharedPools(), tmp_path)
