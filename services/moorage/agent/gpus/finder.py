"""Finding a host's cards of every kind. A card that cannot be read costs only itself."""

import contextlib
import errno
from collections.abc import Mapping
from fnmatch import fnmatchcase

from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.gpus.discovery import (
    DORMANT,
    EXCLUDED,
    GONE,
    MIG,
    MIXED,
    Discovery,
    Listing,
    Located,
    Look,
    Seen,
    in_sets,
)
from moorage.agent.gpus.kind import Device, Kind, KindName, Traits
from moorage.agent.gpus.mdev import Mdevs
from moorage.agent.gpus.memory import GpuMemory
from moorage.agent.gpus.models import Models
from moorage.agent.gpus.nvidia.nvml import CardBroken, CardFacts, Nvml
from moorage.agent.gpus.nvidia.placements import with_starts
from moorage.agent.gpus.passthrough import Passthrough
from moorage.agent.gpus.pci import Pci
from moorage.agent.gpus.settings import GpuSettings
from moorage.agent.gpus.sysfs import text_of
from moorage.agent.gpus.vendor_vfio import VendorVfio
from moorage.agent.ports import Sysfs
from moorage.domain.gpus.cards import Card, Profile, Vgpu, profile_key
from moorage.domain.gpus.catalogue import gpu_attributes
from moorage.domain.ids import CardId

_IDLE = "it holds nothing and offers nothing: its driver is not ready, or MIG has no partitions"
_FALLEN_OFF = "it has fallen off the bus: its PCI config space reads as all ones"
_NVIDIA = "10de:"
# Device ids rise with the generations. A T4 advertises functions, but its driver uses none.
_FIRST_AMPERE = "10de:2000"
_CAUSES = {
    errno.EACCES: "the agent is not allowed to; run it as root",
    errno.EROFS: "sysfs is mounted read-only",
}


class Finder:
    """Every method blocks, and changes nothing. Only those that are given a card ask its driver."""

    def __init__(self, sysfs: Sysfs, settings: GpuSettings, nvml: Nvml | None) -> None:
        self._sysfs = sysfs
        self._settings = settings
        self._nvml = nvml
        self.pci = Pci(sysfs)
        models = Models(settings)
        mdevs = Mdevs(sysfs, models)
        self.vendor_vfio = VendorVfio(sysfs, models)
        # A card belongs to the first kind that has it.
        self.kinds: dict[KindName, Kind] = {
            "passthrough": Passthrough(self.pci, mdevs, settings.passthrough),
            "mdev": mdevs,
            "vendor-vfio": self.vendor_vfio,
        }

    def list_cards(self) -> Listing:
        located, skipped = self.locate()
        parentless = []
        with contextlib.suppress(OSError):  # `locate` has told of that.
            for address in sorted(set(self.pci.addresses()) - located.keys() - skipped.keys()):
                try:
                    if self._is_nvidia_card(address):
                        parentless.append(CardId(address))
                except OSError as error:
                    skipped[address] = cause_of(error)
        return Listing(located, tuple(parentless), skipped)

    def look(self, id: CardId, listing: Listing, memory: GpuMemory) -> Look:
        try:
            if id not in listing.located:
                return Look(cause=self.why_unused(id, memory) or GONE)
            seen = self.examine(id, listing.located[id], memory)
        except (OSError, HostError) as error:
            return Look(cause=cause_of(error))
        own = {at: each for at, each in memory.holdings.items() if each.device.vgpu.card == id}
        kept = {at: each for at, each in own.items() if self._may_exist(each.device)}
        return Look(
            seen=seen,
            kept=kept,
            gone={at: each for at, each in own.items() if at not in kept},
        )

    def sum_up(
        self,
        listing: Listing,
        looks: Mapping[CardId, Look],
        memory: GpuMemory,
        excuses: dict[CardId, str],
        refusals: dict[CardId, str],
    ) -> Discovery:
        """`excuses` says why a card could not be set up, and `refusals` why a card
        that reads well is not."""
        seen, models, skipped = {}, {}, dict(listing.skipped)
        for id in listing.cards:
            if (found := looks[id].seen) is None:
                skipped[id] = looks[id].cause
                continue
            if found.missing_mode and found.card.problem in ("", _IDLE):
                problem = _without_its_mode(found, excuses.get(id))
                found = replace(found, card=replace(found.card, problem=problem))
            elif id in refusals and not found.card.problem:
                found = replace(found, card=replace(found.card, problem=refusals[id]))
            seen[id], offer = found, found.reading.offer
            skipped |= {f"{id} {name}": cause for name, cause in offer.left_out.items()}
            offered = tuple(each for each in offer.model.profiles if not self._excludes(each))
            models[id] = found.card, replace(offer.model, profiles=offered)
        dormant = tuple(id for id in listing.parentless if skipped[id] == DORMANT)
        skipped |= {id: f"{DORMANT}: {excuses[id]}" for id in dormant if id in excuses}

        traits = {id: each.traits for id, each in seen.items()}
        for card, model in ((card, each.model) for each in memory.card_sets for card in each.cards):
            id, now = card.id, seen.get(card.id)
            if (now is None or now.card.problem) and self._still_wanted(id, memory):
                problem = now.card.problem if now else skipped.pop(id, GONE)
                models[id], traits[id] = (replace(card, problem=problem), model), memory.traits[id]
        skipped |= self._unmatched(models.keys() | skipped.keys())
        return Discovery(
            card_sets=in_sets(pair for _, pair in sorted(models.items())),
            seen=seen,
            traits=traits,
            vgpus={at: each.vgpu for card in seen.values() for at, each in card.devices.items()},
            whole={
                address: Vgpu(id, each.reading.offer.model.name, each.reading.offer.model.capacity)
                for id, each in seen.items()
                for address in each.reading.group
            },
            skipped={_printable(name): cause for name, cause in skipped.items()},
            to_set_up=(*dormant, *(id for id, each in seen.items() if each.missing_mode)),
            loads={id: each.loads for id, each in looks.items() if each.loads},
            attributes=gpu_attributes((model for _, model in models.values()), self._version()),
            max_gpus_per_instance=self._settings.max_per_instance,
        )

    def locate(self) -> tuple[dict[CardId, Located], dict[str, str]]:
        """The parents of each card, and why other entries are not used."""
        located: dict[CardId, Located] = {}
        skipped: dict[str, str] = {}
        for name, kind in self.kinds.items():
            try:
                parents = kind.parents()
            except OSError as error:
                skipped[name], parents = cause_of(error), []
            strays: list[str] = []
            for parent in parents:
                try:
                    card = kind.card_of(parent)
                except OSError as error:
                    skipped[parent] = cause_of(error)
                    strays.append(f"{_printable(parent)}: {skipped[parent]}")
                    continue
                if card in self._settings.exclude_cards:
                    skipped[card] = EXCLUDED
                elif not card.isprintable():
                    skipped[card] = "its name is not text"
                elif located.setdefault(card, Located(name, [], strays)).kind == name:
                    located[card].parents.append(parent)
        return located, skipped

    def examine(self, id: CardId, place: Located, memory: GpuMemory) -> Seen:
        if place.strays and len(place.parents) < self.pci.functions_enabled(id):
            # The function that it lacks may hold a vGPU, which would go uncounted.
            raise HostError(f"one of its functions cannot be read: {place.strays[0]}")
        identity, known = self.pci.identity(id), memory.traits.get(id)
        # A whole card is refused if it is another device. Any other is learned afresh.
        replaced = known and known.identity != identity and place.kind != "passthrough"
        if known and (replaced or known.kind != place.kind):
            known = None
        kind, (facts, error) = self.kinds[place.kind], self._facts(id)
        reading = kind.read(id, place.parents, known, facts)
        if error:
            left_out = reading.offer.left_out | {"NVML": f"it is read from sysfs alone: {error}"}
            reading = replace(reading, offer=replace(reading.offer, left_out=left_out))
        devices = {}
        for handle, type_id in reading.held.items():
            # One of unknown size is taken to fill the card.
            unknown = Profile(_printable(type_id), reading.offer.model.capacity)
            profile = reading.offer.profiles.get(type_id, unknown)
            vgpu = Vgpu(id, profile.name, profile.size)
            devices[handle] = Device(place.kind, handle, type_id, vgpu)
        is_idle = reading.idle and not (facts and facts.is_mig and id in self._settings.managed_mig)
        problem = _FALLEN_OFF if self.pci.has_fallen_off(id) else _IDLE if is_idle else ""
        direct = place.kind != "passthrough" and place.parents == [id]
        traits = Traits(place.kind, identity, reading.types, direct, reading.companions)
        card = Card(id, self.pci.numa_node(id), problem)
        seen = Seen(
            card,
            reading,
            traits,
            devices,
            facts,
            failure=str(error or ""),
            is_broken=isinstance(error, CardBroken),
            missing_mode=self.missing_mode(id, facts),
        )
        is_positioned = reading.offer.model.sharing == "positioned"
        return with_starts(seen, self._sysfs, kind) if is_positioned else seen

    def missing_mode(self, id: CardId, facts: CardFacts | None) -> str:
        if id in self._settings.managed_mig and not (facts and facts.is_mig):
            return MIG
        return MIXED * (id in self._settings.mixed_sizes and not (facts and facts.is_mixed))

    def _facts(self, id: CardId) -> tuple[CardFacts | None, HostError | None]:
        """And why NVML failed, if it did. Most cards work without it."""
        if self._nvml is None or self.pci.driver(id) != "nvidia":
            return None, None
        try:
            return self._nvml.describe(id), None
        except HostError as error:
            return None, error

    def why_unused(self, address: str, memory: GpuMemory) -> str | None:
        """Why an NVIDIA card has no parents. None if the device is no such card."""
        if not self._is_nvidia_card(address):
            return None
        pci, identity = self.pci, self.pci.identity(address)
        if address in self._settings.exclude_cards:
            return EXCLUDED
        if pci.has_fallen_off(address):
            return _FALLEN_OFF
        driver = pci.driver(address)
        if driver != "nvidia":
            return (
                f"its driver is {driver or 'not loaded'}; load NVIDIA's vGPU driver, "
                "or list it under gpus.passthrough"
            )
        known = memory.traits.get(CardId(address))
        direct = identity < _FIRST_AMPERE or (known and known.direct and known.identity == identity)
        if not direct and pci.functions_possible(address) and not pci.functions_enabled(address):
            return DORMANT
        return "its driver offers no vGPUs: it is not ready, or is not the vGPU driver"

    def _is_nvidia_card(self, address: str) -> bool:
        is_nvidias = self.pci.identity(address).startswith(_NVIDIA)
        return is_nvidias and self.pci.is_accelerator(address) and not self.pci.physical(address)

    def _may_exist(self, device: Device) -> bool:
        """False only if its handle is absent, or is read to be empty or someone else's."""
        with contextlib.suppress(OSError, HostError):
            return self.kinds[device.kind].exists(device)
        return True

    def _unmatched(self, found: set[str]) -> dict[str, str]:
        return {
            id: f"gpus.{key} names it, but this host has no such card"
            for key in ("cards", "managed_mig", "mixed_sizes", "exclude_cards")
            for id in getattr(self._settings, key)
            if id not in found
        }

    def _still_wanted(self, id: CardId, memory: GpuMemory) -> bool:
        """The agent's file is the way to have a card forgotten."""
        listed = any(each.address == id for each in self._settings.passthrough)
        was_listed = memory.traits[id].kind == "passthrough"
        return id not in self._settings.exclude_cards and listed == was_listed

    def _excludes(self, profile: Profile) -> bool:
        names = (profile_key(profile.name), (profile.type_id or profile.name).casefold())
        patterns = map(profile_key, self._settings.exclude_profiles)
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)

    def _version(self) -> str:
        with contextlib.suppress(OSError):
            return text_of(self._sysfs, "module/nvidia/version")[:64]
        return ""


def _without_its_mode(seen: Seen, excuse: str | None) -> str:
    if seen.facts is None:
        cause = seen.failure or "libnvidia-ml.so.1 is not installed"
        return f"it is handed over for {seen.missing_mode} mode, which needs NVML: {cause}"
    why = excuse or "the agent turns it on once the card is empty"
    return f"it is handed over, but its {seen.missing_mode} mode is off: {why}"


def cause_of(error: Exception) -> str:
    if not isinstance(error, OSError):
        return _printable(str(error))
    cause = _CAUSES.get(error.errno or 0) or error.strerror or str(error)
    return _printable(f"{cause} ({error.filename})" if error.filename else cause)


def _printable(text: str) -> str:
    """A file's name need not be UTF-8, and a message must be."""
    return text.encode(errors="backslashreplace").decode()
