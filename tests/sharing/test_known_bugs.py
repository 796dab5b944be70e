"""Mistakes that other schedulers have made in lending and taking back. Each names its report."""

import pytest
from msgspec.structs import replace

from moorage.client import NoCapacity, OverQuota
from moorage.messages import commands
from moorage.messages import events as e
from moorage.messages import operations as ops
from tests.harness import GIB
from tests.sharing.fleet import DAY_S, MIN_RUN_S, Fleet
from tests.sharing.test_queue import lent


def test_freed_room_is_counted_once():
    """Kueue #804: two owners reclaimed together, and one eviction admitted both."""
    fleet = lent(2, a=1, b=1)

    fleet.ask("a/one")
    fleet.ask("b/two")
    fleet.settle()

    assert (fleet.evicted, fleet.those("running")) == (["job-1", "job-2"], {"one", "two"})


def test_one_eviction_serves_two_if_it_frees_enough():
    fleet = Fleet(2, 2, lab=0, a=1, b=1)
    fleet.borrow("lab/wide", 2, count=2)
    fleet.wait(MIN_RUN_S)

    fleet.ask("a/one")
    fleet.ask("b/two")
    fleet.settle()

    assert len(fleet.evicted) == 1
    assert fleet.those("running") > {"one", "two"}


def test_the_victim_does_not_come_back_ahead_of_the_taker():
    """Kueue #2821 and #3779: it sorted first, returned, and was evicted again without end."""
    fleet = Fleet(1, lab=0, desks=1)
    fleet.borrow("lab/job", priority=1_000_000)
    fleet.wait(2 * DAY_S)

    fleet.borrow("desks/desk", priority=-1_000_000)
    fleet.wait(2 * DAY_S)

    assert (fleet.evicted, fleet.those("running")) == (["job"], {"desk"})


@pytest.mark.parametrize("shares", [(0, 0), (0, 2), (1e-9, 1.999999999), (1, 1)])
def test_extreme_shares_come_to_rest(shares):
    """Kueue #6774: with zero or huge weights, queues evicted each other."""
    fleet = Fleet(2, a=shares[0], b=shares[1])
    for name in ("a/a1", "a/a2", "b/b1", "b/b2", "a/a3"):
        fleet.borrow(name)

    fleet.wait(5 * DAY_S)

    assert len(fleet.evicted) == int(shares[1])
    assert len(fleet.those("running")) == 2


def test_the_final_set_of_victims_is_needed_and_fair():
    """Kueue #14543: pruning some victims made the eviction of others unfair."""
    fleet = Fleet(3, lab=1, desks=2)
    fleet.borrow("lab/small")
    fleet.borrow("lab/large", 2)
    fleet.wait(MIN_RUN_S)
    fleet.run("desks/desk", 2)
    assert fleet.evicted == ["large"]

    fleet = Fleet(2, 1, lab=1, desks=2)
    fleet.borrow("lab/job", count=2, host="gpu-1")
    fleet.wait(MIN_RUN_S)
    with pytest.raises(NoCapacity):  # The second victim would be within its share.
        fleet.ask("desks/desk", 2)


def test_the_taker_keeps_its_place_while_victims_stop():
    """Kueue PR #7157: a job that could not be placed displaced it, and the victims returned."""
    fleet = lent(2, desks=2)
    fleet.ask("desks/desk")

    fleet.ask("desks/hopeless", 2, count=1, queue=True, priority=-1)
    fleet.ask("desks/huge", 0, vcpus=64, queue=True, priority=9)
    fleet.decide()
    fleet.settle()

    assert (fleet.evicted, fleet.those("running")) == (["job-1"], {"desk", "job-2"})


def test_a_kept_place_yields_to_a_higher_priority():
    """Kueue #7301."""
    fleet = lent(1, desks=1)
    fleet.ask("desks/low", queue=True)

    fleet.ask("desks/high", queue=True, priority=1)
    fleet.settle()

    assert (fleet.evicted, fleet.those("running")) == (["job-1"], {"high"})


@pytest.mark.parametrize("verb", ["delete", "stop"])
def test_a_kept_place_ends_with_its_plan(verb):
    """Kueue PR #14863: it outlived a preemption that had failed."""
    fleet = lent(1, desks=1)
    fleet.ask("desks/desk")

    fleet.do(verb, "desks/desk")

    assert fleet.those("running") == {"job-1"}


def test_a_blocked_request_lets_others_borrow():
    """Kueue #4809: a blocked head kept its queue's idle quota from being lent."""
    fleet = Fleet(2, 2, lab=0, desks=4)
    for number in (1, 2):
        fleet.run(f"desks/desk-{number}", host=f"gpu-{number}")
    fleet.run("desks/wide", 2, queue=True)

    fleet.borrow("lab/job", count=2)

    assert fleet.those("queued") == {"wide"}


def test_a_deleted_projects_share_goes_back_to_the_rest():
    """Kueue #5937: a deleted queue's quota was still admitted against."""
    fleet = Fleet(2, gone=1, lab=1)
    fleet.run("web", queue=True)

    fleet.offline.obey(ops.DELETE_PROJECT, commands.DeleteProject(name="gone"))
    fleet.settle()
    fleet.offline.obey(ops.CREATE_PROJECT, commands.CreateProject(name="gone"))

    assert fleet.those("running") == {"web"}
    with pytest.raises(OverQuota):
        fleet.ask("gone/late")


def test_a_victim_is_chosen_and_placed_again_by_its_own_needs():
    """KAI #1939: a victim with no GPU was killed, though a host with no GPU had room for it."""
    fleet = Fleet(2, 1, lab=0, desks=2)
    fleet.borrow("lab/plain", 0, host="gpu-1")
    fleet.borrow("lab/job", host="gpu-1")
    fleet.wait(MIN_RUN_S)

    fleet.run("desks/desk", 2)

    assert (fleet.evicted, fleet["lab/job"].host) == (["job"], "gpu-2")
    assert fleet.those("running") == {"plain", "job", "desk"}


def test_a_broken_card_is_planned_around():
    """HiveD #25: quota ignored broken GPUs, and one placement was tried for ever."""
    fleet = lent(1, 1, desks=1)
    host = fleet.cell.hosts[fleet["lab/job-1"].host]
    (cards,) = host.inventory.card_sets
    broken = replace(cards, cards=(replace(cards.cards[0], problem="fell off the bus"),))
    inventory = replace(host.inventory, card_sets=(broken,))
    fleet.offline.record(e.HostReported(host.name, host.name, inventory))

    fleet.run("desks/desk")

    assert (fleet.evicted, fleet["desks/desk"].state) == (["job-2"], "running")


def test_every_gpu_of_a_batch_is_planned_on_the_state_after_the_evictions():
    """Nomad #27820: a second request for a GPU saw the state before them."""
    fleet = lent(2, 2, desks=4)

    fleet.run("desks/desk", gpu=["T4-16Q", "T4-8Q"], count=2)

    assert fleet.those("running") == {"desk-1", "desk-2"}


def test_the_evicted_return_on_the_same_disk():
    """Nomad #9890: a preempted job never came back."""
    fleet = Fleet(1, 1, lab=0, desks=2)
    fleet.borrow("lab/job", disks_mib=(GIB,))
    before = fleet["lab/job"]
    fleet.wait(MIN_RUN_S)
    fleet.run("desks/desk", host=before.host)
    assert fleet.queue() == [("job", "room")]  # The other host is idle, and lacks its disk.

    fleet.do("delete", "desks/desk")

    after = fleet["lab/job"]
    assert (after.state, after.host, after.disks) == ("running", before.host, before.disks)
