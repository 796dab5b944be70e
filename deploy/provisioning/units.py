"""systemd's units."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from provisioning.plan import Change, Plan, ask, run


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def state_of(unit: str, key: str) -> str:
    return ask("systemctl", "show", "--timestamp=unix", "--value", "-p", key, unit).stdout.strip()


def is_enabled(unit: str) -> bool:
    return state_of(unit, "UnitFileState") == "enabled"


def is_active(unit: str) -> bool:
    return state_of(unit, "ActiveState") == "active"


def is_up(unit: str) -> bool:
    return is_enabled(unit) and is_active(unit)


def is_older_than(unit: str, files: Iterable[Path]) -> bool:
    """Whether it runs, and started before one of the files changed, as after an interruption."""
    if not is_active(unit):
        return False
    started = int(state_of(unit, "ActiveEnterTimestamp").removeprefix("@"))
    return any(file.exists() and int(file.stat().st_mtime) > started for file in files)


def unmasked(unit: str) -> Plan:
    if state_of(unit, "LoadState") == "masked":
        yield Change(f"unmask {unit}", partial(run, "systemctl", "unmask", unit), overwrites=True)


def running(unit: str) -> Plan:
    yield from unmasked(unit)
    if not is_up(unit):
        yield Change(f"enable and start {unit}", partial(run, "systemctl", "enable", "--now", unit))
