"""Looking at what the host has: every few heartbeats, and whenever something is a surprise."""

import asyncio
import contextlib
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from moorage.agent.errors import HostError, NotNow
from moorage.agent.gpus.custody import Custody
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.link.differences import starts_reports
from moorage.agent.link.inventory import coarsened, take_inventory
from moorage.agent.link.memory import host_memory_of
from moorage.agent.notes import Notes
from moorage.agent.ports import Machine
from moorage.agent.settings import HostSettings
from moorage.domain.fleet.hosts import Inventory
from moorage.domain.fleet.trimming import trimmed_inventory
from moorage.domain.ids import HostName, InstanceId, PoolId
from moorage.domain.restores import HostMemory
from moorage.messages.reports import Desired, DesiredClaim

_SURVEY_EVERY_BEATS = 6

log = structlog.get_logger()


class Surveyor:
    """Its public attributes are what the last survey found."""

    def __init__(
        self,
        settings: HostSettings,
        machine: Machine,
        gpus: Custody,
        notes: Notes,
        *,
        desired: Callable[[], Desired | None],
        pools_found: Callable[[frozenset[PoolId]], None],
        cards_changed: Callable[[], None],
        has_news: Callable[[], None],
    ) -> None:
        self.inventory: Inventory | None = None
        self.cards = Discovery()
        self.memory: HostMemory | None = None
        """What to tell a paused cell."""
        self.problem = ""
        self._settings = settings
        self._machine = machine
        self._gpus = gpus
        self._notes = notes
        self._desired = desired
        self._pools_found = pools_found
        self._cards_changed = cards_changed
        self._has_news = has_news
        self._is_due = asyncio.Event()

    def survey_soon(self) -> None:
        self._is_due.set()

    async def run(self) -> None:
        # What is foreign can be told only once the desired state is known.
        await self._is_due.wait()
        while True:
            self._is_due.clear()
            await self._notes.save()
            inventory: Inventory | None
            try:
                inventory, problem = await self._survey(), self._notes.problem
            except (NotNow, HostError) as error:
                inventory, problem = self.inventory, str(error)
            inventory = inventory and trimmed_inventory(replace(inventory, problem=problem))
            if problem and problem != self.problem:
                log.warning("the host can start nothing", cause=problem)
            if inventory and self.inventory and inventory.card_sets != self.inventory.card_sets:
                self._cards_changed()
            self.problem = problem
            if inventory != self.inventory or starts_reports(self._claims, self.cards.vgpus):
                self.inventory = inventory
                self._has_news()
            wait_s = self._settings.heartbeat_s * (1 if problem else _SURVEY_EVERY_BEATS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._is_due.wait()

    def _perhaps_migrating(self) -> list[InstanceId]:
        """A tombstone names no move, but one that was submitted before it can still arrive."""
        pages = self._notes.pages
        return [*pages.parts, *(claim.instance for claim in pages.memory.claims if claim.ended)]

    async def _survey(self) -> Inventory:
        claims_before = self._claims
        capabilities = await self._machine.hypervisor.capabilities()
        pools, attributes = await self._machine.storage.probe()
        self._pools_found(frozenset(p.id_on(HostName(self._settings.name)) for p in pools))
        pools_before = self.inventory.pools if self.inventory else ()
        self.cards = discovery = await self._gpus.discover(claims_before)
        is_paused = (desired := self._desired()) and desired.paused
        # Before the domains, or one that has just left would pass for one that stays.
        moving = self._perhaps_migrating() if is_paused else []
        migrating = [id for id in moving if await self._machine.transfers.is_migrating(id)]
        domains = await self._machine.hypervisor.domains()
        if is_paused:
            self.memory = host_memory_of(self._notes.pages.memory, domains, migrating)
            self._has_news()  # Also if it is the same: a late report may have replaced it.
        return take_inventory(
            self._settings,
            capabilities,
            discovery,
            domains,
            tuple(coarsened(pool, pools_before) for pool in pools),
            attributes,
            # A claim that came or went meanwhile is no stranger.
            claims=claims_before + self._claims,
        )

    def has_sick_card(self, claim: DesiredClaim) -> bool:
        """By the inventory, which goes with every report: so the cell hears of the card first."""
        cards = (vgpu.card for vgpu in claim.gpus)
        return bool(self.inventory and self.inventory.sick_cards(cards))

    @property
    def _claims(self) -> tuple[DesiredClaim, ...]:
        return desired.claims if (desired := self._desired()) else ()
