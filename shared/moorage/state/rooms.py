"""Each host's room, worked out only when asked for, and the hosts that have each room."""

import bisect
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Footprint, Room, room_after, room_left
from moorage.domain.guests.claims import Claim
from moorage.domain.ids import HostName
from moorage.state.table import Table

Alike = list[HostName]
"""The hosts that have one room, by name. The list follows the cell, but no host ever joins at its
front, and once empty it stays so. So whoever keeps it need not be told of its changes."""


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
        self._alike: dict[Room, tuple[int, Alike]] = {}
        """With their numbers, the newest last."""
        self._last_number = 0

    def __getitem__(self, host: HostName) -> Room:
        if host in self._stale:
            self._refresh(host, self._stale.pop(host))
        if (room := self._of_host[host]) is None:
            raise KeyError(host)
        return room

    def mark(self) -> int:
        """Work out all rooms, and return what stands for this moment."""
        for name in sorted(self._stale):  # In any other order, more lists would be begun.
            self._refresh(name, self._stale.pop(name))
        return self._last_number

    def new_since(self, mark: int) -> Iterator[tuple[Room, Alike]]:
        """The lists that were begun since then, and still have hosts. The mark 0 gives all."""
        for room, (number, hosts) in reversed(self._alike.items()):
            if number <= mark:
                return
            yield room, hosts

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
            if before:
                self._leave(name, before)
            if room:
                self._join(name, room)

    def _leave(self, name: HostName, room: Room) -> None:
        _, hosts = self._alike[room]
        del hosts[bisect.bisect_left(hosts, name)]
        if not hosts:
            del self._alike[room]

    def _join(self, name: HostName, room: Room) -> None:
        _, hosts = self._alike.get(room, (0, []))
        if hosts and hosts[0] < name:
            bisect.insort(hosts, name)
            return
        self._last_number += 1
        self._alike.pop(room, None)
        self._alike[room] = self._last_number, [name, *hosts]
        hosts.clear()
