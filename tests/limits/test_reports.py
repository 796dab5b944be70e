"""What hosts say is bounded too, and a host that cannot get its orders shows it."""

import asyncio
import contextlib
import json

import msgspec
import pytest

from moorage.client import Failed, NoCapacity
from moorage.control.roles import serve_roles
from moorage.domain.errors import Internal
from moorage.domain.fleet import liveness
from moorage.messages.events import CellWentBack
from moorage.supervisor import agents
from moorage.supervisor.decisions.desired import desired_state
from tests.harness import end, eventually, offline, pool, vm, volume
from tests.harness import host as host_entry
from tests.operations.test_doctor_cell import examine
from tests.scheduler.moving import recorded

NOVEL = f"libvirt says {'blah ' * 200_000}and so the disk is full"


def inventory_of(machine):
    return json.loads(msgspec.json.encode(machine.host.inventory))


async def test_megabyte_of_error_from_a_plugin_is_cut_in_the_middle(cell):
    machine = await cell.add_host("node", storage=[pool()])
    machine.storage.refuse("create", NOVEL)

    with pytest.raises(Failed, match=r"libvirt says blah.* [.]{3} .*and so the disk is full"):
        await cell.client.create_volume(volume("data"))
    with pytest.raises(Failed, match="and so the disk is full"):
        await cell.client.create_instances(vm("web", count=20, disks_mib=(1,) * 16))

    assert len((await cell.client.volume("data")).detail) < 1100
    await cell.client.create_instances(vm("diskless"))


async def test_supervisor_cuts_the_sentences_of_an_agent_that_does_not(cell):
    machine = await cell.add_host("node", gpus=["T4"])
    await cell.stop_agent("node")
    inventory = inventory_of(machine) | {"problem": NOVEL[-300_000:]}
    inventory["card_sets"][0]["cards"][0]["problem"] = NOVEL[-300_000:]

    assert "error" not in await cell.desired(machine, inventory=inventory)

    host = await cell.client.host("node")
    for text in (host.problem, host.cards[0].problem):
        assert len(text) <= 1024
        assert text.endswith("the disk is full")


async def test_report_with_too_much_of_what_cannot_be_cut_is_refused(cell):
    machine = await cell.add_host("node", gpus=["T4"])
    await cell.stop_agent("node")
    inventory, head = inventory_of(machine), await cell.head()
    model = inventory["card_sets"][0]["model"] | {"name": "m" * 4096}
    crowd = [{"model": model, "cards": [{"id": str(number)} for number in range(256)]}]
    claim = {"instance": "a", "epoch": 1, "generation": 1}
    stored = {"format": "raw", "size_mib": 1, "plugin_path": "/" * 4097}
    for report, what in [
        ({"inventory": inventory | {"address": "a" * 4097}}, "characters in report.inventory.addr"),
        ({"inventory": inventory | {"meta": {"k" * 4097: ""}}}, "characters in a key of"),
        ({"inventory": inventory | {"networks": ["n"] * 70_000}}, "bytes of inventory"),
        ({"inventory": inventory | {"card_sets": crowd}}, "names of models and profiles"),
        ({"claims": [claim | {"status": {"slots": [0] * 70_000}}]}, "an instance's status"),
        ({"volumes": [{"volume": "a", "generation": 1, "status": {"stored": stored}}]}, "_path"),
    ]:
        error = (await cell.desired(machine, **report))["error"]

        assert (error["code"], await cell.head()) == ("invalid", head)
        assert what in error["message"]
        assert "past the limit" in error["message"]


async def test_heartbeat_with_a_number_past_the_limit_is_not_recorded(cell):
    machine = await cell.add_host("node")
    await cell.stop_agent("node")
    point = json.loads(await machine.machine.notebook.read())["point"]

    for name, seq in (("first", 10**20), ("second", 10**17)):
        beat = {"identity": "a", "generation": 1, "point": point | {"seq": seq}}
        await cell.bus.publish(cell.bus.subjects.from_host(name, "beat"), json.dumps(beat).encode())

    (pause,) = await eventually(lambda: recorded(cell, CellWentBack))
    assert pause.host == "second"


@contextlib.contextmanager
def unable_to_fetch(name):
    def unless_asked_by_it(cell, host, report):
        if host == name:
            raise Internal("the desired state cannot be sent")
        return desired_state(cell, host, report)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(liveness, "BEHIND_S", 0.5)
        patch.setattr(agents, "desired_state", unless_asked_by_it)
        yield


async def test_host_that_beats_but_cannot_fetch_its_orders_shows_a_problem(cell):
    await cell.add_host("node", fleet={"heartbeat_s": 0.3})
    with unable_to_fetch("node"):
        await cell.client.create_instances(vm("web"), wait=False)

        host = await cell.host_reaches("node", lambda host: host.problem)

        assert "does not fetch its orders" in host.problem
        assert host.problem in (await cell.client.instance("web")).detail
        with pytest.raises(NoCapacity, match="1 has a problem"):
            await cell.client.create_instances(vm("next"))
        await cell.stop_service("supervisor")
        await cell.start_service("supervisor")
        assert f"node: {host.problem}" in await doctor_on_hosts(cell)

    await cell.host_reaches("node", lambda host: not host.problem)
    await cell.reaches("web", "running")
    kinds = [type(e).__name__ for r in await cell.records() for d in r.decisions for e in d.events]
    assert (kinds.count("HostFellBehind"), kinds.count("HostCaughtUp")) == (1, 1)


async def doctor_on_hosts(cell):
    ready = asyncio.Event()
    serving = asyncio.create_task(serve_roles(cell.bus, ["volume-placer"], ready.set))
    await ready.wait()
    found, _ = await examine(cell)
    await end(serving)
    return found["hosts"].message


def test_time_in_which_a_host_was_off_or_made_progress_is_not_held_against_it():
    (host,) = offline(host_entry("node")).cell.hosts.values()
    heartbeats, beat = liveness.Heartbeats(), round(host.inventory.heartbeat_s / liveness.TICK_S)
    minute = round(60 / liveness.TICK_S)

    def beats(generations):
        for generation in generations:
            heartbeats.tick += beat
            heartbeats.hear_generation(host, generation, is_behind=True)
            heartbeats.hear(host)
        return heartbeats.stuck_at(host)

    assert beats(range(2 * minute // beat)) is None
    assert beats([1] * (minute // beat)) is None
    heartbeats.tick += minute
    assert beats([1] * (minute // beat)) is None
    assert beats([1]) == 1
