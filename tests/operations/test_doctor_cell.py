import asyncio
import json

import pytest
from nats.js import api

from moorage.cli.commands.doctor.cell import check_cell, judge_copies
from moorage.cli.commands.doctor.nodes import judge_versions
from moorage.client import OutcomeUnknown
from moorage.control.roles import serve_roles
from moorage.messages.checkups import Copies
from moorage.replay import archiving
from tests.cli.program import Program
from tests.harness import end, vm
from tests.operations.scraping import scrape


async def examine(cell, name="default"):
    findings, is_unreachable = await check_cell(cell.nats.url, name, None, None)
    assert all(each.cure for each in findings if each.level != "ok")
    return {each.check: each for each in findings}, is_unreachable


async def test_sound_cell_has_no_errors_and_what_is_unknown_does_not_pass(cell, port, tmp_path):
    await cell.add_host("gpu-1", inert=True)

    said = await asyncio.to_thread(Program(cell.nats.url, tmp_path).json, "doctor")

    levels = {each["check"]: each["level"] for each in said["findings"]}
    assert levels.pop("nats-sync") in ("unknown", "warning")  # The second before 2.10.
    assert levels.pop("nats-version") in ("ok", "warning")
    assert set(levels.values()) == {"ok"}
    assert {"scheduler", "supervisor", "replicas", "ledger", "hosts", "operations"} <= levels.keys()


async def test_stuck_operation_and_silent_host_are_named(cell, port, tmp_path):
    machine = await cell.add_host("gpu-1", fleet={"result_timeout_s": 0.1})
    machine.hypervisor.stall("web")
    with pytest.raises(OutcomeUnknown):
        await cell.client.create_instances(vm("web"))
    await cell.add_host("gpu-2", fleet={"heartbeat_s": 0.05})
    await cell.power_off("gpu-2")

    out, _ = await asyncio.to_thread(Program(cell.nats.url, tmp_path).run, "doctor", 1)

    assert "1 stuck: instance web on gpu-1" in out
    assert "1 not ready: gpu-2 is suspect" in out
    assert "moorage host fence" in out


async def test_a_card_that_fails_under_four_desktops_and_a_failed_instance_show(cell, port):
    machine = await cell.add_host("gpu-1", gpus=["T4", "T4"])
    await cell.client.create_instances(vm("desk", count=4, gpu="T4-4Q"))
    machine.hypervisor.refuse_starts("no IOMMU")
    await cell.client.create_instances(vm("doomed"), wait=False)
    await cell.reaches("doomed", "failed")
    await cell.stop_agent("gpu-1")
    for card in machine.driver.cards:
        machine.driver.fail(card)
    await cell.start_agent("gpu-1")

    (found, _), seen = await examine(cell), await scrape(port)

    assert (found["gpus"].level, found["instances"].level) == ("error", "warning")
    assert found["gpus"].message == (
        "2 unhealthy: 0000:3b:00.0 of gpu-1, under desk-1 and 3 more: Input/output error; "
        "0000:3c:00.0 of gpu-1: Input/output error"
    )
    assert found["instances"].message.startswith("1 failed: doomed: gpu-1: no IOMMU")
    assert seen["moorage_gpu_unhealthy_cards"] == 2
    assert (seen["moorage_instances_on_unhealthy_cards"], seen["moorage_instances failed"]) == (
        4,
        1,
    )


async def test_missing_service_and_a_stream_that_expires_are_errors(cell):
    ready, js = asyncio.Event(), cell.bus.nats.jetstream()
    serving = asyncio.create_task(serve_roles(cell.bus, ["volume-placer"], ready.set))
    await ready.wait()
    config = (await js.stream_info(cell.bus.subjects.stream)).config
    await js.update_stream(config, max_age=3600, max_msgs=99, discard=api.DiscardPolicy.OLD)

    found, is_unreachable = await examine(cell)
    await end(serving)

    assert not is_unreachable
    assert (found["volume-placer"].level, found["scheduler"].level) == ("ok", "error")
    assert found["scheduler"].cure == "run `moorage serve scheduler`"
    assert found["ledger"].level == "error"
    assert "max_age is set; it has a limit, and discard is old" in found["ledger"].message


async def test_cell_with_no_services_or_no_nats_is_unreachable(cell, tmp_path):
    found, is_unreachable = await examine(cell, "other")
    assert is_unreachable
    assert found["services"].message == "none of cell other runs"

    cell.nats.kill()
    out, _ = await asyncio.to_thread(Program(cell.nats.url, tmp_path).run, "doctor --json", 69)
    assert [(f["check"], f["level"]) for f in json.loads(out)["findings"]] == [("nats", "error")]


@pytest.mark.parametrize(
    ("replicas", "leader", "behind", "level"),
    [
        (3, "a", (), "ok"),
        (3, "a", ("b",), "warning"),
        (1, "a", (), "warning"),
        (3, None, (), "error"),
    ],
)
def test_cluster_needs_three_current_copies_and_a_leader(replicas, leader, behind, level):
    copies = Copies(of="it", replicas=replicas, clustered=True, leader=leader, behind=behind)

    assert judge_copies(copies).level == level


@pytest.mark.parametrize(
    ("versions", "level"),
    [
        ("2.9.10", "error"),
        ("2.10.4", "warning"),
        ("2.10.27 2.11.15 2.12.6 2.14.0", "ok"),
        ("2.10.27 2.11.14", "error"),
        ("2.12.5", "error"),
    ],
)
def test_no_node_may_run_a_nats_that_loses_records_or_lets_clients_write_them(versions, level):
    assert judge_versions(versions.split(), is_clustered=True).level == level


async def test_compaction_is_due_until_it_is_done(cell, port, tmp_path, monkeypatch):
    monkeypatch.setattr("moorage.cli.commands.doctor.cell.COMPACT_PAST_BYTES", 4000)
    for _ in range(5):
        await cell.add_image()
        await cell.client.delete_image("tiny")
    due = (await examine(cell))[0]["compaction"]

    await archiving.compact(cell.client.history, await cell.head(), tmp_path / "archive")

    assert (due.level, (await examine(cell))[0]["compaction"].level) == ("warning", "ok")
    assert "moorage ledger compact" in due.cure
