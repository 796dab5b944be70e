"""The queue and reclaim, on the services' tables with no NATS."""

import random
from contextlib import suppress

import pytest

from moorage.client import Busy, Conflict, Invalid, NoCapacity, OverQuota
from moorage.messages import commands
from moorage.messages import events as e
from moorage.messages import operations as ops
from moorage.scheduler.decisions.placing.released import like_with_like
from moorage.scheduler.decisions.queueing.queue import QUEUE
from moorage.state.history.checkpoint import cell_of, checkpoint_of
from moorage.state.sharing.queue import queue_of
from moorage.state.views.sharing import project_view
from tests.harness import GIB, volume
from tests.sharing.fleet import DAY_S, MIN_RUN_S, Fleet


def lent(*cards, **shares):
    """A fleet in which `lab`, which has no share, has long been borrowing every card."""
    fleet = Fleet(*cards, lab=0, **shares)
    for number in range(1, sum(cards) + 1):
        fleet.borrow(f"lab/job-{number}")
    fleet.wait(MIN_RUN_S)
    return fleet


def test_priority_then_age_decides_and_a_batch_starts_whole():
    fleet = Fleet(2)
    fleet.run("old", count=2)
    for name, fields in (("a", {}), ("b", {}), ("pair", {"count": 2, "priority": 1})):
        fleet.run(name, queue=True, **fields)
        fleet.wait(1)
    assert [name for name, _ in fleet.queue()] == ["pair-1", "pair-2", "a", "b"]

    for name in ("old-1", "old-2"):
        fleet.order("delete", name)
    fleet.settle()
    assert fleet.those("running") == {"pair-1", "pair-2"}
    fleet.do("delete", "pair-1")
    assert fleet.those("running") == {"pair-2", "a"}


def test_what_no_host_could_ever_take_is_refused_and_a_cordon_is_waited_out():
    fleet = Fleet(2)
    fleet.offline.record(e.HostCordoned("gpu-1"))
    fleet.run("patient", queue=True)

    for attempt in (
        lambda: fleet.ask("wide", 3, queue=True),
        lambda: fleet.ask("many", count=3, queue=True),
        lambda: fleet.order("resize", "patient", vcpus=1000),
    ):
        with pytest.raises(NoCapacity) as refused:
            attempt()
        assert "waiting would not help" in refused.value.message
    fleet.offline.record(e.HostUncordoned("gpu-1"))
    fleet.settle()
    assert fleet.those("running") == {"patient"}


def test_a_batch_is_queued_only_if_its_start_fits_one_record():
    fleet = Fleet(*[8] * 64)
    for number in range(1, 65):
        fleet.offline.record(e.HostCordoned(f"gpu-{number}"))
    batch = {"count": 1000, "vcpus": 1, "memory_mib": 64, "queue": True, "dry_run": True}

    assert len(fleet.ask("many", gpu="T4-1Q", **batch).instances) == 1000
    with pytest.raises(Invalid, match="the record of its start"):
        fleet.ask("many", gpu="T4-1Q:8", **batch)


def test_a_stop_leaves_the_queue_and_a_start_joins_it_again():
    fleet = Fleet(2, lab=1)
    fleet.run("lab/a")
    fleet.run("lab/b", queue=True, disks_mib=(GIB,))
    assert fleet.queue() == [("b", "share")]

    fleet.do("stop", "lab/b")
    assert (fleet.queue(), fleet["lab/b"].state) == ([], "stopped")
    fleet.do("start", "lab/b")
    fleet.do("delete", "lab/a")

    assert (fleet["lab/b"].state, fleet["lab/b"].disks[0].name) == ("running", "b-disk1")


def test_a_trouble_of_one_instance_holds_up_no_other():
    fleet = Fleet(1)
    fleet.run("old")
    for name in "ab":
        fleet.run(name, queue=True, disks_mib=(GIB,))
    fleet.offline.obey(ops.CREATE_VOLUME, volume("a-disk1"))

    fleet.do("delete", "old")

    assert (fleet.those("running"), fleet.queue()) == ({"b"}, [("a", "disks")])


def test_small_requests_pass_a_large_one_for_two_days_and_no_longer():
    fleet = Fleet(2)
    fleet.run("small-0")
    fleet.run("large", 2, queue=True)
    fleet.run("small-1", queue=True)
    assert fleet.those("queued") == {"large"}

    fleet.wait(2 * DAY_S)
    fleet.do("delete", "small-0")
    fleet.run("small-2", queue=True)
    fleet.do("delete", "small-1")

    assert fleet.those("running") == {"large"}


def test_an_overdue_batch_keeps_each_host_that_comes_free():
    fleet = Fleet(1, 1, 1)
    for number in (1, 2, 3):
        fleet.run(f"old-{number}")
        fleet.wait(1)
    fleet.run("pair", count=2, queue=True)
    fleet.wait(2 * DAY_S)

    fleet.do("delete", "old-1")  # The oldest, whose host it had not reserved.
    fleet.run("small", queue=True)
    fleet.do("delete", "old-3")

    assert fleet.those("running") == {"old-2", "pair-1", "pair-2"}


def test_a_borrower_goes_to_the_fullest_host():
    fleet = Fleet(4, 4)
    fleet.run("pair", 2, host="gpu-1")
    fleet.run("single", host="gpu-2")

    fleet.borrow("job")

    assert fleet["job"].host == "gpu-1"


def test_a_dry_run_names_the_longest_running_borrower_of_the_lowest_priority():
    fleet = Fleet(4, lab=1, desks=3)
    for name, priority in (("dear", 1), ("old", 0), ("new", 0), ("newest", 0)):
        fleet.borrow(f"lab/{name}", priority=priority)
    assert [n for n in ("dear", "old", "new", "newest") if not fleet[f"lab/{n}"].borrowing] == [
        "dear"
    ]
    with pytest.raises(NoCapacity) as refused:
        fleet.ask("desks/desk")
    assert "minimum run" in refused.value.message
    fleet.wait(MIN_RUN_S)

    batch = fleet.run("desks/desk", dry_run=True)

    assert ([each.instance for each in batch.evicts], fleet.evicted) == (["lab/old"], [])


def test_a_request_within_its_share_starts_when_the_minimum_run_is_over():
    fleet = Fleet(2, lab=0, desks=2)
    fleet.borrow("lab/job")
    fleet.run("desks/wide", 2, queue=True)
    fleet.borrow("lab/late")
    assert fleet.queue() == [("wide", "min-run"), ("late", "room")]

    fleet.wait(MIN_RUN_S - 3)
    assert not fleet.evicted
    fleet.wait(1)

    assert (fleet.evicted, fleet.those("running")) == (["job"], {"wide"})


@pytest.mark.parametrize("fault", [e.HostSuspected, e.HostCordoned, e.HostFenced])
def test_a_reservation_on_a_host_that_fails_moves_to_another(fault):
    fleet = lent(1, 1, desks=1)
    (first,) = fleet.ask("desks/desk").instances

    fleet.offline.record(fault(first.host))
    fleet.decide()
    fleet.settle()

    assert fleet["desks/desk"].state == "running"


def test_a_victim_that_takes_its_time_is_waited_for_whatever_its_project_does():
    fleet = lent(2, desks=1)
    fleet.ask("desks/desk")

    fleet.order("start", "lab/job-1")
    for error, verb, fields in ((Busy, "move", {}), (Conflict, "stop", {"grace_s": DAY_S})):
        with pytest.raises(error):
            fleet.order(verb, "lab/job-1", **fields)
    fleet.order("delete", "lab/job-1")
    fleet.decide()
    assert fleet.queue() == [("desk", "evictions")]
    fleet.settle()

    assert (fleet.evicted, fleet.those("running")) == (["job-1"], {"desk", "job-2"})


def test_a_stopped_borrower_is_released_and_stays_stopped():
    fleet = lent(2, desks=1)
    fleet.do("stop", "lab/job-2")

    fleet.run("desks/desk")
    fleet.do("delete", "desks/desk")

    assert (fleet["lab/job-2"].state, fleet["lab/job-2"].host) == ("stopped", None)


def test_a_share_comes_before_what_a_borrower_has_waited_for():
    fleet = Fleet(2, lab=0, desks=2)
    fleet.run("desks/first")
    fleet.borrow("lab/wide", 2)
    fleet.wait(2 * DAY_S)
    assert "reserved" in fleet["lab/wide"].detail

    fleet.run("desks/second")

    assert fleet.those("running") == {"first", "second"}


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_the_queue_comes_to_rest_within_every_quota(seed):
    rng, fleet = random.Random(seed), Fleet(2, 2, 3, a=2, b=2.5, c=None)
    fleet.update("a", limits={"vcpus": 8})

    def create(number):
        fields = {flag: rng.random() < 0.7 for flag in ("queue", "preemptible")}
        fleet.ask(
            f"{rng.choice('abc')}/vm{number}",
            gpu=rng.choice(["T4-16Q", "T4-16Q:2", "T4-8Q", "T4-4Q"]),
            count=rng.choice([None, None, 2]),
            priority=rng.randrange(2),
            disks_mib=rng.choice([(), (GIB,)]),
            lease_s=rng.choice([None, None, DAY_S]),
            **fields,
        )

    def order(number):
        if names := sorted(each.full_name for each in fleet.cell.instances.values()):
            verb, fields = rng.choice(
                [("delete", {}), ("start", {}), ("move", {}), ("resize", {"vcpus": 3})]
                + [("stop", {"release": release}) for release in (False, True)]
            )
            fleet.order(verb, rng.choice(names), **fields)

    def cordon(number):
        kind = rng.choice([commands.CordonHost, *[commands.UncordonHost] * 3])
        operation = ops.CORDON_HOST if kind is commands.CordonHost else ops.UNCORDON_HOST
        fleet.offline.obey(operation, kind(name=f"gpu-{rng.randint(1, 3)}"))

    def wait(number):
        fleet.wait(rng.choice([1, MIN_RUN_S, DAY_S]))

    for number in range(80):
        with suppress(Busy, Conflict, NoCapacity, OverQuota):
            rng.choice([create, create, order, order, wait, cordon])(number)
        fleet.decide()

        afresh = cell_of(checkpoint_of(fleet.cell))
        assert not list(QUEUE.decide(afresh, "queue", fleet.offline.context()))
        assert all(waits_for != "disks" for _, waits_for in fleet.queue())
        assert fleet.project("a").used["vcpus"] <= 8
        for name, share in (("a", 2), ("b", 2.5), ("c", 2.5)):
            assert fleet.project(name) == project_view(afresh, afresh.project(name))
            own = (afresh.instances[id] for id in afresh.instances_in[name])
            firm = (each.claim for each in own if each.claim and not each.spec.preemptible)
            assert sum(gpu.size for claim in firm for gpu in claim.gpus) <= share * 16 * GIB


def test_a_refusal_says_that_an_idle_card_is_reserved():
    fleet = Fleet(2)
    fleet.run("small")
    fleet.run("large", 2, queue=True)
    fleet.wait(2 * DAY_S)

    with pytest.raises(NoCapacity, match="room there is reserved for the queue"):
        fleet.run("late")


def test_a_batch_is_planned_as_one_after_a_members_lease_has_changed():
    fleet = Fleet(1, 1)
    fleet.run("full", count=2)
    fleet.run("job", count=2, queue=True)

    fleet.do("update", "job-2", lease_s=60)

    (gang,) = queue_of(fleet.cell).gangs.values()
    assert [len(each.members) for each in like_with_like(fleet.cell, gang.members)] == [2]
