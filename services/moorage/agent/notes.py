"""What an agent remembers across its own restarts. The rest it reads from the machine."""

import asyncio
import uuid
from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.errors import NotNow
from moorage.agent.gpus.memory import BLANK, GpuMemory
from moorage.agent.ports import Notebook
from moorage.domain.errors import Conflict, Invalid
from moorage.domain.guests.moves import Handover
from moorage.domain.ids import InstanceId, RequestId, VolumeId
from moorage.domain.restores import HistoryPoint, LastDesired, Restore
from moorage.domain.storage.urls import mask_stored
from moorage.messages.reports import DesiredClaim, DesiredVolume

FORMAT = 1


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far a guest has come with an order. Without it, a restarted agent could not tell a
    guest that it has yet to start from one that has powered itself off."""

    epoch: int
    order: int
    phase: Literal["starting", "running", "stopped", "failed"]
    boot_id: str = ""
    restarts: int = 0
    """Crashes in quick succession."""
    has_run: bool = False
    """Under this claim, a start was submitted and not seen to fail."""
    awaits_tpm_state: bool = False
    """Its folder on this host was made blank, for a live move to fill."""
    detail: str = ""
    was_told_to_stop: bool = False


class Part(Struct, frozen=True, omit_defaults=True):
    """What this host has done in a move. The cell may act on a result at any time after hearing
    it, so nothing is done a second time that could make the result untrue."""

    number: int
    handover: Handover | None = None
    """None while a migration is submitted, and not seen to end."""


class PowerCut(Struct, frozen=True):
    """A guest did not shut down in time. It is told for as long as that request is the last."""

    epoch: int
    request_id: RequestId
    after_s: float


class Pages(Struct, kw_only=True):
    format: int = FORMAT
    identity: str
    host: str = ""
    ledger: str | None = None
    generation: int = 0
    point: HistoryPoint | None = None
    restore: Restore | None = None
    memory: LastDesired = LastDesired()
    hardware: str = ""
    """Of the machine that was told what `memory` holds."""
    runs: dict[InstanceId, Run] = {}
    parts: dict[InstanceId, Part] = {}
    cuts: dict[InstanceId, PowerCut] = {}
    leftovers: dict[VolumeId, DesiredVolume] = {}
    """Volumes to remove: failed creations, and those deleted while their pool was gone."""
    parked: dict[InstanceId, VolumeId] = {}
    """Released guests whose files may be on the host, and the disk that those belong with."""
    frozen: list[InstanceId] = []
    """The guests that may have been frozen for a snapshot, and are yet to be thawed."""
    gpus: GpuMemory = BLANK


class Notes:
    def __init__(self, notebook: Notebook) -> None:
        self.pages = Pages(identity=uuid.uuid4().hex)
        self.problem = ""
        """Why the last save failed, if it did."""
        self._notebook = notebook
        self._writing = asyncio.Lock()
        self._written = b""

    async def load(self, host: str, identity: str | None) -> None:
        try:
            if data := await self._notebook.read():
                self.pages = msgspec.json.decode(data, type=Pages)
        except msgspec.DecodeError as error:
            raise Invalid(
                f"the notes in the agent's state directory are damaged: {error}"
            ) from error
        if self.pages.format > FORMAT:
            raise Invalid(f"the agent's notes have format {self.pages.format}; upgrade this agent")
        if self.pages.generation and self.pages.host != host:
            raise Conflict(
                f"the cell knows this host as {self.pages.host}, not {host}; "
                f"set `name: {self.pages.host}` in the agent's file. If this machine is a copy "
                "of that one, remove notes.json from its state directory instead"
            )
        self.pages.host = host
        self.pages.identity = identity or self.pages.identity
        await self.save()

    def forget_lost_work(self, claims: Collection[DesiredClaim]) -> None:
        """A ledger that lacks a move or an order may give its number to another."""
        for claim in claims:
            run = self.pages.runs.get(claim.instance)
            if not run or run.epoch != claim.epoch or run.order < claim.order.number:
                continue
            # A guest that a lost order stopped has not powered itself off.
            is_due = run.phase == "stopped" and claim.order.action != "stop"
            if run.order > claim.order.number or (is_due and run.was_told_to_stop):
                phase = "starting" if is_due else run.phase
                self.pages.runs[claim.instance] = replace(
                    run, order=claim.order.number, phase=phase
                )
        moves = {(claim.instance, claim.move.number) for claim in claims if claim.move}
        parts = self.pages.parts.items()
        self.pages.parts = {id: part for id, part in parts if (id, part.number) in moves}
        told = (claim.instance for claim in claims if self.power_cut_after_s(claim) is not None)
        self.pages.cuts = {id: self.pages.cuts[id] for id in told}

    def power_cut_after_s(self, claim: DesiredClaim) -> float | None:
        cut = self.pages.cuts.get(claim.instance)
        if cut and (cut.epoch, cut.request_id) == (claim.epoch, claim.request_id):
            return cut.after_s
        return None

    def forget_deletions(self) -> None:
        """Another ledger may lack a deletion that waits for its pool, and have the volume."""
        leftovers = self.pages.leftovers.items()
        self.pages.leftovers = {id: volume for id, volume in leftovers if not volume.deleting}

    async def save_for_sure(self) -> None:
        await self.save()
        if self.problem:
            raise NotNow(self.problem)

    async def save(self) -> None:
        """Put the notes on disk, or set `problem`. Those who wait here together share one write.

        A failure is not raised: deleting a guest must work on a full disk, and may be the cure.
        """
        async with self._writing:
            data = mask_stored(msgspec.json.encode(self.pages))
            try:
                if data != self._written:
                    await self._notebook.write(data)
                self._written, self.problem = data, ""
            except OSError as error:
                self.problem = f"the agent cannot write its notes: {error.strerror or error}"
