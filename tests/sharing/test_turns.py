"""Requests that must not get in each other's way, or in their own."""

from datetime import timedelta

import pytest

from moorage.client import Conflict
from moorage.messages import commands
from moorage.messages import operations as ops
from tests.sharing.fleet import DAY_S, MIN_RUN_S, Fleet


def test_a_projects_own_overdue_borrower_does_not_keep_it_from_its_share():
    fleet = Fleet(2, lab=1, desks=1)
    fleet.run("lab/job")
    fleet.borrow("desks/big", 2)
    fleet.wait(3 * DAY_S)

    fleet.run("desks/desk")

    assert fleet.those("running") == {"job", "desk"}


def test_a_borrower_that_is_released_loses_the_grace_period_of_its_stop():
    fleet = Fleet(1, lab=0, desks=1)
    fleet.borrow("lab/job")
    fleet.wait(MIN_RUN_S)
    fleet.order("stop", "lab/job", grace_s=3600)
    fleet.order("stop", "lab/job", release=True)

    assert fleet.cell.instance("job", "lab").order.grace_s is None
    fleet.run("desks/desk")
    assert fleet.those("running") == {"desk"}


def test_no_grace_period_outlasts_a_lease():
    fleet = Fleet(1, lab=1)
    fleet.run("lab/job", lease_s=100)
    fleet.order("stop", "lab/job", grace_s=DAY_S)

    fleet.offline.now += timedelta(seconds=200)
    fleet.decide()

    assert fleet.cell.instance("job", "lab").order.grace_s is None
    with pytest.raises(Conflict, match="leave out --grace"):
        fleet.order("stop", "lab/job", grace_s=DAY_S)


@pytest.mark.parametrize(
    ("share", "queue", "preemptible", "running"),
    [(2, True, "", "ab"), (1, True, "bc", "ab"), (1, False, "bc", "ab")],
)
def test_instances_that_one_command_starts_are_judged_as_they_were_created(
    share, queue, preemptible, running
):
    fleet, names = Fleet(2, lab=share), "abc" if queue else "ab"
    for name in names:
        fleet.run(f"lab/{name}", queue=queue, preemptible=name in preemptible)
        fleet.do("stop", f"lab/{name}", release=True)
        fleet.wait(1)

    start = commands.StartInstances(project="lab", names=tuple(names))
    fleet.offline.obey(ops.START_INSTANCES, start)
    fleet.settle()

    assert fleet.those("running") == set(running)
    assert fleet.those("queued") == set(names) - set(running)


def test_an_evicted_instance_does_not_rejoin_the_batch_that_it_left():
    fleet = Fleet(3, lab=0, desks=3)
    fleet.run("desks/a", 2)
    fleet.borrow("lab/job", count=3)
    fleet.do("stop", "lab/job-1")
    fleet.do("start", "lab/job-1")
    fleet.wait(MIN_RUN_S)

    fleet.run("desks/b")
    fleet.do("delete", "desks/b")

    assert (fleet.evicted, fleet.those("running")) == (["job-1"], {"a", "job-1"})
