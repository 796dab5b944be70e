"""The steps by which a device of any kind comes and goes. `Custody` takes them in a safe order."""

import contextlib
import errno
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage.agent.domains import Domain, Hostdev
from moorage.agent.errors import HostError
from moorage.agent.gpus.discovery import EXCLUDED, GONE, Discovery, Listing, Located, Look, Seen
from moorage.agent.gpus.finder import Finder, cause_of
from moorage.agent.gpus.kind import NO_ROOM, CardNotReady, Device, Refused
from moorage.agent.gpus.memory import BLANK, GpuMemory, OwnPartition
from moorage.agent.gpus.nvidia import mig
from moorage.agent.gpus.nvidia.health import fatal_xid, health_problem
from moorage.agent.gpus.nvidia.mixed_sizes import unasked_problem
from moorage.agent.gpus.nvidia.nvml import Nvml, VgpuLoad
from moorage.agent.gpus.nvidia.placements import free_below, start_for
from moorage.agent.gpus.refusals import Refusals
from moorage.agent.gpus.set_up import SetUp
from moorage.agent.gpus.settings import GpuSettings
from moorage.agent.ports import RunTool, Sysfs
from moorage.domain.gpus.cards import Vgpu, profile_key
from moorage.domain.ids import CardId
from moorage.messages.reports import DesiredVgpu


class Preparation(NamedTuple):
    """What it takes for the driver to put a new vGPU at a start."""

    start: int
    partition_profile: int | None = None
    stand_ins: int = 0


class Gpus:
    """Every method blocks. Those that concern one card are called one at a time for that card.

    One that fails on a card that is not well raises `CardNotReady`.
    """

    def __init__(
        self,
        sysfs: Sysfs,
        settings: GpuSettings | None = None,
        run: RunTool | None = None,
        nvml: Nvml | None = None,
    ) -> None:
        """Without `run` and `nvml`, sysfs is all that there is."""
        self.settings = settings or GpuSettings()
        self._nvml = nvml
        self._finder = Finder(sysfs, self.settings, nvml)
        self.set_up = SetUp(self._finder, self.settings, run, nvml)
        self._refusals = Refusals()

    def note_libvirt(self, version: str) -> None:
        """Until its version is known, libvirt is taken to attach every kind of card."""
        self._finder.vendor_vfio.libvirt_version = version

    def discover(self, memory: GpuMemory = BLANK) -> Discovery:
        """The next three steps in one, for a caller that can wait for every card."""
        listing = self.list_cards()
        looks = {card: self.look(card, listing, memory) for card in listing.cards}
        return self.sum_up(listing, looks, memory)

    def list_cards(self) -> Listing:
        return self._finder.list_cards()

    def look(self, card: CardId, listing: Listing, memory: GpuMemory) -> Look:
        """It first destroys the empty partitions that `memory` has as the agent's."""
        gone = self.tidy(card, memory)
        look = replace(self._finder.look(card, listing, memory), gone_partitions=gone)
        if (seen := look.seen) is None:
            return look
        xid, loads = self._listen(seen)
        xid = memory.xids[card].number if card in memory.xids else xid
        # These are not in `examine`, since the guests that have claims on the card may still start.
        problem = (
            seen.card.problem
            or health_problem(seen, xid, memory)
            or unasked_problem(seen)
            or (mig.stray_problem(seen) if card in self.settings.managed_mig else "")
        )
        seen = replace(seen, card=replace(seen.card, problem=problem))
        return replace(look, seen=seen, xid=xid, loads=tuple(loads))

    def sum_up(
        self, listing: Listing, looks: Mapping[CardId, Look], memory: GpuMemory
    ) -> Discovery:
        excuses = self.set_up.excuses.copy()
        return self._finder.sum_up(listing, looks, memory, excuses, self._refusals.problems())

    def tidy(self, card: CardId, memory: GpuMemory) -> tuple[OwnPartition, ...]:
        """Destroy the agent's empty partitions, and return the notes that name no partition now.
        What fails is tried again at the next look, and meanwhile shows as the card's problem."""
        noted = [each for each in memory.partitions if each.card == card]
        if not (noted and self._nvml and card in self.settings.managed_mig):
            return ()
        try:
            seen = self._examine(card, memory)[1]
        except CardNotReady:
            return ()
        left = list(seen.facts.partitions if seen.facts else ())
        for partition in mig.empty_partitions(seen):
            if mig.note_of(partition, seen, memory):
                with contextlib.suppress(HostError):
                    self._nvml.destroy_partition(card, partition.id)
                    left.remove(partition)
        staying = [mig.note_of(each, seen, memory) for each in left]
        return tuple(each for each in noted if each not in staying and seen.facts)

    def prepare(
        self, vgpu: DesiredVgpu, waiting: Collection[DesiredVgpu], memory: GpuMemory
    ) -> Preparation | None:
        """None if it needs none. `waiting` are the card's other claims that have no device yet.
        This changes nothing."""
        with self._step(f"cannot create a {vgpu.profile} vGPU on", vgpu.card, memory):
            seen = self._examine(vgpu.card, memory)[1]
            if _own(vgpu, seen, memory) or seen.missing_mode:
                return None
            type_id, start = self._type_of(vgpu, seen), start_for(seen, vgpu, waiting)
            if vgpu.card in self.settings.managed_mig:
                return Preparation(start, mig.profile_to_make(seen, type_id, start))
            return Preparation(start, stand_ins=free_below(seen, vgpu, start))

    def create_partition(self, vgpu: DesiredVgpu, own: OwnPartition, memory: GpuMemory) -> None:
        assert self._nvml, "it told that the card is in MIG mode"
        with self._step(f"cannot create the partition for a {vgpu.profile} on", own.card, memory):
            try:
                self._nvml.create_partition(own.card, own.profile, own.start)
            except HostError as error:
                raise self._refused(own.card, "a MIG partition", error, memory) from error

    def choose(self, vgpu: DesiredVgpu, memory: GpuMemory, domains: Collection[Domain]) -> Device:
        """The device that the vGPU has, or else one that it can have. This changes nothing."""
        if vgpu.card in self.settings.exclude_cards:
            raise HostError(f"cannot use card {vgpu.card}: {EXCLUDED}")
        with self._step(f"cannot create a {vgpu.profile} vGPU on", vgpu.card, memory):
            place, seen = self._examine(vgpu.card, memory)
            device = _own(vgpu, seen, memory) or self._new(vgpu, place, seen, memory, domains)
            _require_unused({device.handle, *seen.reading.group}, domains)
            return replace(device, vgpu=replace(device.vgpu, start=vgpu.start))

    def create(self, device: Device, memory: GpuMemory) -> Hostdev:
        vgpu = device.vgpu
        with self._step(f"cannot create a {vgpu.profile} vGPU on", vgpu.card, memory):
            parents = self._locate(vgpu.card, memory).parents
            kind = self._finder.kinds[device.kind]
            try:
                hostdev = kind.create(device, parents)
            except (OSError, Refused) as error:
                if _is_full(error):
                    raise
                raise self._refused(vgpu.card, f"a {vgpu.profile} vGPU", error, memory) from error
            if vgpu.card in self.settings.managed_mig:
                self._require_bound(device, memory)
        if self._nvml and self._finder.pci.driver(vgpu.card) == "nvidia":
            with contextlib.suppress(HostError):
                self._nvml.watch(vgpu.card, True)
        self._refusals.worked(vgpu.card)
        return hostdev

    def find(self, vgpu: DesiredVgpu, memory: GpuMemory) -> Device | None:
        """The device that the vGPU is seen to have."""
        with contextlib.suppress(OSError, HostError):
            return _own(vgpu, self._examine(vgpu.card, memory)[1], memory)
        return None

    def remove(self, device: Device, memory: GpuMemory, domains: Collection[Domain]) -> None:
        """If its handle now leads to another card or type, that is someone else's, and stays."""
        kind, vgpu = self._finder.kinds[device.kind], device.vgpu
        with self._step(f"cannot remove a {vgpu.profile} vGPU from", vgpu.card, memory):
            if not kind.exists(device):
                return
            # The kernel lets a vGPU be removed from under a running guest, and reports success.
            _require_unused({device.handle}, domains)
            kind.remove(device)
            if kind.exists(device):
                raise HostError("the driver accepted that, but the device is still there")

    def _new(
        self,
        vgpu: DesiredVgpu,
        place: Located,
        seen: Seen,
        memory: GpuMemory,
        domains: Collection[Domain],
    ) -> Device:
        type_id = self._type_of(vgpu, seen)
        taken = {each.device.handle for id, each in memory.holdings.items() if id != vgpu.id}
        taken |= {address for each in domains if each.active for address in each.pci}
        # A function that a stopped domain names goes last, since that may start again.
        named = {address for each in domains for address in each.pci}
        parents = sorted(place.parents, key=lambda parent: parent in named)
        handle = self._finder.kinds[place.kind].choose(vgpu.id, parents, type_id, taken)
        profile = seen.reading.offer.profiles[type_id]
        return Device(place.kind, handle, type_id, Vgpu(vgpu.card, profile.name, profile.size))

    def _type_of(self, vgpu: DesiredVgpu, seen: Seen) -> str:
        """Of a new device, if the card is ready to make that."""
        if problem := self._refusals.problems().get(vgpu.card):
            raise CardNotReady(problem)
        if seen.missing_mode and vgpu.start is not None:
            raise CardNotReady(seen.failure or f"its {seen.missing_mode} mode is off")
        for type_id, profile in seen.reading.offer.profiles.items():
            if profile_key(profile.name) == profile_key(vgpu.profile):
                return type_id
        # Its MIG partition may be yet to be made again, or another card may have its address.
        raise CardNotReady(f"it does not offer {vgpu.profile} at present")

    def _refused(self, card: CardId, what: str, error: Exception, memory: GpuMemory) -> HostError:
        # A fault that reads show is seen to end, so its card needs no rest.
        self._examine(card, memory)
        problem = f"it refused to make {what}: {cause_of(error)}"
        self._refusals.refused(card, problem)
        return CardNotReady(problem)

    def _require_bound(self, device: Device, memory: GpuMemory) -> None:
        """A vGPU that the driver has put on someone else's partition is taken off it again."""
        seen = self._examine(device.vgpu.card, memory)[1]
        bound = seen.bindings.get(device.handle)
        is_as_claimed = bound and device.vgpu.start in (None, bound.start)
        if not (seen.missing_mode or is_as_claimed or (bound and mig.note_of(bound, seen, memory))):
            self._finder.kinds[device.kind].remove(device)
            where = (
                f"partition {bound.id}, which the agent did not make" if bound else "no partition"
            )
            cause = HostError(f"the driver bound it to {where}")
            raise self._refused(seen.card.id, f"a {device.vgpu.profile} vGPU", cause, memory)

    def _listen(self, seen: Seen) -> tuple[int | None, list[VgpuLoad]]:
        """A card is watched only while it has vGPUs, so that an empty one can be reset."""
        xid, loads = None, []
        if self._nvml and (seen.facts or seen.failure):
            with contextlib.suppress(HostError):
                xid = fatal_xid(self._nvml.watch(seen.card.id, bool(seen.devices)))
            with contextlib.suppress(HostError):
                loads = self._nvml.loads(seen.card.id) if seen.devices else []
        return xid, loads

    def _locate(self, card: CardId, memory: GpuMemory) -> Located:
        place = self._finder.locate()[0].get(card)
        if place is None:
            raise CardNotReady(self._finder.why_unused(card, memory) or GONE)
        return place

    def _examine(self, card: CardId, memory: GpuMemory) -> tuple[Located, Seen]:
        try:
            place = self._locate(card, memory)
            seen = self._finder.examine(card, place, memory)
        except (OSError, HostError) as error:
            raise CardNotReady(cause_of(error)) from error
        if seen.card.problem:
            raise CardNotReady(seen.card.problem)
        return place, seen

    def _require_well(self, card: CardId, memory: GpuMemory, cause: str) -> None:
        ready = len(self._examine(card, memory)[0].parents)
        with contextlib.suppress(OSError):
            if cause == NO_ROOM and ready < (enabled := self._finder.pci.functions_enabled(card)):
                raise CardNotReady(f"its driver has only {ready} of {enabled} functions ready")

    @contextlib.contextmanager
    def _step(self, what: str, card: CardId, memory: GpuMemory) -> Iterator[None]:
        try:
            try:
                yield
            except CardNotReady:
                raise
            except (OSError, HostError) as error:
                cause = NO_ROOM if _is_full(error) else cause_of(error)
                self._require_well(card, memory, cause)
                raise HostError(f"{what} card {card}: {cause}") from error
        except CardNotReady as error:
            raise CardNotReady(f"waiting for card {card}: {error}") from error


def _is_full(error: Exception) -> bool:
    # A driver that leaves the counting to the kernel gives EUSERS.
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EUSERS)


def _own(vgpu: DesiredVgpu, seen: Seen, memory: GpuMemory) -> Device | None:
    holding = memory.holdings.get(vgpu.id)
    device = seen.devices.get(holding.device.handle if holding else vgpu.id)
    return device if device and serves(device, vgpu) else None


def serves(device: Device, vgpu: DesiredVgpu) -> bool:
    same_profile = profile_key(device.vgpu.profile) == profile_key(vgpu.profile)
    return same_profile and device.vgpu.card == vgpu.card


def _require_unused(handles: set[str], domains: Collection[Domain]) -> None:
    for domain in domains:
        if domain.active and (used := handles & {*domain.vgpus, *domain.pci}):
            raise HostError(f"{min(used)} is in use by the domain {domain.name}")
