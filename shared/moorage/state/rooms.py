"""Each host's room, worked out only when asked for, and the order in which rooms have changed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Footprint, Room, room_after, room_left
from moorage.domain.guests.claims import Claim
from moorage.domain.ids import HostName
from moorage.state.table import Table

_CHANGES_A_HOST = 8
"""Whoever is further behind than this may as well look at every host."""


class Rooms:
    def __init__(
        self, hosts: Table[HostName, Host], claims_on: Callable[[HostName], Iterable[Claim]]
    ) -> None:
        self.ranking_cache: OrderedDict[Hashable, Any] = OrderedDict()
        """The planner's cache. It lies here so that it goes when the cell does."""
        self._hosts = hosts
        self._claims_on = claims_on
        self._of_host: dict[HostName, Room | None] = {}
        self._stale: dict[HostName, dict[Footprint, int] | None] = {}
        """How many claims have come or gone since a room was worked out; None if more changed."""
        self._changes = 0
        self._last_changed: list[HostName] = []

    def __getitem__(self, host: HostName) -> Room:
        if host in self._stale:
            self._refresh(host, self._stale.pop(host))
        if (room := self._of_host[host]) is None:
            raise KeyError(host)
        return room

    def changed_since(self, mark: int) -> tuple[Mapping[HostName, Room | None], int]:
        """At least the rooms that have changed, in no order that anything may rely on, and the mark
        to ask with next time. The mark 0 gives all. A host that has gone has no room."""
        while self._stale:
            self._refresh(*self._stale.popitem())
        first = len(self._last_changed) - (self._changes - mark)
        if first <= 0:
            return self._of_host, self._changes
        return {host: self._of_host[host] for host in self._last_changed[first:]}, self._changes

    def invalidate(self, host: HostName) -> None:
        self._stale[host] = None

    def count(self, claim: Claim, change: int) -> None:
        """A claim has come (1) or gone (-1). Adding up all of a host's claims again would take a
        tenth of the scheduler's time for a create."""
        if (counts := self._stale.setdefault(claim.host, {})) is not None:
            footprint = Footprint(claim.shape, claim.gpus)
            if count := counts.pop(footprint, 0) + change:
                counts[footprint] = count

    def _refresh(self, name: HostName, counts: Mapping[Footprint, int] | None) -> None:
        before, host = self._of_host.get(name), self._hosts.get(name)
        if host is None:
            room = None
        elif before is None or counts is None or min(counts.values(), default=0) < 0:
            room = room_left(host.offered, self._claims_on(name))
        elif counts:
            come = [footprint for footprint, count in counts.items() for _ in range(count)]
            room = room_after(before, host.inventory, come)
        else:  # A draft was taken back, and then recorded.
            return
        if room != before:
            self._of_host[name] = room
            self._changes += 1
            self._last_changed.append(name)
            if len(self._last_changed) > 2 * _CHANGES_A_HOST * len(self._of_host):
                del self._last_changed[: len(self._last_changed) // 2]
