"""A call that hangs in a card's driver holds up only that card."""

import asyncio
import dataclasses
import os
import threading

import pytest

from moorage.agent.gpus import turns
from moorage.agent.gpus.kind import CardNotReady
from moorage.agent.storage import threads
from tests.agent.gpus.rig import Rig, card, simulated, wanted
from tests.agent.gpus.trees import a10
from tests.harness import cards_of, eventually, vm

HUNG, WELL = "0000:3b:00.0", "0000:3c:00.0"
FOR_EVER_S = 3600

of_every_vgpu_kind = pytest.mark.parametrize("kind", ["mdev", "sriov-mdev", "vendor-vfio"])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(turns, "_PROMPT_S", 0.001)


async def two_cards(kind, timeout_s):
    sim = simulated(card("T4", kind), card("T4", kind))
    rig = await Rig(sim.machine, lambda sysfs, fuse: sim.gpus, sim.reboot).start(None, timeout_s)
    await rig.discover()
    return sim, rig


def hang_at_the_next_write(sim):
    def write(path, text):
        del sim.sysfs.write
        sim.driver.fail(HUNG, "hangs")
        sim.sysfs.write(path, text)

    sim.sysfs.write = write


async def hanging(sim, work):
    task = asyncio.create_task(work)
    await eventually(lambda: sim.driver.state.faults)
    return task


async def problems(rig):
    return [each.problem for each, _ in (await rig.discover()).cards]


@of_every_vgpu_kind
@pytest.mark.parametrize("step", ["making", "removing", "looking"])
async def test_other_cards_go_on_while_a_call_is_waited_for(kind, step):
    sim, rig = await two_cards(kind, FOR_EVER_S)
    old, new, leaving, coming = (wanted(at, "T4-4Q") for at in (HUNG, HUNG, WELL, WELL))
    await rig.claim(old, leaving)
    if step == "looking":
        sim.driver.fail(HUNG, "hangs")
        slow = asyncio.create_task(rig.discover())
    else:
        hang_at_the_next_write(sim)
        slow = await hanging(sim, rig.claim(new) if step == "making" else rig.release(old))
    behind = wanted(HUNG, "T4-4Q")
    queued = asyncio.create_task(rig.claim(behind))
    await asyncio.sleep(0)

    await rig.claim(coming)
    await rig.release(leaving)

    assert not (slow.done() or queued.done())
    sim.driver.heal(HUNG)
    found, _ = await asyncio.gather(slow, queued)
    if step == "looking":
        assert found.vgpus.keys() == {old.id, leaving.id}, "none passes for a stranger's"
    stay = {"making": [old, new], "removing": [], "looking": [old]}[step]
    assert (await rig.held()).keys() == {each.id for each in (*stay, behind, coming)}


@of_every_vgpu_kind
async def test_a_vgpu_that_is_made_late_is_still_its_owners(kind):
    sim, rig = await two_cards(kind, 0.01)
    vgpu = wanted(HUNG, "T4-4Q")
    hang_at_the_next_write(sim)

    for _ in range(2):
        with pytest.raises(CardNotReady, match=f"card {HUNG}: .* no result for 0.01 s"):
            await rig.claim(vgpu)
    hung, well = await problems(rig)
    sim.driver.heal(HUNG)

    assert ("no result" in hung, well) == (True, "")
    assert (list(await rig.held()), await problems(rig)) == ([vgpu.id], ["", ""])


@of_every_vgpu_kind
@pytest.mark.parametrize("step", ["making", "removing"])
async def test_a_release_on_a_hung_card_finishes_and_leaks_nothing(kind, step):
    sim, rig = await two_cards(kind, 0.01)
    vgpu = wanted(HUNG, "T4-4Q")
    if step == "removing":
        await rig.claim(vgpu)
    hang_at_the_next_write(sim)
    if step == "making":
        with pytest.raises(CardNotReady):
            await rig.claim(vgpu)

    await rig.release(vgpu)

    sim.driver.heal(HUNG)
    assert (await rig.held(), sim.sysfs.inspect()) == ({}, [])


async def test_a_card_whose_functions_hang_as_they_are_enabled_holds_up_no_other(monkeypatch):
    sim = simulated(card("T4", "vendor-vfio"), card("T4", "vendor-vfio"))
    rig = await Rig(sim.machine, lambda sysfs, fuse: sim.gpus, sim.reboot).start(None, 0.01)

    def attempt(*arguments, real=sim.gpus.set_up.attempt):
        sim.driver.fail(HUNG, "hangs")
        real(*arguments)

    monkeypatch.setattr(sim.gpus.set_up, "attempt", attempt)

    found = await rig.discover()

    assert [each.id for each, _ in found.cards] == [WELL]
    assert "no result" in found.skipped[HUNG]


async def test_a_read_that_blocks_in_the_kernel_costs_one_thread_and_one_card(tree):
    for each in (HUNG, WELL):
        tree.parent(each, a10())
    attribute = tree.type(HUNG, "nvidia-590") / "available_instances"
    attribute.unlink()
    os.mkfifo(attribute)
    machine = dataclasses.replace(simulated().machine, offload=threads.run)
    rig = await Rig(machine, lambda sysfs, fuse: tree.gpus(), None).start(None, 0.3)
    before = threading.active_count()

    for _ in range(5):
        found = await eventually(rig.discover, holds=lambda found: found.cards)

    assert ([each.id for each, _ in found.cards], list(found.skipped)) == ([WELL], [HUNG])
    await eventually(threading.active_count, holds=lambda count: count <= before + 1)
    with attribute.open("w") as pipe:
        attribute.unlink()
        attribute.write_text("1")
        pipe.write("1")
    await eventually(rig.cards, holds=lambda cards: len(cards) == 2)


async def test_a_hung_card_shows_its_problem_and_the_rest_of_its_host_works(cell):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"], fleet={"result_timeout_s": 0.8})
    await cell.client.create_instances(vm("old", gpu="T4-4Q"))
    await cell.stop_agent("gpu-1")
    machine.driver.fail(HUNG, "hangs")
    await cell.start_agent("gpu-1")

    host = await cell.client.host("gpu-1")
    await cell.client.create_instances(vm("plain"))
    (new,) = (await cell.client.create_instances(vm("new", gpu="T4-4Q"))).instances
    await cell.client.delete_instances("old")

    assert "no result for 0.2 s" in host.cards[0].problem
    assert (host.cards[1].problem, cards_of(new)) == ("", {WELL})
    machine.driver.heal(HUNG)
    await cell.host_reaches("gpu-1", lambda host: host.fits["T4-4Q"] == 7)
    assert [each.card for each in machine.inspect().vgpus] == [WELL]
