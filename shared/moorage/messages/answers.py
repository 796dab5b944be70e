"""The reply to a command. It comes from the record alone, so that a repeat gets the same one."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from moorage.domain.guests.slots import pci_address
from moorage.domain.projects import full_name, split_name
from moorage.messages import events as e
from moorage.messages.operations import Operation, Reply
from moorage.messages.replies import (
    Batch,
    ErasedDisk,
    Eviction,
    InstanceRef,
    InstancesChanged,
    NicView,
    PlacedDisk,
    PlacedGpu,
    PlacedInstance,
    Rebalanced,
    Recorded,
    Relocation,
    Replaced,
    RoomMove,
    SnapshotChanged,
    Started,
    VolumeChanged,
)
from moorage.messages.wording import show_older_driver

_ORDERS = (
    e.PowerOrdered,
    e.InstanceDeletionOrdered,
    e.EvacuationOrdered,
    e.MoveCancelled,
    e.InstanceQueued,
    e.InstanceUpdated,
    e.ReplacementBegun,
    e.CopyAbandoned,
    e.OwnerChanged,
    e.LeaseChanged,
)
_PLACES = (e.RoomReserved, e.ClaimPlaced)


def reply_to(
    operation: Operation[Any, Reply], seq: int, events: Sequence[e.Event], member: str | None = None
) -> Reply:
    answer = _REPLIES[operation.reply](seq, events)
    reply: Reply = (
        _for_a_member(answer) if member and isinstance(answer, Batch | Started) else answer
    )
    return reply


def own_events(events: Sequence[e.Event]) -> Sequence[e.Event]:
    """Without those of the instances that a request only moves out of its way."""
    others = {each.instance for each in events if isinstance(each, e.InstanceMakesWay)}
    return (
        [each for each in events if getattr(each, "instance", 0) not in others]
        if others
        else events
    )


def _for_a_member(answer: Batch | Started) -> Any:
    """Whatever it evicts is another project's. A start may be an owner's, who sees no other."""
    project = answer.instances[0].project if isinstance(answer, Batch) else None
    moves = (
        each
        if split_name(each.instance or "")[0] == project
        else replace(each, id=None, instance=None)
        for each in answer.moves
    )
    evicts = (Eviction(None, each.host) for each in answer.evicts)
    return replace(answer, evicts=tuple(evicts), moves=tuple(moves))


def batch_of(seq: int, events: Sequence[e.Event]) -> Batch:
    places = {each.instance: each for each in events if isinstance(each, _PLACES)}
    return Batch(
        seq,
        tuple(
            PlacedInstance(
                id=member.id,
                name=member.name,
                host=place.host,
                state="pending" if member.host or isinstance(place, e.ClaimPlaced) else "queued",
                gpus=tuple([PlacedGpu(gpu.card, gpu.profile, gpu.start) for gpu in place.gpus]),
                disks=tuple(_placed_disks(created, member)) if has_disks else (),
                project=created.spec.project,
                owner=member.owner or created.spec.owner,
                nics=tuple(_placed_nics(created, member)) if member.macs else (),
            )
            for created in events
            if isinstance(created, e.InstancesCreated)
            for has_disks in [created.new_disks or created.existing_disks]
            for member in created.members
            for place in [places.get(member.id) or member]
        ),
        _evictions(events) if places else (),
        *(_moves(events) if places else ((), False)),
    )


def _moves(events: Sequence[e.Event]) -> tuple[tuple[RoomMove, ...], bool]:
    making_way = [each for each in events if isinstance(each, e.InstanceMakesWay)]
    moves = (
        RoomMove(
            id=each.instance,
            instance=full_name(each.project, each.name),
            host=each.host,
            to=each.to,
            live=each.live,
            restarts=each.restarts,
            warning=show_older_driver(each.older_driver),
        )
        for each in making_way
    )
    return tuple(moves), any(each.is_bounded for each in making_way)


def _rebalanced(seq: int, events: Sequence[e.Event]) -> Rebalanced:
    order = next(each for each in events if isinstance(each, e.RebalanceOrdered))
    moves, is_bounded = _moves(events)
    return Rebalanced(seq, moves, order.freed_cards, order.has_more, is_bounded)


def _evictions(events: Sequence[e.Event]) -> tuple[Eviction, ...]:
    evicted = (each for each in events if isinstance(each, e.InstanceEvicted))
    return tuple(Eviction(full_name(each.project, each.name), each.host) for each in evicted)


def _placed_disks(created: e.InstancesCreated, member: e.Member) -> Iterator[PlacedDisk]:
    bus = created.spec.platform.topology.disk_bus
    for volume, new in zip(member.new_volumes, created.new_disks, strict=False):
        name = f"{member.name}-{new.suffix}"
        yield PlacedDisk(volume, name, new.slot, pci_address(bus(new.slot)), new.boots)
    for volume, old in zip(member.existing_volumes, created.existing_disks, strict=True):
        yield PlacedDisk(volume, old.name, old.slot, pci_address(bus(old.slot)), old.boot)


def _placed_nics(created: e.InstancesCreated, member: e.Member) -> Iterator[NicView]:
    spec = created.spec
    nics = zip_longest(spec.networks, member.macs, member.addresses, fillvalue="")
    for index, (network, mac, address) in enumerate(nics):
        pci = pci_address(spec.platform.topology.nic_bus(index))
        yield NicView(network, mac, pci, (address,) if address else ())


def _instances_changed(seq: int, events: Sequence[e.Event]) -> InstancesChanged:
    names = {each.instance: each.name for each in events if isinstance(each, _ORDERS)}
    return InstancesChanged(seq, tuple(InstanceRef(*each) for each in names.items()))


def _started(seq: int, events: Sequence[e.Event]) -> Started:
    instances = _instances_changed(seq, own_events(events)).instances
    return Started(seq, instances, _evictions(events), *_moves(events))


def _replaced(seq: int, events: Sequence[e.Event]) -> Replaced:
    erases = (
        ErasedDisk(event.name, new.name)
        for event in events
        if isinstance(event, e.ReplacementBegun)
        for new in event.replacement.volumes
        if new.replaces
    )
    return Replaced(seq, _instances_changed(seq, events).instances, tuple(erases))


def _snapshot_changed(seq: int, events: Sequence[e.Event]) -> SnapshotChanged:
    about = (each for each in events if isinstance(each, e.SnapshotBegun | e.VolumeDeletionOrdered))
    return SnapshotChanged(seq, next(about).volume)


def _relocation(seq: int, events: Sequence[e.Event]) -> Relocation:
    first = next(each for each in events if isinstance(each, e.MoveBegun | e.InstanceResized))
    instances = (InstanceRef(first.instance, first.name),)
    if isinstance(first, e.MoveBegun):
        return Relocation(seq, instances, first.host, show_older_driver(first.older_driver))
    return Relocation(seq, instances, None)


def _volume_changed(seq: int, events: Sequence[e.Event]) -> VolumeChanged:
    about = (
        each for each in events if isinstance(each, e.VolumePlaced | e.VolumeEvent | e.DiskEvent)
    )
    sizes = (each.size_mib for each in events if isinstance(each, e.VolumeResized))
    return VolumeChanged(seq, next(about).volume, next(sizes, None))


_REPLIES: dict[type, Callable[[int, Sequence[e.Event]], Any]] = {
    Recorded: lambda seq, events: Recorded(seq),
    Batch: batch_of,
    InstancesChanged: _instances_changed,
    Started: _started,
    Replaced: _replaced,
    Rebalanced: _rebalanced,
    SnapshotChanged: _snapshot_changed,
    Relocation: _relocation,
    VolumeChanged: _volume_changed,
}
