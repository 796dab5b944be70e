"""Orders for an instance whose host has lost some of its hardware, or its disks."""

from collections.abc import Iterator

from moorage.domain.errors import Busy, Conflict, NoCapacity
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING, Phase
from moorage.domain.projects import as_arguments
from moorage.domain.reasons import MissingDisk
from moorage.domain.storage.volumes import Volume
from moorage.messages import events as e
from moorage.messages.wording import show_reason
from moorage.planning.fits import NoFit, require_fit
from moorage.planning.storage import require_room
from moorage.planning.trial import Placement
from moorage.scheduler.decisions.placing.placing_again import (
    place_again,
    plan_again,
    require_no_namesake,
)
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events
from moorage.state.mismatches import host_lacks, missing_disks, target_lacks_copy
from moorage.state.sharing.quotas import require_quota, to_start


def require_startable(cell: Cell, instance: Instance) -> None:
    """By the host's last report. Its agent checks again, against the machine."""
    claim = instance.claim
    if claim and cell.hosts[claim.host].state != "ready":
        return  # It may come back with anything, and the instance may leave before then.
    require_disks(cell, instance, "start")
    if claim and (lacks := host_lacks(cell, instance, claim)):
        raise NoCapacity(
            f"cannot start {instance.name}: its host {claim.host} has changed, and has "
            f"{', and '.join(lacks)}\n  try "
            f"`moorage instance move {as_arguments(instance.full_name)}`, resize it, "
            f"or stop other guests; `moorage host show {claim.host}` lists what the host lacks"
        )


def require_disks(cell: Cell, instance: Instance, verb: str) -> None:
    if missing := missing_disks(cell, instance):
        reason = show_reason(MissingDisk(missing[0].name, instance.full_name))
        raise Conflict(f"cannot {verb} {instance.name}: {reason}")


def require_tpm_state(cell: Cell, instance: Instance, claim: Claim, verb: str) -> None:
    """The loss can be accepted only under the claim that has found it."""
    if claim.status.tpm_missing and not missing_disks(cell, instance):
        raise Conflict(
            f"cannot {verb} {instance.name}: its TPM state is missing from {claim.host}; put it "
            f"back and start the instance, or stop it and run `moorage instance evacuate "
            f"{as_arguments(instance.full_name)} --accept-data-loss`"
        )


def require_targets_copy(cell: Cell, instance: Instance, verb: str) -> None:
    """Ending the move would delete the source's copy."""
    if (claim := instance.claim) and target_lacks_copy(cell, instance):
        raise Conflict(
            f"cannot {verb} {instance.name}: it is moving to {claim.host}, which has lost a disk "
            "or the TPM state since they arrived; put that back, or run `moorage instance evacuate "
            f"{as_arguments(instance.full_name)} --accept-data-loss` to return to the copy from "
            "before the move. If that copy is out of reach, this deletes it; then run it again"
        )


def has_losses(cell: Cell, instance: Instance) -> bool:
    """Whether something of the instance is gone, by the word of a host that is alive."""
    claim = instance.claim
    if claim and cell.hosts[claim.host].state != "ready":
        return False
    return bool(missing_disks(cell, instance) or (claim and claim.status.tpm_missing))


def accept_losses(cell: Cell, instance: Instance, context: Context) -> Iterator[e.Event]:
    """The instance's own missing disks start afresh, on its host if that still has what it needs.
    Other missing volumes are detached. It gets a new claim, and stays stopped."""
    claim = instance.claim
    if instance.phase not in (Phase.STOPPED, Phase.FAILED):
        raise Conflict(f"{instance.name} is {instance.phase}; stop it first")
    if any(each is not claim and each.role in MAY_BE_RUNNING for each in instance.claims):
        raise Busy(f"{instance.name} is still being released by {instance.claims[0].host}")
    if instance.unmade:
        raise Conflict(f"{instance.name} has never had a host; detach its missing disks instead")
    if not instance.claims:  # It would get room that it does not hold, as in a start.
        require_quota(cell, to_start(cell, [instance]))
    missing, owned = missing_disks(cell, instance), {d.volume for d in instance.disks if d.owned}
    remade = [volume for volume in missing if volume.id in owned]
    yield e.EvacuationOrdered(instance.id, instance.name)
    yield e.PowerOrdered(instance.id, instance.name, "stop")
    yield from (e.DiskDetached(instance.id, each.id) for each in missing if each not in remade)
    if claim and not remade:
        placement = Placement(claim.host, claim.gpus, None, ())
    else:
        placement = _place_anew(cell, instance, remade, context)
    if claim:
        yield e.ClaimEnded(instance.id, claim.epoch)
    yield from place_again(instance, placement, remade, loss_accepted=True)


def _place_anew(
    cell: Cell, instance: Instance, remade: list[Volume], context: Context
) -> Placement:
    claim = instance.claim
    # As in a resize, the new claim may have what the old one holds.
    with drafting(cell):
        try_events(cell, [e.ClaimReleased(instance.id, claim.epoch)] if claim else [], context)
        host = claim.host if claim else None
        answer = plan_again(cell, cell.instances[instance.id], context, remade=remade, host=host)
        if claim and isinstance(answer, NoFit):
            raise NoCapacity(
                f"cannot make the disks of {instance.name} anew on {host}: {answer.nearest_miss()}"
                f"\n  run `moorage instance stop {as_arguments(instance.full_name)} --release`, "
                "and repeat this"
            )
        (placement,) = require_fit(answer).placements
    require_no_namesake(cell, remade, placement)
    return placement


def retry_failed_disks(cell: Cell, instance: Instance) -> Iterator[e.Event]:
    for disk in instance.disks:
        volume = cell.volumes[disk.volume]
        if volume.creation_failed:
            if volume.pool not in cell.hosts[volume.host].pools:
                raise Conflict(f"{volume.host} no longer has the pool of disk {volume.name}")
            require_room(cell, volume, volume.size_mib)
            yield e.VolumeRetried(volume.id, volume.host, volume.pool)
