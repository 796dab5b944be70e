"""Starting only what the machine has room for now, which may be less than when it was placed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable

from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.link.inventory import as_foreign, inventory_of
from moorage.agent.ports import Hypervisor
from moorage.agent.settings import HostSettings
from moorage.domain.fleet import shortages
from moorage.domain.fleet.hosts import ForeignDomain, Inventory
from moorage.domain.fleet.room import room_left
from moorage.messages.reports import DesiredClaim


class HostLacks(HostError):
    """The guest needs something that this machine does not have at present."""


class Admission:
    """libvirt would start any number of guests, and leave the rest to the OOM killer."""

    def __init__(
        self,
        settings: HostSettings,
        hypervisor: Hypervisor,
        claims: Callable[[], Iterable[DesiredClaim]],
        strangers: Callable[[], Iterable[ForeignDomain] | None],
    ) -> None:
        """`strangers` gives the foreign domains of the last survey, or None before the first."""
        self._settings = settings
        self._hypervisor = hypervisor
        self._claims = claims
        self._strangers = strangers
        self._starting: dict[str, ForeignDomain] = {}
        self._turn = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def room_for(self, claim: DesiredClaim) -> AsyncIterator[None]:
        """Keep the guest's share for it while it starts, or raise `HostLacks`."""
        machine = inventory_of(self._settings, await self._hypervisor.capabilities())
        networks = (nic.network for nic in claim.nics)
        lacks = list(shortages.of_platform(machine, claim.machine, claim.platform, networks))
        async with self._turn:
            if lacks := lacks or await self._lacks_of_room(machine, claim):
                raise HostLacks(f"its host has {', and '.join(lacks)}")
            self._starting[claim.instance] = _share(claim)
        try:
            yield
        finally:
            del self._starting[claim.instance]

    async def _lacks_of_room(self, machine: Inventory, claim: DesiredClaim) -> list[str]:
        # Listing the domains takes a call for each, and is needless while there is room for all.
        strangers = self._strangers()
        claimed = (_share(each) for each in self._claims() if each.instance != claim.instance)
        if strangers is not None and not _lacks(machine, (*strangers, *claimed), claim):
            return []
        # Copied first: a start that ends during the listing may be in neither.
        others = self._starting | {
            each.instance: _share(each)
            for each in self._claims()
            if _may_arrive(each) and each.instance != claim.instance
        }
        for domain in await self._hypervisor.domains():
            if domain.active and domain.id != claim.instance:
                others[domain.id] = as_foreign(domain)
        return _lacks(machine, tuple(others.values()), claim)


def _lacks(machine: Inventory, others: tuple[ForeignDomain, ...], claim: DesiredClaim) -> list[str]:
    room = room_left(replace(machine, foreign_domains=others), ())
    return list(shortages.of_room(room, claim.vcpus, claim.memory_mib, pinned=bool(claim.gpus)))


def _may_arrive(claim: DesiredClaim) -> bool:
    """The guest of a live move comes without a start."""
    return bool(
        claim.standby and claim.move and claim.move.live and claim.move.number == claim.epoch
    )


def _share(claim: DesiredClaim) -> ForeignDomain:
    return ForeignDomain(claim.name, claim.vcpus, claim.memory_mib, bool(claim.gpus))
