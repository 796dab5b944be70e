"""How fast is Moorage, and how does that compare with Nomad on the same machine?

    just bench [--runs N] [--nomad PATH] [ROW ...]

The two run one after the other, each time in a fresh cell. Every figure is the median of the runs,
and a ratio is the median of each run's own. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median

import uvloop

import moorage
from moorage.devcell.nats_server import find_nats_server
from tests.benchmarks import history, live, making_room, queueing

HOSTS = 1000
NOMAD = "nomad=1.11.3"
NATS = Path(__file__).parents[2] / ".tools/nats-2.10/nats-server"
NOMAD_HOME = Path(__file__).parents[2] / ".tools/nomad"


async def throughput(rows, nomad):
    """One run of the rows that share a cell of 1,000 inert hosts, as named figures."""
    run = {}
    async with live.running(HOSTS) as bench:
        run["sync"] = "always" in (bench.cell.folder / "nats/nats.conf").read_text()
        if "idle" in rows:
            run["records"], run["supervisor"] = await live.idling(bench)
        if rows & {"single", "clients"}:
            run["single"] = await live.single_per_s(bench)
        if rows & {"batch", "contended"}:
            run["batch"] = live.BATCH / await live.batch_s(bench)
        if "clients" in rows:
            run["clients"] = await live.concurrent_per_s(bench)
        if "contended" in rows:
            run["contended"] = live.BATCH / await live.contended_batch_s(bench)
    if rows & {"clients", "contended"}:
        async with live.running(HOSTS, schedulers=3) as bench:
            run["clients of 3"] = await live.concurrent_per_s(bench)
            run["batch of 3"] = live.BATCH / await live.batch_s(bench)
            run["contended of 3"] = live.BATCH / await live.contended_batch_s(bench)
    if nomad:
        command = [sys.executable, "-m", "tests.benchmarks.nomad", nomad]
        answer = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600)
        run |= {f"Nomad's {name}": rate for name, rate in json.loads(answer.stdout).items()}
    return run


class Report:
    def __init__(self):
        self.missed = False

    def line(self, what, figures, unit, *, at_least=None, at_most=None):
        """The median of the figures, with their range, and how it stands to its target."""
        figure, verdict = median(figures), ""
        if at_least is not None or at_most is not None:
            met = figure >= at_least if at_most is None else figure <= at_most
            target = f"at least {at_least}" if at_most is None else f"at most {at_most}"
            verdict = f"{target}: {'met' if met else 'MISSED'}"
            self.missed |= not met
        spread = f"({shown(min(figures))} to {shown(max(figures))})" if len(figures) > 1 else ""
        print(f"{what:58} {shown(figure):>7} {unit:6} {spread:20} {verdict}".rstrip(), flush=True)

    def rate(self, what, runs, name):
        self.line(what, [run[name] for run in runs], "/s")

    def ratio(self, what, runs, over, under, **target):
        self.line(f"  {what}", [run[over] / run[under] for run in runs], "times", **target)


def shown(figure):
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def report_throughput(report, rows, runs):
    print(f"NATS syncs {'every record' if runs[0]['sync'] else 'every two minutes (its default)'}")
    for row, what, least in (
        ("batch", "One batch of 1,000", 30),
        ("single", "Single creates", 3),
    ):
        if row in rows:
            report.rate(what, runs, row)
            report.rate("  Nomad, which writes nothing to disk", runs, f"Nomad's {row}")
            report.ratio("against Nomad", runs, row, f"Nomad's {row}", at_least=least)
    if "clients" in rows:
        report.rate("Single creates from 32 clients", runs, "clients")
        report.ratio("against one client", runs, "clients", "single", at_least=2)
        report.rate("  with three schedulers, and no errors", runs, "clients of 3")
        report.ratio("against one scheduler", runs, "clients of 3", "clients", at_least=0.8)
    if "contended" in rows:
        report.rate("A batch of 1,000 while single creates keep coming", runs, "contended")
        report.ratio("its time against a quiet one's", runs, "batch", "contended", at_most=3)
        report.ratio("with three schedulers", runs, "batch of 3", "contended of 3", at_most=3)
    if "idle" in rows:
        written = [sum(run["records"] for run in runs)]
        report.line("Records that an idle cell writes, in all runs", written, "", at_most=0)
        share = [100 * run["supervisor"] for run in runs]
        report.line("  the supervisor, of a core, at a beat a second", share, "%", at_most=10)


async def scale(report, runs):
    """The big cell takes minutes to fill, so this runs once, for the median of its creates."""
    medians = []
    for hosts in (HOSTS, 10 * HOSTS):
        seconds, peak_mib = await live.when_filled(hosts)
        medians.append(median(seconds))
        what = f"A create among {hosts:,} hosts and {10 * hosts:,} instances"
        report.line(what, [1000 * median(seconds)], "ms")
        report.line("  the mean", [1000 * mean(seconds)], "ms")
        report.line("  the slowest", [1000 * max(seconds)], "ms")
    report.line("  against 1,000 hosts", [medians[1] / medians[0]], "times", at_most=2)
    report.line("  the largest service at its peak", [peak_mib], "MiB", at_most=1024)


async def boot(report, runs):
    seconds = []
    for _ in range(runs):
        async with live.running(100, inert=False) as bench:
            seconds.append(await bench.create(count=live.BATCH, wait=True))
    report.line("1,000 instances on 100 simulated hosts, until running", seconds, "s", at_most=15)


async def cli(report, runs):
    """Each command runs in turn with an import of the two libraries that any client needs."""
    program, bare = Path(sys.executable).with_name("moorage"), "import nats, msgspec"
    python = [sys.executable, "-c", bare]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *moorage.__path__], check=True)

    def seconds_of(*command):
        started = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started

    async with live.running(4, inert=False) as bench:
        await bench.create(count=10, wait=True)
        where = ["--server", bench.cell.url, "--project", bench.projects[0]]
        for command, most in (("instance list", 1.5), ("instance create --help", 1.8)):
            own = [program, *where, *command.split()]
            pairs = [(seconds_of(*own), seconds_of(*python)) for _ in range(3 * runs)]
            report.line(f"moorage {command}", [own for own, _ in pairs], "s")
            ratios = [own / other for own, other in pairs]
            report.line(f"  against python -c '{bare}'", ratios, "times", at_most=most)
    report.line(
        "moorage --help", [seconds_of(program, "--help") for _ in range(3 * runs)], "s", at_most=0.3
    )


SHARED_ROWS = ("batch", "single", "clients", "contended", "idle")
OWN_ROWS = {
    "scale": scale,
    "boot": boot,
    "cli": cli,
    "history": history.compare,
    "queue": queueing.compare,
    "room": making_room.compare,
}
ROWS = (*SHARED_ROWS, *OWN_ROWS)


def find_nomad(chosen):
    if os.geteuid():
        sys.exit("Nomad runs in a network namespace of its own, which takes root")
    if program := shutil.which(chosen or "nomad"):
        return program
    if chosen:
        sys.exit(f"{chosen} is not a program")
    if not (program := NOMAD_HOME / "bin/nomad").exists():
        if not shutil.which("micromamba"):
            sys.exit("there is no nomad on PATH, and no micromamba to fetch it; give --nomad")
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", NOMAD_HOME, *channel, NOMAD], check=True
        )
    return str(program)


def fetch_nats():
    """Debian 12 has 2.9, which cannot sync each record."""
    if not NATS.exists():
        subprocess.run([Path(__file__).parents[1] / "chaos/fetch-nats", NATS], check=True)
    return str(NATS)


def version_of(program):
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    return said.stdout.splitlines()[0]


async def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--nomad", help="by default the one on PATH, or else conda-forge's")
    args = parser.parse_args()
    rows = set(args.rows or ROWS)
    if unknown := rows.difference(ROWS):
        parser.error(f"there is no row {min(unknown)}; there are {', '.join(ROWS)}")
    if args.runs < 1:
        parser.error("--runs must be 1 or more")
    os.environ["MOORAGE_NATS_SERVER"] = os.environ.get("MOORAGE_NATS_SERVER") or fetch_nats()
    nomad = find_nomad(args.nomad) if rows & {"batch", "single"} else None
    versions = map(version_of, filter(None, [sys.executable, find_nats_server(), nomad]))
    print(f"{os.cpu_count()} cores", *versions, sep="; ", flush=True)
    report = Report()
    if rows.intersection(SHARED_ROWS):
        report_throughput(report, rows, [await throughput(rows, nomad) for _ in range(args.runs)])
    for row, measure in OWN_ROWS.items():
        if row in rows:
            await measure(report, args.runs)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
