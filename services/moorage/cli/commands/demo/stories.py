"""Failures that operators of other systems met, and what happens here instead."""

import shlex
from collections import Counter

from moorage.cli.commands.demo.stage import Stage
from moorage.domain.sizes import MIB
from moorage.replay.explain import explain
from moorage.replay.exports import open_export
from moorage.replay.redecide import redecide
from moorage.replay.states import Replay


async def sibling_cards(stage: Stage) -> None:
    stage.tell(
        "gpu-1 has two T4 cards, and each takes four T4-4Q vGPUs. In OpenStack Nova, one request "
        "for two VMs of four vGPUs fails here, because both try the first card (bug 1874664)."
    )
    create = "instance create web --vcpus 2 --memory 4GiB --gpu T4-4Q:4"

    stage.tell("A batch is all or nothing, so asking for three creates none, and says why.")
    refusal = await stage.refused(f"{create} --count 3")
    stage.check("the refusal says that two fit", refusal.detail.get("fits"), 2)
    stage.check("nothing was created", await stage.client.instances(), [])

    stage.tell("Two are planned together, so they take a card each.")
    await stage.run(f"{create} --count 2")
    machine = await stage.inspect("gpu-1")
    stage.check(
        "the host really runs both",
        {domain.instance: domain.state for domain in machine.domains},
        {"web-1": "running", "web-2": "running"},
    )
    per_card = Counter(vgpu.card for vgpu in machine.vgpus)
    stage.check("each card really holds four vGPUs", list(per_card.values()), [4, 4])

    await stage.run("instance delete web-1")
    host = await stage.client.host("gpu-1")
    stage.check("its card is free again at once", host.fits.get("T4-16Q"), 1)
    await stage.run("host list")


async def volumes_by_free_space(stage: Stage) -> None:
    stage.tell(
        "store-1 to store-3 are in rack a, and store-4, which has the most room, is in rack b. "
        "Nomad puts a volume on the first host that passes its constraints, however full that is. "
        "Here the same rules hold, and free space decides."
    )
    create = "volume create data --size 200GiB --node-pool storage --constraint 'meta.rack = a'"

    async def hosts() -> set[str]:
        return {volume.host for volume in await stage.client.volumes() if volume.name == "data"}

    await stage.run(create)
    stage.check("it is on the host with the most room in rack a", await hosts(), {"store-3"})

    stage.tell("A name exists once on a host, so the same command now chooses another.")
    await stage.run(create)
    stage.check("the second is on the next best", await hosts(), {"store-2", "store-3"})

    stage.tell("Only store-1 is left in rack a, and it is skipped before its disk fills.")
    refusal = await stage.refused(create)
    stage.check("a third is refused for lack of room", refusal.code, "no_capacity")
    stage.check("it left nothing behind", await hosts(), {"store-2", "store-3"})


async def stable_slots(stage: Stage) -> None:
    stage.tell(
        "In Oxide's control plane, disks once took their PCI slots in the order of a query, so "
        "adding one moved the boot disk and left the guest in a firmware shell (omicron 3224)."
    )
    image = stage.folder / "base.raw"
    image.write_bytes(bytes(MIB))

    async def slots() -> dict[str, tuple[int, str]]:
        instance = await stage.client.instance("db")
        return {disk.name: (disk.slot, disk.pci) for disk in instance.disks}

    await stage.run(f"image add base {shlex.quote(str(image))} --format raw")
    await stage.run("instance create db --vcpus 2 --memory 4GiB --image base --host gpu-1")
    boot = (await slots())["db-boot"]
    stage.check("the boot disk starts in slot 0", boot[0], 0)

    stage.tell("Two disks arrive whose names sort before the boot disk's.")
    for name in ("backup", "archive"):
        await stage.run(f"volume create {name} --size 10GiB --host gpu-1")
        await stage.run(f"volume attach {name} db")
    before = await slots()
    stage.check(
        "each took the lowest free slot",
        {name: slot for name, (slot, _) in before.items()},
        {"db-boot": 0, "backup": 1, "archive": 2},
    )

    stage.tell("One leaves, and the guest restarts. Nothing moves up to fill the gap.")
    await stage.run("volume detach backup")
    await stage.run("instance reboot db")
    await stage.run("instance show db")
    stage.check(
        "the other disks kept their slots and PCI addresses",
        await slots(),
        {"db-boot": boot, "archive": before["archive"]},
    )
    domains = (await stage.inspect("gpu-1")).domains
    states = [domain.state for domain in domains if domain.instance == "db"]
    stage.check("the host really runs it again", states, ["running"])


async def safe_waiting(stage: Stage) -> None:
    stage.tell(
        "In libnxz, one timeout served both 'busy during a migration' and 'no result yet', and it "
        "ended the process. The first is safe to resubmit, and the second could run a job twice."
    )
    create = "instance create {} --vcpus 2 --memory 4GiB --host store-4"

    async def state_of_slow() -> str:
        return (await stage.client.instance("slow")).state

    stage.tell("The hypervisor accepts a call for one instance, and gives no result.")
    await stage.run("sim stall store-4 --instance slow")
    error = await stage.refused(create.format("slow"))
    stage.check("the outcome is unknown, and no failure", error.code, "outcome_unknown")
    stage.check("what it holds stays held", (await stage.client.host("store-4")).free_vcpus, 6)
    await stage.run(create.format("quick"))
    stage.check("others go on meanwhile", (await stage.client.instance("quick")).state, "running")
    await stage.run("sim heal store-4")
    await stage.awaits("the late result is taken up", state_of_slow, "running")

    stage.tell("An instance that is migrating accepts nothing else, so a command waits its turn.")
    await stage.run("instance move quick --live --to store-3 --no-wait")
    await stage.run("instance stop quick")
    domains = (await stage.inspect("store-3")).domains
    stage.check(
        "it arrived, and was then stopped",
        [(domain.instance, domain.state) for domain in domains],
        [("quick", "stopped")],
    )


async def evacuation(stage: Stage) -> None:
    stage.tell(
        "In Red Hat OpenStack 16.2, evacuating a VM with a vGPU always fails: the destination is "
        "handed the dead host's allocation too. edge-1 and edge-2 have an A10 each."
    )

    async def whereabouts() -> tuple[str | None, str]:
        instance = await stage.client.instance("render")
        return instance.host, instance.state

    async def state_of_edge_1() -> str:
        return (await stage.client.host("edge-1")).state

    await stage.run("instance create render --vcpus 4 --memory 8GiB --gpu A10-12Q --host edge-1")
    await stage.run("sim power-off edge-1")
    stage.tell("Silence is not death: the host may only be cut off, and still run the guest.")
    await stage.awaits("after six missed beats it is unknown", whereabouts, ("edge-1", "unknown"))
    stage.check("nothing was started elsewhere", (await stage.inspect("edge-2")).domains, ())

    stage.tell("A fence agent, or an operator as here, confirms that the host is off.")
    await stage.run("host fence edge-1 --already-off")
    await stage.awaits("it runs again on the other host", whereabouts, ("edge-2", "running"))
    vgpus = [vgpu.profile for vgpu in (await stage.inspect("edge-2")).vgpus]
    stage.check("with a vGPU of that host's own", vgpus, ["A10-12Q"])

    stage.tell("The old host returns, and takes no work until it has removed its stale copy.")
    await stage.run("sim power-on edge-1")
    await stage.awaits("it becomes ready", state_of_edge_1, "ready")
    stage.check("the stale copy is gone", (await stage.inspect("edge-1")).domains, ())
    stage.check("its card is free", (await stage.client.host("edge-1")).fits["A10-24Q"], 1)


async def looking_back(stage: Stage) -> None:
    stage.tell(
        "The ledger is the cell's only state, so an export of it shows the cell at any moment, "
        "with no NATS. Here it is one record before render left edge-1."
    )
    file = stage.folder / "history.jsonl"
    source = f"--from {shlex.quote(str(file))}"
    await stage.run(f"ledger export {shlex.quote(str(file))}")
    with open_export(file) as export:
        _, evacuated = (await explain(export, "render")).placements
        before = await Replay(export).seek(evacuated.seq - 1)
        redecided = await redecide(export)
    await stage.run(f"replay {source} --at {before.seq}")
    stage.check(
        "render was still on the fenced host, and edge-2 was empty",
        [(host.state, host.instances) for host in before.hosts if host.node_pool == "edge"],
        [("fenced", 1), ("ready", 0)],
    )

    stage.tell("Each record holds what its decision saw, so the planner can be run on that again.")
    await stage.run(f"explain render {source}")
    survey = evacuated.surveys["render"]
    stage.check("only edge-2 could take it", [each.host for each in survey.best], ["edge-2"])
    stage.check("every placement so far comes out the same", redecided.differences, ())


async def lending(stage: Stage) -> None:
    stage.tell(
        "Cards that are split among teams stand idle. Here the two A10s are the share of class, "
        "and lab has none, but it may borrow what is idle. render makes way first."
    )
    create = "instance create {} --vcpus 2 --memory 4GiB --gpu A10-24Q --image base --project {}"
    lab = stage.client.in_project("lab")

    async def states() -> list[str]:
        return sorted(instance.state for instance in await lab.instances())

    await stage.run("instance delete render")
    await stage.run("project create class --share A10=2")
    await stage.run("project create lab --min-run 0s")
    refusal = await stage.refused(create.format("train", "lab"))
    stage.check("lab cannot keep a card for itself", refusal.code, "over_quota")
    await stage.run(create.format("train --count 2 --preemptible", "lab"))
    before = await lab.instances()
    stage.check("it borrows both", [each.borrowing for each in before], [True, True])

    stage.tell("Now class wants a card. One borrower is shut down cleanly, and waits.")
    await stage.run(create.format("desk", "class"))
    await stage.run("queue")
    stage.check("just one was evicted", await states(), ["queued", "running"])
    desk = await stage.client.in_project("class").instance("desk")
    vgpus = (await stage.inspect(desk.host or "")).vgpus
    stage.check("desk runs, alone on its card", (desk.state, len(vgpus)), ("running", 1))

    stage.tell("Once class is done, the evicted instance starts again by itself.")
    await stage.run("instance delete desk --project class")
    await stage.awaits("both of lab's instances run again", states, ["running", "running"])
    disks = [[each.disks for each in instances] for instances in (await lab.instances(), before)]
    stage.check("with the disks that they had", *disks)
    await stage.run("usage")
    (used,) = await lab.usage()
    hours = used.own_card_hours, used.borrowed_card_hours > 0
    stage.check("all of lab's card-hours count as borrowed", hours, (0, True))


async def making_room(stage: Stage) -> None:
    stage.tell(
        "One small vGPU locks a whole card to its size. Here each A10 has one desktop on it, and "
        "neither has room for anything larger."
    )
    desk = "instance create {} --vcpus 2 --memory 4GiB --gpu A10-4Q --image base --host {}"
    train = "instance create big --vcpus 4 --memory 8GiB --gpu A10-24Q"
    await stage.run("instance delete train-1 train-2 --project lab")
    await stage.run("project delete class")
    await stage.run("project update default --min-run 0s")
    await stage.run(desk.format("desk-1 --restartable", "edge-1"))
    await stage.run(desk.format("desk-2", "edge-2"))
    refusal = await stage.refused(train)
    stage.check("the refusal says which move would do", "moving desk-1" in refusal.message, True)

    stage.tell("desk-1 has agreed to be restarted, so it joins desk-2, and takes its disk along.")
    await stage.run(f"{train} --make-room")
    stage.check(
        "one card really runs the large VM, and the other both desktops",
        [sorted(v.profile for v in (await stage.inspect(h)).vgpus) for h in ("edge-1", "edge-2")],
        [["A10-24Q"], ["A10-4Q", "A10-4Q"]],
    )


STORIES = {
    "A batch spreads over sibling cards": sibling_cards,
    "Volumes go by constraints and free space": volumes_by_free_space,
    "Disks keep their slots": stable_slots,
    "Two waits that look alike": safe_waiting,
    "A VM with a vGPU outlives its host": evacuation,
    "Going back to just before the evacuation": looking_back,
    "Idle cards are lent, and taken back": lending,
    "Room is made for a larger VM": making_room,
}
