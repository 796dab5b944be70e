"""Positioned cards, beside a brute force that shares no code with the planner."""

import random
from functools import cache
from itertools import product

import pytest

from moorage.client import Invalid, NoCapacity
from moorage.messages.events import InstanceRemoved
from tests.harness import host, offline, vm
from tests.planning.brute_force import obeys

A100 = {"model": "A100", "kind": "vendor-vfio", "mig": "managed"}


def any_card(dice):
    """Its starts are any at all, so runs of one profile may overlap each other."""
    capacity, profiles = dice.randint(4, 8), {}
    for name in "abc":
        size = dice.randint(1, 3)
        starts = dice.sample(range(capacity - size + 1), dice.randint(1, capacity - size + 1))
        profiles[name] = {"size": size, "starts": starts[:4]} | dice.choice([{}, {}, {"max": 2}])
    return {"sharing": "positioned", "capacity": capacity, "profiles": profiles}


def is_sound(card, held):
    profiles = card["profiles"]
    slots = [at for name, start in held for at in range(start, start + profiles[name]["size"])]
    names = [name for name, _ in held]
    return len(slots) == len(set(slots)) and all(
        start in profiles[name]["starts"] and names.count(name) <= profiles[name].get("max", 9)
        for name, start in held
    )


def most(cards, held, wanted, policy, limit):
    starts = [[card["profiles"][name]["starts"] for card in cards] for name in wanted]
    spots = [[(index, at) for index, its in enumerate(each) for at in its] for each in starts]

    @cache
    def search(held, limit):
        best = 0
        for chosen in product(*spots) if limit else ():
            after = [list(each) for each in held]
            for name, (index, start) in zip(wanted, chosen, strict=True):
                after[index].append((name, start))
            if obeys(policy, [index for index, _ in chosen]) and all(map(is_sound, cards, after)):
                best = max(best, 1 + search(tuple(tuple(sorted(e)) for e in after), limit - 1))
            if best == limit:
                break
        return best

    return search(tuple(map(tuple, held)), limit)


def test_a_batch_on_partly_used_cards_is_placed_exactly_when_it_can_be():
    short = 0
    for seed in range(100):
        dice = random.Random(seed)
        models = {"x": any_card(dice), "y": any_card(dice)}
        fitted = dice.choices("xy", k=dice.randint(1, 3))
        planner = offline(host("gpu-1", gpus=fitted), cards=models)
        cards, placed = [models[name] for name in fitted], {}

        def held(fitted=fitted, placed=placed):
            gpus = [gpu for each in placed.values() for gpu in each]
            ids = (f"0000:{0x3B + index:x}:00.0" for index in range(len(fitted)))
            return [[(gpu.profile, gpu.start) for gpu in gpus if gpu.card == id] for id in ids]

        for number in range(6):
            wanted = sorted(dice.choices("abc", k=dice.choice([1, 1, 2, 2, 3])))
            policy = dice.choice(["any", "any", "same-card", "distinct-cards"])
            count = dice.randint(1, 4)
            request = vm(f"vm{number}", gpu=wanted, gpu_policy=policy, count=count, min_count=1)
            expected = most(cards, held(), wanted, policy, count)
            try:
                members = planner.create(request).instances
            except NoCapacity:
                members = ()

            placed |= {each.id: each.gpus for each in members}
            assert len(members) == expected, seed
            assert all(map(is_sound, cards, held())), seed
            assert all(obeys(policy, [gpu.card for gpu in each.gpus]) for each in members), seed
            short += 0 < expected < count
            for id in [id for id in placed if dice.random() < 0.4]:
                planner.record(InstanceRemoved(id))
                del placed[id]
    assert short > 50


@pytest.mark.parametrize("policy", ["usable", "pack", "spread"])
def test_small_ones_leave_the_largest_profiles_possible(policy):
    planner = offline(host("gpu-1", gpus=[A100]))
    planner.policy = policy

    starts = [
        planner.create(vm(f"vm{number}", gpu=f"A100-{shape}C")).instances[0].gpus[0].start
        for number, shape in enumerate(("1-5", "2-10", "4-20"))
    ]

    assert starts == [6, 4, 0]


def test_a_card_has_media_engines_for_one_partition():
    with pytest.raises(NoCapacity, match="only 1 fits"):
        offline(host("gpu-1", gpus=[A100])).create(vm("video", count=2, gpu="A100-1-5CME"))


@pytest.mark.parametrize(
    ("card", "complaint"),
    [
        ({"profiles": {"a": {"size": 1}}}, "a needs starts"),
        ({"capacity": 4, "profiles": {"a": {"size": 2, "starts": [0, 3]}}}, "slots are 0 to 3"),
        ({"profiles": {"a": {"size": 1, "starts": [-1, 0]}}}, "takes 1 slots from -1"),
        ({"profiles": {"a": {"size": 1, "starts": [1, 1]}}}, "a start twice"),
        ({"profiles": {"a": {"size": 1, "starts": [10**9]}}}, "at most 256 slots"),
        ({"sharing": "pooled", "profiles": {"a": {"size": 1, "starts": [0]}}}, "need `sharing"),
    ],
)
def test_a_card_whose_starts_make_no_sense_is_refused(card, complaint):
    with pytest.raises(Invalid, match=complaint):
        offline(host("gpu-1", gpus=["x"]), cards={"x": {"sharing": "positioned"} | card})
