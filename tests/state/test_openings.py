"""Whatever frees room wakes the reconcilers that wait for some."""

from moorage.messages import events as e
from moorage.messages import operations as ops
from moorage.planning.trial import Placement
from moorage.scheduler.decisions.placing.placing_again import new_claim
from tests.harness import host, offline, vm, volume
from tests.sharing.fleet import Fleet


def test_releasing_one_of_two_equal_claims_on_a_host_frees_room():
    planner = offline(host("gpu-1"))
    planner.create(vm("db"))
    cell = planner.cell
    db = cell.instance("db")
    planner.record(e.ClaimEnded(db.id, 1), new_claim(db, Placement("gpu-1", (), None, ())))

    planner.record(e.ClaimReleased(db.id, 1))

    assert cell.last_opening == cell.seq


def test_a_volume_may_take_the_room_that_a_reservation_needs_for_its_disks():
    fleet = Fleet(1, lab=0, desks=1)
    fleet.borrow("lab/job")
    fleet.run("desks/desk", queue=True)
    assert fleet.cell.instance("desk", "desks").reservation

    fleet.offline.obey(ops.CREATE_VOLUME, volume("data"))

    assert fleet.cell.last_opening == fleet.cell.seq
