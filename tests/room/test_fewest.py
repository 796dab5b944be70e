"""Plans for room, beside a brute force, on small fleets that are filled at random."""

import contextlib
import itertools
import random
from collections import Counter

import pytest

from moorage.client import Constraint, NoCapacity
from tests.harness import GIB, host
from tests.room.brute_force import CARD, STARTS, Cost, Guest, Host, World
from tests.room.fleet import Fleet

EXAMPLES = 80


def guest(dice, sizes):
    return Guest(
        vcpus=dice.choice([1, 1, 2, 3]),
        memory=dice.choice([1, 1, 2, 3]),
        sizes=dice.choice(sizes),
        gpu_policy=dice.choice(["any", "any", "same-card", "distinct-cards"]),
        rack=dice.choice([None] * 7 + ["a"]),
        is_in_group=dice.random() < 0.2,
        is_restartable=dice.random() < 0.85,
    )


def ask(fleet, world, name, guest, **fields):
    group = {"anti_affinity": "g", "spread_by": "meta.rack" if world.spread_by_rack else "host"}
    return fleet.ask(
        name,
        gpu=[f"s{size}" for size in guest.sizes],
        vcpus=guest.vcpus,
        memory_mib=guest.memory * GIB,
        gpu_policy=guest.gpu_policy,
        constraints=(Constraint("meta.rack", "=", guest.rack),) if guest.rack else (),
        restartable=guest.is_restartable,
        **(group if guest.is_in_group else {}) | fields,
    )


def filled(dice, sharing):
    # Each start multiplies what the brute force must try.
    most_cards, most_hosts = (2, 2) if sharing == "positioned" else (3, 3)
    hosts = [
        Host(
            f"h{n}",
            min(dice.choice([1, 2, 2, 3]), most_cards),
            dice.randint(5, 12),
            dice.randint(5, 12),
            dice.choice("ab"),
        )
        for n in range(min(dice.choice([1, 2, 2, 3, 3]), most_hosts))
    ]
    world = World(hosts, sharing, spread_by_rack=dice.random() < 0.4)
    card = {
        "sharing": sharing,
        "capacity": CARD,
        "profiles": {
            f"s{n}": {"size": n, "starts": STARTS[n] * (sharing == "positioned")} for n in STARTS
        },
    }
    entries = (
        host(
            h.name,
            cpus=h.cpus,
            memory_mib=h.memory * GIB,
            gpus=["X"] * h.cards,
            meta={"rack": h.rack},
        )
        for h in hosts
    )
    fleet, guests = Fleet.of(*entries, cards={"X": card}), []
    for number in range(dice.randint(3, 6)):
        new = guest(dice, [(), (1,), (1,), (1,), (2,), (1, 1), (2, 1)])
        fleet.offline.policy = dice.choice(["spread", "spread", "spread", "pack"])
        with contextlib.suppress(NoCapacity):
            (placed,) = ask(fleet, world, f"g{number}", new).instances
            cards = tuple(int(gpu.card[5:7], 16) - 0x3B for gpu in placed.gpus)
            starts = tuple(gpu.start for gpu in placed.gpus)
            guests.append(new._replace(host=placed.host, cards=cards, starts=starts))
    fleet.offline.policy = "usable"
    fleet.settle()
    return world, fleet, guests


def examples(sharing):
    """Each asks for one more than fits as things are, and for no more than is free in all."""
    for seed in itertools.count():
        dice = random.Random(seed)
        world, fleet, guests = filled(dice, sharing)
        for _ in range(8):
            request = guest(dice, [(), (2,), (4,), (4,), (4,), (2, 2), (4, 4), (4, 1)])
            request = request._replace(vcpus=dice.choice([1, 1, 2, 5]), is_restartable=False)
            count = next((n for n in (1, 2, 3) if not world.seats(guests, request, n)), None)
            if count and world.has_in_all([*guests, *[request] * count]):
                yield seed, world, fleet, guests, request, count
                break


@pytest.mark.parametrize("sharing", ["equal-size", "pooled", "positioned"])
def test_room_is_made_whenever_it_can_be_with_the_fewest_and_kindest_moves(sharing):
    seen = Counter()
    for seed, world, fleet, guests, request, count in itertools.islice(examples(sharing), EXAMPLES):
        before = fleet.cell.seq
        best = world.cheapest(guests, request, count)

        try:
            batch = ask(fleet, world, "big", request, count=count, make_room=True)
        except NoCapacity:
            assert (best, fleet.cell.seq) == (None, before), seed
            seen["refused"] += 1
            continue
        fleet.settle()

        cold = [each for each in batch.moves if not each.live]
        cost = Cost(len(batch.moves), len(cold), sum(each.to != each.host for each in cold))
        assert (cost, batch.is_bounded) == (best, False), seed
        assert len(fleet.those("running")) == len(guests) + count, seed
        seen[min(cost.moves, 2)] += 1
    assert min(seen[kind] for kind in ("refused", 1, 2)) >= 3, seen
