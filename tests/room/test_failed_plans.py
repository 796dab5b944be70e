"""The room is reserved while moves run, and no longer than they can still come off."""

from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.guests.queueing import MAX_PLANS
from moorage.domain.reasons import HostFailed
from moorage.messages import events as e
from tests.room.fleet import Fleet, t4s


def under_way(hosts="abc", **fields):
    """desk is moving from a to b. Nothing else has agreed to move."""
    fleet = Fleet.of(*map(t4s, hosts))
    fleet.scatter("desk", host="a")
    for name in hosts[1:]:
        fleet.run(f"fixed-{name}", gpu="T4-4Q", host=name)
    fleet.ask("train", make_room=True, **fields)
    assert fleet["desk"].moving_to == "b"
    return fleet


def fail(fleet):
    desk = fleet["desk"]
    fleet.offline.record(e.MoveAbandoned(desk.id, HostFailed(desk.moving_to, "no")))
    fleet.decide()
    fleet.hosts.catch_up()
    fleet.decide()


def is_anything_reserved(fleet):
    return any(each.reservation for each in fleet.cell.instances.values())


def test_no_other_request_takes_the_room():
    fleet = under_way()
    fleet.ask("thief", queue=True)
    fleet.ask("small", gpu="T4-4Q")

    fleet.settle()

    assert [fleet[name].host for name in ("train", "thief", "small")] == ["a", None, "b"]


def test_after_a_failed_move_the_plan_is_made_again():
    fleet = under_way()

    fail(fleet)
    fleet.settle()

    assert (fleet["desk"].host, fleet["train"].state) == ("c", "running")


def test_the_old_card_is_kept_for_a_guest_whose_host_is_still_trying_the_new_one():
    fleet = Fleet.of(t4s("a", cards=2))
    fleet.scatter("desk-1", "desk-2")
    fleet.ask("train", make_room=True)
    desk = fleet.cell.instance("desk-1")
    trying = ClaimStatus("pending", detail="waiting for card 0000:3c:00.0")

    fleet.offline.record(e.ClaimReleased(desk.id, desk.claim.epoch - 1))
    fleet.offline.record(e.ClaimObserved(desk.id, desk.claim.epoch, trying))
    fleet.decide()

    assert fleet["train"].waits_for == "moves"
    fleet.offline.record(e.ClaimObserved(desk.id, desk.claim.epoch, ClaimStatus("running")))
    fleet.decide()
    assert fleet["train"].host == "a"


def test_a_silent_destination_is_replaced():
    fleet = under_way()

    fleet.offline.record(e.HostSuspected("b"))
    fleet.settle()

    assert (fleet["desk"].host, fleet["train"].state) == ("c", "running")


def test_with_no_other_plan_the_request_fails_and_can_be_started_again():
    fleet = under_way("ab")

    fleet.offline.record(e.HostSuspected("b"))
    fleet.settle()

    assert fleet["train"].state == "failed" and "did not come off" in fleet["train"].detail
    assert not is_anything_reserved(fleet)
    fleet.offline.record(e.HostRecovered("b"))
    fleet.do("start", "train")
    assert fleet["train"].state == "running"


def test_one_that_agreed_to_wait_goes_on_waiting_with_nothing_reserved():
    fleet = under_way("abcde", queue=True)

    for _ in range(MAX_PLANS):
        fail(fleet)
    fleet.settle()

    assert (fleet["train"].state, fleet["desk"].host) == ("queued", "a")
    assert not is_anything_reserved(fleet)


def test_what_has_moved_for_a_request_is_not_moved_for_it_again():
    fleet = Fleet.of(t4s("a"), t4s("b"), t4s("c"))
    fleet.scatter("desk", host="a")
    fleet.scatter("other", host="b")
    fleet.run("fixed", gpu="T4-4Q", host="c", count=2)
    fleet.do("update", "other", restartable=False)
    fleet.on_host("cordon", "c")
    fleet.ask("train", make_room=True, queue=True)
    fleet.on_host("cordon", "a")
    assert fleet["desk"].host == "b"

    fleet.on_host("uncordon", "c")
    fleet.do("update", "other", restartable=True)

    assert (fleet["desk"].host, fleet["train"].state) == ("b", "queued")
    fleet.do("start", "train", make_room=True)
    assert (fleet["desk"].host, fleet["train"].state) == ("c", "running")
