"""What must not hold up a share, a lease or an evacuation."""

from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from moorage.client import Conflict, GpuRequest, OverQuota
from moorage.domain.guests.holdups import Holdup
from moorage.messages import commands
from moorage.messages import events as e
from moorage.messages import operations as ops
from moorage.scheduler.decisions.instances.leases import LEASES
from moorage.scheduler.decisions.queueing.queue import QUEUE
from tests.sharing.fleet import DAY_S, MIN_RUN_S, Fleet
from tests.sharing.test_queue import lent


def test_a_borrower_cannot_dodge_an_eviction_by_moving():
    fleet = Fleet(2, 1, lab=0, desks=2)
    fleet.borrow("lab/job", host="gpu-1")
    fleet.wait(MIN_RUN_S)
    fleet.order("move", "lab/job", grace_s=DAY_S)

    fleet.ask("desks/desk", 2)

    job = fleet.cell.instance("job", "lab")
    assert (fleet.evicted, job.move, job.order.grace_s) == (["job"], None, None)
    fleet.settle()
    assert fleet.those("running") == {"job", "desk"}


def test_a_borrower_cannot_dodge_an_eviction_by_resizing():
    fleet = Fleet(1, lab=0, desks=1)
    fleet.borrow("lab/job")
    fleet.wait(MIN_RUN_S)
    with pytest.raises(Conflict, match="leave out --grace"):
        fleet.order("resize", "lab/job", vcpus=3, grace_s=DAY_S)
    fleet.order("resize", "lab/job", vcpus=3)

    fleet.run("desks/desk")

    assert (fleet.evicted, fleet.those("running")) == (["job"], {"desk"})


def test_a_lease_ends_a_move_that_gets_nowhere():
    fleet = Fleet(1, 1)
    fleet.run("desk", lease_s=60)
    fleet.order("move", "desk")

    fleet.offline.now = fleet["desk"].lease_ends
    fleet.decide()

    desk = fleet.cell.instance("desk")
    assert (desk.lease_is_over, desk.move, desk.claim) == (True, None, None)


def test_a_lease_cancels_a_migration_and_cuts_the_power_only_if_that_hangs():
    fleet = Fleet(1, 1)
    fleet.run("desk", 0, lease_s=60)
    fleet.order("move", "desk", live=True)
    fleet.offline.record(e.MoveAdvanced(fleet["desk"].id, "sending"))

    fleet.offline.now = fleet["desk"].lease_ends
    fleet.decide()
    desk = fleet.cell.instance("desk")
    assert (desk.move.cancelled, desk.order.action) == (True, "start")
    hung = replace(desk.claim.status, holdup=Holdup("busy", "QEMU does not answer"))
    fleet.offline.record(e.ClaimObserved(desk.id, desk.claim.epoch, hung))
    fleet.decide()

    order = fleet.cell.instance("desk").order
    assert (order.action, order.force) == ("stop", True)


@pytest.mark.parametrize("leaving", ["fenced", "drained"])
def test_what_has_to_leave_its_host_takes_reserved_room(leaving):
    fleet = Fleet(2, 1)
    fleet.run("old", host="gpu-1")
    fleet.run("refugee", host="gpu-2")
    fleet.run("large", 2, queue=True)
    fleet.wait(2 * DAY_S)
    assert "reserved" in fleet["large"].detail

    if leaving == "fenced":
        fleet.offline.record(e.HostFenced("gpu-2"))
    else:
        fleet.offline.obey(ops.DRAIN_HOST, commands.DrainHost(name="gpu-2"))
    fleet.settle()

    assert (fleet["refugee"].state, fleet["refugee"].host) == ("running", "gpu-1")


def test_no_room_idles_for_ever_behind_a_guest_that_does_not_end():
    fleet = Fleet(2)
    fleet.run("web")
    fleet.run("large", 2, queue=True)
    fleet.wait(2 * DAY_S)
    fleet.run("small", queue=True)

    fleet.wait(5 * DAY_S - 1)
    assert fleet.those("running") == {"web"}
    fleet.wait(1)
    assert fleet.those("running") == {"web", "small"}

    fleet.do("delete", "web")
    fleet.run("late", queue=True)
    fleet.do("delete", "small")
    assert fleet.those("running") == {"large"}


def test_no_room_idles_for_a_borrower_that_has_since_got_a_share():
    fleet = Fleet(2, 1, 1, lab=0, desks=2)
    fleet.borrow("lab/job", host="gpu-1")
    fleet.run("desks/wide", 2, queue=True)
    assert fleet.queue() == [("wide", "min-run")]

    fleet.update("lab", share={"T4": 2})
    fleet.settle()
    fleet.run("lab/next", host="gpu-1")

    assert (fleet.evicted, fleet.those("running")) == ([], {"job", "next"})


def rivals(own, *more):
    """Two models offer one profile. `lab` has the share of one, and `desks` of the other."""
    model = {
        "sharing": "pooled",
        "capacity": 8,
        "profiles": {"half": {"size": 4}, "all": {"size": 8}},
    }
    fleet = Fleet(["A"], ["B"], *more, models={"A": model, "B": model}, lab=None, desks=None)
    for name in "AB":
        fleet.update("lab" if name == own else "desks", share={name: 1})
    return fleet, {"A": "gpu-1", "B": "gpu-2"}[own]


@pytest.mark.parametrize("own", "AB")
@pytest.mark.parametrize("preemptible", [False, True])
def test_of_two_models_a_project_gets_the_one_that_it_has_a_share_of(own, preemptible):
    fleet, host = rivals(own)

    fleet.run("lab/first", gpu="half", preemptible=preemptible)
    fleet.do("resize", "lab/first", gpus=(GpuRequest("all"),))

    assert (fleet["lab/first"].host, fleet["lab/first"].borrowing) == (host, False)
    with pytest.raises(OverQuota) if not preemptible else nullcontext():
        fleet.run("lab/second", gpu="all", preemptible=preemptible)


@pytest.mark.parametrize("own", "AB")
def test_of_two_models_a_project_takes_back_the_one_that_it_has_a_share_of(own):
    fleet, host = rivals(own)
    fleet.borrow("desks/job", gpu="all", host=host)
    fleet.wait(MIN_RUN_S)

    fleet.run("lab/own", gpu="all")

    assert (fleet.evicted, fleet["lab/own"].host) == (["job"], host)


@pytest.mark.parametrize("own", "AB")
@pytest.mark.parametrize("is_fenced", [False, True])
def test_of_two_models_an_instance_that_changes_hosts_keeps_to_its_own(own, is_fenced):
    fleet, host = rivals(own, [own])
    fleet.run("lab/own", gpu="all", host=host)

    if is_fenced:
        fleet.offline.record(e.HostFenced(host))
    else:
        fleet.order("move", "lab/own")
    fleet.settle()

    assert fleet["lab/own"].host == "gpu-3"


def test_a_card_that_is_swapped_for_another_model_still_counts_as_what_it_was():
    fleet = Fleet(1, 1, ["A10"], lab=1)
    fleet.run("lab/first", host="gpu-1")

    fleet.offline.record(e.HostReported("gpu-1", "gpu-1", fleet.cell.hosts["gpu-3"].inventory))

    with pytest.raises(OverQuota):
        fleet.ask("lab/second")


def test_a_victim_that_gets_stuck_wakes_the_queue_to_take_another():
    fleet = lent(1, 1, desks=1)
    fleet.ask("desks/desk")
    victim, version = fleet.cell.instance("job-1", "lab"), QUEUE.version(fleet.cell)

    stuck = replace(victim.claims[0].status, holdup=Holdup("stuck", "a call has not returned"))
    fleet.offline.record(e.ClaimObserved(victim.id, victim.claims[0].epoch, stuck))

    assert QUEUE.version(fleet.cell) > version
    fleet.decide()
    assert fleet.evicted == ["job-1", "job-2"]


def test_a_resume_wakes_the_leases_which_may_have_run_out_meanwhile():
    fleet = Fleet(1)
    fleet.run("desk", lease_s=60)
    fleet.offline.record(e.CellWentBack(ledger="anew", lost=fleet.cell.seq + 1))
    version = LEASES.version(fleet.cell)

    fleet.offline.record(e.CellResumed())

    assert LEASES.version(fleet.cell) > version


def test_an_overdue_borrower_reserves_no_host_that_is_being_cleared():
    """The taker then lost its room, and took it back, and so on without end."""
    fleet = Fleet(2, lab=0, desks=1)
    for name in ("job-1", "job-2", "next"):
        fleet.borrow(f"lab/{name}", vcpus=30)
    fleet.wait(2 * DAY_S)

    fleet.ask("desks/desk", vcpus=30)
    fleet.decide()
    fleet.settle()

    assert (fleet.evicted, fleet.those("running")) == (["job-1"], {"desk", "job-2"})


@pytest.mark.parametrize("together", [False, True])
def test_members_of_a_group_take_back_no_room_that_they_cannot_both_use(together):
    fleet = lent(2, 2, desks=4)
    for name, vcpus in (("a", 1), ("b", 2)):
        fleet.ask(f"desks/{name}", vcpus=vcpus, anti_affinity="apart", labels={"set": "x"})
        if together:
            fleet.do("stop", f"desks/{name}")
    if together:
        fleet.wait(MIN_RUN_S)
        fleet.evicted.clear()
        start = commands.StartInstances(labels={"set": "x"}, project="desks")
        fleet.offline.obey(ops.START_INSTANCES, start)

    fleet.settle()

    assert (len(fleet.evicted), fleet.those("running") > {"a", "b"}) == (2, True)
