"""The agent: it fetches its host's desired state, has workers carry it out, and reports."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable
from functools import partial
from weakref import WeakValueDictionary

import structlog
from msgspec.structs import replace
from nats.aio.msg import Msg
from prometheus_client.core import Metric

from moorage.agent.consoles.sessions import Sessions
from moorage.agent.errors import NotNow
from moorage.agent.gpus.custody import Custody
from moorage.agent.gpus.devices import Gpus
from moorage.agent.guests.addresses import GuestAddresses
from moorage.agent.guests.admission import Admission
from moorage.agent.guests.devices import Devices
from moorage.agent.guests.media import Drives
from moorage.agent.guests.moves import Moves
from moorage.agent.guests.steps import Guests
from moorage.agent.link.cloud_init import CloudInitLink
from moorage.agent.link.differences import claim_reports, starts_reports, volume_reports
from moorage.agent.link.exchange import Link, OtherHistory
from moorage.agent.link.image_urls import with_url
from moorage.agent.link.loads import measure_loads
from moorage.agent.link.questions import Questions
from moorage.agent.notes import Notes
from moorage.agent.ports import Machine
from moorage.agent.settings import HostSettings
from moorage.agent.surveys import Surveyor
from moorage.agent.turns import Turns
from moorage.agent.volumes.copies import Copies
from moorage.agent.volumes.freezing import Freezer
from moorage.agent.volumes.leftovers import Leftovers
from moorage.agent.volumes.steps import Volumes
from moorage.agent.workers import Found, Workers
from moorage.bus.backoff import pauses
from moorage.bus.connection import Bus
from moorage.bus.responder import Responder, responding
from moorage.domain.errors import Conflict, MoorageError
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.ids import InstanceId, PoolId, VolumeId
from moorage.domain.storage.volumes import VolumeStatus
from moorage.messages.reports import (
    ClaimReport,
    Desired,
    DesiredClaim,
    DesiredVolume,
    FetchImageUrl,
    StartsReport,
    VolumeReport,
)

_LULL_S = 0.1
_STOP_AWAITED_S = 1
_COMPLAIN_EVERY_S = 60

log = structlog.get_logger()


class Agent:
    """An `inert` one registers and reports, but starts nothing: it is for measuring scheduling."""

    def __init__(
        self, bus: Bus, settings: HostSettings, machine: Machine, gpus: Gpus, *, inert: bool = False
    ) -> None:
        self.ready = asyncio.Event()
        """Set once the host's inventory is in the ledger."""
        self._bus = bus
        self._settings = settings
        self._machine = machine
        self._inert = inert
        self._tasks = asyncio.TaskGroup()
        self._to_say = asyncio.Event()
        self._with_url = partial(with_url, bus, settings.name)
        self._notes = Notes(machine.notebook)
        self._link = Link(bus, settings.name, self._notes, machine.nameplate())
        # A card that hangs shows its problem well before its guests would count as stuck.
        driver_timeout_s = settings.result_timeout_s / 4
        custody = Custody(
            machine,
            gpus,
            self._notes,
            driver_timeout_s,
            lambda: self._surveyor.survey_soon(),
            lambda: None if self._desired is None or self._desired.paused else self._claims,
        )
        self._surveyor: Surveyor = Surveyor(
            settings,
            machine,
            custody,
            self._notes,
            desired=lambda: self._desired,
            pools_found=self._pools_found,
            cards_changed=lambda: self._guest_workers.wake_all(),
            has_news=self._to_say.set,
        )
        self._leftovers = Leftovers(machine.storage, self._notes)
        self._cloud_init = CloudInitLink(
            bus, settings.name, machine.storage, lambda: self._is_the_host
        )
        devices = Devices(
            machine,
            custody,
            self._notes,
            self._leftovers,
            self._volume_missed,
            self._cloud_init.fetch,
            Drives(machine, self._tasks, self._with_url, self._wake_guest),
        )
        admission = Admission(
            settings,
            machine.hypervisor,
            lambda: self._claims,
            lambda: found.foreign_domains if (found := self._surveyor.inventory) else None,
        )
        self._guests = Guests(
            machine.hypervisor,
            devices,
            admission,
            self._notes,
            settings,
            self._surveyor.has_sick_card,
            GuestAddresses(machine.hypervisor, self._tasks, self._wake_guest),
        )
        self._moves = Moves(machine, self._guests, devices, custody, admission, self._notes)
        self._freezer = Freezer(machine.hypervisor, self._notes)
        copies = Copies(machine, self._freezer, self._tasks, self._lock, self._wake_volume)
        self._volumes = Volumes(machine, self._leftovers, copies)

        turns = Turns(settings.turns, settings.result_timeout_s)
        self._guest_workers: Workers[InstanceId, DesiredClaim, ClaimStatus] = Workers(
            self._tasks, turns, settings.busy_timeout_s, self._step_guest, self._to_say.set
        )
        self._volume_workers: Workers[VolumeId, DesiredVolume, VolumeStatus] = Workers(
            self._tasks, turns, settings.busy_timeout_s, self._step_volume, self._to_say.set
        )
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._desired: Desired | None = None
        self._unheard = ""
        self._is_the_host = False
        """The cell has taken a report of this machine, and has not refused it since."""

    @property
    def obstacle(self) -> str:
        """Why it cannot do its work at present, if it cannot."""
        unrecorded = "" if self.ready.is_set() else "the host is not recorded yet"
        return self._unheard or self._surveyor.problem or unrecorded

    def measure(self) -> Iterable[Metric]:
        unended = (each for each in self._claims if not each.ended)
        return measure_loads(unended, self._surveyor.cards)

    @property
    def _claims(self) -> tuple[DesiredClaim, ...]:
        return self._desired.claims if self._desired else ()

    async def run(self) -> None:
        """Work until cancelled, which touches no guest."""
        name, to_host = self._settings.name, self._bus.subjects.to_host
        structlog.contextvars.bind_contextvars(host=name)
        await self._notes.load(name, self._settings.identity)
        async with self._tasks, responding(self._bus) as responder:
            self._tasks.create_task(self._freezer.run())
            await responder.hear(to_host(name, "hint"), self._hear_hint)
            await responder.hear(to_host(name, "roll-call"), self._link.hear_roll_call)
            await self._cloud_init.serve(responder)
            self._tasks.create_task(self._serve_questions(responder))
            self._tasks.create_task(self._machine.hypervisor.watch(self._domain_changed))
            self._tasks.create_task(self._surveyor.run())
            while True:
                beating = self._tasks.create_task(self._link.beat(self._settings.heartbeat_s))
                try:
                    await self._keep_reporting()
                except OtherHistory as error:
                    beating.cancel()
                    await self._stand_still(error)

    async def _keep_reporting(self) -> None:
        """Exchange until the ledger and the host agree, and again whenever either has news."""
        backoff = pauses(0.1, self._settings.heartbeat_s)
        while True:
            self._to_say.clear()
            inventory = self._surveyor.inventory
            try:
                desired = await self._link.exchange(
                    inventory, self._surveyor.memory, *self._differences()
                )
            except OtherHistory:
                raise
            except MoorageError as error:
                log.warning("cannot report", cause=str(error))
                if isinstance(error, Conflict):  # Another machine is this host.
                    self._is_the_host = False
                    self._link.forget_desired()
                    self._idle()
                self._unheard = f"it cannot report: {error}"
                await asyncio.sleep(next(backoff))
                continue
            self._unheard, self._is_the_host = "", True
            backoff = pauses(0.1, self._settings.heartbeat_s)
            if desired:
                self._take_up(desired)
                # Asking again at once would fetch a burst of changes one by one.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LULL_S):
                        await self._to_say.wait()
                continue
            if inventory and not self.ready.is_set():
                log.info("ready", cards=len(inventory.cards))
                self.ready.set()
            await self._to_say.wait()

    async def _stand_still(self, error: OtherHistory) -> None:
        """Until the ledger is its own again, or a restored one has taken its place."""
        self._idle()
        self._unheard = f"it is changing nothing: {error}"
        while True:
            log.error(
                "changing nothing: guests keep running. If the ledger was lost, restore an export, "
                "which needs this agent's notes. Otherwise point the agent at its own cell, or to "
                "join this one afresh, remove the notes from its state directory and restart it",
                cause=error.message,
            )
            for _ in range(math.ceil(_COMPLAIN_EVERY_S / self._settings.heartbeat_s)):
                await asyncio.sleep(self._settings.heartbeat_s)
                with contextlib.suppress(MoorageError):
                    await self._link.require_own_history()
                    return

    def _idle(self) -> None:
        self._guest_workers.want({})
        self._volume_workers.want({})

    def _differences(
        self,
    ) -> tuple[tuple[ClaimReport, ...], tuple[VolumeReport, ...], tuple[StartsReport, ...]]:
        known = {volume.id for volume in self._desired.volumes} if self._desired else set()
        return (
            claim_reports(self._guest_workers.answers(), self._notes.power_cut_after_s),
            volume_reports(self._volume_workers.answers(), known),
            starts_reports(self._claims, self._surveyor.cards.vgpus),
        )

    def _take_up(self, desired: Desired) -> None:
        before, self._desired = self._desired, desired
        if before is None or before.paused or desired.paused or before.ledger != desired.ledger:
            self._surveyor.survey_soon()
        if desired.paused:
            self._idle()
            return
        self._surveyor.memory = None
        self._notes.forget_lost_work(desired.claims)
        # Two claims of one instance would share a domain, so the older is dealt with first.
        oldest_last = sorted(desired.claims, key=lambda claim: -claim.epoch)
        idle = self._inert or desired.held
        self._guest_workers.want({c.instance: c for c in oldest_last if c.ended or not idle})
        for claim in desired.claims:
            is_stuck = claim.status.holdup and claim.status.holdup.kind == "stuck"
            if is_stuck and claim.order.force and (claim.ended or claim.order.action == "stop"):
                self._tasks.create_task(self._guests.interrupt(claim.instance))
        volumes = self._leftovers.tombstones() | {volume.id: volume for volume in desired.volumes}
        self._volume_workers.want({} if desired.held else volumes)

    async def _step_guest(
        self, claim: DesiredClaim, advanced: Callable[[], DesiredClaim | None]
    ) -> Found[ClaimStatus]:
        claim = replace(claim, status=replace(claim.status, holdup=None))

        def pulse() -> bool:
            now = advanced()
            return bool(now and now.move and now.move == claim.move)

        async with self._lock(claim.instance):
            try:
                if claim.move:
                    return await self._moves.step(claim, claim.move, pulse)
                return await self._guests.step(claim)
            except NotNow:
                self._surveyor.survey_soon()  # If it is the host's fault, the cell should hear so.
                raise

    async def _step_volume(self, volume: DesiredVolume, _: object) -> Found[VolumeStatus]:
        volume = replace(volume, status=replace(volume.status, holdup=None))
        if volume.image and not (volume.status.stored or volume.status.problem or volume.deleting):
            volume = replace(
                volume, image=await self._with_url(volume.image, FetchImageUrl(volume.id))
            )
        former_users = (each for each in self._claims if each.instance == volume.set_aside_by)
        if volume.deleting and any(map(self._guests.owes_a_stop, former_users)):
            # The cell takes a guest that waits to start for one that is down. It may be up by now.
            return Found(volume.status, _STOP_AWAITED_S)
        for id in self._leftovers.parked_with(volume.id) if volume.deleting else ():
            async with self._lock(id):
                is_back = any(each.instance == id and not each.ended for each in self._claims)
                await self._leftovers.remove_parked(id, volume.id, is_back=is_back)
        # Growing a disk must not cross its guest's start. Making one may take long, and needs not.
        stored = volume.status.stored
        is_changing = stored and (volume.deleting or stored.size_mib < volume.size_mib)
        async with self._lock((is_changing and volume.instance) or volume.id):
            return await self._volumes.step(volume)

    def _wake_guest(self, id: InstanceId) -> None:
        self._guest_workers.wake(id)

    def _wake_volume(self, id: VolumeId) -> None:
        self._volume_workers.wake(id)

    def _volume_missed(self, id: VolumeId) -> None:
        self._volumes.doubt(id)
        self._volume_workers.wake(id)
        self._surveyor.survey_soon()

    def _pools_found(self, pools: frozenset[PoolId]) -> None:
        if self._volumes.note_pools(pools):
            self._volume_workers.start_afresh()
            self._guest_workers.wake_all()

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    def _domain_changed(self, id: str | None) -> None:
        if id is None:
            self._guest_workers.wake_all()
        if not (id and self._guest_workers.wake(InstanceId(id))) and self._desired:
            self._surveyor.survey_soon()

    async def _hear_hint(self, message: Msg) -> None:
        self._to_say.set()

    async def _serve_questions(self, responder: Responder) -> None:
        await self.ready.wait()  # A machine that is refused must not answer for the host.
        hypervisor = self._machine.hypervisor
        subjects, name = self._bus.subjects, self._settings.name
        questions = Questions(hypervisor, lambda: self._claims, lambda: self._surveyor.cards)
        await questions.serve(responder, subjects, name)
        await Sessions(hypervisor, self._tasks).serve(responder, subjects, name)
