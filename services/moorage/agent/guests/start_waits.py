"""Which refusals to start a guest are waited out, and what is said of the guest meanwhile."""

import asyncio
from dataclasses import dataclass

from moorage.agent.errors import (
    DiskLocked,
    GuestFilesMissing,
    HostError,
    PoolUnreachable,
    VolumeMissing,
)
from moorage.agent.gpus.kind import CardNotReady
from moorage.agent.guests.admission import HostLacks
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.guests.holdups import Holdup
from moorage.domain.storage.volumes import is_shared
from moorage.messages.reports import DesiredClaim

PATIENCE_S = 120
"""How long a refusal to start that may pass is waited out."""

_LOCKED_FOR_GOOD = Holdup(
    "busy",
    "a disk's lock has lasted longer than expected; end whatever has the disk open, "
    "and on NFSv3 boot the dead host or clear its locks on the file server",
)


@dataclass
class StartWait:
    after_reboot: bool = False
    refused_at: float | None = None
    locked_at: float | None = None

    def goes_on(
        self, claim: DesiredClaim, error: HostError, *, has_run: bool, has_sick_card: bool
    ) -> bool:
        now = asyncio.get_running_loop().time()
        if _is_missing_hardware(claim, error) and has_run:
            return True
        if isinstance(error, GuestFilesMissing) and not claim.move:
            return True  # No other host would find them. A move, though, can be rolled back.
        if isinstance(error, DiskLocked):
            # Every other host would meet the lock too. Only a move has somewhere to go back to.
            self.locked_at = self.locked_at or now
            return not claim.move or now - self.locked_at < PATIENCE_S
        self.refused_at = self.refused_at or now
        if now - self.refused_at >= PATIENCE_S:
            return False
        if isinstance(error, CardNotReady):
            return not has_sick_card  # A newcomer is better off on another card.
        # After a reboot, the driver's daemons and the mounts may come later than the agent.
        return self.after_reboot

    def status(
        self, claim: DesiredClaim, error: HostError, *, has_run: bool, busy_timeout_s: float
    ) -> ClaimStatus:
        detail, holdup = str(error), None
        if isinstance(error, DiskLocked):
            detail = f"waiting for a disk: {error}; on NFSv4, a dead host's lock ends in about 90 s"
            now = asyncio.get_running_loop().time()
            holdup = _LOCKED_FOR_GOOD if now - (self.locked_at or now) >= busy_timeout_s else None
        return ClaimStatus(
            "pending",
            claim.status.order,
            detail=detail,
            has_run=has_run,
            holdup=holdup,
            tpm_missing=isinstance(error, GuestFilesMissing),
        )


def _is_missing_hardware(claim: DesiredClaim, error: HostError) -> bool:
    """Then a guest keeps its claim, and starts by itself once the hardware is back."""
    if isinstance(error, PoolUnreachable):
        # With only shared disks, the guest is better off on a host that reaches them.
        return not all(is_shared(disk.volume.pool) for disk in claim.disks)
    return isinstance(error, CardNotReady | HostLacks | VolumeMissing | GuestFilesMissing)
