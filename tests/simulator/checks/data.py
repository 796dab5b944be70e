"""The data that guests write, and the check that it is neither lost nor set back.

Whenever the machines are looked at, each running guest writes a new mark to all of its disks and
to its UEFI variables. So any copy is out of date as soon as its guest has run again.
"""

import itertools
from collections import defaultdict

from tests.simulator import machines
from tests.simulator.checks.violations import Violation


class Data:
    def __init__(self, history):
        self._history = history
        self._marks = map(str, itertools.count(1))
        self._latest = {}
        """The last mark on each volume."""
        self._first = {}
        """What each copy starts with; None for anything."""
        self._written = defaultdict(set)
        self._disks = defaultdict(set)
        """The volumes that each guest has ever had."""
        self._variables = {}
        """The last mark in each guest's UEFI variables, and the volume that it then booted from."""

    def read_and_write(self, host, guest, disks):
        """`disks` has the volume behind each of the running guest's disks."""
        spec, history, mark = guest.definition, self._history, next(self._marks)
        held = {volume.id for volume in disks.values()}
        lacks = self._disks[spec.id] - held
        if lacks := lacks and lacks - history.detached - history.given_up - history.in_doubt:
            raise Violation("data lost", f"{spec.name} runs without its disk {min(lacks)}")
        self._disks[spec.id] |= held
        self._use_variables(host, guest, disks, mark)
        for volume in disks.values():
            if not self.is_current(volume):
                what = "a stale" if volume.contents else "a blank"
                story = f"{spec.name} runs on {host.name} with {what} copy of {volume.id}"
                raise Violation("data lost", story)
            volume.contents = self._latest[volume.id] = mark
            self._written[volume.id].add(mark)

    def expect(self, id, mark):
        self._first[id] = mark

    def last_mark(self, id):
        return self._latest.get(id, self._first.get(id, ""))

    def has_had(self, id, mark, since):
        if since is None or id in self._history.in_doubt | self._history.set_back:
            return True
        return mark == since or (mark in self._written[id] and int(mark) > int(since or 0))

    def require_kept(self, volumes):
        kept = {volume.id for volume in volumes if self.is_current(volume)}
        if (
            lost := self._latest.keys()
            - kept
            - self._history.given_up
            - self._history.unguarded
            - self._history.wiped
        ):
            raise Violation("data lost", f"no pool has what was last written to {min(lost)}")

    def is_current(self, volume):
        history = self._history
        if volume.id in history.in_doubt or (volume.contents and volume.id in history.set_back):
            return True
        return self.last_mark(volume.id) in (volume.contents, None)

    def _use_variables(self, host, guest, disks, mark):
        """They are promised for as long as the guest keeps the disk that it booted from."""
        spec, history = guest.definition, self._history
        folders, name = machines.folders_beside(host, guest)
        latest, boot = self._variables.get(spec.id, ("", None))
        is_promised = boot and not any(
            boot in each
            for each in (history.detached, history.given_up, history.set_back, history.in_doubt)
        )
        if boot in history.booted_no_more and not any(disk.boot for disk in disks):
            is_promised = False
        if is_promised and folders.get(name) != latest:
            raise Violation("data lost", f"{spec.name} runs on {host.name} with other variables")
        folders[name] = mark
        boot = next((volume.id for disk, volume in disks.items() if disk.boot), None)
        self._variables[spec.id] = mark, boot
