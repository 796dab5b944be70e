"""Starting, stopping, rebooting and deleting instances."""

from collections.abc import Iterator, Mapping, Sequence

from moorage.domain.errors import Conflict, Invalid, NotFound
from moorage.domain.instances import Instance
from moorage.domain.lifecycle import Phase
from moorage.domain.limits import MAX_INSTANCES
from moorage.domain.names import natural_order
from moorage.messages import commands
from moorage.messages.events import (
    ClaimEnded,
    EvacuationOrdered,
    Event,
    InstanceDeletionOrdered,
    MoveCancelled,
    PowerOrdered,
    VolumeRetried,
)
from moorage.messages.replies import InstanceRef, InstancesChanged
from moorage.planning.finalizing import finalize
from moorage.planning.storage import require_room
from moorage.scheduler.decisions.handovers import interrupted
from moorage.scheduler.decisions.released import place_released
from moorage.state.cell import Cell

_ORDERS = (PowerOrdered, InstanceDeletionOrdered, EvacuationOrdered, MoveCancelled)


def start(cell: Cell, command: commands.StartInstances) -> Iterator[Event]:
    instances = _unmoving(cell, command)
    yield from place_released(cell, [instance for instance in instances if instance.claim is None])
    for instance in instances:
        yield from _retry_failed_disks(cell, instance)
        yield PowerOrdered(instance.id, instance.name, "start")


def stop(cell: Cell, command: commands.StopInstances) -> Iterator[Event]:
    for instance in _unmoving(cell, command):
        yield PowerOrdered(instance.id, instance.name, "stop", command.force)
        if command.release and instance.claim:
            yield ClaimEnded(instance.id, instance.claim.epoch)


def reboot(cell: Cell, command: commands.RebootInstances) -> Iterator[Event]:
    for instance in _unmoving(cell, command):
        if instance.order.action == "stop" or instance.phase is Phase.FAILED:
            raise Conflict(f"{instance.name} is {instance.phase}; start it instead")
        yield PowerOrdered(instance.id, instance.name, "reboot", command.force)


def delete(cell: Cell, command: commands.DeleteInstances) -> Iterator[Event]:
    for instance in _chosen(cell, command):
        if instance.move and (end := interrupted(instance, instance.move, "it was deleted")):
            yield end
        yield InstanceDeletionOrdered(instance.id, instance.name)
        yield from finalize(cell, instance.id)


def changed(seq: int, events: Sequence[Event]) -> InstancesChanged:
    orders = (each for each in events if isinstance(each, _ORDERS))
    return InstancesChanged(seq, tuple(InstanceRef(each.instance, each.name) for each in orders))


def has_labels(instance: Instance, labels: Mapping[str, str]) -> bool:
    return labels.items() <= instance.spec.labels.items()


def _unmoving(cell: Cell, command: commands.InstanceCommand) -> list[Instance]:
    instances = _chosen(cell, command)
    is_forced = (
        isinstance(command, commands.StopInstances) and command.force and not command.release
    )
    for instance in instances:
        # Cutting the power is the one way to end a move that hangs on its QEMU.
        if not (is_forced and instance.claim and instance.claim.status.holdup):
            instance.require_unmoving()
    return instances


def _chosen(cell: Cell, command: commands.InstanceCommand) -> list[Instance]:
    deletes = isinstance(command, commands.DeleteInstances)
    if command.names:
        named = [cell.instance(name) for name in dict.fromkeys(command.names)]
        if not deletes and (going := next((each for each in named if each.deleting), None)):
            raise Conflict(f"{going.name} is being deleted")
        return named
    labelled = [
        instance
        for instance in cell.instances.values()
        if has_labels(instance, command.labels) and (deletes or not instance.deleting)
    ]
    if not labelled:
        labels = ", ".join(f"{key}={value}" for key, value in command.labels.items())
        raise NotFound(f"no instance has the labels {labels}")
    if len(labelled) > MAX_INSTANCES:
        raise Invalid(
            f"{len(labelled):,} instances have those labels, which is past the limit of "
            f"{MAX_INSTANCES:,} in a request; add a label, or name them"
        )
    return sorted(labelled, key=lambda instance: natural_order(instance.name))


def _retry_failed_disks(cell: Cell, instance: Instance) -> Iterator[Event]:
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        if volume.creation_failed:
            if volume.pool not in cell.hosts[volume.host].pools:
                raise Conflict(f"{volume.host} no longer has the pool of disk {volume.name}")
            require_room(cell, volume, volume.size_mib)
            yield VolumeRetried(volume.id, volume.host, volume.pool)
