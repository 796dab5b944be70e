"""A batch is placed exactly when it can be."""

from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.client import NoCapacity
from moorage.domain.gpus.card_use import CardUse, holding
from moorage.domain.gpus.cards import CardModel, Profile
from moorage.domain.guests.specs import GpuRequest
from moorage.planning.gpus.packing import most_members
from tests.harness import GIB, host, offline, pool, vm
from tests.planning.brute_force import card_is_sound, most_in_fleet, most_on_cards, obeys

PROFILES = ["a", "b", "c"]
policies = st.sampled_from(["any", "same-card", "distinct-cards"])


@st.composite
def card_models(draw):
    offered = draw(st.sampled_from([PROFILES, PROFILES, PROFILES[:2], PROFILES[1:]]))
    return {
        "sharing": draw(st.sampled_from(["equal-size", "pooled"])),
        "capacity": draw(st.integers(3, 7)),
        "profiles": {
            name: {"size": draw(st.integers(1, 3))} | draw(st.sampled_from([{}, {}, {"max": 2}]))
            for name in offered
        },
    }


def gpu_requests(most):
    return st.lists(st.sampled_from(PROFILES), max_size=most).map(sorted)


@st.composite
def fleets(draw):
    # The model `every` is on a host that takes nothing, so that no profile is unknown.
    every = {"sharing": "pooled", "capacity": 1, "profiles": {p: {"size": 1} for p in PROFILES}}
    cards = {"x": draw(card_models()), "y": draw(card_models()), "every": every}
    shared = [pool(name, draw(st.integers(1, 3)), shared=True, headroom_percent=0) for name in "pq"]
    hosts = [
        host(
            f"h{number}",
            cpus=draw(st.sampled_from([2, 5, 16, 16])),
            memory_mib=draw(st.sampled_from([3, 16, 16])),
            gpus=draw(st.lists(st.sampled_from("xy"), min_size=1, max_size=4)),
            meta={"rack": draw(st.sampled_from("rs"))},
            storage=draw(st.lists(st.sampled_from([*shared, pool("own", 2, headroom_percent=0)]),
                                  unique_by=lambda each: each["name"])),
        )
        for number in range(draw(st.integers(1, 3)))
    ]  # fmt: skip
    return cards, hosts


requests = st.fixed_dictionaries(
    {
        "count": st.integers(1, 5),
        "vcpus": st.integers(1, 2),
        "memory_mib": st.integers(1, 2),
        "gpu": gpu_requests(3),
        "gpu_policy": policies,
        "disks_mib": st.sampled_from([(), (), (GIB,)]),
        "spread_by": st.sampled_from([None, None, None, "host", "meta.rack"]),
    }
)


class Books:
    """What the fleet holds, kept from the planner's replies alone."""

    def __init__(self, cards, hosts):
        self.cards = {h["name"]: [cards[model] for model in h["gpus"]] for h in hosts}
        self.hosts = {h["name"]: dict(h) for h in hosts}
        self.held = {name: [[] for _ in cards] for name, cards in self.cards.items()}
        self.pools = {
            self.pool_id(h["name"], p): p["size_gib"] for h in hosts for p in h["storage"]
        }
        self.places = defaultdict(set)

    def pool_id(self, name, pool):
        return f"shared:{pool['name']}" if pool.get("shared") else f"{name}/{pool['name']}"

    def place(self, name, request):
        return {None: None, "host": name, "meta.rack": self.hosts[name]["meta"]["rack"]}[
            request["spread_by"]
        ]

    def most(self, request):
        options = []
        for name, each in self.hosts.items():
            place = self.place(name, request)
            limit = min(
                0 if place in self.places[request["spread_by"]] - {None} else request["count"],
                each["cpus"] // request["vcpus"],
                each["memory_mib"] // request["memory_mib"],
            )
            most = most_on_cards(
                self.cards[name], self.held[name], request["gpu"], request["gpu_policy"], limit
            )
            pools = [self.pool_id(name, p) for p in each["storage"]]
            options.append((most, place, pools if request["disks_mib"] else None))
        return most_in_fleet(options, self.pools, request["count"])

    def enter(self, cell, request, member):
        each = self.hosts[member.host]
        each["cpus"] -= request["vcpus"]
        each["memory_mib"] -= request["memory_mib"]
        ids = [card.id for card, _ in cell.hosts[member.host].inventory.cards]
        for gpu in member.gpus:
            self.held[member.host][ids.index(gpu.card)].append(gpu.profile)
        for disk in member.disks:
            self.pools[cell.volumes[disk.volume].pool] -= 1
        place = self.place(member.host, request)
        assert place is None or place not in self.places[request["spread_by"]]
        self.places[request["spread_by"]].add(place)
        assert [gpu.profile for gpu in member.gpus] == request["gpu"]
        assert obeys(request["gpu_policy"], [gpu.card for gpu in member.gpus])
        assert min(each["cpus"], each["memory_mib"], *self.pools.values()) >= 0
        assert all(map(card_is_sound, self.cards[member.host], self.held[member.host]))


@settings(max_examples=600)
@given(fleets(), st.lists(requests, min_size=1, max_size=4))
def test_planner_agrees_with_brute_force(fleet, workload):
    cards, hosts = fleet
    planner = offline(*hosts, host("idle", gpus=["every"], node_pool="idle"), cards=cards)
    books = Books(cards, hosts)

    for number, request in enumerate(workload):
        most = books.most(request)
        spread_by = request["spread_by"]
        fields = request | {
            "node_pool": "default",
            "spread_by": spread_by or "host",
            "anti_affinity": spread_by and spread_by.replace(".", "-"),
        }
        if most < request["count"]:
            with pytest.raises(NoCapacity) as refused:
                planner.create(vm(f"vm{number}", **fields))
            assert refused.value.fits == most
        if most:
            batch = planner.create(vm(f"vm{number}", **fields, min_count=1))
            assert len(batch.instances) == most
            for member in batch.instances:
                books.enter(planner.cell, request, member)


@settings(max_examples=1000)
@given(
    st.lists(st.tuples(card_models(), gpu_requests(1)), min_size=2, max_size=4),
    gpu_requests(4).filter(bool),
    policies,
)
def test_a_hosts_cards_take_as_many_members_as_brute_force_finds(cards, profiles, policy):
    files = [card for card, _ in cards]
    held = [list(each) if card_is_sound(card, each) else [] for card, each in cards]
    uses = []
    for card, each in zip(files, held, strict=True):
        offered = tuple(Profile(name, **fields) for name, fields in card["profiles"].items())
        use = CardUse(CardModel("m", card["sharing"], card["capacity"], offered))
        uses.append(holding(use, use.model.profile(each[0])) if each else use)
    gpus = tuple(GpuRequest(*pair) for pair in Counter(profiles).items())

    members = most_members(tuple(uses), gpus, policy, 4)

    assert len(members) == most_on_cards(files, held, profiles, policy, 4)
    for chosen in ([index for index, _ in spots] for spots in members):
        assert obeys(policy, chosen)
        for profile, index in zip(profiles, chosen, strict=True):
            held[index].append(profile)
    assert all(map(card_is_sound, files, held))
