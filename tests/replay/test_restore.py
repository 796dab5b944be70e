"""The runbook of docs/guides/backup.md: NATS is lost, and the cell is made again from an export."""

import asyncio
import io
import shutil

import pytest

from moorage.client import Conflict, Internal, Invalid, NoCapacity, ResizeInstance, Unavailable
from moorage.ledger.initialising import initialise
from moorage.ledger.stream import Stream
from moorage.replay.direct import Direct
from moorage.replay.entries import Selection, entries
from moorage.replay.exporting import export
from moorage.replay.redecide import redecide
from moorage.replay.restoring import restore
from moorage.replay.verify import verify
from tests.cli.program import Program
from tests.harness import GIB, ROLES, eventually, vm, volume
from tests.ledger.test_follower import deaths
from tests.replay.stories import (
    QUICK,
    add_hosts,
    export_of,
    exported,
    lists,
    lose,
    lose_streams,
    plan_with,
    recover,
    resume,
    runs_off,
    start_services,
)


async def wipe(cell, folder):
    """The agents go on running."""
    for role in ROLES:
        await cell.stop_service(role)
    await cell.nats.stop()
    shutil.rmtree(folder / "nats" / "jetstream")
    reconnects = cell.bus.reconnects
    await cell.nats.start()
    await eventually(lambda: cell.bus.reconnects > reconnects)


@pytest.fixture
def machines(cell, logs):
    """For each host: its guests, every start and power cut there so far, its vGPUs and volumes."""

    def deeds(host):
        lines = (each for each in logs if each["event"] in ("started", "cut the power"))
        own = (each for each in lines if each["host"] == host and each["name"] != "probe")
        return [(each["name"], each["event"]) for each in own]

    return lambda: {
        name: (each.hypervisor.inspect(), deeds(name), each.inspect().vgpus, each.storage.inspect())
        for name, each in cell.machines.items()
    }


async def test_after_export_wipe_and_restore_the_same_lists_come_back(cell, machines, tmp_path):
    await add_hosts(cell, 2, fleet=QUICK)
    await cell.add_image()
    request = vm("web", count=2, gpu="T4-4Q", image="tiny", user_data="#!x", request_id="a1")
    batch = await cell.client.create_instances(request)
    await cell.client.create_volume(volume("data", storage="nfs"))
    await cell.client.attach_volume("data", "web-1")
    await cell.client.stop_instances("web-2", force=True)
    with pytest.raises(NoCapacity):
        await cell.client.create_instances(vm("big", vcpus=999, request_id="tuesday"))
    (_, *before), hardware = await lists(cell), machines()
    program = Program(cell.nats.url, tmp_path)

    def moorage(command):
        return asyncio.to_thread(program.json, command)

    old = await moorage("ledger export backup.jsonl --with-user-data")
    await wipe(cell, tmp_path)
    new = await moorage("ledger restore backup.jsonl")
    await start_services(cell)
    await plan_with(cell)

    assert (new["seq"], new["without_user_data"]) == (old["seq"], [])
    assert new["ledger"] != old["ledger"]
    assert (tmp_path / "backup.jsonl").stat().st_mode & 0o777 == 0o600
    assert list((await lists(cell))[1:]) == before
    assert (await cell.client.create_instances(request, wait=False)).seq == batch.seq
    assert [each.request_id async for each in cell.client.history.refusals()] == ["tuesday"]
    assert (await moorage("ledger resume"))["findings"] == []
    assert (list((await lists(cell))[1:]), machines()) == (before, hardware)
    await cell.client.move_instance("web-1")
    moved = await cell.client.instance("web-1")
    assert cell.machines[moved.host].storage.seed(moved.id).user_data == "#!x"


async def test_what_happened_since_the_export_is_found_and_no_guest_is_touched(cell, machines):
    client = cell.client
    await add_hosts(cell, 2, fleet=QUICK)
    for name in ("moved", "stopped", "started", "deleted", "resized", "lender"):
        request = vm(name, gpu="T4-2Q", disks_mib=(GIB,), storage="local", host="gpu-1")
        await client.create_instances(request)
    await client.stop_instances("started", force=True)
    await client.create_volume(volume("lent", storage="nfs"))
    await client.attach_volume("lent", "lender")
    data = await exported(cell)

    await client.move_instance("moved")
    for _ in range(2):
        await client.reboot_instances("stopped", force=True)
    await client.stop_instances("stopped", force=True)
    await client.start_instances("started")
    await client.delete_instances("deleted")
    await client.resize_instance(ResizeInstance(name="resized", vcpus=8))
    await client.detach_volume("lent")
    await client.create_volume(volume("added", storage="local", host="gpu-1"))
    await client.attach_volume("added", "lender")
    await client.create_instances(vm("newer", gpu="T4-2Q", volumes=("lent",), host="gpu-2"))
    await cell.host_reaches("gpu-1", lambda host: host.instances == 4)
    (_, hosts, instances, volumes), hardware = await lists(cell), machines()
    await recover(cell, data)

    await plan_with(cell)
    with pytest.raises(Conflict, match="moorage ledger resume"):
        await client.start_instances("deleted")
    assert await resume(cell) == {
        ("newer", "adopted"),
        ("moved", "moved"),
        *((name, "updated") for name in ("stopped", "started", "resized", "lender")),
        ("deleted", "missing"),
        ("deleted-disk1", "missing"),
        ("added", "adopted"),
    }

    assert machines() == hardware
    gone = await client.instance("deleted")
    assert (gone.state, gone.host) == ("stopped", None)
    await client.delete_instances("deleted")
    assert await client.instances() == list(instances)
    assert [each.id for each in await client.volumes()] == [each.id for each in volumes]
    for host in hosts:
        room = (host.free_vcpus, host.fits, host.storage)
        await cell.host_reaches(host.name, lambda h, r=room: (h.free_vcpus, h.fits, h.storage) == r)

    # Orders go on from the numbers that the hosts have noted.
    await client.reboot_instances("started", force=True)
    await client.start_instances("stopped")
    starts = cell.machines["gpu-1"].hypervisor.starts
    assert (starts("started"), starts("stopped")) == (3, 4)
    assert (await redecide(client.history)).differences == ()


async def test_resuming_needs_each_host_and_starts_nothing_that_was_seen_elsewhere(cell, machines):
    await add_hosts(cell, 3, fleet=QUICK)
    for name, host in (("left", "gpu-1"), ("stayed", "gpu-2")):
        await cell.client.create_instances(vm(name, disks_mib=(GIB,), storage="nfs", host=host))
    await cell.client.cordon_host("gpu-2")
    data = await exported(cell)
    await lose(cell, "gpu-1")
    await runs_off(cell, "left", "gpu-1")
    await cell.power_off("gpu-2")
    await recover(cell, data)

    await plan_with(cell, obstacles=2)
    with pytest.raises(Conflict, match="gpu-1 has not reported"):
        await cell.client.resume()
    for name in ("gpu-1", "gpu-2"):
        await cell.client.fence_host(name, already_off=True)
    assert await resume(cell) == {("left", "moved")}

    await runs_off(cell, "stayed", "gpu-2")
    await cell.start_agent("gpu-1")
    await cell.host_reaches("gpu-1", lambda host: host.state == "ready")
    assert machines()["gpu-1"][0] == []
    assert machines()["gpu-3"][1] == [("left", "started"), ("stayed", "started")]


async def test_fencing_and_tombstones_from_before_the_export_are_not_believed(cell, machines):
    await add_hosts(cell, 2, fleet=QUICK)
    await cell.client.create_instances(vm("web", host="gpu-1"))
    await lose(cell, "gpu-1")
    await runs_off(cell, "web", "gpu-1")
    data = await exported(cell)
    await cell.start_agent("gpu-1")
    await cell.host_reaches("gpu-1", lambda host: host.state == "ready")
    await cell.client.move_instance("web", to="gpu-1")
    await cell.host_reaches("gpu-2", lambda host: not host.instances)
    await cell.stop_agent("gpu-1")
    hardware = machines()
    await recover(cell, data)

    (obstacle,) = (await plan_with(cell, obstacles=1)).obstacles
    assert obstacle.startswith("gpu-1 has not reported")
    await cell.start_agent("gpu-1")
    await plan_with(cell)
    await cell.client.resume()

    await cell.host_reaches("gpu-1", lambda host: host.state == "ready")
    await cell.client.create_instances(vm("probe", host="gpu-1"))
    await cell.client.delete_instances("probe")
    assert ((await cell.reaches("web", "running")).host, machines()) == ("gpu-1", hardware)


async def test_no_point_of_a_move_that_has_since_ended_costs_its_disk(cell, machines):
    """Each restore also shows that agents come over from a ledger that was itself restored."""
    await add_hosts(cell, 2, fleet=QUICK)
    await cell.client.create_instances(vm("web", disks_mib=(GIB,), storage="local", host="gpu-1"))
    await cell.client.move_instance("web")
    await cell.host_reaches("gpu-1", lambda host: not host.instances)
    await cell.client.move_instance("web")
    await cell.host_reaches("gpu-2", lambda host: not host.instances)
    hardware, view = machines(), await cell.client.instance("web")
    moves = entries(cell.client.history.records(), Selection(kinds=("move",)))
    firsts = {each.kind: each.seq for each in reversed([each async for each in moves])}
    # Once the first move has finished, there is a tombstone for what is now the disk again.
    points = [firsts["move.finished"], firsts["move.advanced"]]
    for data in [await exported(cell, until=point) for point in points]:
        await recover(cell, data)
        await resume(cell)

        assert (machines(), await cell.client.instance("web")) == (hardware, view)


async def test_agents_that_met_a_new_cell_come_over_to_the_restored_one(cell, machines, logs):
    await add_hosts(cell, 1, fleet=QUICK)
    await cell.client.create_instances(vm("web", user_data="#!x"))
    data = await exported(cell)
    await lose_streams(cell)
    await initialise(cell.bus)
    await cell.start_service("supervisor")
    await eventually(lambda: any("restore an export" in line["event"] for line in logs))
    await cell.stop_service("supervisor")

    assert (await restore(cell.bus, export_of(data))).without_user_data == ("web",)

    await start_services(cell)
    assert await resume(cell) == set()
    assert machines()["gpu-1"][:2] == ([("web", "running")], [("web", "started")])


async def test_ledger_that_stops_the_services_is_restored_up_to_the_damage(cell):
    await cell.add_image()
    await Stream(cell.bus).append(b"junk", after=2)
    await deaths(cell)
    with pytest.raises(Internal, match="message 3 of the ledger is not a record"):
        await verify(Direct(cell.bus))

    await export(Direct(cell.bus), file := io.BytesIO(), until=2, with_user_data=True)
    cell.services.clear()
    await recover(cell, file.getvalue())

    assert [image.name for image in await cell.client.images()] == ["tiny"]


async def test_restore_that_fails_leaves_no_cell_that_looks_usable(cell, monkeypatch):
    await add_hosts(cell, 2, inert=True)
    data, append = await exported(cell), Stream.append
    with pytest.raises(Conflict, match="never replaces"):
        await restore(cell.bus, export_of(data))
    await lose_streams(cell)

    with pytest.raises(Invalid, match="cut short"):
        await restore(cell.bus, export_of(data[:-200]))
    assert await cell.bus.nats.jetstream().streams_info() == []

    async def fails_late(stream, data, after):
        return await append(stream, data, after) if after < 2 else "unknown"

    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="restore again"):
        patch.setattr(Stream, "append", fails_late)
        await restore(cell.bus, export_of(data))
    for use in (cell.head(), initialise(cell.bus)):
        with pytest.raises(Unavailable, match="cut short"):
            await use

    assert (await restore(cell.bus, export_of(data[:-200]), until=2)).seq == 2
    await start_services(cell)
    assert [host.name for host in await cell.client.hosts()][:1] == ["gpu-1"]
