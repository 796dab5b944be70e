"""Turning a host's report into events.

One rule keeps late and repeated reports harmless: what an agent says of a thing counts only if it
had seen the record that last changed that thing. Otherwise it is dropped, and the agent, once it
has the newer desired state, says it again if it is still so.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.domain.fleet.hosts import Inventory
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, TOMBSTONES, ClaimRole
from moorage.domain.ids import HostName
from moorage.domain.restores import HostMemory
from moorage.messages import events as e
from moorage.messages.reports import ClaimReport, Report, StartsReport, VolumeReport
from moorage.planning.finalizing import finalize
from moorage.planning.storage import heir_of
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.mismatches import target_lacks_copy
from moorage.supervisor.decisions.binding import bind, bind_new


def observe(cell: Cell, heard: tuple[HostName, Report], context: Context) -> Iterator[e.Event]:
    host, report = heard
    if known := cell.hosts.get(host):
        yield from bind(cell, known, report)
    if report.ledger != cell.ledger or report.generation > cell.generations.get(host, 0):
        return  # The host knows another history than this one, and will see so in the reply.
    if report.inventory and (
        known is None
        or (report.generation >= known.inventory_generation and report.inventory != known.inventory)
    ):
        yield e.HostReported(host, report.identity, report.inventory)
        if known is None:
            yield from bind_new(cell, cell.hosts[host], report)
        yield from _free_volumes(cell, host, report.inventory)
    if cell.is_paused:
        yield from _observe_memory(cell, host, report.account or report.account_page)
        return
    for starts in report.starts:
        yield from _observe_starts(cell, host, starts)
    for claim in report.claims:
        yield from _observe_claim(cell, host, claim)
    for volume in report.volumes:
        yield from _observe_volume(cell, host, volume)


def _observe_memory(cell: Cell, name: HostName, page: HostMemory | None) -> Iterator[e.Event]:
    host, known = cell.hosts.get(name), cell.host_memories.get(name)
    # A report may arrive after its host was fenced. A live host leaves these states.
    if not (page and host) or host.state in ("fencing", "fenced"):
        return
    if known and page.digest and page.digest == known.digest:
        is_next = page.page == known.page + 1
    else:
        is_next = page.page == 1 and page != known
    if is_next:
        yield e.HostMemoryReported(name, page)


def _free_volumes(cell: Cell, host: HostName, inventory: Inventory) -> Iterator[e.Event]:
    running = {domain.name for domain in inventory.foreign_domains}
    for id in sorted(cell.volumes_on[host]) if cell.restore else ():
        if (stranger := cell.volumes[id].stranger) is not None and stranger not in running:
            yield e.VolumeFreed(id)


def _observe_claim(cell: Cell, host: HostName, report: ClaimReport) -> Iterator[e.Event]:
    if stale := cell.stale.get((report.instance, report.epoch)):
        answers = (stale.claims[0].host, stale.claims[0].generation) == (host, report.generation)
        if answers and report.status is None:
            yield e.StaleClaimRemoved(report.instance, report.epoch)
        return
    instance = cell.instances.get(report.instance)
    claim = instance.claim_at(report.epoch) if instance else None
    if not instance or not claim or (claim.host, claim.generation) != (host, report.generation):
        return
    status = report.status
    if status is None:
        if claim.role in TOMBSTONES:
            yield e.ClaimReleased(instance.id, claim.epoch, report.power_cut_after_s)
            yield from finalize(cell, instance.id)
        return
    if status != claim.status:
        yield e.ClaimObserved(instance.id, claim.epoch, status, report.power_cut_after_s)
    if claim.role not in MAY_BE_RUNNING or status.holdup:
        return
    if (
        status.order == instance.order.number
        and instance.order.action != "stop"
        and claim.role is ClaimRole.ACTIVE
    ):
        if status.state == "stopped":
            yield e.GuestPoweredOff(instance.id)
        elif status.state == "failed" and _ends_its_claim(
            cell, cell.instances[instance.id], status
        ):
            sick = cell.hosts[host].inventory.sick_cards(vgpu.card for vgpu in claim.gpus)
            yield e.StartFailed(instance.id, claim.epoch, next(iter(sick), None))
    for disk in instance.disks:
        if disk.detaching and disk.slot not in status.slots:
            yield e.DiskDetached(instance.id, disk.volume)


def _observe_starts(cell: Cell, host: HostName, report: StartsReport) -> Iterator[e.Event]:
    instance = cell.instances.get(report.instance)
    claim = instance.claim_at(report.epoch) if instance else None
    if not claim or (claim.host, claim.generation) != (host, report.generation):
        return
    models = {card.id: model for card, model in cell.hosts[host].inventory.cards}
    gpus = list(claim.gpus)
    for index, (vgpu, start) in enumerate(zip(claim.gpus, report.starts, strict=False)):
        profile = models[vgpu.card].profile(vgpu.profile) if vgpu.card in models else None
        if profile and start in profile.starts:
            gpus[index] = replace(vgpu, size=profile.size, start=start)
    if tuple(gpus) != claim.gpus:
        yield e.ClaimShifted(report.instance, claim.epoch, tuple(gpus))


def _ends_its_claim(cell: Cell, instance: Instance, failure: ClaimStatus) -> bool:
    if instance.keeps_its_claim_on_failure or target_lacks_copy(cell, instance):
        return False
    # A move's target that never got the guest going is the scheduler's to roll back.
    return failure.has_run or not (instance.move and instance.move.is_switched)


def _observe_volume(cell: Cell, host: HostName, report: VolumeReport) -> Iterator[e.Event]:
    volume = cell.volumes.get(report.volume)
    if volume is None or (volume.host, volume.generation) != (host, report.generation):
        return
    if report.status is None:
        # A host that has lost a shared pool has deleted nothing, so another host is asked.
        is_cut_off = volume.deleting and volume.pool not in cell.hosts[host].pools
        if is_cut_off and (heir := heir_of(cell, volume)):
            yield e.VolumeHandedOver(volume.id, heir)
        elif volume.deleting:
            holder = cell.holder(volume.id)
            yield e.VolumeRemoved(volume.id)
            if holder:
                yield from finalize(cell, holder.id)
    elif report.status != volume.status:
        yield e.VolumeObserved(volume.id, report.status)
