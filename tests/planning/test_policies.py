import contextlib
import random

import msgspec
import pytest

from moorage.client import Constraint, GpuRequest, NoCapacity
from moorage.domain.fleet.room import room_left
from moorage.domain.guests.specs import Shape
from moorage.messages import events
from moorage.planning import trial
from moorage.planning.explain.survey import watching
from moorage.planning.scoring import POLICIES
from moorage.state.mix import Demand, SavedDemand
from tests.harness import GIB, cards_of, host, offline, pool, vm


def under(policy, *hosts):
    planner = offline(*hosts)
    planner.policy = policy
    return planner


def cards_used(batch):
    return {(member.host, card) for member in batch.instances for card in cards_of(member)}


@pytest.mark.parametrize(("policy", "hosts", "cards"), [("pack", 1, 1), ("spread", 2, 4)])
def test_pack_fills_one_card_and_spread_takes_all(policy, hosts, cards):
    planner = under(policy, host("gpu", count=2, gpus=["T4", "T4"]))

    used = cards_used(planner.create(vm("web", count=4, gpu="T4-4Q")))

    assert (len({name for name, _ in used}), len(used)) == (hosts, cards)


@pytest.mark.parametrize(("policy", "chosen"), [("usable", "roomy"), ("pack", "tight")])
def test_only_the_default_keeps_the_cpus_that_a_free_card_needs(policy, chosen):
    planner = under(
        policy, host("tight", cpus=8, gpus=["T4"] * 2), host("roomy", cpus=64, gpus=["T4"] * 4)
    )
    planner.create(vm("seen", gpu="T4-16Q", vcpus=4, host="roomy"))

    assert planner.create(vm("hungry", gpu="T4-16Q", vcpus=8)).instances[0].host == chosen


def test_new_disks_go_to_the_most_room_among_equal_hosts():
    planner = offline(host("a", storage=[pool(size_gib=100)]), host("b", storage=[pool()]))

    assert planner.create(vm("db", disks_mib=(GIB,))).instances[0].host == "b"


@pytest.mark.parametrize("policy", POLICIES)
def test_survey_accounts_for_every_host_and_leads_with_the_planners_choice(policy):
    planner = under(
        policy,
        host("cpu", storage=[pool()]),
        host("diskless", gpus=["T4"]),
        host("gpu", count=4, gpus=["T4"], storage=[pool()]),
        host("lab", gpus=["T4"], node_pool="lab"),
    )
    planner.create(vm("first", gpu="T4-4Q", host="gpu-2"))
    request = vm("web", gpu="T4-4Q", node_pool="default", disks_mib=(GIB,))

    surveys = {}
    with watching(surveys.__setitem__):
        batch = planner.create(request)
    seen = surveys["web"]

    assert seen.removed == {
        "are not in node pool default": ["lab"],
        "have no card that offers T4-4Q": ["cpu"],
        "have no storage pool": ["diskless"],
    }
    assert (seen.able, len(seen.best)) == (4, 3)
    assert list(seen.best[0].score) == [*POLICIES[policy].parts, "free_storage_mib", "free_vcpus"]
    assert seen.best[0].host == batch.instances[0].host


def test_create_scores_only_the_rooms_that_changed_since_the_last_of_its_shape(monkeypatch):
    planner = offline(*(host(f"gpu-{n}", cpus=16 + n, gpus=["T4"] * 2) for n in range(50)))
    scored, rank = [], trial.rank
    monkeypatch.setattr(trial, "rank", lambda *asked: scored.append(asked) or rank(*asked))
    counts = []

    for number in range(20):
        scored.clear()
        planner.create(vm(f"vm{number}", gpu="T4-4Q"))
        counts.append(len(scored))

    # The first placement makes the first mix, and more of the same shape leave that as it is.
    assert counts == [50, 50] + [1] * 18


def test_mix_follows_demand_that_has_moved():
    small, large = (Shape(2, GIB, (GpuRequest(name),)) for name in ("T4-4Q", "T4-16Q"))
    demand = Demand()
    for shape, members in ((small, 90), (large, 90), (small, 95), (large, 85)):
        demand.count(shape, members)
    assert dict(demand.mix.weights) == {small: 90, large: 90}

    demand.count(large, 360)

    assert dict(demand.mix.weights) == {small: 185, large: 535}


def story(planner, between_requests):
    """The answers to seeded requests, while instances leave and hosts are cordoned."""
    rng, cell, answers = random.Random(7), planner.cell, []
    for number in range(250):
        between_requests(planner)
        if number % 4 == 3:
            planner.record(events.InstanceRemoved(rng.choice(list(cell.instances.values())).id))
        if number % 10 == 9:
            change = rng.choice([events.HostCordoned, events.HostUncordoned])
            planner.record(change(rng.choice(list(cell.hosts.values())).name))
        request = vm(
            f"vm{number}",
            count=rng.choice([1, 1, 3]),
            vcpus=rng.choice([1, 6]),
            gpu=rng.choice([(), "T4-2Q", "T4-4Q", "T4-8Q:2"]),
            constraints=rng.choice([(), (Constraint("meta.rack", "=", rng.choice("ab")),)]),
        )
        try:
            answers.append(planner.create(request))
        except NoCapacity as refused:
            answers.append(refused.message)
    return answers


@pytest.mark.parametrize("policy", POLICIES)
def test_plans_depend_on_nothing_that_the_planner_remembers(policy):
    racks = [host(rack, count=8, cpus=32, gpus=["T4"] * 3, meta={"rack": rack}) for rack in "ab"]

    def rehearse(planner):
        with contextlib.suppress(NoCapacity):
            planner.create(vm("dry", count=5, gpu="T4-4Q", dry_run=True))

    def forget(planner):
        planner.cell.rooms.ranking_cache.clear()
        saved = msgspec.json.encode(planner.cell.demand.dump())
        planner.cell.demand = Demand()
        planner.cell.demand.load(msgspec.json.decode(saved, type=SavedDemand))

    answers = story(under(policy, *racks), rehearse)

    assert answers == story(under(policy, *racks), forget)
    assert 20 < sum(isinstance(answer, str) for answer in answers) < 200


def test_a_room_that_is_kept_up_equals_one_that_is_worked_out_anew():
    def compare(planner):
        cell = planner.cell
        with contextlib.suppress(NoCapacity):
            planner.create(vm("dry", count=2, gpu="T4-2Q", dry_run=True))
        for each in cell.hosts.values():
            claims = [claim for _, claim in cell.claims_on(each.name)]
            assert cell.rooms[each.name] == room_left(each.offered, claims)

    hosts = host("a", count=16, cpus=32, gpus=["T4"] * 3, meta={"rack": "a"})
    story(under("usable", hosts), compare)
