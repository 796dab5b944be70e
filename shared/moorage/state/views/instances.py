"""An instance, as users see it."""

from collections.abc import Iterator

from moorage.domain.errors import shortened
from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.trimming import trimmed_failure
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.holdups import Holdup
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, Phase
from moorage.domain.guests.pauses import PauseCause
from moorage.domain.guests.slots import Disk, pci_address
from moorage.domain.limits import MAX_DETAIL_CHARS
from moorage.messages.replies import NicView
from moorage.messages.views import DiskView, GpuView, InstanceView
from moorage.messages.wording import show_cordon, show_reason
from moorage.state import mismatches
from moorage.state.cell import Cell
from moorage.state.copies import progress_of
from moorage.state.sharing.borrowing import is_borrowing
from moorage.state.views.sharing import wait_of

_HOST_STATES = {
    "suspect": "silent",
    "fencing": "being fenced",
    "fenced": "fenced",
    "quarantined": "back, and quarantined until it is clean",
}
_EMPTY_SEED = "its user data and SSH keys were lost, so it has only what is on its disks already"
_LEASE_IS_OVER = "its lease has ended"
_POWER_CUT = "its power was cut, since it had not shut down after {:g} s"
_PAUSES: dict[PauseCause, str] = {
    "disk-full": "QEMU paused it, since a disk's pool is full; it resumes once there is room",
    "operator": "it was paused on its host; run `virsh resume` there",
    "migration": "a migration left it paused; if it runs on no other host, run `virsh resume`",
    "sleep": "the guest went to sleep; run `virsh dompmwakeup` on its host",
    "error": "QEMU stopped it after an error; see its log on the host, and reboot it with --force",
}


def shown_claim(instance: Instance) -> Claim | None:
    """The claim whose host is shown as the instance's: if possible, one that may be running."""
    return instance.claim or min(
        instance.claims, key=lambda each: each.role not in MAY_BE_RUNNING, default=None
    )


def shown_state(cell: Cell, instance: Instance) -> str:
    """The instance's phase, unless its host is too silent to vouch for that, or has paused it."""
    claim = shown_claim(instance)
    is_unknown = claim and cell.hosts[claim.host].state != "ready" and not instance.deleting
    if is_unknown:
        return "unknown"
    if instance.phase is Phase.RESIZING and instance.is_changing_cards:
        return "moving"
    is_paused = instance.phase is Phase.RUNNING and pause_of(cell, instance)
    return "paused" if is_paused else instance.phase.value


def pause_of(cell: Cell, instance: Instance) -> PauseCause | None:
    claim = instance.claim
    return claim.status.paused if claim and cell.hosts[claim.host].state == "ready" else None


def instance_view(cell: Cell, instance: Instance) -> InstanceView:
    spec, platform = instance.spec, instance.spec.platform
    claim = shown_claim(instance)
    target = instance.claim_at(instance.move.target) if instance.move else None
    holdup = holdup_of(instance)
    volumes = [cell.volumes[disk.volume] for disk in instance.disks]
    images = [*(volume.image for volume in volumes), instance.unmade and instance.unmade.image]
    state = shown_state(cell, instance)
    gpus = _gpu_views(cell, instance, claim) if claim else ()
    causes = [f"{failure.host}: {failure.cause}" for failure in instance.failures]
    shows_failure = instance.phase is Phase.FAILED or (instance.move and instance.move.is_switched)
    is_current = claim and (claim.status.state != "failed" or shows_failure)
    said = _host_says(claim) if claim and is_current else ""
    pause, cut_after_s = pause_of(cell, instance), instance.power_cut_after_s
    wait, copying = wait_of(cell, instance), progress_of(cell, instance)
    failed_copy = shortened(show_reason(instance.failed_copy), MAX_DETAIL_CHARS)
    troubles = [
        wait.words if wait else "",
        *(_of_cordons(cell.hosts[claim.host], instance, claim) if claim else ()),
        _LEASE_IS_OVER * instance.lease_is_over,
        _PAUSES[pause] if pause else "",
        *(causes if instance.phase in (Phase.PENDING, Phase.FAILED) else ()),
        said,
        _of_drives(instance),
        copying or failed_copy,
        "" if cut_after_s is None else _POWER_CUT.format(cut_after_s),
        *mismatches.of_instance(cell, instance),
        *(f"card {gpu.card}: {gpu.problem}" for gpu in gpus if gpu.problem not in said),
        show_reason(instance.gave_up_because),
        holdup.cause if holdup else "",
        *(f"disk {v.name}: {v.status.holdup.cause}" for v in volumes if v.status.holdup),
        _of_moving(instance, target),
    ]
    detail = "; ".join(dict.fromkeys(filter(None, troubles)))
    if claim and (host_state := cell.hosts[claim.host].state) != "ready":
        obstacle = (
            f": {show_reason(claim.obstacle)}" if host_state == "fenced" and claim.obstacle else ""
        )
        detail = f"host {claim.host} is {_HOST_STATES[host_state]}{obstacle}"
        if maintenance := cell.hosts[claim.host].maintenance:
            detail += f", and {show_cordon(maintenance.reason, is_maintenance=True)}"
    elif claim and (problem := cell.hosts[claim.host].problem):
        detail = f"host {claim.host}: {problem}"
    elif instance.deleting and not claim:
        detail = next((volume.status.problem for volume in volumes if volume.status.problem), "")
    return InstanceView(
        id=instance.id,
        name=instance.name,
        state=state,
        detail=shortened(detail, MAX_DETAIL_CHARS),
        failures=tuple(map(trimmed_failure, instance.failures)),
        holdup=holdup.kind if holdup else None,
        obstacle=shortened(show_reason(claim.obstacle), MAX_DETAIL_CHARS) if claim else "",
        host=claim.host if claim else None,
        moving_to=target.host if target else None,
        vcpus=spec.shape.vcpus,
        memory_mib=spec.shape.memory_mib,
        gpus=gpus,
        gpu_requests=spec.shape.gpus,
        gpu_policy=spec.shape.gpu_policy,
        disks=tuple(disk_view(cell, instance, disk) for disk in instance.disks),
        nics=_nic_views(instance),
        image=next((image.name for image in images if image), None),
        os=platform.os,
        firmware=platform.firmware,
        secure_boot=platform.secure_boot,
        tpm=platform.tpm,
        machine=instance.machine,
        node_pool=spec.rules.node_pool,
        constraints=spec.rules.constraints,
        anti_affinity=spec.rules.anti_affinity,
        spread_by=spec.rules.spread_by,
        labels=spec.labels,
        created_at=instance.created_at,
        paused_by=pause,
        power_cut_after_s=cut_after_s,
        project=spec.project,
        owner=spec.owner,
        queue=spec.queue,
        priority=spec.priority,
        preemptible=spec.preemptible,
        restartable=spec.may_restart,
        make_room=spec.make_room,
        suspended=instance.is_suspended,
        lease_s=spec.lease_s,
        borrowing=is_borrowing(cell, instance),
        waits_for=wait.what if wait else None,
        lease_ends=instance.lease_ends,
        protect=spec.protected,
        seed_id=instance.seed_id or None,
        cdroms=tuple([image.name if image else None for image in spec.cdroms]),
        copying=copying,
        failed_copy=failed_copy or None,
        changing_media=_is_changing_media(instance),
        file_id=spec.file_id,
    )


def _of_cordons(host: Host, instance: Instance, claim: Claim) -> Iterator[str]:
    if host.maintenance:
        yield f"host {host.name} is {show_cordon(host.maintenance.reason, is_maintenance=True)}"
        yield "it starts again after that" * instance.is_suspended
    elif host.cordon_reason:
        yield f"host {host.name} is {show_cordon(host.cordon_reason)}"
    for gpu in claim.gpus:
        if gpu.card in host.cordoned_cards:
            yield f"card {gpu.card} is {show_cordon(host.cordoned_cards[gpu.card])}"


def _nic_views(instance: Instance) -> tuple[NicView, ...]:
    said, bus = (
        instance.claim.status.addresses if instance.claim else {},
        instance.spec.platform.topology.nic_bus,
    )
    return tuple(
        NicView(network, mac, pci_address(bus(index)), (address,) if address else said.get(mac, ()))
        for index, (network, mac, address) in enumerate(instance.nics)
    )


def _is_changing_media(instance: Instance) -> bool:
    if not (instance.claim and instance.phase is Phase.RUNNING):
        return False
    drives = zip(instance.claim.status.media, instance.spec.cdroms, strict=False)
    differs = any(held != (image.disk_sha256 if image else "") for held, image in drives)
    return differs and not instance.claim.status.media_problem


def _of_drives(instance: Instance) -> str:
    if not (instance.claim and instance.phase is Phase.RUNNING):
        return ""
    if problem := instance.claim.status.media_problem:
        return f"its CD-ROMs are not changed yet: {problem}"
    is_short = len(instance.claim.status.media) < len(instance.spec.cdroms)
    return "it gets its new CD-ROM drive when it is next started or rebooted" * is_short


def holdup_of(instance: Instance) -> Holdup | None:
    """A holdup of a move's other side delays nothing, unless the instance is being deleted."""
    for claim in instance.claims:
        if claim.status.holdup and (instance.deleting or claim.role in MAY_BE_RUNNING):
            return claim.status.holdup
    return None


def _of_moving(instance: Instance, target: Claim | None) -> str:
    if instance.move and target:
        return f"{'live' if instance.move.live else 'cold'} to {target.host}: {instance.move.phase}"
    if instance.is_changing_cards:
        return "to other cards or slots of its host"
    if instance.claim and instance.claim.obstacle:
        return f"it cannot leave {instance.claim.host}: {show_reason(instance.claim.obstacle)}"
    return show_reason(instance.failed_moves[-1]) if instance.failed_moves else ""


def _gpu_views(cell: Cell, instance: Instance, claim: Claim) -> tuple[GpuView, ...]:
    problems = {card.id: card.problem for card, _ in cell.hosts[claim.host].inventory.cards}
    return tuple(
        GpuView(
            gpu.card,
            gpu.profile,
            gpu.start,
            pci=pci_address(instance.spec.platform.topology.gpu_bus(index)),
            problem=problems.get(gpu.card, "its host no longer offers it"),
        )
        for index, gpu in enumerate(claim.gpus)
    )


def _host_says(claim: Claim) -> str:
    refusals = (f"slot {slot}: {cause}" for slot, cause in claim.status.refusals.items())
    seed = _EMPTY_SEED if claim.status.has_empty_seed else ""
    return "; ".join(filter(None, [claim.status.detail, *refusals, seed]))


def disk_view(cell: Cell, instance: Instance, disk: Disk) -> DiskView:
    volume, claim = cell.volumes[disk.volume], instance.claim
    # A guest that is not running gets its disks when it starts.
    awaited = claim and instance.phase is Phase.RUNNING and disk.slot not in claim.status.slots
    return DiskView(
        volume=volume.id,
        name=volume.name,
        slot=disk.slot,
        pci=pci_address(instance.spec.platform.topology.disk_bus(disk.slot)),
        boot=disk.boot,
        state="detaching" if disk.detaching else "attaching" if awaited else "attached",
        size_mib=volume.size_mib,
        serial=volume.serial,
        path=f"/dev/disk/by-id/virtio-{volume.serial}",
        owned=disk.owned,
    )
