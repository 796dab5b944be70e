"""Making one guest match its claim, a step at a time.

A step looks at the domain, does the next thing and returns. It never waits for the guest, so a
newer order, such as --force during a slow shutdown, is taken up at once.
"""

import asyncio
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

import structlog
from msgspec.structs import replace

from moorage.agent.domains import Domain
from moorage.agent.errors import HostError, NotNow
from moorage.agent.guests.addresses import GuestAddresses
from moorage.agent.guests.admission import Admission
from moorage.agent.guests.devices import Devices
from moorage.agent.guests.media import digests
from moorage.agent.guests.pauses import Pauses
from moorage.agent.guests.shutdowns import Shutdowns
from moorage.agent.guests.start_waits import StartWait
from moorage.agent.jobs import Unfinished
from moorage.agent.notes import Notes, Run
from moorage.agent.ports import Hypervisor
from moorage.agent.settings import HostSettings
from moorage.agent.workers import Found
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.ids import InstanceId
from moorage.messages.reports import DesiredClaim

MAX_RESTARTS = 3
STABLE_AFTER_S = 600
"""A guest that has run this long is forgiven its earlier crashes."""

_RETRY_S = 5.0
_REFETCH_S = 60.0

log = structlog.get_logger()

Step = Found[ClaimStatus]


@dataclasses.dataclass
class _Clocks:
    """What need not outlive the agent: at worst, a wait begins again."""

    started_at: float = -math.inf
    wait: StartWait = dataclasses.field(default_factory=StartWait)


class Guests:
    def __init__(
        self,
        hypervisor: Hypervisor,
        devices: Devices,
        admission: Admission,
        notes: Notes,
        settings: HostSettings,
        has_sick_card: Callable[[DesiredClaim], bool],
        addresses: GuestAddresses,
    ) -> None:
        self._addresses = addresses
        self._hypervisor = hypervisor
        self._devices = devices
        self._admission = admission
        self._notes = notes
        self._busy_timeout_s = settings.busy_timeout_s
        self._shutdowns = Shutdowns(hypervisor, notes, settings.stop_grace_s)
        self._pauses = Pauses(hypervisor, trial_s=settings.heartbeat_s)
        self._has_sick_card = has_sick_card
        self._clocks: defaultdict[InstanceId, _Clocks] = defaultdict(_Clocks)
        self._interruptions: dict[InstanceId, asyncio.Event] = {}

    async def interrupt(self, id: InstanceId) -> None:
        """Cut the power beside a stuck step, since nothing else ends a call on a hung QEMU."""
        if id in self._interruptions:
            return
        self._interruptions[id] = asyncio.Event()
        try:
            await self._hypervisor.cut_power(id)
        except (HostError, NotNow) as error:
            log.warning("cannot cut the power", cause=str(error))
        finally:
            self._interruptions.pop(id).set()

    async def step(self, claim: DesiredClaim, *, if_started: str = "") -> Step:
        """`if_started` is what to say of the guest, should its new order find it not running."""
        found = await self._step(claim, if_started)
        status = found.status and await self._devices.with_seed_noted(claim, found.status)
        return dataclasses.replace(found, status=status)

    async def _step(self, claim: DesiredClaim, if_started: str) -> Step:
        if interruption := self._interruptions.get(claim.instance):
            await interruption.wait()
        run = self._run(claim)
        domain = await self._hypervisor.domain(claim.instance)
        is_new_order = run.order < claim.order.number
        if domain and domain.active:
            if claim.ended or claim.order.action == "stop" or run.order < claim.order.last_stop:
                return await self.stop(claim, domain)
            return await self._keep_running(claim, run, domain)

        self._shutdowns.forget(claim.instance)
        self._pauses.forget(claim.instance)
        self._addresses.forget(claim.instance)
        if claim.ended:
            return await self._remove(claim)
        if run.awaits_tpm_state and not (domain or run.has_run):
            await self._devices.discard_blank_files(claim)
            await self._note_for_sure(claim, replace(run, awaits_tpm_state=False))
        if claim.order.action == "stop":
            detail = "" if is_new_order or run.phase != "stopped" else run.detail
            return await self._rest(claim, "stopped", detail)
        if is_new_order or run.phase == "starting":
            return await self._start(claim, 0 if is_new_order else run.restarts, if_started)
        if run.phase == "running":
            return await self._after_it_ended(claim, run, domain)
        return await self._rest(claim, "failed" if run.phase == "failed" else "stopped", run.detail)

    def owes_a_stop(self, claim: DesiredClaim) -> bool:
        """Whether the guest may be running, or starting, as it was before its last stop order."""
        return not claim.standby and self._run(claim).order < claim.order.last_stop

    def _run(self, claim: DesiredClaim) -> Run:
        run = self._notes.pages.runs.get(claim.instance)
        if run and run.epoch == claim.epoch:
            return run
        # It is new here, or the notes are lost. Then the ledger knows as much as anyone does.
        status = claim.status
        phase: Literal["starting", "running", "stopped", "failed"] = (
            "starting" if status.state == "pending" else status.state
        )
        has_run = status.has_run or phase == "running"
        return Run(
            epoch=claim.epoch,
            order=status.order,
            phase=phase,
            has_run=has_run,
            detail=status.detail,
        )

    async def _start(self, claim: DesiredClaim, restarts: int, detail: str = "") -> Step:
        for disk in claim.disks:
            status = disk.volume.status
            if status.stored is None and status.problem:
                return await self._fail(claim, f"disk {disk.volume.name}: {status.problem}")
        if any(disk.volume.status.stored is None for disk in claim.disks):
            return Found(claim.status)
        run = Run(
            epoch=claim.epoch,
            order=claim.order.number,
            phase="starting",
            boot_id=await self.boot_id(),
            restarts=restarts,
            has_run=self._run(claim).has_run,
            detail=detail,
        )
        try:
            await self._note_for_sure(claim, run)
            async with self._admission.room_for(claim):
                await self._devices.build(claim)
                await self._submit_start(claim)
        except Unfinished:
            return Found(claim.status)
        except HostError as error:
            if (domain := await self._hypervisor.domain(claim.instance)) and domain.active:
                raise NotNow("a start that an earlier agent submitted has landed") from error
            if pending := self._waiting(claim, run, error):
                return Found(pending, _RETRY_S)
            return await self._fail(claim, str(error))
        self._clocks[claim.instance] = _Clocks(started_at=_now())
        await self._note(claim, replace(run, phase="running", has_run=True))
        log.info("started")
        slots = tuple(disk.slot for disk in claim.disks if not disk.detaching)
        running = ClaimStatus("running", run.order, slots, detail=detail, media=digests(claim))
        return Found(replace(running, addresses=self._addresses.of(claim, {})))

    async def _submit_start(self, claim: DesiredClaim) -> None:
        """Unless the start is seen to fail, the guest counts as having written to its disks."""
        run = self._run(claim)
        await self._note_for_sure(claim, replace(run, has_run=True))
        try:
            await self._hypervisor.start(claim.instance)
        except HostError:
            await self._note(claim, run)
            raise

    def _waiting(self, claim: DesiredClaim, run: Run, error: HostError) -> ClaimStatus | None:
        """What to say while the refusal is waited out; None if it is not."""
        wait, has_run = self._clocks[claim.instance].wait, self._run(claim).has_run
        if not wait.goes_on(
            claim, error, has_run=has_run, has_sick_card=self._has_sick_card(claim)
        ):
            return None
        return wait.status(claim, error, has_run=run.has_run, busy_timeout_s=self._busy_timeout_s)

    async def _keep_running(self, claim: DesiredClaim, run: Run, domain: Domain) -> Step:
        order = claim.order.number
        if (run.order, run.phase) != (order, "running") or not run.boot_id:
            boot_id = await self.boot_id()
            run = replace(
                run, order=order, phase="running", boot_id=boot_id, has_run=True, detail=""
            )
            await self._note(claim, run)
        wanted = {disk.slot for disk in claim.disks if not disk.detaching}
        refusals = {}
        if domain.disks.keys() != wanted:
            refusals = await self._devices.match_disks(claim, domain)
            domain = await self._hypervisor.domain(claim.instance) or domain
        pause, again_in_s = await self._pauses.tend(claim.instance, domain)
        slots = tuple(sorted(domain.disks))
        status = ClaimStatus("running", order, slots, refusals, run.detail, paused=pause)
        media, problem = await self._devices.drives.match(claim, domain)
        addresses = self._addresses.of(claim, claim.status.addresses)
        status = replace(status, media=media, media_problem=problem, addresses=addresses)
        retry_s = _RETRY_S if domain.disks.keys() != wanted else _REFETCH_S if problem else None
        return Found(status, again_in_s or retry_s)

    async def stop(self, claim: DesiredClaim, domain: Domain) -> Step:
        again_in_s = await self._shutdowns.step(claim)
        # A guest that a full disk has paused can shut down only once it is resumed.
        pause, _ = await self._pauses.tend(claim.instance, domain)
        status = replace(claim.status, slots=tuple(sorted(domain.disks)), paused=pause)
        return Found(status, again_in_s)

    async def _after_it_ended(self, claim: DesiredClaim, run: Run, domain: Domain | None) -> Step:
        # This also waits out the host's shutdown, whose guests have not powered themselves off.
        if run.boot_id != await self.boot_id():
            log.info("starting it again after the host's reboot")
            self._clocks[claim.instance].wait.after_reboot = True
            return await self._start(claim, run.restarts)
        if domain and domain.state == "off":
            log.info("the guest powered itself off")
            return await self._rest(claim, "stopped", "the guest powered itself off")
        ran_s = _now() - self._clocks[claim.instance].started_at
        restarts = 0 if ran_s >= STABLE_AFTER_S else run.restarts
        if restarts >= MAX_RESTARTS:
            return await self._fail(claim, f"it crashed {restarts + 1} times in a row")
        log.warning("it crashed, and is started again")
        return await self._start(claim, restarts + 1)

    async def _fail(self, claim: DesiredClaim, cause: str) -> Step:
        log.warning("failed", cause=cause)
        return await self._rest(claim, "failed", cause)

    async def _rest(
        self, claim: DesiredClaim, state: Literal["stopped", "failed"], detail: str
    ) -> Step:
        """The domain is not active, so it holds no disk, and stays so until the next order."""
        order = claim.order.number
        self._clocks[claim.instance] = _Clocks()
        run = replace(self._run(claim), order=order, phase=state, restarts=0, detail=detail)
        await self._note(claim, replace(run, was_told_to_stop=claim.order.action == "stop"))
        status = ClaimStatus(
            state, order, detail=detail, has_run=run.has_run, tpm_missing=claim.status.tpm_missing
        )
        if leaving := tuple(disk.slot for disk in claim.disks if disk.detaching):
            try:
                await self._devices.rescue_guest_files(claim)
            except HostError as error:
                refusals = dict.fromkeys(leaving, str(error))
                return Found(replace(status, slots=leaving, refusals=refusals), _RETRY_S)
        return Found(status)

    async def _remove(self, claim: DesiredClaim) -> Step:
        try:
            await self._devices.remove(claim)
        except HostError as error:
            return Found(replace(claim.status, slots=(), detail=str(error)), _RETRY_S)
        self._clocks.pop(claim.instance, None)
        self._notes.pages.parts.pop(claim.instance, None)
        if self._notes.pages.runs.pop(claim.instance, None):
            log.info("removed")
        await self._notes.save()
        return Found(None)

    async def boot_id(self) -> str:
        return (await self._hypervisor.capabilities()).boot_id

    async def _note(self, claim: DesiredClaim, run: Run) -> None:
        if self._notes.pages.runs.get(claim.instance) != run:
            self._notes.pages.runs[claim.instance] = run
            await self._notes.save()

    async def _note_for_sure(self, claim: DesiredClaim, run: Run) -> None:
        self._notes.pages.runs[claim.instance] = run
        await self._notes.save_for_sure()


def _now() -> float:
    return asyncio.get_running_loop().time()
