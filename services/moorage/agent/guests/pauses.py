"""Telling why a guest is paused, and resuming one whose disk has room again.

Only QEMU's write can tell whether there is room, since the disk may be a thin LUN or lie on a file
server. So the guest is resumed on trial. Until a trial has held, it is still reported as paused,
or each one would cost the ledger two records.
"""

import asyncio
import contextlib
from typing import NamedTuple

import structlog

from moorage.agent.domains import Domain
from moorage.agent.errors import HostError
from moorage.agent.ports import Hypervisor
from moorage.domain.guests.pauses import PauseCause
from moorage.domain.ids import InstanceId

log = structlog.get_logger()


class Tended(NamedTuple):
    pause: PauseCause | None
    again_in_s: float | None = None


class Pauses:
    def __init__(self, hypervisor: Hypervisor, trial_s: float) -> None:
        self._hypervisor = hypervisor
        self._trial_s = trial_s
        self._trial_ends: dict[InstanceId, float] = {}

    async def tend(self, id: InstanceId, domain: Domain) -> Tended:
        """The domain is active."""
        now = asyncio.get_running_loop().time()
        left_s = self._trial_ends.get(id, now) - now
        if left_s > 0 and domain.pause in (None, "disk-full"):
            return Tended("disk-full", left_s)
        if domain.pause != "disk-full":
            self.forget(id)
            return Tended(domain.pause)
        if id not in self._trial_ends:
            log.warning("QEMU paused it for a full disk")
        with contextlib.suppress(HostError):
            await self._hypervisor.retry_writes(id)
        self._trial_ends[id] = asyncio.get_running_loop().time() + self._trial_s
        return Tended("disk-full", self._trial_s)

    def forget(self, id: InstanceId) -> None:
        self._trial_ends.pop(id, None)
