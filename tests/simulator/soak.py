"""Run many seeds of the simulator, or tell the story of one."""

import argparse
import gc
import multiprocessing
import sys
import time
import traceback
from collections import Counter
from dataclasses import replace

from tests.simulator.seed import simulate

_TELL_EVERY = 250


def main():
    parser = argparse.ArgumentParser(prog="just soak", description=__doc__)
    parser.add_argument("--seeds", type=_positive, default=2000, help="how many (2000)")
    parser.add_argument("--first", type=int, default=0, help="the first of them (0)")
    parser.add_argument("--jobs", type=_positive, default=1, help="on how many cores (1)")
    parser.add_argument("--trace", type=int, metavar="SEED", help="print this seed's story")
    options = parser.parse_args()
    if options.trace is not None:
        return tell(options.trace)
    return soak(range(options.first, options.first + options.seeds), options.jobs)


def tell(seed):
    outcome = simulate(seed, trace=print)
    if outcome.failure:
        traceback.print_exception(outcome.failure, file=sys.stdout)
    print(f"seed {seed} {'fails' if outcome.failure else 'passes'} ({outcome.fingerprint})")
    return bool(outcome.failure)


def soak(seeds, jobs):
    counts, events, cpu_s, failed = Counter(), Counter(), 0, 0
    with multiprocessing.Pool(jobs, gc.freeze) as pool:
        for done, (seed, outcome, took_s) in enumerate(pool.imap(_run, seeds), 1):
            counts.update(outcome.counts)
            events.update(outcome.events)
            cpu_s += took_s
            if failure := outcome.failure:
                failed += 1
                print(f"seed {seed}: {failure}\n    just soak --trace {seed}", flush=True)
            if done % _TELL_EVERY == 0:
                print(f"{done:,} seeds so far, and {failed} failed", file=sys.stderr)
    for title, tally in (("Faults and paths", counts), ("Events in the ledgers", events)):
        print(f"\n{title}")
        for name, count in sorted(tally.items()):
            print(f"{count:12,}  {name}")
    passed = len(seeds) - failed
    print(f"\n{passed:,} of {len(seeds):,} seeds passed, in {cpu_s / len(seeds):.2f} s of CPU each")
    return bool(failed)


def _run(seed):
    started = time.process_time()
    outcome = simulate(seed)
    # Only text is sure to cross to another process.
    failure = outcome.failure and f"{type(outcome.failure).__name__}: {outcome.failure}"
    return seed, replace(outcome, failure=failure), time.process_time() - started


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
