import asyncio

import pytest

from moorage.client import Conflict, Failed, OutcomeUnknown
from moorage.messages import events
from tests.harness import eventually, vm, volume
from tests.scheduler.moving import (
    FOREVER_S,
    IMPATIENT,
    add_hosts,
    is_empty_again,
    lose,
    recorded,
    runs_on,
    says,
)


async def test_drain_does_what_its_dry_run_said_and_no_more_at_once_than_allowed(cell):
    _, new = await add_hosts(cell, "old", "new")
    empty = await cell.client.host("old")
    on_old = {"image": "tiny", "host": "old"}
    await cell.client.create_instances(vm("web", count=3, storage="nfs", **on_old))
    await cell.client.create_instances(vm("render", gpu="T4-4Q", storage="nfs", **on_old))
    await cell.client.create_instances(vm("idle", storage="local", **on_old))
    await cell.client.stop_instances("idle")
    await cell.client.create_volume(volume("loose", storage="local", host="old"))

    head = await cell.head()
    plan = await cell.client.plan_drain("old")
    assert {each.name: (each.to, each.live, each.restarts) for each in plan.instances} == {
        **{f"web-{n}": ("new", True, False) for n in (1, 2, 3)},
        "render": ("new", False, True),
        "idle": ("new", False, False),
    }
    assert (plan.volumes, await cell.head()) == (("loose",), head)

    await cell.client.delete_volume("loose")
    host = await cell.client.drain_host("old", parallel=2)

    assert (host.instances, host.cordoned) == (0, True)
    assert [new.hypervisor.starts(name) for name in ("web-1", "render", "idle")] == [0, 1, 0]
    under_way = most = 0
    for event in await recorded(cell, events.MoveBegun | events.MoveFinished):
        under_way += 1 if isinstance(event, events.MoveBegun) else -1
        most = max(most, under_way)
    assert most == 2
    await is_empty_again(cell, empty)


async def test_instance_that_fits_nowhere_is_named_and_leaves_when_room_appears(cell):
    await add_hosts(cell, "old")
    await add_hosts(cell, "plain", gpus=[])
    await cell.client.create_instances(vm("web", host="old"))
    await cell.client.create_instances(vm("render", gpu="T4-4Q"))

    with pytest.raises(Failed, match=r"render: it fits nowhere .*no card that offers T4-4Q"):
        await cell.client.drain_host("old")
    await runs_on(cell, "web", "plain")

    await add_hosts(cell, "new")
    await runs_on(cell, "render", "new")
    await cell.host_reaches("old", lambda host: host.cordoned and not host.draining)


async def test_failing_live_move_is_tried_on_each_host_once_and_never_made_cold(cell):
    old, *others = await add_hosts(cell, "old", "a", "b")
    await cell.client.create_instances(vm("web", host="old"))
    for each in others:
        each.hypervisor.refuse_starts("no such CPU")

    with pytest.raises(Failed, match="no such CPU"):
        await cell.client.drain_host("old")

    tried = [(each.host, each.live) for each in await recorded(cell, events.MoveBegun)]
    assert (sorted(tried), old.hypervisor.starts("web")) == ([("a", True), ("b", True)], 1)

    others[0].hypervisor.refuse_starts(None)
    await cell.client.drain_host("old")
    await runs_on(cell, "web", "a")


async def test_uncordon_ends_a_drain_and_a_silent_host_cannot_be_drained(cell):
    await add_hosts(cell, "old")
    await cell.client.create_instances(vm("web"))
    with pytest.raises(Failed, match="fits nowhere"):
        await cell.client.drain_host("old")

    assert not (await cell.client.uncordon_host("old")).draining
    assert (await cell.client.instance("web")).detail == ""

    await cell.power_off("old")
    with pytest.raises(Conflict, match="fence it instead"):
        await cell.client.drain_host("old")


async def test_stuck_moves_take_no_turn_from_the_others(cell):
    old, _ = await add_hosts(cell, "old", "new", fleet=IMPATIENT)
    await cell.client.create_instances(vm("web", count=2, gpu="T4-4Q", host="old"))
    old.hypervisor.stall("web-1")

    with pytest.raises(OutcomeUnknown, match=r"1 cannot leave old.*\n  web-1: a call"):
        await cell.client.drain_host("old", parallel=1)

    await runs_on(cell, "web-2", "new")


@pytest.mark.parametrize("returns", [False, True])
async def test_drain_outlives_a_target_that_falls_silent(cell, returns):
    old, _ = await add_hosts(cell, "old", "first")
    await cell.client.create_instances(vm("web", image="tiny", storage="local", host="old"))
    old.transfers.takes_s = FOREVER_S
    await cell.client.drain_host("old", wait=False)
    await says(cell, "web", "receiving")

    await cell.power_off("first")
    await says(cell, "web", "cannot leave old: its move to first was given up")
    old.transfers.takes_s = 0
    await (cell.start_agent("first") if returns else add_hosts(cell, "second"))

    await runs_on(cell, "web", "first" if returns else "second")


@pytest.mark.parametrize("is_fenced", [False, True])
async def test_move_that_waits_for_a_dead_target_takes_no_turn_from_the_others(cell, is_fenced):
    _, first = await add_hosts(cell, "old", "first")
    await cell.client.create_instances(vm("web", image="tiny", storage="local", host="old"))
    await cell.client.create_instances(vm("worker", host="old"))
    first.hypervisor.stall("web")
    await cell.client.move_instance("web", to="first", wait=False)
    await eventually(lambda: recorded(cell, events.MoveSwitched))
    await (lose(cell, "first") if is_fenced else cell.power_off("first"))
    await add_hosts(cell, "second")
    await cell.client.cordon_host("first")

    await cell.client.drain_host("old", parallel=1, wait=False)

    await runs_on(cell, "worker", "second")


async def test_move_takes_its_turn_though_an_earlier_target_is_still_silent(cell):
    old, _ = await add_hosts(cell, "old", "first")
    for name in ("web", "worker"):
        await cell.client.create_instances(vm(name, image="tiny", storage="local", host="old"))
    old.transfers.takes_s = FOREVER_S
    await cell.client.move_instance("web", to="first", wait=False)
    await says(cell, "web", "receiving")
    await cell.power_off("first")
    await eventually(lambda: recorded(cell, events.MoveAbandoned))
    await runs_on(cell, "web", "old")
    await add_hosts(cell, "second")

    await cell.client.drain_host("old", parallel=1, wait=False)

    await says(cell, "web", "receiving")
    assert [each.name for each in await recorded(cell, events.MoveBegun)] == ["web", "web"]


async def stuck_on_first(cell):
    """`web` runs on old, and first cannot let go of a move that was given up."""
    old, first = await add_hosts(cell, "old", "first", fleet=IMPATIENT)
    await cell.client.create_instances(vm("web", image="tiny", storage="local", host="old"))
    old.transfers.takes_s = FOREVER_S
    first.transfers.fetch = lambda *_: asyncio.Future()
    await cell.client.move_instance("web", to="first", wait=False)
    await eventually(lambda: recorded(cell, events.MoveAbandoned))
    await runs_on(cell, "web", "old")


async def test_move_takes_its_turn_though_an_earlier_target_is_still_stuck(cell):
    await stuck_on_first(cell)
    await cell.client.create_instances(vm("worker", image="tiny", storage="local", host="old"))
    await cell.client.cordon_host("first")
    await add_hosts(cell, "second")

    await cell.client.drain_host("old", parallel=1, wait=False)

    await says(cell, "web", "receiving")
    assert [each.name for each in await recorded(cell, events.MoveBegun)] == ["web", "web"]


async def test_move_between_two_other_hosts_takes_no_turn_of_a_stuck_targets_drain(cell):
    await stuck_on_first(cell)
    await cell.client.create_instances(vm("worker", host="first"))
    await add_hosts(cell, "second")
    await cell.client.move_instance("web", to="second", wait=False)
    await says(cell, "web", "receiving")

    await cell.client.drain_host("first", parallel=1, wait=False)

    await cell.instance_reaches("worker", lambda now: now.host != "first")
