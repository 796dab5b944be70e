"""A dry run says whether its instances would start, borrow or wait."""

from tests.sharing.fleet import Fleet


def foreseen(fleet, name, cards=1, **fields):
    plan = fleet.ask(name, cards, dry_run=True, **fields)
    return plan.borrows, plan.waits.partition(":")[0]


def test_a_create():
    fleet = Fleet(4, lab=2, other=2)
    may = {"preemptible": True, "queue": True}

    assert foreseen(fleet, "lab/a", 2, **may) == (False, "")
    assert foreseen(fleet, "lab/a", 3, **may) == (True, "")
    fleet.borrow("lab/held", 2)
    # One that cannot be evicted pushes the others past the share, and borrows nothing itself.
    assert foreseen(fleet, "lab/a") == (False, "")
    assert foreseen(fleet, "lab/a", **may) == (True, "")
    assert foreseen(fleet, "lab/a", 3, **may) == (False, "it waits for room")
    fleet.run("other/firm", 2)
    assert foreseen(fleet, "other/a", queue=True) == (False, "it waits for its share")
    assert sorted(each.name for each in fleet.cell.instances.values()) == ["firm", "held"]


def test_a_start():
    fleet = Fleet(2, lab=1, other=1)
    fleet.borrow("lab/job", 2)
    fleet.do("stop", "lab/job", release=True)

    assert fleet.order("start", "lab/job", dry_run=True).borrows
    fleet.run("other/desk")
    assert fleet.order("start", "lab/job", dry_run=True).waits == "it waits for room"
    assert not fleet.order("start", "lab/job").waits
