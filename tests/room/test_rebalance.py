"""Making room ahead of need."""

import pytest

from moorage.client import GpuRequest, NoCapacity
from moorage.scheduler.decisions.moving import rebalancing
from tests.room.fleet import Fleet, t4s


def test_it_frees_all_the_cards_that_it_can_and_then_has_nothing_to_do():
    fleet = Fleet.of(t4s("a", cards=2), t4s("b", cards=2), t4s("c", cards=2))
    fleet.scatter("desk", count=4)

    planned = fleet.rebalance(dry_run=True)
    assert fleet.empty_cards() == 2
    done = fleet.rebalance()

    assert done.moves == planned.moves
    assert (len(done.moves), done.freed_cards, fleet.empty_cards()) == (3, 3, 5)
    assert fleet.rebalance().moves == ()


def test_it_moves_nothing_for_no_gain():
    fleet = Fleet.of(t4s("a"), t4s("b"), t4s("empty"))
    fleet.scatter("three", count=3, host="a")
    fleet.scatter("two", count=2, host="b")

    assert fleet.rebalance().moves == ()
    assert fleet.rebalance(gpus=(GpuRequest("T4-16Q"),)).moves == ()


def test_a_card_is_left_alone_if_anything_on_it_has_not_agreed():
    fleet = Fleet.of(t4s("a"), t4s("b"))
    for name in "ab":
        fleet.scatter(f"willing-{name}", host=name)
        fleet.scatter(f"fixed-{name}", host=name, restartable=False)

    assert fleet.rebalance().moves == ()


def test_for_a_profile_it_makes_just_that_much_room():
    fleet = Fleet.of(t4s("a", cards=2), t4s("b", cards=2))
    fleet.scatter("desk", count=4)

    assert len(fleet.rebalance(gpus=(GpuRequest("T4-16Q", 2),)).moves) == 2
    assert fleet.run("train", cards=2).moves == ()
    with pytest.raises(NoCapacity, match="no moves make room for 2 instances with 1 x T4-16Q"):
        fleet.rebalance(gpus=(GpuRequest("T4-16Q"),), count=2)


def test_it_stops_at_its_limit_and_says_so(monkeypatch):
    monkeypatch.setattr(rebalancing, "MAX_PARALLEL_MOVES", 2)
    fleet = Fleet.of(t4s("a", cards=4))
    fleet.scatter("desk", count=4)

    done = fleet.rebalance()

    assert (len(done.moves), done.has_more) == (2, True)
