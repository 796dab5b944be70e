"""Starting, stopping, rebooting and deleting instances."""

from collections.abc import Iterator, Mapping

from moorage.domain.errors import Conflict, Invalid, NotFound
from moorage.domain.instances import Action, Claim, Instance
from moorage.domain.lifecycle import MAY_BE_RUNNING, Phase, Trigger
from moorage.domain.limits import MAX_INSTANCES
from moorage.domain.names import natural_order
from moorage.domain.projects import as_arguments
from moorage.domain.reasons import Deleted
from moorage.messages import commands
from moorage.messages.events import (
    ClaimEnded,
    Event,
    InstanceDeletionOrdered,
    PowerOrdered,
    VolumeRetried,
)
from moorage.planning.finalizing import finalize
from moorage.planning.storage import require_room
from moorage.scheduler.decisions.changed_hosts import require_startable, require_tpm_state
from moorage.scheduler.decisions.grace import require_grace_honoured
from moorage.scheduler.decisions.handovers import interrupted
from moorage.scheduler.decisions.released import place_released
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context


def start(cell: Cell, command: commands.StartInstances, context: Context) -> Iterator[Event]:
    instances = _ready_for(Trigger.START, cell, command)
    for instance in instances:
        if instance.claim is None:
            require_startable(cell, instance)
    yield from place_released(cell, [each for each in instances if each.claim is None], context)
    for instance in instances:
        if instance.claim and instance.phase is not Phase.RUNNING:
            require_startable(cell, instance)
        yield from _retry_failed_disks(cell, instance)
        yield PowerOrdered(instance.id, instance.name, "start")


def stop(cell: Cell, command: commands.StopInstances, context: Context) -> Iterator[Event]:
    for instance in _chosen(cell, command):
        # Cutting the power is the one way to end a move that hangs on its QEMU.
        is_hung = instance.move and instance.claim and instance.claim.status.holdup
        if not (is_hung and command.force and not command.release):
            instance.require_allowed(Trigger.STOP)
        yield _shut_down(cell, instance, "stop", command)
        if command.release and instance.claim:
            require_tpm_state(cell, instance, instance.claim, "release")
            _require_tpm_state_kept(cell, instance, instance.claim)
            yield ClaimEnded(instance.id, instance.claim.epoch)


def reboot(cell: Cell, command: commands.RebootInstances, context: Context) -> Iterator[Event]:
    for instance in _ready_for(Trigger.REBOOT, cell, command):
        if instance.order.action == "stop":  # A stopped instance that is being resized.
            raise Conflict(f"{instance.name} is {instance.phase}; start it instead")
        require_startable(cell, instance)
        yield _shut_down(cell, instance, "reboot", command)


def delete(cell: Cell, command: commands.DeleteInstances, context: Context) -> Iterator[Event]:
    for instance in _chosen(cell, command):
        if instance.move and (end := interrupted(instance, instance.move, Deleted())):
            yield end
        yield InstanceDeletionOrdered(instance.id, instance.name)
        yield from finalize(cell, instance.id)


def has_labels(instance: Instance, labels: Mapping[str, str]) -> bool:
    return labels.items() <= instance.spec.labels.items()


def _shut_down(
    cell: Cell, instance: Instance, action: Action, command: commands.ShutdownCommand
) -> PowerOrdered:
    for claim in instance.claims:
        if claim.role in MAY_BE_RUNNING:
            require_grace_honoured(cell, claim.host, command.grace_s)
    return PowerOrdered(instance.id, instance.name, action, command.force, command.grace_s)


def _ready_for(order: Trigger, cell: Cell, command: commands.InstanceCommand) -> list[Instance]:
    instances = _chosen(cell, command)
    for instance in instances:
        instance.require_allowed(order)
    return instances


def _chosen(cell: Cell, command: commands.InstanceCommand) -> list[Instance]:
    deletes = isinstance(command, commands.DeleteInstances)
    if command.names:
        return [cell.instance(name, command.project) for name in dict.fromkeys(command.names)]
    ids = cell.instances_in[cell.project(command.project).name]
    labelled = [
        instance
        for instance in (cell.instances[id] for id in ids)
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


def _require_tpm_state_kept(cell: Cell, instance: Instance, claim: Claim) -> None:
    if instance.has_tpm_state_on_its_host:
        raise Conflict(
            f"cannot release {instance.name}: it has no boot disk, so its TPM state is only on "
            f"{claim.host} and would be lost. Stop it without --release; to release it then, first "
            "give it a boot disk with "
            f"`moorage volume attach VOLUME {as_arguments(instance.full_name)} --boot`"
        )
    if instance.has_tpm_state_to_move and (state := cell.hosts[claim.host].state) != "ready":
        raise Conflict(
            f"cannot release {instance.name}: {claim.host} is {state}, and has yet to move its TPM "
            "state to its boot disk; wait for the host"
        )


def _retry_failed_disks(cell: Cell, instance: Instance) -> Iterator[Event]:
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        if volume.creation_failed:
            if volume.pool not in cell.hosts[volume.host].pools:
                raise Conflict(f"{volume.host} no longer has the pool of disk {volume.name}")
            require_room(cell, volume, volume.size_mib)
            yield VolumeRetried(volume.id, volume.host, volume.pool)
