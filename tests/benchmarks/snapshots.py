"""How long does a snapshot of a 10 GiB disk take, against `qemu-img convert` of it?

    just bench-snapshots

It runs in the lab, as root. The exit status is 1 if a target is missed.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.speed import Report
from tests.lab.cell import running_lab_cell
from tests.lab.hosts import LabHost

SIZE_GIB, WRITTEN_GIB, RUNS = 10, 4, 3
MIB = 2**20


def seconds(work, *args):
    os.sync()
    started = time.perf_counter()
    work(*args)
    return time.perf_counter() - started


def convert(disk, copy):
    """To the disk, as a snapshot is."""
    command = ["qemu-img", "convert", "--force-share", "-O", "qcow2", "-t", "writeback", disk, copy]
    subprocess.run(command, check=True)


def peak_mib(agent):
    """Of the agent itself, which is a child of the command that entered its host."""
    parent = agent._process.pid
    (pid,) = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def compare(report, cell, disk, state):
    copy, plain, own, taken_mib = cell.folder / "copy.qcow2", [], [], []
    for _ in range(RUNS):
        plain.append(seconds(convert, disk, copy))
        copy.unlink()
        own.append(seconds(cell.run, "snapshot create web --name timed"))
        (taken,) = cell.json("snapshot list")
        files = (cell.folder / "pool/volumes" / taken["id"]).iterdir()
        taken_mib.append(sum(each.stat().st_blocks for each in files) * 512 / MIB)
        cell.run("snapshot delete web timed")
    report.line(f"A snapshot of a guest that is {state}", own, "s")
    report.line("  qemu-img convert", plain, "s")
    report.line(
        "  against that", [a / b for a, b in zip(own, plain, strict=True)], "times", at_most=1.5
    )
    report.line("  it takes up", taken_mib, "MiB", at_most=WRITTEN_GIB * 1024 + 64)


def main(folder):
    report, host = Report(), LabHost(folder / "host", "libvirt-qemu")
    host.power_on()
    try:
        with running_lab_cell(folder) as cell:
            cell.add_host("host-1", host, storage=[{"name": "local", "path": str(folder / "pool")}])
            cell.run(f"instance create web --vcpus 1 --memory 256MiB --disk {SIZE_GIB}GiB")
            cell.run("instance stop web --force")
            (disk,) = folder.glob("pool/volumes/*/disk.qcow2")
            step_mib = SIZE_GIB * 1024 // (8 * WRITTEN_GIB)
            writes = (f"-cwrite -q -P {n + 1} {n * step_mib}M 128M" for n in range(8 * WRITTEN_GIB))
            subprocess.run(["qemu-io", *writes, disk], check=True)
            before_mib = peak_mib(cell.services[-1])
            compare(report, cell, disk, "stopped")
            cell.run("instance start web")
            compare(report, cell, disk, "running")
            grown_mib = peak_mib(cell.services[-1]) - before_mib
            report.line("The agent's peak memory grew by", [grown_mib], "MiB", at_most=16)
    finally:
        host.power_off()
    return report.missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="lab-") as name:
        Path(name).chmod(0o755)
        sys.exit(main(Path(name)))
