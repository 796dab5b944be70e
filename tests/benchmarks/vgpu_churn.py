"""How much of a fleet of NVIDIA's equal-size cards is in use while instances come and go?

    python -m tests.benchmarks.vgpu_churn [--seeds 1 2 3]

The profiles and their limits are real; the workload is made up. Requests arrive at random, for as
much GPU as the fleet has, stay for a random time, and are lost if refused. Each contender gets the
same requests. "fixed" gives every card one profile in advance, in proportion to the demand of the
whole run, which is more than an operator would know, and is placed by `usable`. Chance alone keeps
every contender below 100%.
"""

import argparse
import heapq
import random
from collections import Counter
from statistics import mean
from typing import NamedTuple

from moorage.client import NoCapacity
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS
from moorage.messages.events import InstanceRemoved
from moorage.runtime.garbage import collect_less_often
from tests.harness import GIB, host, offline, vm

HOSTS_A_BOARD = 12
CARDS_A_HOST = {"T4": 8, "A10": 4, "A40": 4}
SIZES_GIB = {"T4": (2, 4, 8, 16), "A10": (4, 6, 12, 24), "A40": (4, 12, 24, 48)}
SMALL_FIRST, LARGE_FIRST = (4, 3, 2, 1), (1, 2, 3, 4)
LIFETIMES, WARM_UP = 10, 2
"""How long a run and its unmeasured start are, in mean lifetimes."""


class Scenario(NamedTuple):
    cpus: int
    early: tuple[int, ...]
    """The shares of the GPU asked for that go to each size, in the first half of the run."""
    late: tuple[int, ...]


SCENARIOS = {
    "steady demand": Scenario(256, SMALL_FIRST, SMALL_FIRST),
    "demand shifts to large": Scenario(256, SMALL_FIRST, LARGE_FIRST),
    "steady, CPUs scarce": Scenario(64, SMALL_FIRST, SMALL_FIRST),
}


class Arrival(NamedTuple):
    at: float
    until: float
    board: str
    gib: int
    vcpus: int

    @property
    def share(self):
        return self.gib * GIB / BUILT_IN_CARDS[self.board].capacity


def arrivals(scenario, seed):
    rng, requests = random.Random(seed), []
    half = (WARM_UP + LIFETIMES) / 2
    for board, sizes in SIZES_GIB.items():
        fleet_gib = HOSTS_A_BOARD * CARDS_A_HOST[board] * sizes[-1]
        for start, end, shares in ((0, half, scenario.early), (half, LIFETIMES, scenario.late)):
            for gib, share in zip(sizes, shares, strict=True):
                at, rate = start, fleet_gib * share / sum(shares) / gib
                while (at := at + rng.expovariate(rate)) < end:
                    # On average 64 vCPUs go with a host's worth of GPU.
                    usual = 64 * gib / (CARDS_A_HOST[board] * sizes[-1])
                    vcpus = max(round(usual * rng.choice((0.5, 0.5, 1, 2))), 1)
                    requests.append(Arrival(at, at + rng.expovariate(1), board, gib, vcpus))
    return sorted(requests)


def flexible(scenario, policy):
    planner = offline(
        *(
            host(board.lower(), count=HOSTS_A_BOARD, cpus=scenario.cpus, gpus=[board] * cards)
            for board, cards in CARDS_A_HOST.items()
        )
    )
    planner.policy = policy
    return planner


def fixed(scenario, requests):
    hosts, models = [], {}
    for board, cards in CARDS_A_HOST.items():
        model, wanted, given = BUILT_IN_CARDS[board], Counter(), Counter()
        for request in requests:
            if request.board == board and request.at > WARM_UP:
                wanted[f"{board}-{request.gib}Q"] += request.share
        for _ in range(HOSTS_A_BOARD * cards):  # Sainte-Laguë's method.
            given[max(wanted, key=lambda name: wanted[name] / (2 * given[name] + 1))] += 1
        for profile in map(model.profile, given):
            only = {profile.name: {"size": profile.size, "max": profile.max}}
            models[f"only-{profile.name}"] = {"capacity": model.capacity, "profiles": only}
        dealt = [f"only-{name}" for name in given.elements()]
        hosts += [
            host(f"{board.lower()}-{n}", cpus=scenario.cpus, gpus=dealt[n::HOSTS_A_BOARD])
            for n in range(HOSTS_A_BOARD)
        ]
    return offline(
        *hosts, cards={name: m | {"sharing": "equal-size"} for name, m in models.items()}
    )


def run(planner, requests):
    """The percentage of the fleet's GPU in use, averaged over time."""
    leaving, held, card_time = [], {}, 0
    for number, request in enumerate(requests):
        while leaving and leaving[0][0] <= request.at:
            _, id, card = heapq.heappop(leaving)
            planner.record(InstanceRemoved(id))
            held[card].pop()
        asked = vm(f"vm{number}", gpu=f"{request.board}-{request.gib}Q", vcpus=request.vcpus)
        try:
            (instance,) = planner.create(asked).instances
        except NoCapacity:
            continue
        card = instance.host, instance.gpus[0].card
        shares = held.setdefault(card, [])
        shares.append(request.share)
        if len(set(shares)) > 1 or len(shares) * request.share > 1:
            raise SystemExit(f"{asked.name} breaks the equal-size rule on {card}")
        heapq.heappush(leaving, (request.until, instance.id, card))
        card_time += request.share * max(
            min(request.until, LIFETIMES) - max(request.at, WARM_UP), 0
        )
    return 100 * card_time / (LIFETIMES - WARM_UP) / (HOSTS_A_BOARD * sum(CARDS_A_HOST.values()))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=(1, 2, 3))
    seeds = parser.parse_args().seeds
    collect_less_often()
    for name, scenario in SCENARIOS.items():
        used = {contender: [] for contender in ("usable", "pack", "spread", "fixed")}
        for requests in (arrivals(scenario, seed) for seed in seeds):
            for contender, shares in used.items():
                is_fixed = contender == "fixed"
                planner = fixed(scenario, requests) if is_fixed else flexible(scenario, contender)
                shares.append(run(planner, requests))
        figures = (
            f"{who} {mean(s):.1f}% ({min(s):.1f} to {max(s):.1f})" for who, s in used.items()
        )
        leads = (f"{a - b:+.1f}" for a, b in zip(used["usable"], used["pack"], strict=True))
        print(
            f"{name:24}",
            *figures,
            f"usable over pack, by seed: {' '.join(leads)}",
            sep="  ",
            flush=True,
        )


if __name__ == "__main__":
    main()
