"""Telling a guest's own power-off from any other end of its QEMU. Everything here blocks.

libvirt's state is not enough. The daemon forgets its reason when it restarts, and calls it a
shutdown when a signal ends QEMU. Its log of the domain outlasts both the daemon and the agent.
"""

import os
import re
from pathlib import Path, PurePath
from typing import Literal

Reason = Literal["shutdown", "crashed", "migrated", "other", "forgotten"]
"""What libvirt's state says of a domain that is shut off."""

_TAIL_BYTES = 64 * 1024
_START = re.compile(r"^\S+ \S+: starting up libvirt version", re.MULTILINE)
_END = re.compile(r"\d: shutting down, reason=(\w+)$", re.MULTILINE)
_SIGNAL = re.compile(r": terminating on signal \d+ from pid \d+ \((.*)\)$", re.MULTILINE)

# libvirt itself sends the signal after a guest's power-off. Under SELinux, QEMU cannot name it.
_MAY_BE_LIBVIRT = ("libvirtd", "virtqemud", "<unknown process>")
_LOGGED: dict[str, Reason] = {
    "shutdown": "shutdown",
    "failed": "other",
    "migrated": "migrated",
    "saved": "other",
}


class Endings:
    def __init__(self, log_dir: Path) -> None:
        self._log_dir = log_dir
        self.signalled: set[str] = set()
        """The domains whose QEMU a stranger's signal ended, as libvirt's events have told."""

    def has_crashed(self, id: str, name: str, reason: Reason) -> bool:
        if reason in ("crashed", "migrated", "other"):
            return reason == "crashed"
        run = self._last_run(name)
        if reason == "forgotten" and run:
            # A run with no end in the log was cut short together with its host.
            end = _END.search(run)
            reason = _LOGGED.get(end[1], "crashed") if end else "crashed"
        if reason == "shutdown":
            senders = (PurePath(program).name for program in _SIGNAL.findall(run))
            return id in self.signalled or any(each not in _MAY_BE_LIBVIRT for each in senders)
        return reason == "crashed"

    def has_migrated(self, name: str, reason: Reason) -> bool:
        if reason == "forgotten" and (end := _END.search(self._last_run(name))):
            return end[1] == "migrated"
        return reason == "migrated"

    def _last_run(self, name: str) -> str:
        """The end of what was logged since the last start. A domain that never ran has no log."""
        try:
            with (self._log_dir / f"{name}.log").open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                return _START.split(log.read().decode(errors="replace"))[-1]
        except FileNotFoundError:
            return ""
