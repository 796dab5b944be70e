"""The agent's side of its talk with the supervisors."""

import asyncio
import contextlib

from msgspec import convert
from msgspec.structs import replace
from nats.aio.msg import Msg

from moorage.agent.link.memory import gist_of, pages_of
from moorage.agent.notes import Notes
from moorage.agent.ports import Nameplate
from moorage.bus.connection import Bus
from moorage.domain.errors import Conflict
from moorage.domain.fleet.hosts import Inventory
from moorage.domain.restores import HostMemory
from moorage.messages.codec import encode
from moorage.messages.pieces import Pieces
from moorage.messages.reports import (
    ClaimReport,
    Desired,
    Heartbeat,
    Report,
    StartsReport,
    VolumeReport,
)

_TIMEOUT_S = 10


class OtherHistory(Conflict):
    """The cell's ledger is not the one that this host has worked for."""


class Link:
    def __init__(self, bus: Bus, host: str, notes: Notes, nameplate: Nameplate) -> None:
        self._bus = bus
        self._host = host
        self._notes = notes
        self._nameplate = nameplate
        self._has_desired = False
        self._called = asyncio.Event()

    async def beat(self, every_s: float) -> None:
        subject = self._bus.subjects.from_host(self._host, "beat")
        while True:
            self._called.clear()
            beat = convert(self._known(), Heartbeat, from_attributes=True)
            await self._bus.publish(subject, encode(beat))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(every_s):
                    await self._called.wait()

    async def hear_roll_call(self, message: Msg) -> None:
        self._called.set()

    async def exchange(
        self,
        inventory: Inventory | None,
        memory: HostMemory | None,
        claims: tuple[ClaimReport, ...],
        volumes: tuple[VolumeReport, ...],
        starts: tuple[StartsReport, ...],
    ) -> Desired | None:
        """Report, and return the whole desired state unless it is unchanged."""
        known = replace(self._known(), has_desired=self._has_desired)
        desired = await self._send(
            replace(known, inventory=inventory, claims=claims, volumes=volumes, starts=starts)
        )
        if desired.unchanged:
            await self._account_for(memory, known)
            return None
        desired = await self._whole(desired)
        pages = self._notes.pages
        if desired.ledger != pages.ledger:
            self._notes.forget_deletions()
        pages.ledger, pages.generation = desired.ledger, desired.generation
        pages.restore = desired.restore
        # A paused cell that lacks this host has no point for it, and its store may go back again.
        if desired.point or not desired.paused:
            pages.point = desired.point
        if not desired.paused:
            pages.memory, pages.hardware = gist_of(desired), self._nameplate.hardware
        await self._notes.save()
        self._has_desired = True
        return desired

    async def require_own_history(self) -> None:
        self.forget_desired()
        await self._send(self._known())

    def forget_desired(self) -> None:
        """The next exchange then fetches the whole desired state."""
        self._has_desired = False

    async def _whole(self, desired: Desired) -> Desired:
        """The pages may be of different generations, which is safe since each item stands alone.
        The whole has the first page's generation, so that a later change is fetched again, and the
        last page's point, since the host acts on that too."""
        pieces = Pieces()
        desired = pieces.joined(desired)
        while desired.next is not None:
            so_far = replace(
                self._known(),
                ledger=desired.ledger,
                generation=desired.generation,
                point=desired.point,
            )
            page = pieces.joined(await self._send(replace(so_far, after=desired.next)))
            desired = replace(
                desired,
                point=page.point,
                next=page.next,
                held=desired.held or page.held,
                paused=desired.paused or page.paused,
                claims=desired.claims + page.claims,
                volumes=desired.volumes + page.volumes,
            )
        return desired

    async def _account_for(self, memory: HostMemory | None, known: Report) -> None:
        for page in pages_of(memory) if memory else ():
            field = "account" if page.pages == 1 else "account_page"
            await self._send(replace(known, **{field: page}))

    def _known(self) -> Report:
        pages, hardware = self._notes.pages, self._nameplate.hardware
        is_copy = hardware and hardware != pages.hardware and pages.memory.claims
        return Report(
            identity=pages.identity,
            hardware=hardware,
            former_hardware=pages.hardware if is_copy else "",
            boot=self._nameplate.boot,
            point=pages.point,
            ledger=pages.ledger,
            generation=pages.generation,
        )

    async def _send(self, report: Report) -> Desired:
        subject = self._bus.subjects.from_host(self._host, "report")
        desired = await self._bus.request(subject, report, Desired, _TIMEOUT_S)
        if report.ledger not in (None, desired.ledger):
            # The supervisor pauses a cell that does not know what this host did under the old one.
            own = self._notes.pages.restore
            if desired.restore and desired.restore.origin == (own.origin if own else report.ledger):
                return desired
            raise OtherHistory(f"this host worked for ledger {report.ledger}, not {desired.ledger}")
        if desired.generation < report.generation:
            raise OtherHistory(
                f"this host has seen generation {report.generation}, "
                f"but the ledger has only {desired.generation}"
            )
        return desired
