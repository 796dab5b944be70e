"""Seeing a rebuild or a restore through. `moorage.domain.storage.replacements` has its phases."""

from collections.abc import Iterator

from moorage.domain.errors import Conflict
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, Phase
from moorage.domain.ids import HostName, InstanceId, derive_uuid
from moorage.domain.projects import full_name
from moorage.domain.reasons import Cancelled, HostFailed, InstanceChanged, WhyNotCopied
from moorage.domain.storage.replacements import NewVolume, Replacement
from moorage.domain.storage.volumes import Volume, name_scope
from moorage.messages import events as e
from moorage.messages.commands import CancelCopies
from moorage.planning.storage import ensure_keeper
from moorage.scheduler.decisions.hosts.evacuation import leave_behind
from moorage.scheduler.decisions.instances.selection import chosen
from moorage.state.cell import Cell
from moorage.state.copies import abandon, why_to_give_up
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler


def cancel(cell: Cell, command: CancelCopies, context: Context) -> Iterator[e.Event]:
    instances = chosen(cell, command)
    copying = [each for each in instances if each.snapshot or _is_making(each.replacement)]
    if not copying:
        if any(each.replacement for each in instances):
            raise Conflict("it is too late: the new disks have taken the place of the old ones")
        raise Conflict("no snapshot, capture, rebuild or restore is under way")
    for instance in copying:
        yield from abandon(cell, instance, Cancelled())


def go_on(cell: Cell, id: InstanceId, context: Context) -> Iterator[e.Event]:
    instance = cell.instances.get(id)
    if instance and (replacement := instance.replacement) and _is_making(replacement):
        made = [cell.volumes[new.disk.volume] for new in replacement.volumes]
        kept = _kept_disks(cell, instance, replacement)
        if because := _why_not(cell, instance, replacement, made):
            yield from abandon(cell, instance, because)
        elif failed := next((each for each in kept if each.creation_failed), None):
            cause = f"disk {failed.name} was never made: {failed.status.problem}"
            yield from abandon(cell, instance, HostFailed(failed.host, cause))
        elif all(each.status.stored for each in (*made, *kept)) and _may_swap(instance):
            yield from _swap(cell, instance, replacement)
    instance = cell.instances.get(id)
    if instance and (replacement := instance.replacement):
        if _is_making(replacement) or any(
            _is_on_old_disks(cell, c, replacement) for c in instance.claims
        ):
            return
        yield e.ReplacementFinished(id)
    for volume in (cell.volumes[each] for each in sorted(cell.volumes_set_aside_by[id])):
        if not volume.deleting:
            yield from ensure_keeper(cell, volume)
            yield e.VolumeDeletionOrdered(volume.id)


def namesake_of(cell: Cell, instance: Instance, new: NewVolume, host: HostName) -> Volume | None:
    named = cell.volumes_named[full_name(instance.spec.project, new.name)]
    others = (cell.volumes[id] for id in sorted(named) if id != new.replaces)
    return next(
        (v for v in others if v.scope == name_scope(host, new.pool) and not v.deleting), None
    )


def _is_making(replacement: Replacement | None) -> bool:
    return replacement is not None and replacement.swapped_at is None


def _kept_disks(cell: Cell, instance: Instance, replacement: Replacement) -> list[Volume]:
    replaced, host = {new.replaces for new in replacement.volumes}, cell.hosts.get(replacement.host)
    volumes = (cell.volumes[disk.volume] for disk in instance.disks if disk.volume not in replaced)
    return [each for each in volumes if host and each.pool in host.pools]


def _why_not(
    cell: Cell, instance: Instance, replacement: Replacement, made: list[Volume]
) -> WhyNotCopied | None:
    if because := why_to_give_up(cell, instance, replacement.host, replacement.epoch, made):
        return because
    claim = instance.claim
    # The fenced host that it was to leave has come back.
    is_elsewhere = (
        claim and claim.host != replacement.host and cell.hosts[claim.host].state != "fenced"
    )
    has_changed = any(
        (new.replaces and not instance.disk(new.replaces))
        or namesake_of(cell, instance, new, replacement.host)
        for new in replacement.volumes
    )
    if instance.spec.protected and not replacement.starts:
        return Cancelled()
    return InstanceChanged() if is_elsewhere or has_changed else None


def _may_swap(instance: Instance) -> bool:
    """Not while a host is letting go of the instance, or is yet to be found for it."""
    is_leaving = any(c is not instance.claim and c.role in MAY_BE_RUNNING for c in instance.claims)
    return not (is_leaving or instance.awaits_a_host)


def _swap(cell: Cell, instance: Instance, replacement: Replacement) -> Iterator[e.Event]:
    id, name, claim = instance.id, instance.name, instance.claim
    is_to_run = replacement.starts or instance.order.action != "stop" or instance.is_suspended
    if claim and claim.host != replacement.host:
        yield from leave_behind(cell, instance, claim)
    if claim or instance.phase is Phase.FAILED:
        yield e.PowerOrdered(id, name, "stop")
    replaced, pools = (
        {new.replaces for new in replacement.volumes},
        cell.hosts[replacement.host].pools,
    )
    for disk in cell.instances[id].disks if cell.instances[id].claim is None else ():
        if disk.volume not in replaced and cell.volumes[disk.volume].pool not in pools:
            yield e.DiskDetached(id, disk.volume)  # It stays on the dead host.
    yield e.DisksSwapped(id)
    if is_to_run and (kept := cell.instances[id].claim):
        is_maintained = cell.hosts[kept.host].maintenance
        yield e.InstanceSuspended(id) if is_maintained else e.PowerOrdered(id, name, "start")
    elif is_to_run and not (instance.lease_is_over or instance.waiting):
        yield e.InstanceQueued(
            id, name, InstanceId(derive_uuid(replacement.volumes[0].disk.volume, "gang"))
        )


def _is_on_old_disks(cell: Cell, claim: Claim, replacement: Replacement) -> bool:
    is_old = claim.epoch <= replacement.epoch and claim.role in MAY_BE_RUNNING
    is_down = claim.status.order >= (replacement.swapped_at or 0) or claim.status.is_waiting
    return is_old and not is_down and cell.hosts[claim.host].state != "fenced"


REPLACEMENTS = Reconciler(
    "replacements",
    pending=lambda cell: {*cell.instances_replacing, *cell.volumes_set_aside_by.terms()},
    decide=go_on,
    cause=lambda cell, id: None,
)
