"""What the events of snapshots, rebuilds and restores do."""

from typing import assert_never

from msgspec.structs import replace

from moorage.domain.fleet.abilities import SNAPSHOTS
from moorage.domain.guests.instances import Instance
from moorage.domain.storage.replacements import Replacement
from moorage.domain.storage.volumes import Volume, VolumeRules, spare_serial
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.disks import by_slot
from moorage.state.fold.instances import store
from moorage.state.fold.stamp import Stamp


def apply(cell: Cell, event: e.CopyEvent, stamp: Stamp) -> None:
    if isinstance(event, e.VolumeKept):
        kept = replace(cell.volumes[event.volume], name=event.name, set_aside_by=None)
        serial = spare_serial(kept.serial, kept.id)
        cell.volumes.put(kept.id, replace(kept, own_serial=serial, generation=stamp.seq))
        return
    instance = cell.instances[event.instance]
    match event:
        case e.SnapshotBegun(volume=id):
            _begin_snapshot(cell, event, stamp)
            instance = replace(instance, snapshot=id, failed_copy=None)
        case e.SnapshotResumed(volume=id):
            instance = replace(instance, snapshot=id)
        case e.SnapshotFinished(volume=id):
            cell.snapshots.put(id, replace(cell.snapshots[id], is_finished=True))
            cell.volumes.put(id, replace(cell.volumes[id], generation=stamp.seq))
            instance = replace(instance, snapshot=None) if instance.snapshot == id else instance
        case e.ReplacementBegun(replacement=replacement):
            _set_new_disks_aside(cell, instance, replacement, stamp)
            instance = replace(instance, replacement=replacement, failed_copy=None)
        case e.DisksSwapped():
            if instance.replacement:
                instance = _swap(cell, instance, instance.replacement, stamp)
        case e.ReplacementFinished():
            instance = replace(instance, replacement=None)
        case e.CopyAbandoned(reason=reason):
            instance = replace(instance, snapshot=None, replacement=None, failed_copy=reason)
        case _:
            assert_never(event)
    store(cell, instance, instance.claims, event, stamp)


def _begin_snapshot(cell: Cell, event: e.SnapshotBegun, stamp: Stamp) -> None:
    snapshot = event.snapshot
    volume = Volume(
        id=event.volume,
        name=f"{'image' if snapshot.is_image else snapshot.description.name}:{snapshot.name}",
        project=snapshot.project,
        pool=event.pool,
        host=snapshot.host,
        size_mib=sum(disk.size_mib for disk in snapshot.disks),
        is_snapshot=True,
        request_id=stamp.request_id,
        generation=stamp.seq,
    )
    cell.volumes.put(volume.id, volume)
    cell.snapshots.put(volume.id, snapshot)


def _set_new_disks_aside(
    cell: Cell, instance: Instance, replacement: Replacement, stamp: Stamp
) -> None:
    """The guest's files come with the disk beside which its host looks for them."""
    first = min(replacement.volumes, key=lambda new: (not new.disk.boot, new.disk.slot))
    for new in replacement.volumes:
        old = cell.volumes.get(new.replaces) if new.replaces else None
        is_in_its_place = old is not None and old.pool == new.pool
        volume = Volume(
            id=new.disk.volume,
            name=new.name,
            project=instance.spec.project,
            pool=new.pool,
            host=replacement.host,
            size_mib=new.size_mib,
            image=new.image,
            parameters=old.parameters if old and is_in_its_place else {},
            rules=old.rules if old else VolumeRules(),
            file_id=old.file_id if old else None,
            own_serial=new.serial,
            origin=new.origin,
            set_aside_by=instance.id,
            renews_guest_files=new is first,
            request_id=stamp.request_id,
            generation=stamp.seq,
        )
        cell.volumes.put(volume.id, volume)


def _swap(cell: Cell, instance: Instance, replacement: Replacement, stamp: Stamp) -> Instance:
    disks = {disk.volume: replace(disk, boot=False, former_boot=False) for disk in instance.disks}
    for new in replacement.volumes:
        if new.replaces:
            del disks[new.replaces]
            old = cell.volumes[new.replaces]
            cell.volumes.put(old.id, replace(old, set_aside_by=instance.id, generation=stamp.seq))
        disks[new.disk.volume], made = new.disk, cell.volumes[new.disk.volume]
        cell.volumes.put(made.id, replace(made, set_aside_by=None, generation=stamp.seq))
    spec = instance.spec.needing(SNAPSHOTS)
    if replacement.snapshot:  # Its guest has run, and no host may give it a blank TPM.
        instance = replace(instance, ran_in_epoch=instance.ran_in_epoch or 1, tpm_lost_in_epoch=0)
    else:
        spec = replace(spec, platform=replace(spec.platform, full_seed=True))
    return replace(
        instance,
        spec=spec,
        disks=by_slot(*disks.values()),
        seed_id=replacement.seed_id,
        pristine=False,
        has_tpm_state_to_move=False,
        replacement=replace(replacement, swapped_at=instance.order.number),
    )
