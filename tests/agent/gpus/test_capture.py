"""`moorage agent capture`, and what runs from its file."""

import msgspec
import pytest

from moorage.agent.config import AgentConfig
from moorage.agent.gpus import preview
from moorage.agent.gpus.capture import read_capture, take_capture
from moorage.agent.gpus.sysfs import RealSysfs
from moorage.domain.errors import Invalid
from moorage.simulation.captured import captured_fleet
from moorage.simulation.hardware.machine import SharedPools, SimMachine
from tests.agent.gpus.nvidia.handing_over import CARD, rig_of
from tests.agent.gpus.rig import PARTITIONS, card, simulated, wanted
from tests.agent.gpus.trees import a10
from tests.harness import vm

EVERY_KIND = (
    card("A100", "vendor-vfio", mig="managed"),
    card("A100", "sriov-mdev", partitions=PARTITIONS),
    card("L4", "sriov-mdev", mixed_sizes=True, numa_node=1),
    card("A40", "passthrough"),
    "T4",
)


@pytest.fixture(autouse=True)
def libvirt(monkeypatch):
    monkeypatch.setattr(preview, "libvirt_version", lambda config: "10.0.0")


def saved(path, settings, sysfs, nvml):
    config = AgentConfig(name="zebra", gpus=settings)
    path.write_bytes(msgspec.json.encode(take_capture(config, sysfs, nvml)))
    return path


@pytest.fixture
async def host():
    sim = simulated(*EVERY_KIND, "T4")
    await (await rig_of(sim)).claim(wanted(CARD, "A100-2-10C", 2))
    sim.driver.fail("0000:40:00.0")
    return sim


async def test_discovery_finds_in_the_file_what_it_found_on_the_host(host, tmp_path):
    changes, there = host.driver.changes, host.gpus.discover()

    file = saved(tmp_path / "capture.json", host.host.gpus.settings, host.sysfs, host.nvml)

    assert msgspec.structs.asdict(read_capture(file).discover()) == msgspec.structs.asdict(there)
    assert host.driver.changes == changes
    assert (len(there.cards), list(there.skipped)[:1]) == (5, ["0000:40:00.0"])


async def test_a_dev_cell_runs_guests_on_the_cards_of_a_capture(cell, host, tmp_path):
    file = saved(tmp_path / "capture.json", host.host.gpus.settings, host.sysfs, host.nvml)
    (twin,) = captured_fleet(file).hosts
    cell.machines[twin.name] = SimMachine(twin, SharedPools())
    await cell.start_agent(twin.name)

    for number, profile in enumerate(("A100-4-20C", "A100-1-5C", "L4-8Q", "L4-4Q", "A40", "T4-2Q")):
        await cell.client.create_instances(vm(f"vm{number}", gpu=profile))

    sharing = [each.sharing for each in (await cell.client.host(twin.name)).cards]
    assert sharing == ["positioned", "pooled", "positioned", "equal-size", "equal-size"]


def test_it_holds_no_name_or_serial_number(tree, tmp_path):
    tree.gpu(CARD, serial_number="zebra-1", vpd="zebra-2", label="zebra-3")
    tree.parent(CARD, a10())
    settings = AgentConfig(name="zebra").gpus
    settings = msgspec.structs.replace(settings, enable_functions=("/srv/zebra/enable",))

    text = saved(tmp_path / "capture.json", settings, RealSysfs(tree.root), None).read_text()

    assert ("A10-12Q" in text, "zebra" in text, str(tmp_path) in text) == (True, False, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_a_shell_has_saved_otherwise_reads_the_same(tree, tmp_path, encoding):
    tree.parent(CARD, a10())
    file = saved(tmp_path / "c.json", AgentConfig(name="a").gpus, RealSysfs(tree.root), None)
    first, text = read_capture(file), file.read_text()

    file.write_text(text + "\r\n", encoding)
    assert read_capture(file) == first
    file.write_text(text[:-9])
    with pytest.raises(Invalid, match="is not a whole file from `moorage agent capture`"):
        read_capture(file)
