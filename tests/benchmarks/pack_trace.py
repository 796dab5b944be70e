"""How much of a real GPU fleet does `moorage plan` fill?

Follows the protocol of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): shuffle the
trace's requests, append random copies up to 130% of the fleet's GPUs, place them one by one,
and report the share of GPU allocated. Every answer is audited here, without the product's code:
nothing may be oversold, and nothing may be refused while some host has room for it.

MOORAGE_TEST_DATA names a folder whose gpu-trace/ holds the openb_*.csv files of Alibaba's 2023 GPU
cluster trace, as published in hkust-adsl/kubernetes-scheduler-simulator.

    python -m tests.benchmarks.pack_trace [--pods FILE] [--seeds 42 43 ...] [--moorage 'COMMAND']
                                          [--fgd] [--mix NAME]

--fgd places the same requests with the paper's own score instead, under the same audit.
"""

import argparse
import csv
import json
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

from tests.benchmarks import fgd

DATA = Path(os.environ.get("MOORAGE_TEST_DATA", "data"), "gpu-trace")
WHOLE_GPU = 1000
DEMAND = 1.3
MIXES = {
    "multi-gpu": (lambda pod: pod.gpus > 1, 0.15),
    "shared": (lambda pod: 0 < pod.gpus * pod.share < WHOLE_GPU, 0.7),
    "cpu-only": (lambda pod: not pod.gpus, 0.3),
}
"""A kind of request, and the part of all requests that it becomes."""


@dataclass(frozen=True)
class Pod:
    cpu: int
    memory: int
    gpus: int
    share: int
    models: tuple[str, ...]


@dataclass
class Node:
    name: str
    cpu: int
    memory: int
    gpus: int
    model: str
    used: Counter[str] = field(default_factory=Counter)

    def fits(self, pod: Pod) -> bool:
        if pod.cpu > self.cpu or pod.memory > self.memory:
            return False
        if pod.models and self.model not in pod.models:
            return False
        untouched = self.gpus - len(self.used)
        return untouched + sum(u + pod.share <= WHOLE_GPU for u in self.used.values()) >= pod.gpus


def rows(path: Path) -> list[dict[str, str]]:
    with path.open() as file:
        return list(csv.DictReader(file))


def read_nodes() -> list[Node]:
    return [
        Node(r["sn"], int(r["cpu_milli"]), int(r["memory_mib"]), int(r["gpu"]), r["model"])
        for r in rows(DATA / "openb_node_list_gpu_node.csv")
    ]


def population(path: Path, mix: str | None = None) -> list[Pod]:
    """The trace's requests, with those of one kind made commoner by repeating them."""
    # A VM needs some memory, so the trace's few requests for none ask for 1 MiB.
    pods = [
        Pod(
            max(int(r["cpu_milli"]), 1),
            max(int(r["memory_mib"]), 1),
            int(r["num_gpu"]),
            int(r["gpu_milli"]),
            tuple(sorted(set(filter(None, r.get("gpu_spec", "").split("|"))))),
        )
        for r in rows(path)
    ]
    if mix is None:
        return pods
    is_of_kind, part = MIXES[mix]
    kind, rest = [p for p in pods if is_of_kind(p)], [p for p in pods if not is_of_kind(p)]
    return rest + list(islice(cycle(kind), round(len(rest) * part / (1 - part))))


def arrivals(pods: list[Pod], seed: int, capacity: int) -> list[Pod]:
    rng = random.Random(seed)
    order = rng.sample(pods, len(pods))
    total = sum(p.gpus * p.share for p in order)
    while total > DEMAND * capacity:
        dropped = order.pop()
        total -= dropped.gpus * dropped.share
    while total + (extra := rng.choice(pods)).share <= DEMAND * capacity:
        order.append(extra)
        total += extra.gpus * extra.share
    return order


def fleet(nodes: list[Node], pods: list[Pod]) -> dict[str, object]:
    """One vCPU stands for a thousandth of a core, and one profile for each GPU share."""
    profiles = {f"m{s}": {"size": s} for s in sorted({p.share for p in pods if p.gpus})}
    card = {"sharing": "pooled", "capacity": WHOLE_GPU, "profiles": profiles}
    return {
        "cards": {n.model: card for n in nodes},
        "hosts": [
            {
                "name": n.name,
                "cpus": n.cpu,
                "memory_mib": n.memory,
                "gpus": [n.model] * n.gpus,
                "meta": {"model": n.model},
            }
            for n in nodes
        ],
    }


def request(index: int, pod: Pod) -> dict[str, object]:
    body: dict[str, object] = {"name": f"p{index}", "vcpus": pod.cpu, "memory_mib": pod.memory}
    if pod.gpus:
        body["gpus"] = [{"profile": f"m{pod.share}", "count": pod.gpus}]
    if pod.models:
        allowed = f"^({'|'.join(pod.models)})$"
        body["constraints"] = [{"attribute": "meta.model", "operator": "regexp", "value": allowed}]
    return body


def audit(nodes: list[Node], pods: list[Pod], replies: list[dict]) -> int:
    """Return the thousandths of GPU allocated, or exit at the first wrong answer."""
    if len(replies) != len(pods):
        sys.exit(f"{len(pods)} requests got {len(replies)} replies")
    by_name = {n.name: n for n in nodes}
    full_for: set[Pod] = set()
    allocated = 0
    for index, (pod, reply) in enumerate(zip(pods, replies, strict=True)):
        if "error" in reply:
            if pod not in full_for and any(n.fits(pod) for n in nodes):
                sys.exit(f"p{index} was refused although a host had room: {reply['error']}")
            full_for.add(pod)
            continue
        (instance,) = reply["instances"]
        node = by_name[instance["host"]]
        if not node.fits(pod) or len(instance["gpus"]) != pod.gpus:
            sys.exit(f"p{index} does not fit {node.name} as placed")
        node.cpu -= pod.cpu
        node.memory -= pod.memory
        for gpu in instance["gpus"]:
            node.used[gpu["card"]] += pod.share
        if len(node.used) > node.gpus or any(u > WHOLE_GPU for u in node.used.values()):
            sys.exit(f"p{index} oversells a card of {node.name}")
        allocated += pod.gpus * pod.share
    return allocated


def run(moorage: str | None, trace: list[Pod], seed: int) -> tuple[float, float]:
    """Return the percentage of GPU allocated, and the seconds that planning took."""
    nodes = read_nodes()
    capacity = sum(n.gpus for n in nodes) * WHOLE_GPU
    pods = arrivals(trace, seed, capacity)
    if moorage is None:
        started, replies = time.perf_counter(), list(fgd.place(nodes, pods, trace, seed))
        return 100 * audit(nodes, pods, replies) / capacity, time.perf_counter() - started
    with tempfile.TemporaryDirectory() as folder:
        fleet_file, workload = Path(folder, "fleet.json"), Path(folder, "workload.jsonl")
        fleet_file.write_text(json.dumps(fleet(nodes, pods)))
        workload.write_text("".join(json.dumps(request(i, p)) + "\n" for i, p in enumerate(pods)))
        command = [
            *shlex.split(moorage),
            "plan",
            "--fleet",
            fleet_file,
            "--workload",
            workload,
            "--json",
        ]
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"moorage plan exited with {done.returncode}: {done.stderr.strip()[-300:]}")
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    return 100 * audit(nodes, pods, replies) / capacity, seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--pods", type=Path, default=DATA / "openb_pod_list_default.csv")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(42, 52))
    parser.add_argument("--moorage", default=".venv/bin/moorage")
    parser.add_argument("--fgd", action="store_true")
    parser.add_argument("--mix", choices=MIXES)
    args = parser.parse_args()
    if not DATA.is_dir():
        print(f"skipped: there is no {DATA}; set MOORAGE_TEST_DATA")
        return
    shares, trace = [], population(args.pods, args.mix)
    for seed in args.seeds:
        share, seconds = run(None if args.fgd else args.moorage, trace, seed)
        print(f"seed {seed}: {share:.2f}% allocated, planned in {seconds:.1f} s", flush=True)
        shares.append(share)
    print(f"mean {statistics.mean(shares):.2f}%")


if __name__ == "__main__":
    main()
