"""One machine is one host, whatever is copied or replaced."""

import pytest

from moorage.agent.link.exchange import Link
from moorage.agent.nameplate import read_nameplate
from moorage.client import Conflict, Unavailable
from tests.harness import eventually, vm
from tests.replay.stories import go_back, resume
from tests.scheduler.moving import add_hosts, runs_on
from tests.scheduler.test_moves import local, shared

of_any_firmware = pytest.mark.parametrize("same_firmware", [False, True])


@pytest.fixture
async def old(cell):
    """A host on which `db` runs."""
    (machine,) = await add_hosts(cell, "old", fleet={"heartbeat_s": 0.2})
    await cell.client.create_instances(shared("db"))
    return machine


async def is_disputed(cell):
    return await cell.host_reaches("old", lambda host: host.rival)


@of_any_firmware
async def test_clone_is_refused_and_reported_and_starts_nothing(cell, old, same_firmware):
    clone = await cell.clone("old", same_firmware=same_firmware)

    assert "a copy of its disk" in (await is_disputed(cell)).rival
    await cell.client.create_instances(vm("web"))
    with pytest.raises(Conflict, match="would run twice"):
        await cell.client.rebind_host("old")

    assert clone.hypervisor.inspect() == [("db", "stopped")]
    assert sorted(old.hypervisor.inspect()) == [("db", "running"), ("web", "running")]
    await cell.stop_agent("old-clone")
    await cell.host_reaches("old", lambda host: not host.rival)


class Unheard(Link):
    async def exchange(self, *report):
        raise Unavailable("the report is lost")


@pytest.mark.parametrize("is_refused_yet", [False, True])
async def test_clone_does_not_say_that_the_host_lacks_user_data(
    cell, old, logs, monkeypatch, is_refused_yet
):
    if not is_refused_yet:
        monkeypatch.setattr("moorage.agent.agent.Link", Unheard)
    await cell.clone("old")
    await eventually(lambda: any(line["event"] == "cannot report" for line in logs))
    batch = await cell.client.create_instances(vm("web", user_data="#cloud-config\n{}"))
    await cell.stop_agent("old")

    reply = await cell.send("to-host.old.cloud-init", {"instance": batch.instances[0].id})

    assert reply["error"]["code"] == "busy"


@of_any_firmware
async def test_of_two_copies_that_boot_together_one_runs_the_guests(cell, old, same_firmware):
    await cell.power_off("old")

    clone = await cell.clone("old", same_firmware=same_firmware)
    await cell.start_agent("old", wait=False)

    await cell.host_reaches("old", lambda host: host.rival and host.state == "ready")
    await cell.client.create_instances(vm("witness"))
    await cell.client.delete_instances("witness")
    both = sorted(old.hypervisor.inspect() + clone.hypervisor.inspect())
    assert both == [("db", "running"), ("db", "stopped")]
    assert same_firmware or old.hypervisor.inspect() == [("db", "running")]


async def test_clone_does_not_take_the_place_of_a_host_that_is_only_cut_off(cell, old):
    clone = await cell.clone("old")

    await cell.stop_agent("old")

    await cell.host_reaches("old", lambda host: host.rival and host.state == "suspect")
    finding = (await cell.doctor())["machines"]
    assert (finding.level, "a copy of its disk" in finding.message) == ("error", True)
    assert clone.hypervisor.inspect() == [("db", "stopped")]


@pytest.mark.parametrize("lost", ["its joining", "its guests"])
async def test_clone_does_not_take_a_host_of_which_the_store_has_lost(cell, lost):
    await add_hosts(cell, "other", fleet={"heartbeat_s": 0.2})
    stored = await cell.stored()
    (old,) = await add_hosts(cell, "old", fleet={"heartbeat_s": 0.2})
    stored = stored if lost == "its joining" else await cell.stored()
    await cell.client.create_instances(vm("db", host="old"))
    await cell.stop_agent("old")
    await go_back(cell, stored)

    clone = await cell.clone("old")
    await eventually(cell.client.hosts, holds=lambda hosts: len(hosts) == 2)
    await cell.host_reaches("old", lambda host: host.rival and host.state == "suspect")
    await cell.stop_agent("old-clone")
    await cell.start_agent("old")
    await resume(cell)

    await runs_on(cell, "db", "old")
    assert (old.hypervisor.starts("db"), clone.hypervisor.inspect()) == (1, [("db", "stopped")])


async def test_host_with_a_new_mainboard_comes_back_when_an_operator_says_so(cell, old):
    before = (await cell.client.host("old")).hardware
    await cell.power_off("old")
    with pytest.raises(Conflict, match="no other machine claims"):
        await cell.client.rebind_host("old")
    old.replace_mainboard()
    await cell.start_agent("old", wait=False)
    await is_disputed(cell)
    assert old.hypervisor.starts("db") == 1

    host = await cell.client.rebind_host("old")

    assert (host.rival, host.hardware != before) == ("", True)
    await eventually(lambda: old.hypervisor.starts("db") == 2)
    await runs_on(cell, "db", "old")


async def test_copy_of_a_disk_replaces_its_machine_with_the_local_volumes(cell, old):
    await cell.client.create_instances(local())
    clone = await cell.clone("old")
    await cell.power_off("old")
    await is_disputed(cell)

    await cell.client.rebind_host("old")

    both_run = [("db", "running"), ("web", "running")]
    await eventually(lambda: sorted(clone.hypervisor.inspect()), holds=both_run.__eq__)


async def test_host_that_lost_its_notes_comes_back_with_its_guests_running(cell, old):
    await cell.stop_agent("old")
    await old.machine.notebook.write(None)
    await cell.start_agent("old", wait=False)
    await cell.host_reaches("old", lambda host: host.rival and host.state == "suspect")

    await cell.client.rebind_host("old")

    await runs_on(cell, "db", "old")
    await cell.client.create_instances(vm("web"))
    assert old.hypervisor.starts("db") == 1


def test_any_serial_number_tells_two_machines_apart_and_none_is_given_away(tmp_path):
    (tmp_path / "product_uuid").write_text("03000200-0400-0500-0006-000700080009\n")
    seen = {read_nameplate(tmp_path).hardware}
    for serial in ("ZM19AS0001", "ZM19AS0002"):
        (tmp_path / "board_serial").write_text(serial)
        seen.add(read_nameplate(tmp_path).hardware)

    assert len(seen) == 3
    assert read_nameplate(tmp_path).hardware in seen
    assert not any("ZM19" in each for each in seen)
