"""What NVML tells of a card that runs: its faults, and how busy its guests are."""

import pytest

from moorage.agent.agent import Agent
from moorage.agent.errors import HostError
from moorage.agent.gpus.nvidia.nvml import CardBroken, CardFacts, TypeFacts
from moorage.client import GpuLoad
from moorage.simulation.hardware.nvml import SimNvml
from tests.agent.gpus.nvidia.handing_over import CARD, rig_of
from tests.agent.gpus.rig import card, simulated, wanted
from tests.agent.gpus.trees import Says, fits
from tests.harness import cards_of, eventually, vm

OTHER = "0000:3c:00.0"


async def problems(rig):
    return [each.problem for each, _ in (await rig.discover()).cards]


@pytest.mark.parametrize("xid", [13, 31, 43, 45, 68, 109])
async def test_an_applications_xid_marks_nothing(xid):
    rig = await rig_of(sim := simulated("T4"))
    await rig.claim(wanted(CARD, "T4-4Q"))

    sim.driver.raise_xid(CARD, xid)

    assert (await problems(rig), sim.nvml.watch(CARD, True)) == ([""], {xid})


async def test_a_fatal_xid_marks_its_card_through_a_restart_and_until_a_reboot():
    rig, vgpu = await rig_of(sim := simulated("T4", "T4")), wanted(CARD, "T4-4Q")
    await rig.claim(vgpu)

    sim.driver.raise_xid(CARD, 79)

    assert ["Xid 79" in each for each in await problems(rig)] == [True, False]
    sim.nvml = SimNvml(sim.driver, dict)
    assert ["Xid 79" in each for each in await problems(await rig.start())] == [True, False]
    await rig.claim(vgpu)
    sim.reboot()
    assert await problems(await rig.start()) == ["", ""]


async def test_a_card_is_let_go_when_it_is_empty_so_that_it_can_be_reset():
    rig, vgpu = await rig_of(sim := simulated("T4")), wanted(CARD, "T4-4Q")
    await rig.claim(vgpu)
    assert list(sim.driver.listeners) == [CARD]

    await rig.release(vgpu)
    await rig.discover()

    assert sim.driver.listeners == {}


async def test_ecc_errors_keep_newcomers_off_a_card_in_one_record(cell, watchful):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"])
    await cell.client.create_instances(vm("old", gpu="T4-4Q"))

    machine.driver.corrupt_memory(CARD)
    old = await cell.instance_reaches("old", lambda old: "uncorrectable ECC" in old.detail)
    head = await cell.head()
    machine.driver.corrupt_memory(CARD)
    machine.nvml.work[old.id] = 50, 1
    await eventually(lambda: cell.client.gpu_loads("old"), holds=lambda now: now[0].load_percent)

    assert (old.state, await cell.head()) == ("running", head)
    (new,) = (await cell.client.create_instances(vm("new", gpu="T4-4Q"))).instances
    assert cards_of(new) == {OTHER}


async def test_an_idle_holder_shows_in_its_instance_and_in_its_hosts_metrics(cell, watchful):
    machine = await cell.add_host("gpu-1", gpus=["T4", card("A100", "vendor-vfio", mig="managed")])
    await cell.stop_agent("gpu-1")
    agent = Agent(cell.bus, machine.host.settings, machine.machine, machine.gpus)
    await cell._start(agent.run(), agent.ready)
    await cell.client.create_project("lab")
    lab = cell.client.in_project("lab")
    (busy,) = (await lab.create_instances(vm("busy", gpu="T4-4Q:2"))).instances
    await lab.create_instances(vm("idle", gpu="A100-1-5C"))
    machine.nvml.work[busy.id] = 90, 3000

    both = tuple(GpuLoad(index, CARD, "T4-4Q", 90, 3000) for index in range(2))
    await eventually(lambda: lab.gpu_loads("busy"), holds=both.__eq__)

    assert await lab.gpu_loads("idle") == (GpuLoad(0, OTHER, "A100-1-5C", None, 0),)
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for metric in agent.measure()
        for sample in metric.samples
    }
    assert samples["moorage_vgpu_load_ratio", "lab", "busy", "1", CARD, "T4-4Q"] == 0.9
    assert samples["moorage_vgpu_memory_used_bytes", "lab", "idle", "0", OTHER, "A100-1-5C"] == 0
    assert len(samples) == 5


async def test_a_silent_host_has_no_loads_to_show(cell):
    await cell.add_host("gpu-1", gpus=["T4"])
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))

    await cell.stop_agent("gpu-1")

    assert await cell.client.gpu_loads("web") == ()


async def test_a_hung_call_to_nvml_holds_up_only_its_card(monkeypatch):
    rig = await rig_of(sim := simulated("T4", "T4"))
    await rig.start(driver_timeout_s=0.01)

    def describe(id, real=sim.nvml.describe):
        if id == CARD:
            sim.driver.state.faults[CARD] = "hangs"
        return real(id)

    monkeypatch.setattr(sim.nvml, "describe", describe)

    assert ["no result" in each for each in await problems(rig)] == [True, False]
    await rig.claim(wanted(OTHER, "T4-4Q"))


def test_a_board_that_no_catalogue_has_is_offered_as_nvml_tells_even_when_it_is_full(tree):
    tree.gpu(CARD, driver="nvidia")
    for function in "4567":
        tree.function(f"0000:3b:00.{function}", CARD, current=7 * (function == "4"), listed={})
    types = {
        "nvidia-6": TypeFacts("NVIDIA Z9-10Q", 10240, 3),
        "nvidia-7": TypeFacts("NVIDIA Z9-40Q", 40960, 1),
    }

    assert "is not known" in tree.discover().skipped[CARD]
    assert fits(tree.models(nvml=Says(CardFacts(types)))[CARD]) == {"Z9-10Q": 3, "Z9-40Q": 1}


def test_a_card_whose_nvml_fails_is_read_from_sysfs_unless_it_is_handed_over(tree):
    tree.gpu(CARD, driver="nvidia")
    tree.function("0000:3b:00.4", CARD, listed={1150: "L40S-4Q"})
    nvml = Says(HostError("NVML says: RM has detected an NVML/RM version mismatch."))

    plain, mixed = tree.discover(nvml=nvml), tree.discover(nvml=nvml, mixed_sizes=[CARD])

    assert ("mismatch" in plain.skipped[f"{CARD} NVML"], plain.cards[0][0].problem) == (True, "")
    assert "mixed-size mode, which needs NVML: NVML says: RM" in mixed.cards[0][0].problem


@pytest.mark.parametrize(
    ("error", "fault", "problem"),
    [
        (CardBroken("NVML says: GPU requires restart"), None, "requires restart"),
        (HostError("NVML says: Unknown Error"), "xid", "Xid 119"),
        (HostError("NVML says: Unknown Error"), "ecc", "uncorrectable ECC"),
    ],
)
async def test_a_card_of_which_nvml_tells_no_more_stays_marked(monkeypatch, error, fault, problem):
    rig, vgpu = await rig_of(sim := simulated("T4")), wanted(CARD, "T4-4Q")
    await rig.claim(vgpu)
    if fault == "ecc":
        sim.driver.corrupt_memory(CARD)
        await rig.discover()

    monkeypatch.setattr(sim.nvml, "describe", Says(error).describe)
    if fault == "xid":
        sim.driver.raise_xid(CARD, 119)

    assert problem in (await problems(rig))[0]
    await rig.claim(vgpu)


@pytest.mark.parametrize("nvml", [None, Says(CardFacts({"nvidia-9": TypeFacts("L4-4Q", 4096, 6)}))])
def test_an_entry_in_its_own_unit_is_not_added_to_the_catalogues_board(tree, nvml):
    tree.gpu(CARD, driver="nvidia")
    for function in range(4, 8):
        tree.function(f"0000:3b:00.{function}", CARD, listed={8: "L4-12Q", 9: "L4-4Q"})
    models = {"L4": {"profiles": {"L4-4Q": {"size": 4}, "L4-12Q": {"size": 12}}}}

    assert fits(tree.models(nvml=nvml, models=models)[CARD]) == {"L4-4Q": 3, "L4-12Q": 1}
