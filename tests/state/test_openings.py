"""Whatever frees room wakes the reconcilers that wait for some."""

from moorage.messages import events as e
from moorage.planning.trial import Placement
from moorage.scheduler.decisions.placing_again import new_claim
from tests.harness import host, offline, vm


def test_releasing_one_of_two_equal_claims_on_a_host_frees_room():
    planner = offline(host("gpu-1"))
    planner.create(vm("db"))
    cell = planner.cell
    db = cell.instance("db")
    planner.record(e.ClaimEnded(db.id, 1), new_claim(db, Placement("gpu-1", (), None, ())))

    planner.record(e.ClaimReleased(db.id, 1))

    assert cell.last_opening == cell.seq
