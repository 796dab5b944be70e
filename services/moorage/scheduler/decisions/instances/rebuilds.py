"""Beginning a rebuild or a restore: which new disks an instance gets, and where they are made."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import starmap, zip_longest

from msgspec.structs import replace

from moorage.domain.errors import Busy, Conflict, NoCapacity
from moorage.domain.fleet.abilities import RENEWED_SEEDS, SNAPSHOTS
from moorage.domain.fleet.hosts import Host
from moorage.domain.guests.instances import Instance, Nic
from moorage.domain.guests.slots import Disk
from moorage.domain.ids import InstanceId, PoolId, VolumeId, derive_uuid
from moorage.domain.names import spare_name
from moorage.domain.projects import full_name
from moorage.domain.sizes import show_mib
from moorage.domain.storage.images import Image
from moorage.domain.storage.replacements import NewVolume, Replacement
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import (
    BootPlatform,
    Contents,
    Origin,
    Volume,
    is_shared,
    serial_of,
)
from moorage.messages import events as e
from moorage.messages.commands import RebuildInstances, RestoreSnapshot
from moorage.planning.batch import plan
from moorage.planning.fits import NoFit, require_fit
from moorage.planning.slots import lowest_free_slot
from moorage.planning.trial import Need
from moorage.scheduler.decisions.instances.media import disk_image
from moorage.scheduler.decisions.instances.power import require_unprotected
from moorage.scheduler.decisions.instances.replacements import namesake_of
from moorage.scheduler.decisions.instances.selection import chosen
from moorage.state.cell import Cell
from moorage.state.copies import host_of_disks, require_able, require_still
from moorage.state.deciding.context import Context
from moorage.state.mismatches import why_missing
from moorage.state.nics import NicGiver, as_far_as_free

_UNPLACED = PoolId("")


def rebuild(cell: Cell, command: RebuildInstances, context: Context) -> Iterator[e.Event]:
    for instance in chosen(cell, command):
        require_unprotected(instance, "rebuilt")
        require_still(cell, instance)
        seed, boot = (
            f"{context.seed}/{instance.id}",
            next((d for d in instance.disks if d.boot), None),
        )
        old = cell.volumes[boot.volume] if boot else None
        image = _image_to_rebuild_from(cell, instance, old, command.image)
        id, topology = VolumeId(derive_uuid(seed, "boot")), instance.spec.platform.topology
        slot = (
            boot.slot if boot else lowest_free_slot(topology, instance.slots_taken, instance.name)
        )
        new = NewVolume(
            disk=Disk(id, slot, boot=True, owned=boot.owned if boot else True),
            name=old.name if old else f"{instance.name}-boot",
            serial=old.serial if old else serial_of(id),
            pool=_UNPLACED,
            size_mib=max(image.size_mib, old.size_mib if old else 0),
            image=image,
            replaces=old.id if old else None,
        )
        host, volumes = _placed(cell, instance, [new], [None], context)
        others = (cell.volumes[disk.volume] for disk in instance.disks if not disk.boot)
        if tied := next((each for each in others if each.pool not in host.pools), None):
            raise Conflict(
                f"disk {tied.name} of {instance.name} lies on {tied.host}, which cannot give it; "
                "wait for that, or give the disk up with `moorage instance evacuate`"
            )
        replacement = Replacement(
            volumes=volumes,
            host=host.name,
            epoch=instance.last_epoch,
            seed_id=derive_uuid(seed, "seed"),
        )
        yield e.ReplacementBegun(instance.id, instance.name, replacement)


def restore(cell: Cell, command: RestoreSnapshot, context: Context) -> Iterator[e.Event]:
    id = cell.snapshot(command.instance, command.name, command.project)
    snapshot, contents = cell.snapshots[id], _contents_of(cell, id)
    described = snapshot.description
    if is_gone := not cell.instances_named[snapshot.subject]:
        yield _brought_back(cell, snapshot, context)
    instance = cell.instance(command.instance, command.project)
    # So is one that an earlier restore made again, and then gave no disks.
    is_gone |= bool(instance.failed_copy and not (instance.disks or instance.last_epoch))
    if not is_gone:
        require_unprotected(instance, "restored")
    if instance.id != snapshot.instance and instance.spec.owner != described.spec.owner:
        raise Conflict(
            f"snapshot {snapshot.name} is of an earlier {instance.name}, which had another owner; "
            "delete this one first, or give it that owner"
        )
    require_still(cell, instance)
    was, is_now = described.spec.platform.of_boot_disk, instance.spec.platform.of_boot_disk
    if was != is_now:
        raise Conflict(
            f"snapshot {snapshot.name} is of an earlier {instance.name}, which was {was}, and this "
            f"one is {is_now}; delete this one first"
        )
    restored = list(_restored(cell, instance, id, contents, context))
    host, volumes = _placed(
        cell, instance, restored, [each.storage for each in snapshot.disks], context
    )
    source = cell.volumes[id]
    if source.pool not in host.pools and (state := cell.hosts[source.host].state) != "ready":
        raise Conflict(f"snapshot {snapshot.name} lies on {source.host}, which is {state}")
    # With the id that its disks know, cloud-init leaves the guest as it was.
    then = described.spec.networks, described.macs, described.addresses, described.spec.cloud_init
    now = instance.spec.networks, instance.macs, instance.addresses, instance.spec.cloud_init
    replacement = Replacement(
        volumes=volumes,
        host=host.name,
        epoch=instance.last_epoch,
        seed_id=described.seed_id if then == now else derive_uuid(context.seed, "seed"),
        snapshot=snapshot.name,
        starts=is_gone,
    )
    yield e.ReplacementBegun(instance.id, instance.name, replacement)


def _image_to_rebuild_from(
    cell: Cell, instance: Instance, boot: Volume | None, name: str | None
) -> Image:
    own = cell.images.get(boot.image.key) if boot and boot.image else None
    if (image := disk_image(cell, name, instance.spec.project) if name else own) is None:
        raise Conflict(f"{instance.name} was not made from an image; name one with --image")
    expects, machine = BootPlatform.of_image(image), instance.spec.platform.of_boot_disk
    if not expects.boots_on(machine):
        raise Conflict(
            f"image {image.name} expects {expects}, and {instance.name} is {machine} for life; "
            "create another instance"
        )
    return image


def _contents_of(cell: Cell, id: VolumeId) -> Contents:
    snapshot, volume = cell.snapshots[id], cell.volumes[id]
    contents = volume.status.stored and volume.status.stored.contents
    if volume.deleting:
        raise Conflict(f"snapshot {snapshot.name} is being deleted")
    if not snapshot.is_finished:
        raise Busy(f"snapshot {snapshot.name} is still being taken")
    if (
        (why := why_missing(cell, volume))
        or not contents
        or len(contents.disks) != len(snapshot.disks)
    ):
        raise Conflict(
            f"snapshot {snapshot.name} is missing: {why or 'some of its disks are gone'}"
        )
    return contents


def _brought_back(cell: Cell, snapshot: Snapshot, context: Context) -> e.InstanceAdopted:
    """With its MACs and addresses, as far as nobody has taken them since."""
    described, spec = snapshot.description, snapshot.description.spec
    old = zip_longest(spec.networks, described.macs, described.addresses, fillvalue="")
    asked = as_far_as_free(cell, list(starmap(Nic, old)), None)
    macs, addresses = NicGiver(cell).give(asked, context.seed)
    cdroms = tuple([each if each and each.key in cell.images else None for each in spec.cdroms])
    spec = replace(spec, cdroms=cdroms)
    if addresses:
        spec = replace(spec, platform=replace(spec.platform, full_seed=True)).needing(RENEWED_SEEDS)
    described = replace(
        described, spec=spec, macs=macs, addresses=addresses, seed_id="", created_at=context.now
    )
    return e.InstanceAdopted(InstanceId(derive_uuid(context.seed, "instance")), described)


def _restored(
    cell: Cell, instance: Instance, id: VolumeId, contents: Contents, context: Context
) -> Iterator[NewVolume]:
    """Each takes the place of its successor or namesake. One that the instance no longer has comes
    back beside the disks that it has got since."""
    present = {cell.volumes[disk.volume].serial: disk for disk in instance.disks}
    named = {cell.volumes[disk.volume].name: disk for disk in instance.disks if disk.owned}
    taken, topology = instance.slots_taken, instance.spec.platform.topology
    for index, saved in enumerate(cell.snapshots[id].disks):
        new_id = VolumeId(derive_uuid(context.seed, f"disk/{index}"))
        spare_serial = serial_of(VolumeId(derive_uuid(instance.id, saved.serial)))
        old = present.get(saved.serial) or present.get(spare_serial) or named.get(saved.name)
        name = cell.volumes[old.volume].name if old else saved.name
        slot = old.slot if old else saved.slot
        serial = spare_serial if old and spare_serial in present else saved.serial
        if old is None:
            slot = lowest_free_slot(topology, taken, instance.name) if slot in taken else slot
            taken.add(slot)
            namesakes = cell.volumes_named[full_name(instance.spec.project, name)]
            if any(not cell.volumes[each].deleting for each in namesakes):
                name, serial = spare_name(name, new_id), spare_serial
        yield NewVolume(
            disk=Disk(new_id, slot, boot=saved.boot, owned=(old or saved).owned),
            name=name,
            serial=serial,
            pool=_UNPLACED,
            size_mib=max(saved.size_mib, contents.disks[index].disk_mib),
            image=cell.images.get(saved.image or ""),
            origin=Origin(id, index),
            replaces=old.volume if old else None,
        )


def _placed(
    cell: Cell,
    instance: Instance,
    new: Sequence[NewVolume],
    storages: Sequence[str | None],
    context: Context,
) -> tuple[Host, tuple[NewVolume, ...]]:
    """Beside the old disks, unless those are gone, or their host is. `storages` names the pool in
    which each one was."""
    host, pool = host_of_disks(cell, instance), None
    if host is None or host.state == "fenced":
        host, pool = _plan_anew(cell, instance, new, storages[0], context)
    require_able(host, instance)
    if not host.pools:
        raise Conflict(f"{host.name}, which has {instance.name}, has no storage pool")
    named = {each.name: id for id, each in host.pools.items()}
    emptiest = max(host.pools, key=cell.free_mib)
    volumes, needed_mib = [], Counter[PoolId]()
    for each, storage in zip(new, storages, strict=True):
        own = cell.volumes[each.replaces].pool if each.replaces else None
        liked = (own, pool if storage == storages[0] else None, named.get(storage or ""), pool)
        best = next((id for id in liked if id and id in host.pools), emptiest)
        volumes.append(replace(each, pool=best))
        needed_mib[volumes[-1].pool] += each.size_mib
        if namesake := namesake_of(cell, instance, volumes[-1], host.name):
            raise Conflict(f"{host.name} has another volume named {namesake.name}; delete that")
    for id, size_mib in needed_mib.items():
        if cell.free_mib(id) < size_mib:
            raise NoCapacity(
                f"the new disks of {instance.name} are made before the old ones go, and need "
                f"{show_mib(size_mib)}; pool {host.pools[id].name} of {host.name} has "
                f"{show_mib(max(cell.free_mib(id), 0))} free"
            )
    return host, tuple(volumes)


def _plan_anew(
    cell: Cell, instance: Instance, new: Sequence[NewVolume], storage: str | None, context: Context
) -> tuple[Host, PoolId | None]:
    """On a host that could run it now, and if possible in the kind of pool that it had."""
    replaced = {each.replaces for each in new}
    pools = (
        cell.volumes[disk.volume].pool for disk in instance.disks if disk.volume not in replaced
    )
    need = partial(
        Need,
        spec=instance.spec.needing(SNAPSHOTS),
        machine=instance.machine,
        pools=frozenset(filter(is_shared, pools)),
        new_disks_mib=sum(each.size_mib for each in new),
        leaving=instance.claim.host if instance.claim else None,
        image=new[0].image,
    )
    answer = plan(cell, need(storage=storage), context.policy, name=instance.name)
    if isinstance(answer, NoFit) and storage:
        answer = plan(cell, need(), context.policy, name=instance.name)
    if isinstance(answer, NoFit) and (waiting := _place_to_wait(cell, need())):
        return waiting
    (placement,) = require_fit(answer).placements
    return cell.hosts[placement.host], placement.pool


def _place_to_wait(cell: Cell, need: Need) -> tuple[Host, PoolId] | None:
    """Disks in a shared pool tie it to no host, so it can wait in the queue for any."""
    places = (
        (host, id)
        for host in cell.hosts.values()
        if host.state == "ready" and SNAPSHOTS in host.inventory.abilities
        for id in filter(is_shared, host.pools)
        if need.pools <= host.pools.keys() and cell.free_mib(id) >= need.new_disks_mib
    )
    return min(places, key=lambda each: (each[0].name, each[1]), default=None)
