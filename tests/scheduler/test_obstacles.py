"""The reconcilers on a cell in memory, where each record can be counted."""

import pytest
from msgspec.structs import replace

from moorage.client import Constraint, NoCapacity
from moorage.domain.gpus.cards import CardSet
from moorage.messages import events as e
from moorage.state.views.instances import instance_view
from tests.harness import host, offline, vm

POOLED = {
    "P": {"sharing": "pooled", "capacity": 8, "profiles": {"P1": {"size": 1}, "P2": {"size": 2}}}
}


def placed(planner):
    events = [event for decision in planner.reconcile() for event in decision.events]
    return {
        planner.cell.instances[x.instance].name: x.host
        for x in events
        if isinstance(x, e.ClaimPlaced)
    }


def obstacle(planner, name):
    return instance_view(planner.cell, planner.cell.instance(name)).obstacle


def test_card_that_returns_with_a_lower_limit_still_takes_other_profiles():
    planner = offline(host("a", gpus=["P"]), host("b", gpus=["P"]), cards=POOLED)
    planner.create(vm("small", count=3, gpu="P1", host="a"))
    planner.create(vm("gpu", gpu="P2", host="b"))
    planner.create(vm("plain", host="b"))
    inventory = planner.cell.hosts["a"].inventory
    ((model, cards),) = [(each.model, each.cards) for each in inventory.card_sets]
    lower = replace(model, profiles=(replace(model.profiles[0], max=1), model.profiles[1]))
    planner.record(e.HostReported("a", "a", replace(inventory, card_sets=(CardSet(lower, cards),))))

    assert planner.create(vm("new", gpu="P2", host="a")).instances
    with pytest.raises(NoCapacity):
        planner.create(vm("one-more", gpu="P1", host="a"))
    planner.record(e.HostFenced("b", attested=True))
    assert placed(planner) == {"gpu": "a", "plain": "a"}


def test_obstacle_is_recorded_again_only_once_it_has_stopped_being_true():
    planner = offline(host("old", gpus=["T4"]), host("new", gpus=["T4"], cpus=8))
    planner.create(vm("web", gpu="T4-8Q", vcpus=6, host="old"))
    planner.create(vm("cpus", vcpus=4, host="new"))
    planner.record(e.HostFenced("old", attested=True), e.HostCordoned("new"))
    assert placed(planner) == {}
    assert "1 is cordoned" in obstacle(planner, "web")

    planner.record(e.HostUncordoned("new"))
    assert placed(planner) == {}
    assert "1 has too few free CPUs" in obstacle(planner, "web")

    planner.create(vm("card", vcpus=1, gpu="T4-16Q"))
    planner.record(e.HostCordoned("old"))
    assert list(planner.reconcile()) == []

    planner.record(e.InstanceRemoved(planner.cell.instance("cpus").id))
    planner.record(e.InstanceRemoved(planner.cell.instance("card").id))
    assert placed(planner) == {"web": "new"}


def test_like_instances_are_evacuated_as_completely_as_a_batch_is_placed():
    """Placed one by one, each on the fullest cards, only two of these would fit."""
    planner = offline(host("old", gpus=["T4"] * 6), host("new", gpus=["T4"] * 3))
    shape = {"gpu": "T4-8Q:2", "gpu_policy": "distinct-cards"}
    planner.create(vm("web", count=3, host="old", **shape))

    planner.record(e.HostFenced("old", attested=True))

    assert placed(planner) == {f"web-{n}": "new" for n in (1, 2, 3)}


def test_obstacle_names_the_constraint_that_is_unmet_now():
    planner = offline(host("old", meta={"a": "1", "b": "1"}), host("new"))
    planner.create(
        vm("web", constraints=(Constraint("meta.a", "=", "1"), Constraint("meta.b", "=", "1")))
    )
    planner.record(e.HostFenced("old", attested=True))
    assert placed(planner) == {}
    assert "does not meet meta.a" in obstacle(planner, "web")

    inventory = replace(planner.cell.hosts["new"].inventory, meta={"a": "1"})
    planner.record(e.HostReported("new", "new", inventory))

    assert placed(planner) == {}
    assert "does not meet meta.b" in obstacle(planner, "web")


def test_deleting_the_released_member_that_spread_a_group_by_rack_lets_another_leave():
    planner = offline(host("a", count=3, meta={"rack": "a"}), host("b", meta={"rack": "b"}))
    planner.create(vm("stays", anti_affinity="db", host="a-1"))
    planner.create(vm("leaves", anti_affinity="db", host="a-2"))
    planner.create(vm("wide", anti_affinity="db", spread_by="meta.rack", host="b"))
    wide = planner.cell.instance("wide").id
    planner.record(e.PowerOrdered(wide, "wide", "stop"), e.ClaimReleased(wide, 1))
    planner.record(e.HostCordoned("b"), e.HostFenced("a-2", attested=True))
    assert placed(planner) == {}

    planner.record(e.InstanceRemoved(wide))

    assert placed(planner) == {"leaves": "a-3"}
