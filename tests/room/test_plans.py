"""Which moves are made for a request, and what a refusal says of them."""

import pytest

from moorage.client import Conflict, Constraint, NoCapacity, Undecided
from moorage.domain.guests.claims import ClaimStatus
from moorage.messages import events as e
from moorage.messages import operations
from moorage.messages.answers import reply_to
from moorage.messages.commands import CreateProject
from moorage.planning.making_room import search
from tests.harness import GIB, pool
from tests.room.fleet import Fleet, moves_of, t4s


def two_desks(**fleet):
    fleet = Fleet.of(t4s("a"), t4s("b"), **fleet)
    fleet.scatter("desk-1", "desk-2")
    return fleet


def refusal(fleet, *args, **fields):
    with pytest.raises(NoCapacity) as refused:
        fleet.ask(*args, **fields)
    return refused.value.message.split("\n  ")[-2:]


def test_a_dry_run_shows_the_plan_that_the_request_then_gets():
    fleet = two_desks()

    planned = fleet.ask("train", make_room=True, dry_run=True)
    assert {fleet[name].host for name in ("desk-1", "desk-2")} == {"a", "b"}
    batch = fleet.run("train", make_room=True)

    assert moves_of(planned) == moves_of(batch) == [("desk-1", "a", "b")]
    assert (fleet["train"].host, fleet["train"].state, fleet["desk-1"].host) == (
        "a",
        "running",
        "b",
    )


def test_a_refusal_says_which_move_would_do_or_who_has_not_agreed():
    fleet = two_desks()
    assert refusal(fleet, "train") == [
        "moving desk-1 would make room, and restarts it",
        "try --make-room, or --queue",
    ]

    fleet.do("update", "desk-1", restartable=False)
    assert refusal(fleet, "train")[0] == "moving desk-2 would make room, and restarts it"

    fleet.do("update", "desk-2", restartable=False)
    for make_room in (False, True):
        assert refusal(fleet, "train", make_room=make_room)[0] == (
            "moving desk-1 would make room, but desk-1 has not agreed to a restart"
        )


def test_a_refusal_rather_names_one_that_has_agreed_and_only_needs_time():
    fleet = two_desks(min_run_s=600)
    fleet.do("update", "desk-1", restartable=False)

    assert refusal(fleet, "train")[0].endswith("but desk-2 has yet to have a minimum run")


@pytest.mark.parametrize("cards", [1, 2])
def test_a_stopped_guest_is_moved_before_a_running_one(cards):
    fleet = Fleet.of(t4s("a", cards=2)) if cards == 2 else Fleet.of(t4s("a"), t4s("b"))
    fleet.scatter("desk-1", "desk-2")
    fleet.do("stop", "desk-2")

    assert [each.instance for each in fleet.run("train", make_room=True).moves] == ["desk-2"]


def test_a_minimum_run_counts_from_when_the_guest_first_runs():
    fleet = Fleet.of(t4s("a"), t4s("b"), min_run_s=600)
    fleet.run("fixed", gpu="T4-4Q", host="b")
    (desk,) = fleet.ask("desk", gpu="T4-4Q", host="a", restartable=True).instances
    fleet.order("stop", "desk")
    fleet.offline.record(e.ClaimObserved(desk.id, 1, ClaimStatus("stopped", order=2)))
    fleet.wait(3600)

    fleet.do("start", "desk")

    assert refusal(fleet, "train", make_room=True)[0].endswith("has yet to have a minimum run")


def test_no_other_project_is_named_to_a_member():
    fleet = two_desks()
    fleet.offline.obey(operations.CREATE_PROJECT, CreateProject(name="lab"))
    decisions = []
    fleet.offline.observe(decisions.append)

    assert refusal(fleet, "lab/train")[0].startswith("moving 1 instance of others would")
    fleet.run("lab/train", make_room=True)

    (move,) = reply_to(operations.CREATE_INSTANCES, 1, decisions[0].events, "alice").moves
    assert (move.id, move.instance, move.to) == (None, None, "b")


def test_nothing_moves_within_its_minimum_run_and_a_queued_request_waits_for_that():
    fleet = two_desks(min_run_s=600)
    assert "desk-1 has yet to have a minimum run" in refusal(fleet, "train", make_room=True)[0]

    fleet.run("train", make_room=True, queue=True)
    fleet.wait(599)
    assert fleet["train"].state == "queued"
    fleet.wait(1)

    assert fleet["train"].state == "running"


def test_a_start_may_ask_for_room_and_answers_only_for_its_own_instances():
    fleet = Fleet.of(t4s("a", cards=2))
    fleet.run("train")
    fleet.do("stop", "train", release=True)
    fleet.scatter("desk-1", "desk-2")
    with pytest.raises(NoCapacity, match="try --make-room"):
        fleet.order("start", "train")

    started = fleet.order("start", "train", make_room=True)
    assert (fleet["desk-1"].state, fleet["train"].waits_for) == ("moving", "moves")
    fleet.settle()

    assert [each.name for each in started.instances] == ["train"]
    assert moves_of(started) == [("desk-1", "a", "a")]
    assert fleet.those("running") == {"train", "desk-1", "desk-2"}


def test_a_stopped_instance_is_moved_and_stays_stopped():
    fleet = Fleet.of(t4s("a", cards=2))
    fleet.scatter("desk-1", "desk-2")
    fleet.do("stop", "desk-1")

    (move,) = fleet.run("train", make_room=True).moves

    assert (move.instance, move.restarts, fleet["desk-1"].state) == ("desk-1", False, "stopped")


def test_a_live_move_comes_first_and_needs_no_agreement():
    fleet = Fleet.of(t4s("a", cards=2, cpus=8), t4s("b", cpus=4))
    fleet.run("cold", gpu="T4-4Q", vcpus=3, host="a", restartable=True)
    fleet.run("live", gpu=(), vcpus=3, host="a")

    (move,) = fleet.run("train", vcpus=5, make_room=True).moves

    assert (move.instance, move.live, move.restarts) == ("live", True, False)


def test_the_fewest_bytes_are_copied():
    fleet = Fleet.of(t4s("a"), t4s("b"), t4s("c"))
    for name, size_gib in (("heavy", 90), ("light", 10), ("middling", 50)):
        fleet.scatter(name, disks_mib=(size_gib * GIB,))

    assert [each.instance for each in fleet.run("train", make_room=True).moves] == ["light"]


@pytest.mark.parametrize(
    "rule",
    [
        {"constraints": (Constraint("meta.rack", "=", "1"),)},
        {"anti_affinity": "desks"},
        {"disks_mib": (60 * GIB,)},
        {"networks": ("lab",)},
    ],
    ids=lambda rule: next(iter(rule)),
)
def test_every_rule_of_the_moved_instance_holds(rule):
    first = t4s("a", meta={"rack": "1"}, networks=["lab"])
    fleet = Fleet.of(first, t4s("b", storage=[pool(size_gib=50)]))
    fleet.scatter("desk", host="a", **rule)
    fleet.run("fixed", gpu="T4-4Q", host="b", anti_affinity="desks")

    with pytest.raises(NoCapacity):
        fleet.ask("train", make_room=True)


def test_two_movers_do_not_count_on_the_same_disk_space():
    fleet = Fleet.of(t4s("a"), t4s("b", storage=[pool(size_gib=100)]), t4s("c"))
    fleet.scatter("desk-1", "desk-2", host="a", disks_mib=(60 * GIB,))
    fleet.run("fixed-b", gpu="T4-4Q", host="b", count=2)
    fleet.run("fixed-c", gpu="T4-4Q", host="c", count=3)

    assert {each.to for each in fleet.run("train", make_room=True).moves} == {"b", "c"}


def test_a_plan_says_when_it_has_only_an_older_driver_to_offer():
    fleet = Fleet.of(t4s("a"), t4s("old", gpu_driver="535.1"), t4s("new", gpu_driver="580.1"))
    fleet.scatter("desk", host="a")
    fleet.run("on-old", gpu="T4-4Q", host="old", count=3)
    fleet.run("on-new", gpu="T4-4Q", host="new")

    (move,) = fleet.ask("train", make_room=True, dry_run=True).moves
    assert (move.to, move.warning) == ("new", "")

    fleet.on_host("cordon", "new")
    (move,) = fleet.ask("train", make_room=True, dry_run=True).moves
    assert (move.to, "older branch 535" in move.warning) == ("old", True)


def test_moving_is_tried_before_evicting():
    fleet = two_desks()
    for name in ("desk-1", "desk-2"):
        fleet.do("update", name, preemptible=True)
    fleet.offline.obey(operations.CREATE_PROJECT, CreateProject(name="lab", share={"T4": 2}))

    first, second = (fleet.run(f"lab/train{n}", make_room=True) for n in (1, 2))

    assert (len(first.moves), len(first.evicts)) == (1, 0)
    assert (len(second.moves), len(second.evicts)) == (0, 2)


def test_what_is_preemptible_cannot_refuse_restarts():
    fleet = Fleet.of(t4s("a"))
    fleet.run("job", preemptible=True)

    assert fleet["job"].restartable
    with pytest.raises(Conflict, match="--no-preemptible"):
        fleet.order("update", "job", restartable=False)


def test_a_large_batch_gets_its_room():
    fleet = Fleet.of(t4s("gpu", cards=4, count=30))
    fleet.scatter("desk", count=120)

    batch = fleet.run("train", count=90, make_room=True)

    assert (len(batch.moves), batch.is_bounded, len(fleet.those("running"))) == (90, False, 210)
    with pytest.raises(NoCapacity):
        fleet.ask("more", make_room=True)


def test_a_search_that_reaches_its_bound_says_so(monkeypatch):
    fleet = two_desks()
    monkeypatch.setattr(search, "SEARCH_STEPS", 2)

    with pytest.raises(Undecided, match="the search for moves reached its bound"):
        fleet.ask("train", make_room=True)
