"""Placing released instances again, all of a request's or none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moorage.domain.errors import Busy, NoCapacity, Undecided
from moorage.domain.instances import Instance
from moorage.domain.volumes import Volume, is_shared
from moorage.messages.events import ClaimPlaced, Event, MoveBegun
from moorage.messages.records import Basis
from moorage.planning.batch import plan_batch
from moorage.planning.trial import Need
from moorage.state.cell import Cell
from moorage.state.draft import rehearse

_MOST_ORDERS_TRIED = 8


@dataclass
class _Batch:
    need: Need
    members: list[Instance]

    def place(self, cell: Cell) -> Iterator[Event]:
        count = len(self.members)
        name = self.members[0].name + " or the like" * (count > 1)
        plan = plan_batch(cell, self.need, name=name, count=count, min_count=count)
        for instance, seat in zip(self.members, plan.seats, strict=True):
            yield ClaimPlaced(instance.id, instance.last_epoch + 1, seat.host, seat.gpus)


def place_released(cell: Cell, released: Sequence[Instance]) -> list[Event]:
    """Like instances are one batch. A batch that finds its places taken by others goes first next
    time; the refusal is believed only of one that does not fit even then."""
    batches = _like_with_like(cell, released)
    placed: list[_Batch] = []

    def in_order(cell: Cell) -> Iterator[Event]:
        placed.clear()
        for batch in batches:
            yield from batch.place(cell)
            placed.append(batch)

    for _ in range(_MOST_ORDERS_TRIED):
        try:
            return rehearse(cell, in_order)
        except NoCapacity:
            if not placed:
                raise
            batches.insert(0, batches.pop(len(placed)))
    raise Undecided(
        f"the planner found no way to place {batches[0].members[0].name} together with the "
        "others; start those that matter most first"
    )


def _like_with_like(cell: Cell, released: Sequence[Instance]) -> list[_Batch]:
    batches: list[_Batch] = []
    for instance in released:
        if instance.claims:
            raise Busy(f"{instance.name} is still being released by {instance.claims[0].host}")
        volumes = [cell.volumes[disk.volume] for disk in instance.disks]
        if any(_is_being_worked_on(cell, volume) for volume in volumes):
            raise Busy(f"a host is still working on a disk of {instance.name}")
        pools = frozenset(volume.pool for volume in volumes)
        need = Need(spec=instance.spec, machine=instance.machine, pools=pools)
        if alike := next((batch for batch in batches if batch.need == need), None):
            alike.members.append(instance)
        else:
            batches.append(_Batch(need, [instance]))
    # Those that their disks tie to one host choose first.
    return sorted(batches, key=lambda batch: all(map(is_shared, batch.need.pools)))


def _is_being_worked_on(cell: Cell, volume: Volume) -> bool:
    idle = volume.is_at_rest or cell.hosts[volume.host].state == "fenced"
    return is_shared(volume.pool) and not idle


def basis_of_claims(cell: Cell, events: Sequence[Event]) -> Basis | None:
    """These are planned afresh at each attempt, and make no ids."""
    places = any(isinstance(event, ClaimPlaced | MoveBegun) for event in events)
    return Basis(saw=cell.seq, policy=cell.policy) if places else None
