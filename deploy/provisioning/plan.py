"""A machine is set up by a plan: what differs from the goal is listed whole, and then changed."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
KEPT_AS = ".before-moorage"


class Refusal(Exception):
    pass


@dataclass(frozen=True)
class Change:
    summary: str
    make: Callable[[], object]
    overwrites: bool = False
    """It replaces something that the operator chose."""


Plan = Iterable[Change]


def carry_out(goal: str, plan: Plan, *, dry_run: bool, overwrite: bool = False) -> None:
    changes = list(plan)
    print(f"To {goal}, this will:" if changes else f"To {goal}, nothing needs to change.")
    for change in changes:
        print(f"{'!' if change.overwrites else ' '} {change.summary}", flush=True)
    if any(change.overwrites for change in changes) and not overwrite:
        raise Refusal(
            "nothing was changed, since the lines with ! replace settings of yours. "
            f"Allow that with --overwrite, which keeps each old file as NAME{KEPT_AS}"
        )
    if not dry_run:
        for change in changes:
            change.make()


def run(*command: str | Path) -> None:
    sys.stdout.flush()
    if status := subprocess.run(command, cwd=CHECKOUT, stdin=subprocess.DEVNULL).returncode:
        raise Refusal(
            f"`{shlex.join(map(str, command))}` ended with status {status}. "
            "Mend what it reported, and run this again"
        )


def ask(*command: str | Path) -> subprocess.CompletedProcess[str]:
    """Run a command that changes nothing, and may fail."""
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def run_command(main: Callable[[], None]) -> None:
    """A command's whole life."""
    # What is installed must be readable for QEMU's user and the containers', whatever root's is.
    os.umask(0o022)
    try:
        main()
    except (Refusal, OSError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def require_root() -> None:
    if os.geteuid() != 0:
        raise Refusal("run this as root")
