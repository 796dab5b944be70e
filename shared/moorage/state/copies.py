"""What snapshots, rebuilds and restores have in common."""

from collections.abc import Collection, Iterator

from moorage.domain.errors import Busy, Conflict
from moorage.domain.fleet.abilities import SNAPSHOTS
from moorage.domain.fleet.hosts import Host
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, Phase
from moorage.domain.ids import HostName
from moorage.domain.reasons import (
    Deleted,
    FailedCopy,
    HostFailed,
    HostOff,
    InstanceChanged,
    WhyNotCopied,
)
from moorage.domain.sizes import show_mib
from moorage.domain.storage.images import Image
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import Volume, is_shared, spare_serial
from moorage.messages.events import CopyAbandoned
from moorage.state.cell import Cell

_AT_REST = (Phase.RUNNING, Phase.STOPPED, Phase.FAILED, Phase.QUEUED)


def require_still(cell: Cell, instance: Instance) -> None:
    """Its host has done all that it can of what it was told."""
    if instance.deleting:
        raise Conflict(f"{instance.name} is being deleted")
    if instance.unmade:
        raise Conflict(f"{instance.name} has never had a host, so it has no disks yet")
    instance.require_disks_at_rest()
    claim = instance.claim
    if claim and cell.hosts[claim.host].state != "ready":
        return
    is_leaving = any(each is not claim and each.role in MAY_BE_RUNNING for each in instance.claims)
    if is_leaving or not (instance.phase in _AT_REST or (claim and claim.status.is_waiting)):
        raise Busy(f"{instance.name} is {instance.phase}")
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        is_attaching = (
            claim and instance.phase is Phase.RUNNING and disk.slot not in claim.status.slots
        )
        if disk.detaching or is_attaching or not volume.is_at_rest:
            raise Busy(f"{volume.host} is still working on disk {volume.name} of {instance.name}")


def host_of_disks(cell: Cell, instance: Instance) -> Host | None:
    """Its own, that of its local disks, or else the best of those that reach its shared ones."""
    volumes = [cell.volumes[disk.volume] for disk in instance.disks]
    local = (each.host for each in volumes if not is_shared(each.pool))
    if name := instance.claim.host if instance.claim else next(local, None):
        return cell.hosts[name]
    pools = {each.pool for each in volumes}
    reaching = (host for host in cell.hosts.values() if volumes and pools <= host.pools.keys())
    return min(
        reaching,
        key=lambda h: (h.state != "ready", SNAPSHOTS not in h.inventory.abilities, h.name),
        default=None,
    )


def require_able(host: Host, instance: Instance) -> None:
    if host.state != "ready":
        raise Conflict(f"{host.name}, which has the disks of {instance.name}, is {host.state}")
    if SNAPSHOTS not in host.inventory.abilities:
        raise Conflict(f"the agent of {host.name} must be upgraded for {SNAPSHOTS}")


def require_let_go(cell: Cell, volume: Volume) -> None:
    """A resume may keep a disk that was replaced, and on which the guest has yet to stop."""
    for other in (cell.volumes[id] for id in cell.volumes_on[volume.host] if cell.restore):
        is_successor = other.own_serial and spare_serial(other.serial, volume.id) == volume.serial
        holder = cell.holder(other.id) if is_successor else None
        claim = holder and holder.claim
        if holder and claim and claim.status.order < holder.order.last_stop:
            raise Busy(f"{holder.name} may still be running on volume {volume.name}")


def why_to_give_up(
    cell: Cell, instance: Instance | None, host: HostName, epoch: int, made: Collection[Volume]
) -> WhyNotCopied | None:
    """Under a later claim the guest may have written to its disks on another host."""
    if instance is None or instance.deleting:
        return Deleted()
    if failed := next((each for each in made if each.creation_failed), None):
        return HostFailed(failed.host, failed.status.problem)
    if any(each.host != host or cell.hosts[host].state == "fenced" for each in made):
        return HostOff(host)
    return InstanceChanged() if instance.last_epoch != epoch else None


def abandon(cell: Cell, instance: Instance, because: WhyNotCopied) -> Iterator[CopyAbandoned]:
    """Its snapshot or its replacement, if it has one. A reconciler deletes what was made."""
    if label := _label(cell, instance):
        yield CopyAbandoned(instance.id, instance.name, FailedCopy(label, because))


def progress_of(cell: Cell, instance: Instance) -> str | None:
    if (label := _label(cell, instance)) is None:
        return None
    if instance.replacement and instance.replacement.swapped_at is not None:
        return f"its {label} waits for the guest to stop"
    ids = [instance.snapshot] if instance.snapshot else cell.volumes_set_aside_by[instance.id]
    statuses = [cell.volumes[id].status for id in sorted(ids) if id in cell.volumes]
    copied_mib = sum(each.copied_mib for each in statuses)
    said = [f"{show_mib(copied_mib)} copied"] * bool(copied_mib)
    said += (each.holdup.cause for each in statuses if each.holdup)
    return f"its {label} is under way" + (f": {said[-1]}" if said else "")


def captured_image(volume: Volume, snapshot: Snapshot) -> Image | None:
    contents = volume.status.stored and volume.status.stored.contents
    if not (snapshot.is_image and contents and contents.disks):
        return None
    platform = snapshot.description.spec.platform
    return Image(
        name=snapshot.name,
        source=f"instance {snapshot.description.name}",
        sha256=contents.sha256,
        format="qcow2",
        size_mib=contents.disks[0].disk_mib,
        os=platform.os,
        firmware=platform.firmware,
        secure_boot=platform.secure_boot,
        tpm=platform.tpm,
        project=snapshot.project,
        volume=volume.id,
    )


def _label(cell: Cell, instance: Instance) -> str | None:
    if instance.snapshot:
        snapshot = cell.snapshots.get(instance.snapshot)
        return snapshot.label if snapshot else "snapshot"
    return instance.replacement.label if instance.replacement else None
