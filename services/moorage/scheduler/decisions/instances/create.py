"""Creating a batch: its claims, volumes and slots are planned together, and are one event."""

from collections.abc import Iterator, Sequence
from itertools import repeat

from msgspec.structs import replace

from moorage.domain.errors import Busy, Conflict, Invalid, NoCapacity
from moorage.domain.fleet.abilities import CDROMS, FULL_SEEDS, RENEWED_SEEDS
from moorage.domain.guests.queueing import NewDisk
from moorage.domain.guests.slots import NEW_TOPOLOGY
from moorage.domain.guests.specs import Platform, Rules, Shape, Spec
from moorage.domain.ids import HostName, InstanceId, VolumeId, derive_uuid
from moorage.domain.limits import require_memory_to_boot
from moorage.domain.networks import as_requests
from moorage.domain.projects import DEFAULT_PROJECT, file_mark, full_name
from moorage.domain.sizes import show_mib
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import BootPlatform, Volume
from moorage.messages.answers import batch_of
from moorage.messages.codec import encode, require_sendable
from moorage.messages.commands import CreateInstances, require_bootable
from moorage.messages.events import (
    ClaimPlaced,
    Event,
    ExistingDisk,
    InstanceProvisioned,
    InstancesCreated,
    InstancesQueued,
    Member,
    PowerOrdered,
    ReservationEnded,
)
from moorage.planning.constraints.slips import require_no_slip
from moorage.planning.gpus.profiles import resolve_gpus
from moorage.planning.trial import Need, Placement
from moorage.scheduler.decisions.instances.media import disk_image, medium
from moorage.scheduler.decisions.placing.released import require_free_disk_name
from moorage.scheduler.decisions.queueing.admission import admit
from moorage.scheduler.decisions.queueing.queue import wait_or_refuse
from moorage.state.cell import Cell
from moorage.state.copies import require_let_go
from moorage.state.deciding.context import Context
from moorage.state.mismatches import require_present, why_missing
from moorage.state.nics import NicGiver


def create(cell: Cell, command: CreateInstances, context: Context) -> Iterator[Event]:
    """After a conflict, members keep their places where they can, since planning everything again
    is what starves big batches."""
    project = cell.project(command.project).name
    names, image = command.names, _image(cell, command)
    volumes = tuple(_free_volumes(cell, reference, project) for reference in command.volumes)
    boot = (
        None if image else next((free for free in volumes if any(v.platform for v in free)), None)
    )
    media = tuple([medium(cell, name, project) for name in command.cdroms])
    installer = None if boot else next(iter(media), None)
    new_disks = _new_disks(command, image, is_to_install=bool(installer))
    _require_free_names(cell, project, names, new_disks)
    platforms = _platforms(command, image or installer, boot or ())
    if not context.was_accepted:
        require_no_slip(cell, command.constraints, command.spread_by)
        if image or boot or media:
            require_memory_to_boot(command.memory_mib, command.name)
        if boot and platforms[1:]:
            raise Conflict(
                f"the volumes named {boot[0].name} have different platforms ({platforms[0]}; "
                f"{platforms[1]}); give one as NAME@HOST, or by its id"
            )
    need = Need(
        spec=_spec(cell, command, platforms[0], media, context),
        host=command.host,
        new_disks_mib=sum(disk.size_mib for disk in new_disks),
        storage=command.storage,
        volumes=volumes,
        image=image,
    )
    if (
        command.preemptible
        and need.spec.platform.tpm
        and not (boot or any(d.boots for d in new_disks))
    ):
        raise Invalid(
            f"{command.name} has a TPM and no boot disk, so an eviction would lose the TPM's keys; "
            "give it an image, or leave out --preemptible"
        )
    fit, is_placed, refusal = admit(cell, command, need, context)
    spec = need.spec
    # A disk that has booted before needs one too: its network is set up for another guest's MACs.
    if image or boot or spec.cloud_init or RENEWED_SEEDS in spec.abilities:
        spec = _with_full_seed(cell, spec, fit.placements)
    members = tuple(_members(cell, command, fit.placements, new_disks, context))
    created = (InstancesCreated if is_placed else InstancesQueued)(
        spec,
        members=members if is_placed else tuple(map(_unplaced, members)),
        new_disks=new_disks,
        storage=command.storage,
        existing_disks=tuple(
            ExistingDisk(slot, free[0].name, boot=free is boot)
            for slot, free in enumerate(need.volumes, len(new_disks))
        ),
        kept=fit.kept,
        named_host=None if command.host is None else HostName(command.host),
    )
    reply = batch_of(cell.seq + 1, [created if is_placed else replace(created, members=members)])
    require_sendable(len(encode(reply)), "the reply")
    yield created
    if not is_placed:
        require_sendable(sum(map(_bytes_to_start, members)), "the record of its start")
        yield from wait_or_refuse(cell, members[0].id, refusal, context)


def _bytes_to_start(m: Member) -> int:
    """From the queue, on a host with the longest of names."""
    host = HostName("h" * 63)
    events = (
        ReservationEnded(m.id),
        InstanceProvisioned(m.id, host, m.machine, m.pool, m.new_volumes),
        ClaimPlaced(m.id, 1, host, m.gpus),
        PowerOrdered(m.id, m.name, "start"),
    )
    return len(encode(events))


def _unplaced(member: Member) -> Member:
    return replace(member, host=None, machine="", gpus=(), pool=None, new_volumes=())


def _with_full_seed(cell: Cell, spec: Spec, placements: Sequence[Placement]) -> Spec:
    """Agents of release 0.1 still take new instances. Such a batch keeps the seed that they make,
    or its guests' devices would change when they move, or when the agent is upgraded."""
    is_possible = all(FULL_SEEDS in cell.hosts[p.host].inventory.abilities for p in placements)
    return replace(spec, platform=replace(spec.platform, full_seed=is_possible))


def _members(
    cell: Cell,
    command: CreateInstances,
    placements: Sequence[Placement],
    new_disks: Sequence[NewDisk],
    context: Context,
) -> Iterator[Member]:
    """A batch that may settle for fewer also does so when a network's addresses run out."""
    giver, asked = NicGiver(cell), as_requests(command.networks)
    rows = command.each or repeat(None)
    for name, placement, row in zip(command.names, placements, rows, strict=False):
        seed = f"{context.seed}/{name}"
        try:
            macs, addresses = giver.give(asked, seed) if asked else ((), ())
        except NoCapacity as refusal:
            if refusal.fits < (command.min_count or command.members):
                raise
            return
        yield Member(
            id=InstanceId(derive_uuid(seed, "instance")),
            name=name,
            host=placement.host,
            machine=cell.hosts[placement.host].inventory.machines[0],
            gpus=placement.gpus,
            macs=macs,
            addresses=addresses,
            pool=placement.pool,
            new_volumes=tuple(VolumeId(derive_uuid(seed, disk.suffix)) for disk in new_disks),
            existing_volumes=placement.volumes,
            owner=row.owner if row else None,
            labels=row.labels if row else {},
        )


def shape_of(cell: Cell, command: CreateInstances) -> Shape:
    gpus = resolve_gpus(cell, command.gpus)
    return Shape(command.vcpus, command.memory_mib, gpus, command.gpu_policy)


def _image(cell: Cell, command: CreateInstances) -> Image | None:
    return None if command.image is None else disk_image(cell, command.image, command.project)


def _require_free_names(
    cell: Cell, project: str, names: Sequence[str], new_disks: Sequence[NewDisk]
) -> None:
    for name in names:
        if cell.instances_named[full_name(project, name)]:
            state = " and is being deleted" if cell.instance(name, project).deleting else ""
            cure = "or number the batch with --first" if len(names) > 1 else "or delete that one"
            raise Conflict(f"an instance named {name} exists{state}; choose another name, {cure}")
        for disk in new_disks:
            require_free_disk_name(cell, project, name, disk.suffix)


def _platforms(
    command: CreateInstances, image: Image | None, boot: Sequence[Volume]
) -> list[BootPlatform]:
    """What was asked for, and for the rest what the image or each possible boot disk expects."""
    expected = [BootPlatform.of_image(image)] if image else [each.platform for each in boot]
    platforms = []
    for each in dict.fromkeys(expected or [None]):
        default = each or BootPlatform()
        firmware = command.firmware or default.firmware
        secure_boot = command.secure_boot
        if secure_boot is None:
            secure_boot = default.secure_boot and firmware == "uefi"
        require_bootable(firmware, secure_boot=secure_boot)
        tpm = default.tpm if command.tpm is None else command.tpm
        platforms.append(BootPlatform(command.os or default.os, firmware, secure_boot, tpm))
    return list(dict.fromkeys(platforms))


def _spec(
    cell: Cell,
    command: CreateInstances,
    boot: BootPlatform,
    media: tuple[Image, ...],
    context: Context,
) -> Spec:
    networks = tuple([each if isinstance(each, str) else each.network for each in command.networks])
    has_addresses = any(each in cell.networks for each in networks)
    return Spec(
        shape=shape_of(cell, command),
        rules=Rules(
            command.node_pool, command.constraints, command.anti_affinity, command.spread_by
        ),
        platform=Platform(
            os=boot.os,
            firmware=boot.firmware,
            secure_boot=boot.secure_boot,
            tpm=boot.tpm,
            cpu_model="host-model",
            topology=NEW_TOPOLOGY,
        ),
        networks=networks,
        labels=command.labels,
        cloud_init=context.user_data,
        project=command.project or DEFAULT_PROJECT,
        owner=command.owner,
        queue=command.queue,
        priority=command.priority,
        preemptible=command.preemptible,
        restartable=command.restartable,
        make_room=command.make_room,
        lease_s=command.lease_s,
        cdroms=media,
        protected=command.protect,
        file_id=file_mark(command.file_id, by_member=bool(context.member)),
        abilities=(CDROMS,) * bool(media) + (RENEWED_SEEDS,) * has_addresses,
    )


def _new_disks(
    command: CreateInstances, image: Image | None, *, is_to_install: bool
) -> tuple[NewDisk, ...]:
    """A new instance's slots are all free, so its disks take them in order, the boot disk first."""
    disks = []
    if image:
        size_mib = command.boot_size_mib or image.size_mib
        if size_mib < image.size_mib:
            raise Invalid(
                f"a boot disk of {show_mib(size_mib)} is smaller than the image {image.name}; "
                f"give it at least {image.size_mib}MiB"
            )
        disks.append(NewDisk(0, "boot", size_mib, image))
    elif command.boot_size_mib:
        disks.append(NewDisk(0, "boot", command.boot_size_mib))
    for number, size_mib in enumerate(command.disks_mib, 1):
        disks.append(NewDisk(len(disks), f"disk{number}", size_mib))
    if disks and is_to_install and not image:
        disks[0] = replace(disks[0], is_to_install_on=True)
    return tuple(disks)


def _free_volumes(cell: Cell, reference: str, project: str) -> tuple[Volume, ...]:
    volumes = cell.volumes_called(reference, project)
    unattached = [volume for volume in volumes if not cell.instances_holding[volume.id]]
    ready = [volume for volume in unattached if volume.state == "ready"]
    if free := tuple(volume for volume in ready if not why_missing(cell, volume)):
        for volume in free:
            require_let_go(cell, volume)
        return free
    for volume in ready:
        require_present(cell, volume)
    if any(volume.state in ("pending", "resizing") for volume in unattached):
        raise Busy(f"volume {volumes[0].name} is not ready yet")
    holder = cell.holder(volumes[0].id)
    why = f"attached to {holder.name}" if holder else volumes[0].state
    raise Conflict(f"no volume {reference} is free: {volumes[0].id} is {why}")
