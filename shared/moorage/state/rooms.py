"""Each host's room, worked out only when asked for, and the order in which rooms have changed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from moorage.domain.ids import HostName
from moorage.domain.room import Room

_CHANGES_A_HOST = 8
"""Whoever is further behind than this may as well look at every host."""


class Rooms:
    def __init__(self, measure: Callable[[HostName], Room | None]) -> None:
        self.ranking_cache: OrderedDict[Hashable, Any] = OrderedDict()
        """The planner's cache. It lies here so that it goes when the cell does."""
        self._measure = measure
        self._stale: set[HostName] = set()
        self._of_host: dict[HostName, Room | None] = {}
        self._changes = 0
        self._last_changed: list[HostName] = []

    def __getitem__(self, host: HostName) -> Room:
        if host in self._stale:
            self._refresh(host)
        if (room := self._of_host[host]) is None:
            raise KeyError(host)
        return room

    def changed_since(self, mark: int) -> tuple[Mapping[HostName, Room | None], int]:
        """At least the rooms that have changed, in no order that anything may rely on, and the mark
        to ask with next time. The mark 0 gives all. A host that has gone has no room."""
        while self._stale:
            self._refresh(self._stale.pop())
        first = len(self._last_changed) - (self._changes - mark)
        if first <= 0:
            return self._of_host, self._changes
        return {host: self._of_host[host] for host in self._last_changed[first:]}, self._changes

    def invalidate(self, host: HostName) -> None:
        self._stale.add(host)

    def _refresh(self, host: HostName) -> None:
        self._stale.discard(host)
        room = self._measure(host)
        if room != self._of_host.get(host):
            self._of_host[host] = room
            self._changes += 1
            self._last_changed.append(host)
            if len(self._last_changed) > 2 * _CHANGES_A_HOST * len(self._of_host):
                del self._last_changed[: len(self._last_changed) // 2]
