"""The agent's side of its talk with the supervisors."""

import asyncio

from msgspec.structs import replace

from moorage.agent.memory import gist_of
from moorage.agent.notes import Notes
from moorage.bus.connection import Bus
from moorage.domain.errors import Conflict
from moorage.domain.hosts import Inventory
from moorage.domain.restores import HostMemory, Restore
from moorage.messages.codec import encode
from moorage.messages.reports import (
    ClaimReport,
    Desired,
    Heartbeat,
    Report,
    VolumeReport,
)

_TIMEOUT_S = 10


class OtherHistory(Conflict):
    """The cell's ledger is not the one that this host has worked for."""


class Link:
    def __init__(self, bus: Bus, host: str, notes: Notes) -> None:
        self._bus = bus
        self._host = host
        self._notes = notes
        self._has_desired = False

    async def beat(self, every_s: float) -> None:
        pages, subject = self._notes.pages, self._bus.subjects.from_host(self._host, "beat")
        while True:
            await self._bus.publish(subject, encode(Heartbeat(pages.identity, pages.generation)))
            await asyncio.sleep(every_s)

    async def exchange(
        self,
        inventory: Inventory | None,
        memory: HostMemory | None,
        claims: tuple[ClaimReport, ...],
        volumes: tuple[VolumeReport, ...],
    ) -> Desired | None:
        """Report, and return the whole desired state unless it is unchanged.

        Its pages may be of different generations. That is safe, since each item stands alone, and
        the whole counts as of the first page's generation, so a later change is fetched again.
        """
        pages, known = self._notes.pages, self._known()
        desired = await self._send(
            replace(
                known,
                has_desired=self._has_desired,
                inventory=inventory,
                account=memory,
                claims=claims,
                volumes=volumes,
            )
        )
        if desired.unchanged:
            return None
        while desired.next is not None:
            page = await self._send(replace(known, after=desired.next))
            desired = replace(
                desired,
                next=page.next,
                held=desired.held or page.held,
                paused=desired.paused or page.paused,
                claims=desired.claims + page.claims,
                volumes=desired.volumes + page.volumes,
            )
        pages.ledger, pages.generation = desired.ledger, desired.generation
        pages.restore = desired.restore
        if not desired.paused:
            pages.memory = gist_of(desired)
        await self._notes.save()
        self._has_desired = True
        return desired

    async def require_own_history(self) -> None:
        """After this, the next exchange fetches the whole desired state."""
        self._has_desired = False
        await self._send(self._known())

    def _known(self) -> Report:
        pages = self._notes.pages
        return Report(identity=pages.identity, ledger=pages.ledger, generation=pages.generation)

    async def _send(self, report: Report) -> Desired:
        subject = self._bus.subjects.from_host(self._host, "report")
        desired = await self._bus.request(subject, report, Desired, _TIMEOUT_S)
        if report.ledger not in (None, desired.ledger):
            if self._succeeds(desired.restore):
                return desired
            raise OtherHistory(f"this host worked for ledger {report.ledger}, not {desired.ledger}")
        if desired.generation < report.generation:
            raise OtherHistory(
                f"this host has seen generation {report.generation}, "
                f"but the ledger has only {desired.generation}"
            )
        return desired

    def _succeeds(self, restore: Restore | None) -> bool:
        """Whether it is a later restore of this host's own cell."""
        own, ledger = self._notes.pages.restore, self._notes.pages.ledger
        if restore is None or restore.origin != (own.origin if own else ledger):
            return False
        return own is None or restore.time > own.time
