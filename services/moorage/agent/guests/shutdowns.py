"""Asking a guest to stop, and cutting its power once its grace period is over."""

import asyncio
import contextlib
from typing import NamedTuple

import structlog

from moorage.agent.errors import HostError
from moorage.agent.notes import Notes, PowerCut
from moorage.agent.ports import Hypervisor
from moorage.domain.ids import InstanceId
from moorage.messages.reports import DesiredClaim

_ASK_EVERY_S = 2.0

log = structlog.get_logger()


class _Grace(NamedTuple):
    seconds: float
    ends_at: float


class Shutdowns:
    """A grace period does not outlive the agent: at worst, it begins again."""

    def __init__(self, hypervisor: Hypervisor, notes: Notes, usual_grace_s: float) -> None:
        self._hypervisor = hypervisor
        self._notes = notes
        self._usual_grace_s = usual_grace_s
        self._graces: dict[InstanceId, _Grace] = {}

    async def step(self, claim: DesiredClaim) -> float:
        """The domain is active. Returns how soon to look at it again."""
        id, order, now = claim.instance, claim.order, asyncio.get_running_loop().time()
        is_forced, asked_s = order.force, order.grace_s
        if claim.move and claim.move.task == "sending":
            # The order may be a forced reboot from long before the move.
            is_forced, asked_s = order.force and order.action == "stop", claim.move.grace_s
        grace_s = self._usual_grace_s if asked_s is None else asked_s
        # Repeating an order postpones nothing. Another grace period counts from now.
        if id not in self._graces or self._graces[id].seconds != grace_s:
            self._graces[id] = _Grace(grace_s, now + grace_s)
        left_s = self._graces[id].ends_at - now
        if not is_forced and left_s > 0:
            # A guest that is still booting misses the button, so it is pressed again and again.
            with contextlib.suppress(HostError):
                await self._hypervisor.ask_to_stop(id)
            return min(_ASK_EVERY_S, left_s)
        await self._hypervisor.cut_power(id)
        if is_forced:
            log.info("cut the power", forced=True)
        else:
            log.warning("cut the power", forced=False, after_s=grace_s)
            self._notes.pages.cuts[id] = PowerCut(claim.epoch, claim.request_id, grace_s)
        return 0.01

    def forget(self, id: InstanceId) -> None:
        self._graces.pop(id, None)
