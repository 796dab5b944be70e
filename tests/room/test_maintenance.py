"""Maintaining a host in place, and cordoning a card."""

import pytest

from moorage.client import Conflict, Failed, NoCapacity, NotFound
from moorage.messages import events as e
from tests.harness import GIB, vm
from tests.room.fleet import Fleet, t4s
from tests.scheduler.moving import add_hosts, recorded


async def test_a_driver_is_upgraded_on_a_full_fleet(cell):
    (machine,) = await add_hosts(cell, "gpu-1")
    client = cell.client
    await client.create_instances(vm("desk", count=4, gpu="T4-4Q", disks_mib=(GIB,)))
    await client.stop_instances("desk-3")
    before = {each.name: each.gpus for each in await client.instances()}
    with pytest.raises(Failed, match=r"stays in force(.|\n)*host uncordon gpu-1"):
        await client.drain_host("gpu-1")

    host = await client.maintain_host("gpu-1", reason="driver 580")

    assert (host.maintenance, host.draining, host.cordon_reason) == (True, False, "driver 580")
    assert not any(each.state == "running" for each in machine.inspect().domains)
    await client.stop_instances("desk-4")
    with pytest.raises(Conflict, match="under maintenance: driver 580"):
        await client.start_instances("desk-1")
    await cell.power_off("gpu-1")
    assert "under maintenance: driver 580" in (await client.instance("desk-1")).detail
    await cell.start_agent("gpu-1")

    host = await client.maintain_host("gpu-1", done=True)

    views = await client.instances()
    assert [each.state for each in views] == ["running", "running", "stopped", "stopped"]
    assert {each.name: each.gpus for each in views} == before
    assert (host.cordoned, host.maintenance, host.cordon_reason) == (True, False, "")
    assert not any(each.power_cut_after_s for each in await recorded(cell, e.ClaimObserved))


def test_a_host_that_was_open_is_open_again():
    fleet = Fleet.of(t4s("a"))
    fleet.on_host("maintain", "a", reason="firmware")

    fleet.on_host("maintain", "a", done=True)

    assert [(h.cordoned, h.cordon_reason) for h in fleet.offline.hosts()] == [(False, "")]


def test_a_resize_that_a_cordoned_card_stands_in_the_way_of_says_so():
    fleet = Fleet.of(t4s("a"))
    fleet.run("desk", gpu="T4-4Q")
    fleet.on_host("cordon", "a", card="3b:00.0", reason="its fan rattles")

    with pytest.raises(NoCapacity, match="is cordoned: its fan rattles"):
        fleet.order("resize", "desk", vcpus=4)


def test_a_cordon_from_before_outlasts_it_with_its_own_reason():
    fleet = Fleet.of(t4s("a"))
    fleet.on_host("cordon", "a", reason="retiring")
    fleet.on_host("maintain", "a", reason="firmware")
    with pytest.raises(Conflict, match="--done"):
        fleet.on_host("uncordon", "a")

    fleet.on_host("maintain", "a", done=True)

    assert [(h.cordoned, h.cordon_reason) for h in fleet.offline.hosts()] == [(True, "retiring")]


@pytest.mark.parametrize("is_fenced", [False, True])
def test_one_that_leaves_the_host_meanwhile_runs_again_where_it_arrives(is_fenced):
    fleet = Fleet.of(t4s("a"), t4s("b"))
    fleet.run("desk", host="a")
    fleet.on_host("maintain", "a")
    assert (fleet["desk"].state, fleet["desk"].suspended) == ("stopped", True)

    if is_fenced:
        fleet.offline.record(e.HostFenced("a", attested=True))
    else:
        fleet.order("move", "desk")
    fleet.settle()

    assert (fleet["desk"].state, fleet["desk"].host) == ("running", "b")


def test_a_move_to_the_host_is_given_up():
    fleet = Fleet.of(t4s("a"), t4s("b"))
    fleet.run("desk", host="b")
    fleet.order("move", "desk")

    fleet.on_host("maintain", "a")

    assert (fleet["desk"].state, fleet["desk"].host) == ("running", "b")


@pytest.mark.parametrize("typed", ["0000:3b:00.0", "3B:00.0", "00000000:3B:00.0"])
def test_a_cordoned_card_keeps_what_it_has_and_takes_nothing_new(typed):
    fleet = Fleet.of(t4s("a", cards=2))
    fleet.run("desk", gpu="T4-4Q")

    fleet.on_host("cordon", "a", card=typed, reason="its fan rattles")

    assert fleet["desk"].detail == "card 0000:3b:00.0 is cordoned: its fan rattles"
    card, _ = fleet.offline.hosts()[0].cards
    assert (card.cordoned, card.healthy, any(card.fits.values())) == (True, True, False)
    assert fleet.run("next", gpu="T4-4Q", count=4).instances[0].gpus[0].card == "0000:3c:00.0"
    with pytest.raises(NoCapacity, match=r"card 0000:3b:00\.0 of a is cordoned: its fan rattles"):
        fleet.ask("more", gpu="T4-4Q")
    fleet.on_host("uncordon", "a", card=typed)
    fleet.run("more", gpu="T4-4Q")


def test_a_card_that_the_host_lacks_is_refused_with_those_that_it_has():
    with pytest.raises(NotFound, match=r"no card '3d:00\.0'; it has 0000:3b:00\.0"):
        Fleet.of(t4s("a")).on_host("cordon", "a", card="3d:00.0")
