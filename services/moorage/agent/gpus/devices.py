"""The steps by which a device of any kind comes and goes. `Custody` takes them in a safe order."""

import contextlib
import errno
from collections.abc import Collection, Iterator, Mapping

from moorage.agent.gpus.discovery import EXCLUDED, GONE, Discovery, Listing, Located, Look, Seen
from moorage.agent.gpus.finder import Finder, cause_of
from moorage.agent.gpus.kind import NO_ROOM, CardNotReady, Device, Refused
from moorage.agent.gpus.memory import BLANK, GpuMemory
from moorage.agent.gpus.refusals import Refusals
from moorage.agent.gpus.settings import GpuSettings
from moorage.agent.ports import Domain, Hostdev, HostError, RunTool, Sysfs
from moorage.domain.cards import Vgpu, profile_key
from moorage.domain.ids import CardId
from moorage.messages.reports import DesiredVgpu

_ENABLING_LIMIT_S = 120.0


class Gpus:
    """Every method blocks. Those that concern one card are called one at a time for that card.

    One that fails on a card that is not well raises `CardNotReady`.
    """

    def __init__(
        self, sysfs: Sysfs, settings: GpuSettings | None = None, run: RunTool | None = None
    ) -> None:
        """Without `run`, sysfs is all that there is."""
        self._settings = settings or GpuSettings()
        self._finder = Finder(sysfs, self._settings, run)
        self._run = run
        self._excuses: dict[CardId, str] = {}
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
        return self._finder.look(card, listing, memory)

    def sum_up(
        self, listing: Listing, looks: Mapping[CardId, Look], memory: GpuMemory
    ) -> Discovery:
        return self._finder.sum_up(listing, looks, memory, self._excuses, self._refusals.problems())

    def enable(self, card: CardId) -> None:
        """Ask for a card's virtual functions. The next discovery tells how that went."""
        if self._run is None or not self._settings.enable_functions:
            return
        try:
            self._run((*self._settings.enable_functions, card), _ENABLING_LIMIT_S)
            self._excuses.pop(card, None)
        except HostError as error:
            self._excuses[card] = str(error)

    def choose(self, vgpu: DesiredVgpu, memory: GpuMemory, domains: Collection[Domain]) -> Device:
        """The device that the vGPU has, or else one that it can have. This changes nothing."""
        if vgpu.card in self._settings.exclude_cards:
            raise HostError(f"cannot use card {vgpu.card}: {EXCLUDED}")
        with self._step(f"cannot create a {vgpu.profile} vGPU on", vgpu.card, memory):
            place, seen = self._examine(vgpu.card, memory)
            device = _own(vgpu, seen, memory) or self._new(vgpu, place, seen, memory, domains)
            _require_unused({device.handle, *seen.reading.group}, domains)
            return device

    def create(self, device: Device, memory: GpuMemory) -> Hostdev:
        vgpu = device.vgpu
        with self._step(f"cannot create a {vgpu.profile} vGPU on", vgpu.card, memory):
            parents = self._locate(vgpu.card, memory).parents
            try:
                hostdev = self._finder.kinds[device.kind].create(device, parents)
            except (OSError, Refused) as error:
                if _is_full(error):
                    raise
                # A fault that reads show is seen to end, so its card needs no rest.
                self._examine(vgpu.card, memory)
                problem = f"it refused to make a {vgpu.profile} vGPU: {cause_of(error)}"
                self._refusals.refused(vgpu.card, problem)
                raise CardNotReady(problem) from error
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
        if problem := self._refusals.problems().get(vgpu.card):
            raise CardNotReady(problem)
        for type_id, profile in seen.reading.offer.profiles.items():
            if profile_key(profile.name) != profile_key(vgpu.profile):
                continue
            taken = {each.device.handle for id, each in memory.holdings.items() if id != vgpu.id}
            taken |= {address for each in domains if each.active for address in each.pci}
            # A function that a stopped domain names goes last, since that may start again.
            named = {address for each in domains for address in each.pci}
            parents = sorted(place.parents, key=lambda parent: parent in named)
            handle = self._finder.kinds[place.kind].choose(vgpu.id, parents, type_id, taken)
            return Device(place.kind, handle, type_id, Vgpu(vgpu.card, profile.name, profile.size))
        # Its MIG partition may be yet to be made again, or another card may have its address.
        raise CardNotReady(f"it does not offer {vgpu.profile} at present")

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
