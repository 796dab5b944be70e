"""An operator follows docs/guides/upgrade.md on a busy cell of release 1, and then goes back."""

import httpx
import pytest

from moorage.devcell.children import stop
from moorage.devcell.nats_server import running_nats
from tests.upgrade.cell import HOSTS, PATIENCE_S, ready, until
from tests.upgrade.exports import check_export

SMALL = "--vcpus 2 --memory 2GiB"
WITH_DISK = f"{SMALL} --image debian --storage local"
UNDER_WAY = {"mover", "drained-1", "gpu-3"}


@pytest.mark.timeout(600)
async def test_a_busy_cell_of_release_1_is_upgraded_and_taken_back(cell, old, new):
    await old("init")
    old_services = cell.start_services(old)
    await ready(*old_services)
    await cell.run_agents(old)
    old_gateway = await cell.start_gateway(old)
    await fill(cell, old)
    await begin_a_move_and_a_drain(old)
    before = cell.guests()

    export = cell.folder / "before.jsonl"
    await old(f"ledger export {export} --with-user-data")
    placements = await check_export(old, new, export)
    new_services = await start_waiting_services(cell, old, new)
    await raise_the_format(old, new, old_services, new_services)

    assert await moves(old) == UNDER_WAY
    assert cell.guests() == before
    await finish_the_move_and_the_drain(cell, old, new, before)
    await use_the_old_cli(cell, old)
    await find_history_closed_to_release_1(cell, old, old_gateway)
    await read_history_with_the_new_release(cell, new, placements)
    await upgrade_the_agents(cell, new)
    await restore_elsewhere(cell, old, new, export)
    await go_back(cell, old, new_services, export)

    bystander = ("web", "gpu-1")
    assert cell.guests()[bystander] == before[bystander]


async def instances(release):
    return {each["name"]: each for each in await release("instance list")}


async def states(release):
    return {name: each["state"] for name, each in (await instances(release)).items()}


async def moves(release):
    """The instances that are moving, and the hosts that are draining."""
    moving = {name for name, state in (await states(release)).items() if state == "moving"}
    return moving | {host["name"] for host in await release("host list") if host["draining"]}


def user_data(cell, name):
    (path := cell.folder / f"{name}.yaml").write_text(f"#cloud-config\nhostname: {name}\n")
    return path


async def fill(cell, old):
    (image := cell.folder / "debian.img").write_bytes(bytes(2**20))
    await old(f"image add debian {image}")
    for name, flags in {
        "web": f"{WITH_DISK} --host gpu-1 --gpu T4-4Q:2",
        "idle": f"{WITH_DISK} --host gpu-1 --gpu T4-4Q",
        "parked": f"{WITH_DISK} --host gpu-2 --gpu T4-8Q",
        "mover": f"{WITH_DISK} --host gpu-1 --gpu T4-8Q",
        "drained-1": f"{WITH_DISK} --host gpu-3 --gpu T4-4Q",
        "drained-2": f"{SMALL} --image debian --storage nfs --host gpu-3",
    }.items():
        await old(f"instance create {name} {flags} --user-data {user_data(cell, name)}")
    await old("volume create data --size 10GiB --storage local --host gpu-1")
    await old("volume create spare --size 10GiB --storage nfs")
    await old("volume attach data web")
    # With two starts, it cannot be mistaken for a domain that was defined and started anew.
    await old("instance reboot web")
    await old("instance stop idle")
    await old("instance stop parked --release")

    assert starts(cell) == {
        ("web", "gpu-1"): ("running", 2),
        ("idle", "gpu-1"): ("off", 1),
        ("mover", "gpu-1"): ("running", 1),
        ("drained-1", "gpu-3"): ("running", 1),
        ("drained-2", "gpu-3"): ("running", 1),
    }


def starts(cell):
    return {key: (guest["state"], guest["starts"]) for key, guest in cell.guests().items()}


async def begin_a_move_and_a_drain(old):
    """Both hang as their source stops the guest. The drain has yet to begin its second move."""
    await old("sim stall gpu-1 --instance mover")
    await old("sim stall gpu-3 --instance drained-1")
    await old("instance move mover --to gpu-2 --no-wait")
    await old("host drain gpu-3 --parallel 1 --no-wait --request-id old-drain")

    await until(
        lambda: old.lines("events --kind move.advanced"),
        lambda seen: (
            {(*each["instances"], each["event"]["phase"]) for each in seen}
            == {("mover", "sending"), ("drained-1", "sending")}
        ),
    )


async def start_waiting_services(cell, old, new):
    services = cell.start_services(new)
    for service in services:
        await service.says("the ledger has format 1, .* run `moorage init`", PATIENCE_S)

    # Release 1 still serves, and the services that wait must follow what it writes.
    await old("volume resize spare --size 20GiB")
    assert await moves(old) == UNDER_WAY
    assert [each.name for each in services if '"ready"' in each.output()] == []
    return services


async def raise_the_format(old, new, old_services, new_services):
    assert all(each.running for each in old_services)

    raised = await new("init")

    assert (raised["created"], raised["format"], raised["raised_from"]) == (False, 2, 1)
    await ready(*new_services)

    async def statuses():
        return [each.status for each in old_services]

    assert await until(statuses, lambda seen: None not in seen) == [1] * len(old_services)
    version = await new.version()
    for service in old_services:
        assert f"written by Moorage {version} in format 2, cannot be read" in service.output()
        assert "upgrade it" in service.output()
    assert version != await old.version()
    assert (await new("init"))["raised_from"] is None
    await new("doctor")


async def finish_the_move_and_the_drain(cell, old, new, before):
    await old("sim heal gpu-1")
    await old("sim heal gpu-3")

    await until(lambda: moves(old), lambda seen: not seen)
    now = await instances(old)
    cold, live = now["drained-1"]["host"], now["drained-2"]["host"]
    assert "gpu-3" not in (cold, live)
    # A cold move starts its guest once on the target, and a live one never does.
    await until_machines_hold(
        cell,
        {
            ("web", "gpu-1"): ("running", 2),
            ("idle", "gpu-1"): ("off", 1),
            ("mover", "gpu-2"): ("running", 1),
            ("drained-1", cold): ("running", 1),
            ("drained-2", live): ("running", 0),
        },
    )
    assert user_data(cell, "mover").read_text() in cell.user_data("gpu-2")
    assert cell.guests()["web", "gpu-1"] == before["web", "gpu-1"]
    cause = (await new("explain drained-2"))["placements"][-1]["cause"]
    assert (cause["kind"], cause["host"], cause["request_id"]) == ("drain", "gpu-3", "old-drain")


async def until_machines_hold(cell, expected):
    async def look():
        return starts(cell)

    await until(look, lambda seen: seen == expected)


async def use_the_old_cli(cell, old):
    """Release 1's agents do the work."""
    untouched = starts(cell)
    await old("host uncordon gpu-3")

    late = user_data(cell, "late")
    await old(f"instance create late {WITH_DISK} --gpu T4-4Q --host gpu-3 --user-data {late}")
    assert late.read_text() in cell.user_data("gpu-3")
    await old("instance start parked")
    assert user_data(cell, "parked").read_text() in cell.user_data("gpu-2")
    await old("volume create scratch --size 1GiB --storage local --host gpu-3")
    await old("volume attach scratch late")
    await old("volume attach spare late")
    await old("instance move late --to gpu-1")
    assert len(cell.guests()["late", "gpu-1"]["live_disks"]) == 3
    await old("volume detach scratch")
    await old("volume delete scratch")
    await old("instance delete late")

    running = dict.fromkeys(["web", "parked", "mover", "drained-1", "drained-2"], "running")
    assert await states(old) == running | {"idle": "stopped"}
    sizes = {each["name"]: each["size_mib"] for each in await old("volume list")}
    assert (sizes["data"], sizes["spare"], "scratch" in sizes) == (10240, 20480, False)
    assert [each["name"] for each in await old("image list")] == ["debian"]
    await until_machines_hold(cell, untouched | {("parked", "gpu-2"): ("running", 1)})


async def find_history_closed_to_release_1(cell, old, gateway):
    export = f"ledger export {cell.folder}/after.jsonl"
    for command in ("events", "explain web", "replay", "ledger verify", export):
        assert "upgrade it" in await old.refusal(command)
    assert get(f"{gateway}/v1/instances/web")["state"] == "running"
    assert "upgrade it" in get(f"{gateway}/v1/state")["error"]["message"]


def get(url):
    return httpx.get(url, trust_env=False, timeout=PATIENCE_S).json()


async def read_history_with_the_new_release(cell, new, placements_before):
    gateway, export = await cell.start_gateway(new), cell.folder / "after.jsonl"
    await new(f"ledger export {export} --with-user-data")

    seq = (await new(f"ledger verify --from {export}"))["seq"]
    assert get(f"{gateway}/v1/state?at={seq}") == await new(f"replay --from {export}")
    redecided = await new("replay --redecide")
    assert redecided["differences"] == []
    assert redecided["placements"] > placements_before


async def upgrade_the_agents(cell, new):
    def remembered():
        return [(cell.notes(host)["identity"], cell.notes(host)["runs"]) for host in HOSTS]

    guests, notes = cell.guests(), remembered()
    idle = await new("instance show idle")
    # Release 1 did not note why a guest is stopped. Its order says so.
    notes[HOSTS.index(idle["host"])][1][idle["id"]]["was_told_to_stop"] = True

    await cell.run_agents(new)

    await work_on_every_host(new)
    assert cell.guests() == guests
    assert remembered() == notes


async def work_on_every_host(release):
    """An agent that has done this has also been through the guests that it found."""
    await release(f"instance create probe {SMALL} --count 3 --gpu T4-4Q --anti-affinity probes")
    await release("instance delete probe-1 probe-2 probe-3")


async def restore_elsewhere(cell, old, new, export):
    """The new release makes a cell of release 1's backup, which both have read alike."""
    exported = await new(f"replay --from {export}")
    async with running_nats(cell.folder / "other-nats") as nats:
        there = f"--server {nats.url}"
        restored = await new(f"ledger restore {export} {there}")
        assert (restored["seq"], restored["without_user_data"]) == (exported["seq"], [])

        services = cell.start_services(new, [f"all {there}"])
        await ready(*services)

        def places(listed):
            return [(each["id"], each["host"], each["gpus"], each["disks"]) for each in listed]

        assert places(await new(f"instance list {there}")) == places(exported["instances"])
        # That cell has format 2 already, so only release 1's restore is a way back.
        assert "upgrade it" in await old.refusal(f"ledger verify {there}")
        await stop(services)


async def go_back(cell, old, new_services, export):
    guests = cell.guests()
    assert all(each.running for each in new_services)

    await stop(new_services)
    await cell.empty_nats()
    await old(f"ledger restore {export}")
    await ready(*cell.start_services(old, ["all"]))
    await until(lambda: old("ledger resume --dry-run"), lambda plan: not plan["obstacles"])
    await old("ledger resume")
    await cell.run_agents(old)

    await old("host uncordon gpu-3")
    await work_on_every_host(old)
    assert cell.guests() == guests
    running = {key for key, guest in guests.items() if guest["state"] == "running"}
    listed = (await instances(old)).values()
    assert {
        (each["name"], each["host"]) for each in listed if each["state"] == "running"
    } == running
