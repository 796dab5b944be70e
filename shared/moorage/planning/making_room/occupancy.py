"""Who holds what on each host. It is kept between searches, until the host or a guest changes."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room, room_left
from moorage.domain.gpus.card_use import Held, held_on, vacancies
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ClaimRole
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.storage.volumes import Volume
from moorage.planning.making_room.costs import COLD, MOVE, OTHER_HOST, RESTART, Cost, Floors
from moorage.planning.moving import local_volumes, why_not_live
from moorage.state.cell import Cell


@dataclass(frozen=True, eq=False)
class Holder:
    """An instance that has its active claim on the host, and is not leaving."""

    instance: Instance
    claim: Claim
    vgpus: dict[int, list[Held]]
    """By the index of the card."""
    memory_points: int
    is_live: bool
    to_leave: Cost
    least: Cost
    """Less than that, if its own host's cards may have other room for it."""

    @property
    def has_agreed(self) -> bool:
        return self.is_live or self.instance.spec.may_restart

    def size_on(self, card: int) -> int:
        return sum(size for _, size, _ in self.vgpus.get(card, ()))


class Occupancy:
    def __init__(self, cell: Cell, host: Host) -> None:
        self.host = host
        self.floors: dict[Hashable, Floors] = {}
        self._cell = cell
        claims = list(cell.claims_on(host.name))
        self._staying = [each for each in claims if not is_leaving(cell, *each)]
        self.room_now = cell.rooms[host.name]
        self.room: Room = self.room_now
        """Once those that are leaving have gone."""
        if len(self._staying) < len(claims):
            held = [claim for _, claim in self._staying] + cell.reserved_on(host.name)
            self.room = room_left(host.offered, held)

    @cached_property
    def holders(self) -> list[Holder]:
        """The cheapest to move comes first."""
        indexes = self.host.inventory.card_indexes
        holders = []
        for instance, claim in self._staying:
            if claim.role is ClaimRole.ACTIVE and not instance.move:
                vgpus: dict[int, list[Held]] = {}
                for each in (gpu for gpu in claim.gpus if gpu.card in indexes):
                    model = self.room_now.cards[index := indexes[each.card]].model
                    vgpus.setdefault(index, []).append(held_on(model, each))
                holders.append(self._holder(instance, claim, vgpus))
        return sorted(holders, key=lambda each: (each.least, each.instance.full_name))

    def _holder(self, instance: Instance, claim: Claim, vgpus: dict[int, list[Held]]) -> Holder:
        cell, room = self._cell, self.room_now
        is_live = not (claim.gpus or why_not_live(cell, instance))
        copied_mib = sum(each.size_mib for each in local_volumes(cell, instance))
        cold = MOVE + COLD + RESTART * (instance.order.action != "stop")
        to_leave = MOVE if is_live else cold + OTHER_HOST + copied_mib
        may_stay = any(
            vacancies(card, gpu.profile)
            for index, card in enumerate(room.cards)
            for gpu in claim.shape.gpus
            if [index] != list(vgpus) or card.model.sharing == "positioned"
        )
        points = room.terms.points(claim.shape.memory_mib, pinned=bool(claim.gpus))
        least = cold if may_stay else to_leave
        return Holder(instance, claim, vgpus, points, is_live, to_leave, least)


class Occupancies(dict[HostName, Occupancy]):
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        cell.hosts.observe(self._host_changed)
        cell.instances.observe(self._instance_changed)
        cell.volumes.observe(self._volume_changed)

    def __missing__(self, name: HostName) -> Occupancy:
        self[name] = found = Occupancy(self._cell, self._cell.hosts[name])
        return found

    def _host_changed(self, name: HostName, old: Host | None, new: Host | None) -> None:
        self.pop(name, None)
        if old and new and old.state != new.state:  # Moves to it may have stalled, or go on.
            for id in self._cell.instances_on[name]:
                self._instance_changed(id, self._cell.instances[id], None)

    def _instance_changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        for instance in filter(None, (old, new)):
            for place in filter(None, (*instance.claims, instance.reservation)):
                self.pop(place.host, None)

    def _volume_changed(self, id: VolumeId, old: Volume | None, new: Volume | None) -> None:
        for volume in filter(None, (old, new)):
            self.pop(volume.host, None)


def is_leaving(cell: Cell, instance: Instance, claim: Claim) -> bool:
    """Whether the claim will soon be gone. A guest that is stuck, or was given a grace period of
    its own, may take any time, and so may a move to a host that is silent or waits."""
    if (move := instance.move) and move.source == claim.epoch:
        return not (move.cancelled or move.grace_s) and all(
            cell.is_prompt(each) and not each.status.is_waiting
            for each in instance.claims
            if each.epoch in (move.source, move.target)
        )
    is_quick = instance.order.force or not instance.order.grace_s
    is_over = claim.role is ClaimRole.DISCARDED or (claim.role is ClaimRole.ENDED and is_quick)
    return is_over and not claim.status.holdup
