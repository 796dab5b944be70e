"""Taking and deleting snapshots, and capturing images. None is on offer until it is whole."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.domain.errors import Busy, Conflict, NoCapacity
from moorage.domain.fleet.hosts import Host
from moorage.domain.guests.descriptions import Description
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.slots import Disk
from moorage.domain.ids import PoolId, VolumeId, derive_uuid
from moorage.domain.reasons import Cancelled
from moorage.domain.sizes import show_mib
from moorage.domain.storage.images import image_key
from moorage.domain.storage.snapshots import SavedDisk, Snapshot
from moorage.domain.storage.volumes import is_shared
from moorage.messages import events as e
from moorage.messages.commands import CaptureImage, CreateSnapshot, DeleteSnapshot
from moorage.planning.storage import ensure_keeper
from moorage.state.cell import Cell
from moorage.state.copies import (
    abandon,
    captured_image,
    host_of_disks,
    require_able,
    require_still,
    why_to_give_up,
)
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler
from moorage.state.mismatches import require_present
from moorage.state.sharing.quotas import Ask, require_quota


def create(cell: Cell, command: CreateSnapshot, context: Context) -> Iterator[e.Event]:
    instance = cell.instance(command.instance, command.project)
    name = command.name or context.now.strftime("%Y-%m-%d-%H%M%S")
    snapshot = replace(_snapshot(cell, instance, name, instance.disks, context), keep=command.keep)
    yield _begun(cell, snapshot, command.storage, context)


def capture(cell: Cell, command: CaptureImage, context: Context) -> Iterator[e.Event]:
    instance = cell.instance(command.instance, command.project)
    if any(
        key in cell.images for key in (command.name, image_key(instance.spec.project, command.name))
    ):
        raise Conflict(f"an image is called {command.name} already; choose another name")
    if not (boot := [disk for disk in instance.disks if disk.boot]) and not instance.unmade:
        raise Conflict(f"{instance.name} has no boot disk to make an image of")
    whole = _snapshot(cell, instance, command.name, boot, context)
    described = replace(whole.description, spec=replace(instance.spec, cloud_init=None))
    snapshot = replace(whole, description=described, has_tpm_state=False, is_image=True)
    yield _begun(cell, snapshot, command.storage, context)


def delete(cell: Cell, command: DeleteSnapshot, context: Context) -> Iterator[e.Event]:
    id = cell.snapshot(command.instance, command.name, command.project)
    if _is_being_restored(cell, id):
        raise Busy(f"snapshot {command.name} is being restored")
    yield from discard(cell, id)


def discard(cell: Cell, id: VolumeId) -> Iterator[e.Event]:
    instance = cell.instances.get(cell.snapshots[id].instance)
    if instance and instance.snapshot == id:
        yield from abandon(cell, instance, Cancelled())
    yield from ensure_keeper(cell, cell.volumes[id])
    yield e.VolumeDeletionOrdered(id)


def finish(cell: Cell, id: VolumeId, context: Context) -> Iterator[e.Event]:
    snapshot = cell.snapshots.get(id)
    if snapshot is None or snapshot.is_finished or (volume := cell.volumes[id]).deleting:
        return
    instance = cell.instances.get(snapshot.instance)
    because = why_to_give_up(cell, instance, snapshot.host, snapshot.epoch, [volume])
    if instance is None or instance.snapshot != id:
        yield from discard(cell, id)
    elif because:
        yield from abandon(cell, instance, because)
        yield from discard(cell, id)
    elif volume.status.stored:
        yield e.SnapshotFinished(instance.id, id)
        if image := captured_image(volume, snapshot):
            yield e.ImageAdded(image)
        for old in _past_keeping(cell, snapshot):
            yield from discard(cell, old)


def _past_keeping(cell: Cell, newest: Snapshot) -> list[VolumeId]:
    """One that was taken with no `keep` is someone's own, and stays. One that is dated after the
    newest is from before a restore that set the time back."""
    series = [
        (each.taken_at <= newest.taken_at, each.taken_at, id)
        for id in cell.snapshots_of[newest.subject]
        if (each := cell.snapshots[id]).keep and each.instance == newest.instance
        if not cell.volumes[id].deleting and not _is_being_restored(cell, id)
    ]
    return [id for *_, id in sorted(series)[: -newest.keep]] if newest.keep else []


def _is_being_restored(cell: Cell, id: VolumeId) -> bool:
    set_aside = cell.volumes_set_aside_by
    volumes = (cell.volumes[each] for instance in set_aside.terms() for each in set_aside[instance])
    return any(v.origin and v.origin.snapshot == id and v.state == "pending" for v in volumes)


def _snapshot(
    cell: Cell, instance: Instance, name: str, disks: Sequence[Disk], context: Context
) -> Snapshot:
    require_still(cell, instance)
    if not disks:
        raise Conflict(f"{instance.name} has no disk to copy")
    saved = tuple(_saved(cell, disk) for disk in disks)
    host = host_of_disks(cell, instance)
    if host is None:
        raise Conflict(f"no host reaches all the disks of {instance.name}")
    require_able(host, instance)
    description = Description(
        name=instance.name,
        spec=replace(instance.spec, file_id=None),  # No file asks for one that is brought back.
        machine=instance.machine,
        macs=instance.macs,
        created_at=instance.created_at,
        addresses=instance.addresses,
        seed_id=instance.seed_id or instance.id,
    )
    return Snapshot(
        name=name,
        instance=instance.id,
        description=description,
        disks=saved,
        host=host.name,
        epoch=instance.last_epoch,
        taken_at=context.now,
        has_tpm_state=instance.has_tpm_state,
    )


def _saved(cell: Cell, disk: Disk) -> SavedDisk:
    volume = cell.volumes[disk.volume]
    if volume.status.stored is None:
        raise Conflict(f"volume {volume.name} is {volume.state}, so there is nothing to copy")
    require_present(cell, volume)
    return SavedDisk(
        volume=volume.id,
        name=volume.name,
        serial=volume.serial,
        storage=cell.pools[volume.pool].name,
        size_mib=volume.size_mib,
        slot=disk.slot,
        boot=disk.boot,
        owned=disk.owned,
        image=volume.image.key if volume.image else None,
    )


def _begun(cell: Cell, snapshot: Snapshot, storage: str | None, context: Context) -> e.Event:
    others = (id for id in cell.snapshots_of[snapshot.subject] if not cell.volumes[id].deleting)
    if any(cell.snapshots[id].name == snapshot.name for id in others):
        cure = "choose another name" if snapshot.is_image else "leave the name out to get the time"
        raise Conflict(f"{snapshot.label} exists; delete it, or {cure}")
    size_mib = sum(disk.size_mib for disk in snapshot.disks)
    require_quota(cell, Ask(snapshot.project, {"storage_mib": size_mib}, {}, is_firm=True))
    pool = _pool(cell, cell.hosts[snapshot.host], storage, size_mib)
    id = VolumeId(derive_uuid(context.seed, "snapshot"))
    return e.SnapshotBegun(snapshot.instance, id, pool, snapshot)


def _pool(cell: Cell, host: Host, storage: str | None, size_mib: int) -> PoolId:
    """A shared one if it can, since that outlives the host."""
    folders = {id: pool.name for id, pool in host.pools.items() if pool.keeps_snapshots}
    if not (pools := [id for id, name in folders.items() if storage in (None, name)]):
        has = f"choose among {', '.join(folders.values())}" if folders else "give it one"
        named = f" called {storage}" if storage else ""
        raise Conflict(f"{host.name} has no pool{named} that is a plain folder; {has}")
    best = max(
        pools, key=lambda id: (cell.free_mib(id) >= size_mib, is_shared(id), cell.free_mib(id))
    )
    if cell.free_mib(best) < size_mib:
        free = (f"{folders[id]} has {show_mib(max(cell.free_mib(id), 0))}" for id in pools)
        raise NoCapacity(
            f"the copy needs {show_mib(size_mib)} in a pool of {host.name}, and {', '.join(free)} "
            "free\n  delete a snapshot or a volume"
        )
    return best


SNAPSHOTS = Reconciler(
    "snapshots", lambda cell: cell.snapshots_unfinished, finish, cause=lambda cell, id: None
)
