"""A cell in which every kind of event happens, and every kind of message is sent.

For a new event or endpoint, add a step here and run `python -m tests.compatibility.update`.
"""

import asyncio
import contextlib
import io
from pathlib import Path

from moorage.client import (
    CaptureImage,
    Client,
    CompareInstances,
    Constraint,
    CreateNetwork,
    CreateSnapshot,
    Failed,
    GpuRequest,
    NicRequest,
    NoCapacity,
    RebuildInstances,
    ResizeInstance,
    RestoreSnapshot,
    UpdateInstances,
)
from moorage.client.waiting import ask
from moorage.control.roles import serve_roles
from moorage.messages.checkpoints import ReadCheckpoint
from moorage.messages.commands import Request, RosterRow
from moorage.messages.history import ReadLedger
from moorage.messages.operations import CHECKS, READ_WHOLE_CHECKPOINT, READ_WHOLE_LEDGER
from moorage.replay import archiving
from moorage.replay.exporting import export
from moorage.replay.exports import open_export
from moorage.replay.seeking import headers_of
from tests.harness import GIB, PATIENCE, end, eventually, vm, volume
from tests.keys import ED25519
from tests.limits.test_reports import unable_to_fetch
from tests.replay import stories
from tests.supervisor.test_fencing import Bmc


async def tell(cell, folder):
    """Returns the export."""
    await anext(cell.client.history.records())
    await ask(cell.bus, READ_WHOLE_LEDGER, ReadLedger(), PATIENCE)
    await stories.add_hosts(cell, 3, fleet={"heartbeat_s": 0.3}, meta={"rack": "a"})
    for chapter in (going_back, instances, volumes, failures, moves, falling_behind):
        await chapter(cell, cell.client)
    with contextlib.chdir(folder):  # The fence agent's path is recorded when it fails.
        await fencing(cell, cell.client, Bmc(Path("bmc")))
    for chapter in (cloning, projects, sharing, making_room, positions, living, restoring):
        await chapter(cell, cell.client)
    await checkup(cell)
    return await compacting(cell, cell.client.history, folder)


async def going_back(cell, client):
    await client.create_instances(vm("twin", host="gpu-1"))
    stored = await cell.stored()
    await client.delete_instances("twin")
    await client.create_instances(vm("twin", host="gpu-3"))
    await stories.go_back(cell, stored)
    await stories.resume(cell)
    await client.delete_instances(*(each.name for each in await client.instances()))


async def instances(cell, client):
    await cell.add_image("unused")
    await client.delete_image("unused")
    await cell.add_image(source="https://images.example/tiny?signature=1")
    await client.images()
    await stories.meet_a_conflict(cell, "gpu-3")
    await client.create_instances(
        vm(
            "web",
            count=2,
            min_count=1,
            gpu="T4-4Q",
            image="tiny",
            disks_mib=(GIB,),
            storage="nfs",
            networks=("default",),
            user_data="#cloud-config",
            ssh_keys=(ED25519,),
            constraints=(Constraint("meta.rack", "=", "a"),),
            anti_affinity="web",
            labels={"team": "a"},
        )
    )
    await client.uncordon_host("gpu-3")
    with contextlib.suppress(NoCapacity):
        await client.create_instances(vm("huge", gpu="T4-16Q:2", request_id="refused"))
    await client.reboot_instances("web-1", force=True)
    await client.stop_instances("web-2", force=True, release=True)
    await client.start_instances(labels={"team": "a"})
    async for _ in client.console("web-1"):
        pass
    async with client.open_console("web-1") as console:
        await console.write(b"hostname\r")
        await console.read()
    await client.create_instances(vm("brief", disks_mib=(GIB,), host="gpu-3"))
    cell.machines["gpu-3"].hypervisor.guest_powers_off("brief")
    await cell.reaches("brief", "stopped")
    await client.instances(host="gpu-3")


async def volumes(cell, client):
    await client.create_volume(volume("data", storage="nfs"))
    await client.resize_volume("data", 20 * GIB)
    await client.attach_volume("data", "brief", boot=True)
    await client.detach_volume("data")
    await client.delete_volume("data")
    await client.delete_instances("brief")
    await client.volumes()


async def failures(cell, client):
    await client.create_volume(volume("stunted", storage="nfs", host="gpu-3"))
    with refusing(cell, "grow"), contextlib.suppress(Failed):
        await client.resize_volume("stunted", 20 * GIB)
    with refusing(cell, "create"):
        with contextlib.suppress(Failed):
            await client.create_volume(volume("unmade", storage="local"))
        with contextlib.suppress(Failed):
            await client.create_instances(vm("doomed", disks_mib=(GIB,), storage="local"))
    await client.delete_instances("doomed")


async def moves(cell, client):
    await client.create_instances(vm("local", image="tiny", storage="local", host="gpu-1"))
    await client.create_instances(vm("light", image="tiny", storage="nfs", host="gpu-3"))
    await client.resize_instance(ResizeInstance(name="local", vcpus=4))
    await cell.stop_agent("gpu-3")
    await client.move_instance("local", to="gpu-3", wait=False)
    await client.cancel_move("local", wait=False)
    await cell.start_agent("gpu-3")
    await cell.host_reaches("gpu-3", lambda host: host.state == "ready")
    await client.move_instance("local", to="gpu-3")
    await client.plan_drain("gpu-3")
    await client.drain_host("gpu-3")
    await client.uncordon_host("gpu-3")


async def falling_behind(cell, client):
    await cell.add_host("slow", fleet={"heartbeat_s": 0.3})
    with unable_to_fetch("slow"):
        await client.cordon_host("slow")
        await cell.host_reaches("slow", lambda host: host.problem)
    await cell.host_reaches("slow", lambda host: not host.problem)
    await cell.power_off("slow")
    await client.remove_host("slow")


async def fencing(cell, client, bmc):
    await client.move_instance("local", to="gpu-3")
    await cell.stop_service("supervisor")
    await cell.start_service("supervisor", fencing=bmc.settings(["gpu-3"], automatic=False))
    await cell.power_off("gpu-3")
    (bmc.folder / "broken").touch()
    with contextlib.suppress(Failed):
        await client.fence_host("gpu-3")
    (bmc.folder / "broken").unlink()
    await client.fence_host("gpu-3")

    async def is_blocked():
        return "accept-data-loss" in (await client.instance("local")).detail

    await eventually(is_blocked)
    await client.evacuate_instance("local", accept_data_loss=True)
    await cell.start_agent("gpu-3")
    await cell.host_reaches("gpu-3", lambda host: host.state == "ready")
    await cell.add_host("gone", fleet=stories.QUICK)
    await cell.power_off("gone")
    await client.remove_host("gone")


async def cloning(cell, client):
    await client.create_instances(vm("single", host="gpu-3"))
    await cell.clone("gpu-3")
    await cell.host_reaches("gpu-3", lambda host: host.rival)
    await cell.stop_agent("gpu-3-clone")
    await cell.host_reaches("gpu-3", lambda host: not host.rival)
    await cell.power_off("gpu-3")
    cell.machines["gpu-3"].replace_mainboard()
    await cell.start_agent("gpu-3", wait=False)
    await cell.host_reaches("gpu-3", lambda host: host.rival)
    await client.rebind_host("gpu-3")
    await cell.host_reaches("gpu-3", lambda host: host.state == "ready")


async def projects(cell, client):
    await client.create_project("unused")
    await client.delete_project("unused")
    await client.create_project("lab")
    for user in ("alice", "bob"):
        await client.add_member("lab", user)
    await client.remove_member("lab", "bob")
    alice = Client(cell.bus.acting_as("alice", as_member=True), PATIENCE)
    await alice.create_instances(vm("single", owner="otto", disks_mib=(GIB,), host="gpu-3"))
    await alice.create_volume(volume("notes", storage="nfs"))
    await client.projects()
    await anext(client.history.of_project("lab"))


async def sharing(cell, client):
    await cell.add_host("shared", gpus=["A10"], storage=[{}])
    await client.update_project("default", min_run_s=0)
    await client.update_project("lab", share={"A10": 1}, limits={"vcpus": 100})
    await client.create_instances(vm("loan", gpu="A10-24Q", preemptible=True, lease_s=3600))
    lab = client.in_project("lab")
    await lab.create_instances(vm("own", gpu="A10-24Q", disks_mib=(GIB,), priority=1, queue=True))
    await client.start_instances("loan")
    await client.queue()
    await client.usage(since="1h", until="0s", by="model")
    await client.update_instances(UpdateInstances(names=("loan",), owner="otto", lease_s=0.01))
    await cell.reaches("loan", "stopped")
    await client.delete_instances("loan")
    await lab.delete_instances("own")


async def making_room(cell, client):
    await cell.add_host("tight", count=2, gpus=["A40"], storage=[{}])
    for name in ("tight-1", "tight-2"):
        await client.create_instances(vm(f"on-{name}", gpu="A40-4Q", host=name, restartable=True))
    await client.cordon_host("tight-1", card="3b:00.0", reason="its fan rattles")
    await client.uncordon_host("tight-1", card="3b:00.0")
    await client.maintain_host("tight-1", reason="a new driver")
    await client.maintain_host("tight-1", done=True)
    await client.rebalance(GpuRequest("A40-4Q"))
    await cell.stop_agent("tight-2")
    await client.create_instances(vm("large", gpu="A40-48Q", make_room=True), wait=False)
    await client.cordon_host("tight-1")
    await cell.reaches("large", "failed")
    await cell.start_agent("tight-2")
    await client.uncordon_host("tight-1")
    await client.delete_instances("large", "on-tight-1", "on-tight-2")


async def positions(cell, client):
    mixed = {"model": "L4", "kind": "sriov-mdev", "mixed_sizes": True}
    machine = await cell.add_host("mixed", gpus=[mixed])
    await client.create_instances(vm("small", gpu="L4-2Q"))
    machine.driver.shift(*machine.driver.state.vgpus, 12)
    await client.create_instances(vm("shifted", gpu="L4-12Q"))
    await eventually(cell.stored, holds=lambda all: any(b"claim.shifted" in each for each in all))
    await eventually(lambda: client.gpu_loads("small"))
    await client.compare_instances(
        CompareInstances(each=(RosterRow(name="small"),), user_data="#!")
    )
    await client.delete_instances("small", "shifted")


async def living(cell, client):
    await cell.add_host("home", networks=["default", "lab"], storage=[{}])
    await client.create_network(CreateNetwork(name="spare", subnet="10.0.9.0/24"))
    await client.delete_network("spare")
    subnet = {"subnet": "10.0.8.0/24", "gateway": "10.0.8.1", "range": "10.0.8.10-10.0.8.20"}
    await client.create_network(CreateNetwork(name="lab", dns=("10.0.8.1",), **subnet))
    await cell.add_image("installer", iso=True)
    nics = (NicRequest("lab", "52:54:00:00:00:01", "10.0.8.7"), "default")
    await client.create_instances(
        vm("desk", image="tiny", networks=nics, cdroms=("installer",), host="home")
    )
    await client.network("lab")
    await client.networks()
    changes = {"set_labels": {"term": "fall"}, "cdroms": ()}
    await client.update_instances(UpdateInstances(names=("desk",), protect=False, **changes))
    await client.create_snapshot(CreateSnapshot(instance="desk", name="monday", keep=7))
    await client.capture_image(CaptureImage(name="golden", instance="desk"))
    await client.rebuild_instances(RebuildInstances(names=("desk",), image="golden"))
    await cell.stop_agent("home")
    await client.create_snapshot(CreateSnapshot(instance="desk", name="unwanted"), wait=False)
    await client.cancel_copies("desk")
    await cell.start_agent("home")
    await client.create_snapshot(CreateSnapshot(instance="web-1", name="brief"))
    await client.delete_snapshot("web-1", "brief")


async def restoring(cell, client):
    data = await stories.exported(cell, with_user_data=True)
    await client.restore_snapshot(RestoreSnapshot(instance="desk", name="monday"))
    await client.create_snapshot(CreateSnapshot(instance="desk", name="later"))
    await client.move_instance("light", to="gpu-3", live=True)
    await client.create_instances(vm("newer", disks_mib=(GIB,), host="gpu-3"))
    cell.machines["home"].transfers.takes_s = 1
    await client.create_snapshot(CreateSnapshot(instance="desk", name="slow"), wait=False)
    await asyncio.sleep(0.3)
    await stories.recover(cell, data)
    await stories.resume(cell)
    await cell.instance_reaches("desk", lambda now: not now.copying)
    await client.hosts()


async def compacting(cell, history, folder):
    """Returns the export with every record: the archive's, and then the cell's."""
    first = (await archiving.compact(history, 3, folder / "archive")).first
    (base,) = await headers_of(history)
    await history.checkpoint_part(base, "answers")
    page = ReadCheckpoint(key=base.key, part="answers", digest=base.parts["answers"].digest)
    await ask(cell.bus, READ_WHOLE_CHECKPOINT, page, PATIENCE)
    with open_export(folder / "archive") as archive:
        whole = archiving.Continued(archive, first - 1, history)
        await export(whole, file := io.BytesIO(), with_user_data=True)
    return file.getvalue()


async def checkup(cell):
    serving = asyncio.create_task(serve_roles(await cell.connect(), ["scheduler"], lambda: None))
    await ask(cell.bus, CHECKS["scheduler"], Request(), PATIENCE)
    await end(serving)


@contextlib.contextmanager
def refusing(cell, operation):
    for machine in cell.machines.values():
        machine.storage.refuse(operation, "the disk is broken")
    yield
    for machine in cell.machines.values():
        machine.storage.refuse(operation, None)
