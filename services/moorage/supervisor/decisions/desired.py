"""What a host is told: its own claims and volumes, and of other hosts only a move's peer."""

from msgspec.structs import replace

from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, TOMBSTONES, ClaimRole
from moorage.domain.ids import HostName, vgpu_id
from moorage.domain.restores import HistoryPoint
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.messages.paging import page_of
from moorage.messages.reports import (
    Desired,
    DesiredClaim,
    DesiredDisk,
    DesiredMove,
    DesiredNic,
    DesiredVgpu,
    DesiredVolume,
    Report,
)
from moorage.state.cell import Cell
from moorage.supervisor.decisions.desired_volumes import desired_volume

_Row = tuple[Instance, Claim] | Volume


def desired_state(cell: Cell, host: HostName, report: Report) -> Desired:
    generation = cell.generations.get(host, 0)
    if report.has_desired and (report.ledger, report.generation) == (cell.ledger, generation):
        return Desired(ledger=cell.ledger, generation=generation, unchanged=True)
    rows: list[_Row] = [
        *cell.claims_on(host),
        *(_left_behind(cell, cell.stale[key]) for key in cell.stale_on[host]),
        *(cell.volumes[id] for id in cell.volumes_on[host]),
    ]
    state = cell.hosts[host].state if host in cell.hosts else "ready"
    page = page_of(
        rows,
        key=lambda row: row.id if isinstance(row, Volume) else f"{row[0].id}/{row[1].epoch}",
        view=lambda row: (
            desired_volume(cell, row) if isinstance(row, Volume) else _claim(cell, *row)
        ),
        after=report.after,
        seq=generation,
    )
    return Desired(
        ledger=cell.ledger,
        generation=generation,
        point=_point(cell, host),
        held=state not in ("ready", "suspect") or bool(cell.stale_on[host]),
        restore=cell.restore,
        paused=cell.is_paused,
        next=page.next,
        claims=tuple(item for item in page.items if isinstance(item, DesiredClaim)),
        volumes=tuple(item for item in page.items if isinstance(item, DesiredVolume)),
    )


def _point(cell: Cell, host: HostName) -> HistoryPoint | None:
    quotable = cell.quotable.get(host)
    return HistoryPoint(cell.origin, cell.ledger, *quotable[-1]) if quotable else None


def _left_behind(cell: Cell, stale: Instance) -> tuple[Instance, Claim]:
    """Its tombstone names no shared disk, since another host may be using that by now."""
    (claim,), now = stale.claims, cell.instances.get(stale.id)
    local = (d for d in (now.disks if now else ()) if cell.volumes[d.volume].scope == claim.host)
    return replace(stale, disks=tuple(local)), claim


def _claim(cell: Cell, instance: Instance, claim: Claim) -> DesiredClaim:
    copies = {copy.id: copy for copy in claim.copies}
    if claim.role is ClaimRole.DISCARDED:
        # The disks are another host's, and whatever is left of the guest here has no use.
        instance = replace(instance, disks=(), order=instance.order.then("stop", force=True))
    elif claim.role is ClaimRole.ENDED:
        # A disk of another host may be attached before this one has let go of the instance.
        disks = (d for d in instance.disks if _is_in_reach(cell.volumes[d.volume], claim.host))
        instance = replace(instance, disks=tuple(disks))
    volumes = [copies.get(disk.volume) or cell.volumes[disk.volume] for disk in instance.disks]
    if instance.deleting and claim.role in TOMBSTONES:
        # No disk is opened again. So the tombstone fits a page, as an agent of 0.1 needs it to.
        volumes = [replace(volume, parameters={}) for volume in volumes]
    successor = instance.claim if claim.role is ClaimRole.ENDED else None
    return DesiredClaim(
        instance=instance.id,
        epoch=claim.epoch,
        name=instance.name,
        vcpus=claim.shape.vcpus,
        memory_mib=claim.shape.memory_mib,
        machine=instance.machine,
        platform=instance.spec.platform,
        gpus=tuple(
            DesiredVgpu(
                vgpu_id(instance.id, claim.epoch, index), gpu.card, gpu.profile, gpu.size, gpu.start
            )
            for index, gpu in enumerate(claim.gpus)
        ),
        disks=tuple(
            DesiredDisk(
                desired_volume(cell, volume), disk.slot, disk.boot, disk.detaching, disk.owned
            )
            for disk, volume in zip(instance.disks, volumes, strict=True)
        ),
        nics=tuple(
            DesiredNic(*nic, cell.networks.get(nic.network) if nic.address else None)
            for nic in instance.nics
        ),
        cdroms=instance.spec.cdroms,
        seed_id=instance.seed_id,
        cloud_init=instance.spec.cloud_init,
        order=instance.order,
        ended=claim.role in TOMBSTONES,
        standby=claim.role not in MAY_BE_RUNNING,
        deleting=instance.deleting,
        succeeded=bool(successor and successor.host == claim.host),
        has_tpm_state=instance.has_tpm_state,
        move=_move(cell, instance, claim),
        copies=tuple(desired_volume(cell, copy) for copy in claim.copies),
        status=claim.status,
        request_id=instance.request_id,
        generation=claim.generation,
        gpu_policy=claim.shape.gpu_policy,
        rules=instance.spec.rules,
        labels=instance.spec.labels,
        project=instance.spec.project,
        owner=instance.spec.owner,
        queue=instance.spec.queue,
        priority=instance.spec.priority,
        preemptible=instance.spec.preemptible,
        restartable=instance.spec.restartable,
        make_room=instance.spec.make_room,
        lease_s=instance.spec.lease_s,
        protected=instance.spec.protected,
        abilities=instance.spec.abilities,
        created_at=instance.created_at,
        left_behind=(instance.id, claim.epoch) in cell.stale,
    )


def _is_in_reach(volume: Volume, host: HostName) -> bool:
    return is_shared(volume.pool) or volume.host == host


def _move(cell: Cell, instance: Instance, claim: Claim) -> DesiredMove | None:
    move = instance.move
    if move is None or claim.role in TOMBSTONES:
        return None
    is_source = claim.epoch == move.source
    if is_source and move.phase == "preparing":
        return None
    peer = instance.claim_at(move.target if is_source else move.source)
    said = peer.status.handover if peer else None
    return DesiredMove(
        number=move.target,
        live=move.live,
        task=move.phase if is_source == (move.phase == "sending") else None,
        peer=(cell.hosts[peer.host].inventory.address or peer.host) if peer else "",
        berth=said.berth if said else None,
        cargo=said.cargo if said else None,
        cancelled=move.cancelled,
        grace_s=move.grace_s,
    )
