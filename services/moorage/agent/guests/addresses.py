"""The addresses that guests' own agents report, for NICs that the cell gave none.

Each change is a record in the ledger, and a guest may say anything. So once it has answered, it is
asked only once a minute.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from moorage.agent.errors import HostError, NotNow
from moorage.agent.ports import Hypervisor
from moorage.domain.ids import InstanceId
from moorage.domain.networks import reachable
from moorage.messages.reports import DesiredClaim

Said = dict[str, tuple[str, ...]]

SOON_S = 5.0
SELDOM_S = 60.0
_BOOT_S = 600


@dataclass
class _Guest:
    macs: list[str]
    said: Said
    asking: asyncio.Task[None] | None = None


class GuestAddresses:
    def __init__(
        self, hypervisor: Hypervisor, tasks: asyncio.TaskGroup, wake: Callable[[InstanceId], object]
    ) -> None:
        self._hypervisor = hypervisor
        self._tasks = tasks
        self._wake = wake
        self._guests: dict[InstanceId, _Guest] = {}

    def of(self, claim: DesiredClaim, known: Said) -> Said:
        """For a running guest, which is asked from now on. `known` holds until it answers."""
        macs = [nic.mac for nic in claim.nics if not nic.address]
        if macs and claim.instance not in self._guests:
            self._guests[claim.instance] = guest = _Guest(macs, known)
            guest.asking = self._tasks.create_task(self._keep_asking(claim.instance, guest))
        return self._guests[claim.instance].said if macs else {}

    def forget(self, id: InstanceId) -> None:
        if (guest := self._guests.pop(id, None)) and guest.asking:
            guest.asking.cancel()

    async def _keep_asking(self, id: InstanceId, guest: _Guest) -> None:
        waited_s, has_answered = 0.0, False
        while True:
            pause_s = SELDOM_S if has_answered or waited_s > _BOOT_S else SOON_S
            await asyncio.sleep(pause_s)
            waited_s += pause_s
            with contextlib.suppress(HostError, NotNow):
                answer = await self._hypervisor.addresses(id)
                said = {m: found for m in guest.macs if (found := reachable(answer.get(m, ())))}
                has_answered |= bool(said)
                if answer and said != guest.said:
                    guest.said = said
                    self._wake(id)
