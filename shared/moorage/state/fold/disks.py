"""What events do to the disks that an instance has."""

from typing import assert_never

from msgspec.structs import replace

from moorage.domain.guests.slots import Disk
from moorage.domain.storage.volumes import Volume
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.instances import store
from moorage.state.fold.stamp import Stamp


def apply(cell: Cell, event: e.DiskEvent, stamp: Stamp) -> None:
    instance = cell.instances[event.instance]
    disks = {disk.volume: disk for disk in instance.disks}
    match event:
        case e.DiskAttached(volume=volume, slot=slot):
            disks[volume] = Disk(volume, slot)
            if cell.is_paused and (unmade := instance.unmade):
                # The disk may be its own, made in the lost records.
                name = cell.volumes[volume].name
                made = [each for each in unmade.disks if f"{instance.name}-{each.suffix}" == name]
                rest = tuple(each for each in unmade.disks if each not in made)
                instance = replace(instance, unmade=replace(unmade, disks=rest))
                for each in made:
                    disks[volume] = Disk(volume, each.slot, boot=each.boots)
        case e.BootDiskChosen(volume=volume):
            if instance.claim and instance.has_tpm_state_on_its_host:
                instance = replace(instance, has_tpm_state_to_move=True)
            disks = {
                id: replace(disk, boot=id == volume, former_boot=disk.former_boot or disk.boot)
                for id, disk in disks.items()
            }
        case e.DiskReplaced(volume=volume, old_volume=old_volume):
            disks[volume] = replace(disks.pop(old_volume), volume=volume)
            _make_anew(cell, event, stamp)
            if disks[volume].boot and event.loss_accepted:
                instance = replace(instance, tpm_lost_in_epoch=instance.last_epoch)
        case e.DiskDetachOrdered(volume=volume):
            former_boot = disks[volume].boot or disks[volume].former_boot
            disks[volume] = Disk(
                volume, disks[volume].slot, detaching=True, former_boot=former_boot
            )
        case e.DiskDetached(volume=volume):
            del disks[volume]
        case _:
            assert_never(event)
    # Even with no claim there, a volume's host is told who has it: after a restore, it is asked.
    cell.touched.add(cell.volumes[event.volume].host)
    store(cell, replace(instance, disks=by_slot(*disks.values())), instance.claims, event, stamp)


def _make_anew(cell: Cell, event: e.DiskReplaced, stamp: Stamp) -> None:
    old = cell.volumes[event.old_volume]
    volume = Volume(
        id=event.volume,
        name=old.name,
        project=old.project,
        pool=event.pool,
        host=event.host,
        size_mib=old.size_mib,
        image=old.image,
        rules=old.rules,
        request_id=old.request_id,
        generation=stamp.seq,
    )
    cell.volumes.put(volume.id, volume)


def by_slot(*disks: Disk) -> tuple[Disk, ...]:
    return tuple(sorted(disks, key=lambda disk: disk.slot))
