"""How long the planner takes over eight GPUs on eight-card hosts, fitting or not.

    python -m tests.benchmarks.eight_gpus

Each answer is timed with the planner's caches emptied, and the median of nine is printed.
"""

import contextlib
import statistics
import time

from moorage.client import NoCapacity
from moorage.domain.gpus import cards
from moorage.planning import scoring
from moorage.planning.explain import refusal
from moorage.planning.gpus import packing, worth
from tests.harness import host, offline, vm

HOSTS = 100


def milliseconds(planner, request):
    for module in (cards, packing, refusal, scoring, worth):
        for function in vars(module).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()
    planner.cell.rooms.ranking_cache.clear()
    started = time.perf_counter()
    with contextlib.suppress(NoCapacity):
        planner.create(request)
    return 1000 * (time.perf_counter() - started)


def main():
    roomy, tight = (offline(host("gpu", count=HOSTS, gpus=["T4"] * 8)) for _ in range(2))
    # Every host is left with seven empty cards: one short of eight whole ones.
    tight.create(vm("other", count=HOSTS, gpu="T4-1Q", anti_affinity="other"))
    for policy, gpu in (("any", "T4-16Q:8"), ("distinct-cards", "T4-4Q:8")):
        for case, planner, count in (
            ("fits", roomy, 1),
            ("fits nowhere", tight, 1),
            ("batch of one too many", roomy, HOSTS * (4 if gpu == "T4-4Q:8" else 1) + 1),
        ):
            request = vm("web", count=count, gpu=gpu, gpu_policy=policy, dry_run=True)
            median = statistics.median(milliseconds(planner, request) for _ in range(9))
            print(f"{gpu:9} {policy:15} {case:22} {median:6.1f} ms")


if __name__ == "__main__":
    main()
