"""A cell in a few numbers, for metrics and the doctor."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from moorage.domain.fleet.room import Room
from moorage.domain.guests.holdups import Holdup
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import TOMBSTONES
from moorage.domain.guests.pauses import PauseCause
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import CardId, HostName
from moorage.planning.gpus.stranding import GpuUse, gpu_use, total
from moorage.state.cell import Cell
from moorage.state.views.instances import pause_of, shown_state


class HeldUp(NamedTuple):
    what: str
    host: HostName
    holdup: Holdup


class UnhealthyCard(NamedTuple):
    host: HostName
    id: CardId
    problem: str
    instances: list[str]
    """The names of those that have a claim on it, sorted."""


def instance_states(cell: Cell) -> Counter[str]:
    """As `instance list` shows them."""
    return Counter(shown_state(cell, instance) for instance in cell.instances.values())


def paused_guests(cell: Cell) -> Iterator[tuple[Instance, PauseCause]]:
    for instance in cell.instances.values():
        if cause := pause_of(cell, instance):
            yield instance, cause


def held_up(cell: Cell) -> Iterator[HeldUp]:
    for instance in cell.instances.values():
        for claim in instance.claims:
            if claim.status.holdup:
                yield HeldUp(f"instance {instance.full_name}", claim.host, claim.status.holdup)
    for volume in cell.volumes.values():
        if volume.status.holdup:
            yield HeldUp(f"volume {volume.full_name}", volume.host, volume.status.holdup)


def unhealthy_cards(cell: Cell) -> Iterator[UnhealthyCard]:
    """Of ready hosts, since what any other last said may no longer hold."""
    for host in cell.hosts.values():
        for card, _ in host.inventory.cards if host.state == "ready" else ():
            if card.problem:
                names = {
                    instance.full_name
                    for instance, claim in cell.claims_on(host.name)
                    if claim.role not in TOMBSTONES and any(v.card == card.id for v in claim.gpus)
                }
                yield UnhealthyCard(host.name, card.id, card.problem, sorted(names))


class GpuCensus:
    """Judging a host's cards takes a search, so it is repeated only once the host has changed."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._shapes: frozenset[Shape] = frozenset()
        self._known: dict[HostName, tuple[Room, GpuUse]] = {}

    def review(self) -> None:
        """Take up the shapes that are in demand now, and forget the hosts that have gone."""
        shapes, hosts = frozenset(self._cell.demand.shapes), self._cell.hosts
        kept = self._known.items() if shapes == self._shapes else ()
        self._shapes, self._known = shapes, {name: each for name, each in kept if name in hosts}

    def of(self, host: HostName) -> GpuUse:
        room, known = self._cell.rooms[host], self._known.get(host)
        if known is None or known[0] is not room:
            known = self._known[host] = room, total(gpu_use(room, self._shapes))
        return known[1]
