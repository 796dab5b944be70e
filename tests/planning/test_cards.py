"""Health, NUMA nodes, and what a driver will put in one VM."""

import pytest
from msgspec.structs import replace

from moorage.client import Invalid, NoCapacity
from moorage.domain.gpus.cards import Card, CardSet
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS
from moorage.messages.events import HostReported
from moorage.state.views.instances import instance_view
from tests.harness import cards_of, host, offline, vm


def report(planner, name, *cards, **fields):
    inventory = planner.cell.hosts[name].inventory
    card_sets = (CardSet(BUILT_IN_CARDS["T4"], cards),)
    planner.record(HostReported(name, name, replace(inventory, card_sets=card_sets, **fields)))


def on_nodes(*nodes):
    return [Card(f"card{index}", node) for index, node in enumerate(nodes)]


def test_several_gpus_come_from_one_numa_node():
    planner = offline(host("gpu-1"))
    report(planner, "gpu-1", *on_nodes(0, 1, 1, 0))

    batch = planner.create(vm("web", count=2, gpu="T4-16Q:2"))

    assert [cards_of(each) for each in batch.instances] == [{"card0", "card3"}, {"card1", "card2"}]


def test_host_with_the_cards_on_one_node_wins_but_two_nodes_are_no_reason_to_refuse():
    planner = offline(host("a-split"), host("b-together"))
    report(planner, "a-split", *on_nodes(0, 1))
    report(planner, "b-together", *on_nodes(1, 1, 1))

    batch = planner.create(vm("web", count=2, gpu="T4-16Q:2"))

    assert [each.host for each in batch.instances] == ["b-together", "a-split"]


def test_unhealthy_card_takes_nothing_keeps_its_claims_and_shows_on_them():
    planner = offline(host("gpu-1"))
    report(planner, "gpu-1", Card("a"), Card("b"))
    planner.create(vm("old", gpu="T4-8Q"))

    report(planner, "gpu-1", Card("a", problem="it fell off the bus"), Card("b"))

    with pytest.raises(NoCapacity, match=r"only 2 fit(?s:.*)T4 a is unhealthy \(it fell off"):
        planner.create(vm("new", count=3, gpu="T4-8Q"))
    old = instance_view(planner.cell, planner.cell.instance("old"))
    assert (old.detail, old.gpus[0].card) == ("card a: it fell off the bus", "a")
    report(planner, "gpu-1", Card("a"), Card("b"))
    assert len(planner.create(vm("new", count=3, gpu="T4-8Q")).instances) == 3


@pytest.mark.parametrize("other", ["T4-4C", "A10-4Q"])
def test_profiles_that_the_driver_will_not_combine_are_refused_at_create(other):
    planner = offline(host("gpu-1", gpus=["T4", "A10"]))

    with pytest.raises(Invalid, match=f"does not put T4-4Q and {other} in one VM"):
        planner.create(vm("web", gpu=["T4-4Q", other]))


def test_hosts_limit_on_gpus_in_one_instance_is_a_rule():
    planner = offline(host("gpu-1"))
    report(planner, "gpu-1", Card("a"), max_gpus_per_instance=2)

    with pytest.raises(NoCapacity, match="1 does not allow 3 GPUs in one instance"):
        planner.create(vm("web", gpu="T4-4Q:3"))
    assert len(planner.create(vm("web", gpu="T4-4Q:2")).instances[0].gpus) == 2
