"""Attaching and detaching. A slot is stored at attach, and freed when the guest has let go."""

from collections.abc import Iterator

from moorage.domain.errors import Busy, Conflict
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import Phase
from moorage.domain.ids import HostName
from moorage.domain.limits import require_memory_to_boot
from moorage.domain.projects import as_arguments
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.messages.commands import AttachVolume, DetachVolume
from moorage.messages.events import BootDiskChosen, DiskAttached, DiskDetachOrdered, Event
from moorage.planning.finalizing import finalize
from moorage.planning.slots import lowest_free_slot
from moorage.state.cell import Cell
from moorage.state.copies import require_let_go
from moorage.state.deciding.context import Context
from moorage.state.mismatches import require_present, why_missing


def attach(cell: Cell, command: AttachVolume, context: Context) -> Iterator[Event]:
    instance = cell.instance(command.instance, command.project)
    if instance.deleting:
        raise Conflict(f"{instance.name} is being deleted")
    instance.require_disks_at_rest()
    volume = _meant(cell, command.volume, instance)
    if command.boot:
        _require_stopped(instance, "changed")
        _require_boots_on(volume, instance)
    disk = instance.disk(volume.id)
    if not (command.boot and disk and not disk.detaching):
        _require_free(cell, volume)
        require_let_go(cell, volume)
        require_present(cell, volume)
        _require_reachable(cell, volume, instance)
        # A slot that is still detaching is taken: the guest may not have let go of it.
        taken = instance.slots_taken
        slot = lowest_free_slot(instance.spec.platform.topology, taken, instance.name)
        yield DiskAttached(instance.id, volume.id, slot)
    if command.boot:
        yield BootDiskChosen(instance.id, volume.id)


def detach(cell: Cell, command: DetachVolume, context: Context) -> Iterator[Event]:
    called = cell.volumes_called(command.volume, command.project)
    attached = [v for v in called if cell.instances_holding[v.id]]
    volume = attached[0] if len(attached) == 1 else cell.volume(command.volume, command.project)
    instance = cell.holder(volume.id)
    if instance is None:
        raise Conflict(f"volume {volume.name} is not attached")
    if instance.deleting:
        raise Conflict(f"{instance.name}, which holds volume {volume.name}, is being deleted")
    instance.require_disks_at_rest()
    if volume.status.stored is None:
        raise Conflict(f"volume {volume.name} is {volume.state}, so there is nothing to keep")
    disk = instance.disk(volume.id)
    if disk and disk.boot:
        _require_stopped(instance, "detached")
    is_within_reach = not why_missing(cell, volume)
    if disk and (disk.boot or disk.former_boot) and instance.claim is None and is_within_reach:
        raise Conflict(
            f"the UEFI variables and TPM state of {instance.name} may lie beside volume "
            f"{volume.name}, and no host is there to move them; start it, stop it, and detach then"
        )
    is_stranded = instance.claim and cell.hosts[instance.claim.host].state == "fenced"
    if disk and (disk.boot or disk.former_boot) and is_stranded and is_shared(volume.pool):
        raise Conflict(
            f"the UEFI variables and TPM state of {instance.name} may lie beside volume "
            f"{volume.name}, and its host is fenced; detach it once the instance is evacuated"
        )
    if is_stranded and disk in instance.disks_holding_boot_files:
        raise Conflict(
            f"the UEFI variables and TPM state of {instance.name} may lie beside volume "
            f"{volume.name}, and its host is fenced; wait for the host, or run "
            f"`moorage instance evacuate {as_arguments(instance.full_name)} --accept-data-loss`"
        )
    yield DiskDetachOrdered(instance.id, volume.id)
    yield from finalize(cell, instance.id)


def _meant(cell: Cell, reference: str, instance: Instance) -> Volume:
    """Among volumes of one name, a user means the one that the instance can reach."""
    hosts = _possible_hosts(cell, instance)
    reachable = [
        volume
        for volume in cell.volumes_called(reference, instance.spec.project)
        if any(volume.pool in cell.hosts[host].pools for host in hosts)
    ]
    return reachable[0] if len(reachable) == 1 else cell.volume(reference, instance.spec.project)


def _possible_hosts(cell: Cell, instance: Instance) -> list[HostName]:
    """Its host, or if it is released, those that reach all of its disks."""
    if instance.claim:
        return [instance.claim.host]
    pools = {cell.volumes[disk.volume].pool for disk in instance.disks}
    return [host.name for host in cell.hosts.values() if pools <= host.pools.keys()]


def _require_stopped(instance: Instance, done: str) -> None:
    if instance.phase not in (Phase.STOPPED, Phase.FAILED):
        raise Conflict(
            f"the boot disk of {instance.name} can be {done} only while it is stopped, "
            f"and it is {instance.phase}"
        )


def _require_boots_on(volume: Volume, instance: Instance) -> None:
    require_memory_to_boot(instance.spec.shape.memory_mib, instance.name)
    machine = instance.spec.platform.of_boot_disk
    if volume.platform and not volume.platform.boots_on(machine):
        raise Conflict(
            f"the system on volume {volume.name} expects {volume.platform}, and {instance.name} is "
            f"{machine} for life; run "
            f"`moorage instance create NAME --volume {as_arguments(volume.full_name)}`"
        )


def _require_free(cell: Cell, volume: Volume) -> None:
    if holder := cell.holder(volume.id):
        disk = holder.disk(volume.id)
        how = "still detaching from" if disk and disk.detaching else "attached to"
        raise Conflict(f"volume {volume.name} is {how} {holder.name}")
    if volume.state in ("pending", "resizing"):
        raise Busy(f"volume {volume.name} is still {volume.state}")
    if volume.state != "ready":
        raise Conflict(f"volume {volume.name} is {volume.state}")


def _require_reachable(cell: Cell, volume: Volume, instance: Instance) -> None:
    if not any(volume.pool in cell.hosts[host].pools for host in _possible_hosts(cell, instance)):
        pool = cell.pools[volume.pool].name
        place = f"the shared pool {pool}" if is_shared(volume.pool) else f"{pool} on {volume.host}"
        if instance.claim:
            raise Conflict(
                f"volume {volume.name} is in {place}, which {instance.name} cannot reach from "
                f"{instance.claim.host}; create one with --host {instance.claim.host}"
            )
        raise Conflict(
            f"no host reaches both volume {volume.name}, in {place}, "
            f"and the disks of {instance.name}"
        )
