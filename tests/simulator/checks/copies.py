"""Snapshots, and the disks that are made from them. It uses no product code.

A snapshot holds marks that its guest wrote while it was being taken, and keeps them until somebody
gives it up. A disk that is made from it starts with just those.
"""

from dataclasses import dataclass

from tests.simulator import machines
from tests.simulator.checks.violations import require


@dataclass
class _Snapshot:
    described: dict
    oldest: list
    """The mark on each disk when it was asked for."""
    is_finished: bool = False
    saved: object = None
    """What it held when the ledger said that it was finished."""


class Copies:
    def __init__(self, world, history, data):
        self._world = world
        self._history = history
        self._data = data
        self._snapshots = {}
        self._images = {}
        """That each instance was created from."""
        self._origins = {}
        """The image that each volume would start from, if it were made afresh."""
        history.listeners.append(self._notice)

    def require_kept(self, volumes):
        history = self._history
        held = {each.id: each.saved for each in volumes if each.saved}
        for id, snapshot in self._snapshots.items():
            if snapshot.saved and held.get(id) != snapshot.saved:
                is_excused = any(
                    id in ids for ids in (history.given_up, history.wiped, history.in_doubt)
                )
                require(is_excused, "data lost", f"{snapshot.described['name']} is not as it was")

    def _notice(self, event):
        match event["event"]:
            case "snapshot.begun":
                disks = event["snapshot"]["disks"]
                oldest = [self._data.last_mark(disk["volume"]) for disk in disks]
                self._snapshots[event["volume"]] = _Snapshot(event["snapshot"], oldest)
            case "snapshot.finished":
                self._finish(event["volume"], self._snapshots[event["volume"]])
            case "instances.created" | "instances.queued":
                for member in event["members"]:
                    first = next(iter(event.get("new_disks", ())), {})
                    self._images[member["id"]] = first.get("image")
                    self._boot_from(member["id"], member.get("new_volumes", ()))
            case "instance.provisioned":
                self._boot_from(event["instance"], event.get("new_volumes", ()))
            case "disk.replaced":
                self._expect(event["volume"], self._origins.get(event["old_volume"]))
            case "replacement.begun":
                for new in event["replacement"]["volumes"]:
                    id, origin = new["disk"]["volume"], new.get("origin")
                    self._expect(id, new.get("image"))
                    if origin:
                        self._data.expect(id, self._first_mark(origin["snapshot"], origin["index"]))

    def _boot_from(self, instance, volumes):
        for id in volumes[:1]:
            self._expect(id, self._images.get(instance))

    def _expect(self, id, image):
        self._origins[id] = image
        if image and image.get("volume"):
            self._data.expect(id, self._first_mark(image["volume"], 0))

    def _finish(self, id, snapshot):
        history, described = self._history, snapshot.described
        there = machines.volumes(self._world, self._world.hosts.values())
        saved = next((each.saved for each in there if each.id == id), None)
        snapshot.is_finished = True
        self._note_series(described)
        if id in history.wiped | history.in_doubt:
            snapshot.saved = None  # It may have been taken again, after its records were lost.
            return
        require(saved, "data lost", f"{described['name']} is on offer, and is not whole")
        for disk, oldest, mark in zip(
            described["disks"], snapshot.oldest, saved.disks, strict=True
        ):
            is_right = self._data.has_had(disk["volume"], mark, since=oldest)
            require(is_right, "data lost", f"{described['name']} has {mark!r} for {disk['name']}")
        snapshot.saved = saved

    def _note_series(self, described):
        series = [
            each
            for each, other in self._snapshots.items()
            if other.is_finished and other.described.get("keep")
            if other.described["instance"] == described["instance"]
        ]
        if described.get("keep"):
            self._history.may_be_pruned.update(series[: -described["keep"]])

    def _first_mark(self, snapshot, index):
        """None if nobody can know."""
        saved = self._snapshots[snapshot].saved
        return saved and saved.disks[index]
