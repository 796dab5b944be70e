"""How much of a fleet of H100s is in use, with partitions made on demand or fixed in advance?

    python -m tests.benchmarks.mig_churn [--seeds 1 2 3]

The profiles and their starts are real; the workload is made up. Requests arrive at random, for as
many slots as the fleet has, stay for a random time, and are lost if refused. Demand shifts from
small profiles to large ones and back. `moorage simulate` runs it without moves and with them, and
this script audits both without Moorage's code.

"fixed" gives each card one layout for the whole run: the best of all layouts for these very
requests. "compact" is a fleet that is repacked perfectly, and for nothing, before each request.

A fixed layout comes close because it turns small requests away to keep room for large ones. What
moves cannot win back is the last slot of a card whose 3g lies in the lower half: that takes a swap,
and a move needs free room.
"""

import argparse
import heapq
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from statistics import mean
from typing import NamedTuple

HOSTS, CARDS_A_HOST, SLOTS = 8, 4, 8
CARDS = HOSTS * CARDS_A_HOST
RUNS = {
    "H100-1-10C": (1, range(7)),
    "H100-2-20C": (2, (0, 2, 4)),
    "H100-3-40C": (4, (0, 4)),
    "H100-7-80C": (8, (0,)),
}
"""Each profile's slots and starts."""
PHASES = [(4, 3, 2, 1), (1, 2, 3, 4)] * 3
"""The parts of the demand that go to each profile. The first phase is not measured."""
LIFETIME_S = 100_000
PHASE_S = 2 * LIFETIME_S
END_S = len(PHASES) * PHASE_S


class Request(NamedTuple):
    at_s: int
    runs_s: int
    profile: str

    @property
    def use(self):
        """What it adds to the percentage of slots in use."""
        seconds = max(min(self.at_s + self.runs_s, END_S) - max(self.at_s, PHASE_S), 0)
        return 100 * RUNS[self.profile][0] * seconds / (END_S - PHASE_S) / (CARDS * SLOTS)


def arrivals(seed):
    dice, requests = random.Random(seed), []
    for phase, parts in enumerate(PHASES):
        for (profile, (size, _)), part in zip(RUNS.items(), parts, strict=True):
            at_s, rate = phase * PHASE_S, CARDS * SLOTS / size * part / sum(parts) / LIFETIME_S
            while (at_s := at_s + dice.expovariate(rate)) < (phase + 1) * PHASE_S:
                runs_s = 1 + int(dice.expovariate(1 / LIFETIME_S))
                requests.append(Request(int(at_s), runs_s, profile))
    return sorted(requests)


def use_if(requests, fits):
    """When each request is accepted if `fits` says so of the number of each profile."""
    held, leaving, use = Counter(), [], 0
    for request in requests:
        while leaving and leaving[0][0] <= request.at_s:
            held[heapq.heappop(leaving)[1]] -= 1
        if fits(held + Counter([request.profile])):
            held[request.profile] += 1
            heapq.heappush(leaving, (request.at_s + request.runs_s, request.profile))
            use += request.use
    return use


def fit_the_fleet(counts):
    """The upper half of a card has three slots for small ones, and the lower four. So the 3g go
    in upper halves first, and the 2g and then the 1g fill what is left."""
    ones, twos, threes, wholes = (counts[profile] for profile in RUNS)
    cards = CARDS - wholes
    upper = max(cards - threes, 0)
    lower = 2 * cards - threes - upper
    has_halves = min(cards, lower) >= 0
    return has_halves and twos <= 2 * lower + upper and ones + 2 * twos <= 4 * lower + 3 * upper


def best_fixed(requests):
    """Fixed partitions of one profile serve no other, so every count of each can be tried."""

    @cache
    def use(profile, count):
        own = [each for each in requests if each.profile == profile]
        return use_if(own, lambda held: held[profile] <= count)

    def layouts():
        for wholes in range(CARDS + 1):
            for threes in range(2 * (cards := CARDS - wholes) + 1):
                upper = max(cards - threes, 0)
                lower = 2 * cards - threes - upper
                for twos in range(2 * lower + upper + 1):
                    yield 4 * lower + 3 * upper - 2 * twos, twos, threes, wholes

    return max(sum(map(use, RUNS, counts)) for counts in layouts())


def simulate(requests, *, make_room):
    card = {"model": "H100", "kind": "vendor-vfio", "mig": "managed"}
    host = {"name": "gpu", "count": HOSTS, "cpus": 256, "memory_mib": 1 << 20}
    lines = (
        {"at_s": each.at_s, "runs_s": each.runs_s, "name": f"vm{number}", "vcpus": 2}
        | {"memory_mib": 4096, "gpus": [{"profile": each.profile}]}
        | {"restartable": True, "make_room": make_room}
        for number, each in enumerate(requests)
    )
    with tempfile.TemporaryDirectory() as folder:
        fleet, workload = Path(folder, "fleet.json"), Path(folder, "workload.jsonl")
        hosts = [host | {"gpus": [card] * CARDS_A_HOST}]
        fleet.write_text(json.dumps({"min_run_s": 0, "hosts": hosts}))
        workload.write_text("".join(json.dumps(line) + "\n" for line in lines))
        command = ["simulate", "--fleet", fleet, "--workload", workload, "--json"]
        done = subprocess.run(
            [sys.executable, "-m", "moorage.cli", *command], stdout=subprocess.PIPE, check=True
        )
    return [json.loads(line) for line in done.stdout.splitlines()]


def audit(requests, lines):
    """Return the use and the moves for 100 starts, or exit at the first broken rule."""
    taken, places, counts, use = defaultdict(set), {}, Counter(), 0
    for line in lines:
        name, event = line["instance"], line["event"]
        request = requests[int(name.removeprefix("vm"))]
        size, starts = RUNS[request.profile]
        counts[event] += 1
        if event in ("moved", "ended"):
            card, slots = places.pop(name)
            taken[card] -= slots
        if event in ("started", "moved"):
            (gpu,) = line["gpus"]
            card, slots = (line["host"], gpu["card"]), set(range(gpu["start"], gpu["start"] + size))
            if gpu["start"] not in starts or taken[card] & slots:
                sys.exit(f"{name} may not start at {gpu['start']} of {card}")
            taken[card] |= slots
            places[name] = card, slots
            use += request.use * (event == "started")
        elif event == "refused":
            runs = [range(at, at + size) for at in starts]
            free = (each.isdisjoint(run) for each in taken.values() for run in runs)
            if len(taken) < CARDS or any(free):
                sys.exit(f"{name} was refused although a card had room")
    if places or counts["started"] + counts["refused"] != len(requests) or len(taken) > CARDS:
        sys.exit(f"{len(requests)} requests on {len(taken)} cards led to {dict(counts)}")
    return use, 100 * counts["moved"] / counts["started"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=(1, 2, 3))
    figures = defaultdict(list)
    for requests in map(arrivals, parser.parse_args().seeds):
        with_moves, moves = audit(requests, simulate(requests, make_room=True))
        figures["fixed"].append(best_fixed(requests))
        figures["on_demand"].append(audit(requests, simulate(requests, make_room=False))[0])
        figures["with_moves"].append(with_moves)
        figures["compact"].append(use_if(requests, fit_the_fleet))
        figures["moves_per_100_started"].append(moves)
    print(json.dumps({name: round(mean(values), 2) for name, values in figures.items()}))


if __name__ == "__main__":
    main()
