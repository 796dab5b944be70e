"""A host's part in a move. `moorage.domain.guests.moves` has the phases."""

import contextlib

import structlog
from msgspec.structs import replace

from moorage.agent.domains import GuestFiles
from moorage.agent.errors import GuestFilesMissing, HostError, NotNow, PoolUnreachable
from moorage.agent.gpus.custody import Custody
from moorage.agent.guests.admission import Admission
from moorage.agent.guests.devices import Devices
from moorage.agent.guests.steps import Guests, Step
from moorage.agent.notes import Notes, Part, Run
from moorage.agent.ports import Machine, Pulse
from moorage.agent.workers import Found
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.guests.moves import Handover
from moorage.domain.guests.transfers import TargetPaths
from moorage.domain.storage.volumes import is_shared
from moorage.messages.reports import DesiredClaim, DesiredMove

_LOOK_EVERY_S = 1.0
_RETRY_S = 5.0
_RESTARTED = "it went down during its live move, and was started again"

log = structlog.get_logger()


class Moves:
    def __init__(
        self,
        machine: Machine,
        guests: Guests,
        devices: Devices,
        gpus: Custody,
        admission: Admission,
        notes: Notes,
    ) -> None:
        self._hypervisor = machine.hypervisor
        self._storage = machine.storage
        self._transfers = machine.transfers
        self._guests = guests
        self._devices = devices
        self._gpus = gpus
        self._admission = admission
        self._notes = notes

    async def step(self, claim: DesiredClaim, move: DesiredMove, pulse: Pulse) -> Step:
        if move.task == "starting":
            if move.live and await self._transfers.is_migrating(claim.instance):
                return Found(claim.status, _LOOK_EVERY_S)
            found = await self._guests.step(claim, if_started=_RESTARTED if move.live else "")
            status = found.status
            if status and (status.is_waiting or status.state in ("stopped", "failed")):
                return await self._find_loss(claim, status) or found
            return found
        if move.task is None:
            return Found(claim.status)
        part = self._notes.pages.parts.get(claim.instance)
        part = part if part and part.number == move.number else None
        handover = (part and part.handover) or claim.status.handover
        if handover is None or handover.phase != move.task:
            if move.task == "sending" and move.live:
                handover = await self._migrate(claim, move, pulse, is_submitted=part is not None)
                if handover is None:
                    return Found(claim.status, _LOOK_EVERY_S)
            else:
                domain = await self._hypervisor.domain(claim.instance)
                if move.task == "sending" and domain and domain.active:
                    return await self._guests.stop(claim, domain)
                try:
                    handover = await self._carry_out(claim, move, pulse)
                except HostError as error:
                    handover = Handover(move.task, str(error) or "the host refused")
                    if isinstance(error, GuestFilesMissing):
                        claim = replace(claim, status=replace(claim.status, tpm_missing=True))
            log.info(f"done {move.task}", problem=handover.problem)
        if handover.phase == "sending" and not handover.problem:
            self._note_down_for_the_move(claim)
        await self._note(claim, Part(move.number, handover))
        return Found(replace(claim.status, handover=handover, paused=None))

    async def _find_loss(self, claim: DesiredClaim, status: ClaimStatus) -> Step | None:
        """The source deletes its copies when the move ends. No running guest shows that this host
        still has its own."""
        was_sent_tpm_state = False
        with contextlib.suppress(HostError):  # A shared boot disk that is away is no lost copy.
            was_sent_tpm_state = claim.has_tpm_state and await self._keeps_folder_itself(claim)
        try:
            for disk in claim.disks:
                if not is_shared(disk.volume.pool):
                    await self._storage.open(disk.volume)
            if was_sent_tpm_state:
                await self._devices.rehome_guest_files(claim)
        except HostError as error:
            state = "pending" if status.is_waiting else "failed"
            lost = replace(status, state=state, detail=str(error), copy_lost=True)
            return Found(replace(lost, tpm_missing=isinstance(error, GuestFilesMissing)), _RETRY_S)
        return None

    async def _carry_out(self, claim: DesiredClaim, move: DesiredMove, pulse: Pulse) -> Handover:
        if move.task == "preparing":
            return await self._prepare(claim, move)
        if move.task == "sending":
            return await self._pack(claim, pulse)
        if move.cargo is None:
            return Handover("receiving")
        boot = next((disk.volume.id for disk in claim.disks if disk.boot), None)
        stored = await self._transfers.fetch(
            claim.instance, move.peer, move.cargo, claim.copies, boot, pulse
        )
        return Handover("receiving", stored=stored)

    async def _prepare(self, claim: DesiredClaim, move: DesiredMove) -> Handover:
        """Find out all that can be before the guest is disturbed."""
        if await self._hypervisor.domain(claim.instance):
            raise HostError("it has a domain with the instance's id already")
        if move.live:
            if claim.has_tpm_state and await self._keeps_folder_itself(claim):
                run = Run(epoch=claim.epoch, order=claim.status.order, phase="starting")
                self._notes.pages.runs[claim.instance] = replace(run, awaits_tpm_state=True)
            async with self._admission.room_for(claim):
                spec = await self._devices.gather(claim)
            return Handover("preparing", berth=await self._transfers.target_paths(spec))
        if any(copy.id in self._notes.pages.leftovers for copy in claim.copies):
            raise HostError("it is still cleaning up after it failed to create one of the disks")
        for disk in claim.disks:
            if is_shared(disk.volume.pool):
                await self._storage.open(disk.volume)
        if claim.copies or await self._keeps_folder_itself(claim):
            await self._transfers.probe(move.peer)
        if claim.order.action != "stop":
            await self._gpus.claim(claim.instance, claim.gpus)
        return Handover("preparing")

    async def _pack(self, claim: DesiredClaim, pulse: Pulse) -> Handover:
        local = tuple(disk.volume for disk in claim.disks if not is_shared(disk.volume.pool))
        files = await self._files_to_send(claim)
        if not (local or files):
            return Handover("sending")
        manifest = await self._transfers.pack(claim.instance, local, files, pulse)
        return Handover("sending", cargo=manifest)

    async def _files_to_send(self, claim: DesiredClaim) -> GuestFiles | None:
        try:
            files = await self._devices.rehome_guest_files(claim)
            return files if await self._keeps_folder_itself(claim) else None
        except PoolUnreachable:
            if not any(disk.boot and is_shared(disk.volume.pool) for disk in claim.disks):
                raise
            # Whatever lies in the shared pool, the target finds there.
            return await self._devices.rescue_guest_files(claim)

    async def _keeps_folder_itself(self, claim: DesiredClaim) -> bool:
        """Whether the guest's UEFI variables and TPM state are where no other host sees them."""
        boot = next((disk.volume for disk in claim.disks if disk.boot), None)
        return boot is None or not is_shared(boot.pool) or (await self._storage.open(boot)).block

    async def _migrate(
        self, claim: DesiredClaim, move: DesiredMove, pulse: Pulse, *, is_submitted: bool
    ) -> Handover | None:
        """Submit it once at most, and then let the domain tell how it ended; None if it has not."""
        id, problem = claim.instance, "the migration was cut short"
        run = self._notes.pages.runs.get(id)
        # Notes that were lost, or that are from a backup, cannot say that the guest has not left.
        if run and not is_submitted:
            domain = await self._hypervisor.domain(id)
            if not (domain and domain.active) and run.boot_id != await self._guests.boot_id():
                return Handover("sending")
            if move.cancelled or domain is None or domain.state != "running":
                state = "paused" if domain and domain.active else "not running"
                return Handover(
                    "sending", "it was cancelled" if move.cancelled else f"the guest is {state}"
                )
            await self._note(claim, Part(move.number))
            try:
                await self._transfers.migrate(id, move.peer, move.berth or TargetPaths(), pulse)
            except (HostError, NotNow) as error:
                problem = str(error) or problem
        if await self._transfers.is_migrating(id):
            if move.cancelled:
                await self._transfers.abort(id)
            return None
        domain = await self._hypervisor.domain(id)
        if domain and domain.active and domain.pause != "migration":
            return Handover("sending", problem)
        # libvirt leaves it paused where it cannot tell whether the target has taken over.
        if domain and domain.active:
            await self._hypervisor.cut_power(id)
        return Handover("sending")

    def _note_down_for_the_move(self, claim: DesiredClaim) -> None:
        """A resume may give the guest back with no new order, and it never powered itself off."""
        runs = self._notes.pages.runs
        if (run := runs.get(claim.instance)) and run.phase == "running":
            runs[claim.instance] = replace(run, phase="starting")

    async def _note(self, claim: DesiredClaim, part: Part) -> None:
        self._notes.pages.parts[claim.instance] = part
        await self._notes.save_for_sure()
