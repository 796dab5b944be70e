"""Where the host differs from what the ledger believes: as much of that as fits one report.

The rest follows in the next report, once the ledger has taken this one in.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import TypeVar

from moorage.domain.fleet.trimming import trimmed_claim, trimmed_volume
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.ids import VolumeId
from moorage.domain.limits import MAX_STATUS_BYTES
from moorage.domain.storage.volumes import VolumeStatus
from moorage.messages.codec import encode
from moorage.messages.paging import in_parts
from moorage.messages.reports import (
    ClaimReport,
    DesiredClaim,
    DesiredVolume,
    StartsReport,
    VolumeReport,
)

Said = TypeVar("Said", ClaimReport, VolumeReport)

_MOST_IN_A_REPORT = 100


def claim_reports(
    answers: Iterable[tuple[DesiredClaim, ClaimStatus | None]],
    power_cut_after_s: Callable[[DesiredClaim], float | None],
) -> tuple[ClaimReport, ...]:
    return _first(
        ClaimReport(claim.instance, claim.epoch, claim.generation, status, power_cut_after_s(claim))
        for claim, found in answers
        if (status := found and trimmed_claim(found)) != claim.status or _has_let_go(claim, status)
    )


def volume_reports(
    answers: Iterable[tuple[DesiredVolume, VolumeStatus | None]], known: Collection[VolumeId]
) -> tuple[VolumeReport, ...]:
    return _first(
        VolumeReport(volume.id, volume.generation, status)
        for volume, found in answers
        if (status := found and trimmed_volume(found)) != volume.status and volume.id in known
    )


def starts_reports(
    claims: Iterable[DesiredClaim], found: Mapping[str, Vgpu]
) -> tuple[StartsReport, ...]:
    reports = []
    for claim in claims:
        starts = tuple(found[gpu.id].start if gpu.id in found else None for gpu in claim.gpus)
        if any(at not in (None, gpu.start) for at, gpu in zip(starts, claim.gpus, strict=True)):
            reports.append(StartsReport(claim.instance, claim.epoch, claim.generation, starts))
    return tuple(reports[:_MOST_IN_A_REPORT])


def _first(reports: Iterable[Said]) -> tuple[Said, ...]:
    some = islice(reports, _MOST_IN_A_REPORT)
    parts = in_parts(some, lambda each: len(encode(each)), MAX_STATUS_BYTES)
    return tuple(parts[0]) if parts else ()


def _has_let_go(claim: DesiredClaim, status: ClaimStatus | None) -> bool:
    """A disk that the domain never held changes no status, yet its slot waits for a report."""
    slots = status.slots if status else ()
    return any(disk.detaching and disk.slot not in slots for disk in claim.disks)
