"""A GPU driver with no hardware behind it, which refuses whatever a real one would refuse.

Its arithmetic is its own and not the planner's, so that it can catch the planner overselling.
"""

import asyncio
import errno
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.domains import PciDevices
from moorage.agent.errors import HostError
from moorage.domain.gpus.cards import Profile
from moorage.simulation.controls import Fault
from moorage.simulation.hardware.cards import SimCard, bus_of
from moorage.simulation.hardware.slots import SimPartition, free_starts, room_for
from moorage.simulation.hardware.tree import refusal

T = TypeVar("T")

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_BEFORE_VFIO_VARIANTS = re.compile(r"[0-8]\.|9\.[0-6]\b")


class _Blocked(Exception):
    """Stands for a call's not returning, since a simulated machine has no threads."""


class SimVgpu(Struct, frozen=True, omit_defaults=True):
    card: str
    profile: str
    type_id: str
    parent: str
    partition: int | None = None
    start: int | None = None
    """In mixed-size mode."""


class DriverState(Struct):
    """All that outlives the agent. Whoever makes a `SimDriver` stores it."""

    vgpus: dict[str, SimVgpu] = {}
    """By an mdev's UUID, or by the address of a function that was given a type."""
    enabled: set[str] = set()
    """The cards that have their virtual functions."""
    partitions: dict[str, tuple[str, ...]] = {}
    """Of the cards that no longer have those of the fleet file."""
    faults: dict[str, Fault] = {}
    loaded: bool = True
    mixed: set[str] = set()
    """The cards in mixed-size mode."""
    kept: set[str] = set()
    """The whole cards that NVIDIA's driver has, where vfio-pci should."""
    mig: set[str] = set()
    """The cards that were put in MIG mode through NVML."""
    made: dict[str, list[SimPartition]] = {}
    """Their partitions."""
    ecc_errors: dict[str, int] = {}


class SimDriver:
    def __init__(
        self,
        cards: Iterable[SimCard],
        version: str,
        state: DriverState,
        *,
        saved: Callable[[], None],
    ) -> None:
        self.version = version
        self.state = state
        self.changes = self.boots = 0
        self.listeners: dict[str, set[int]] = {}
        """For each card that NVML holds open, where its Xids go."""
        self._store = saved
        self._blocked: list[Callable[[], None]] = []
        self._fit(cards)

    def offload(self, call: Callable[[], T], /) -> asyncio.Future[T]:
        """The call is made at once. One that meets a hung card is made again when a card heals."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._attempt(call, outcome)
        return outcome

    def _attempt(self, call: Callable[[], T], outcome: asyncio.Future[T]) -> None:
        try:
            outcome.set_result(call())
        except _Blocked:
            self._blocked.append(partial(self._attempt, call, outcome))
        except Exception as error:
            outcome.set_exception(error)

    # What sysfs shows, and does when it is written to.

    def card_at(self, address: str) -> SimCard | None:
        """The card of which there is a device at that address now."""
        card = self._by_bus.get(bus_of(address))
        return card if card and address in self.devices(card) else None

    def devices(self, card: SimCard) -> tuple[str, ...]:
        if self.state.faults.get(card.id) == "vanishes":
            return ()
        return card.group + card.functions if card.id in self.state.enabled else card.group

    def is_parent(self, card: SimCard, address: str) -> bool:
        """Whether vGPUs are made on this device of the card."""
        if card.kind == "passthrough" or not self.state.loaded:
            return False
        return card.has_functions == (address != card.id)

    def available(self, card: SimCard, parent: str, type_id: str) -> int:
        self.require_well(card)
        on_card, wanted = self.vgpus_on(card).values(), card.types[type_id]
        count = self._room_by_place(card, type_id)
        if count is None:
            count = self._room(card, [card.types[vgpu.type_id] for vgpu in on_card], wanted)
        if card.has_functions:
            count = min(count, 1 - sum(vgpu.parent == parent for vgpu in on_card))
        return max(count, 0)

    def vgpus_on(self, card: SimCard) -> dict[str, SimVgpu]:
        return {handle: each for handle, each in self.state.vgpus.items() if each.card == card.id}

    def hand_made(self, card: SimCard) -> tuple[str, ...]:
        """The profile that fits each of an operator's partitions."""
        return self.state.partitions.get(card.id, card.partitions)

    def is_down(self, card: SimCard) -> bool:
        return self.state.faults.get(card.id) in ("errors", "vanishes")

    def enter(self, card: SimCard) -> None:
        if self.state.faults.get(card.id) == "hangs":
            raise _Blocked

    def require_well(self, card: SimCard) -> None:
        self.enter(card)
        if self.is_down(card):
            raise refusal(errno.EIO)

    def create_mdev(self, card: SimCard, parent: str, type_id: str, id: str) -> None:
        if not _UUID.fullmatch(id):
            raise refusal(errno.EINVAL)
        if id.lower() in self.state.vgpus:
            raise refusal(errno.EEXIST)
        if not self.available(card, parent, type_id):
            raise refusal(errno.ENOSPC)
        self._make(id.lower(), card, type_id, parent)
        self.changed()

    def remove_mdev(self, card: SimCard, id: str, text: str) -> None:
        """The kernel does not ask whether a guest is using it."""
        if not text.isdecimal():
            raise refusal(errno.EINVAL)
        self.require_well(card)
        if int(text):
            del self.state.vgpus[id]
            self.changed()

    def set_type(self, card: SimCard, function: str, text: str) -> None:
        """Nobody is asked who gave the function the type that it had."""
        self.require_well(card)
        type_id = f"nvidia-{text}"
        if text == "0":
            self.state.vgpus.pop(function, None)
        elif type_id in card.types and self.available(card, function, type_id):
            self._make(function, card, type_id, function)
        else:
            raise refusal(errno.EINVAL)
        self.changed()

    # What the agent and the hypervisor ask of it besides.

    def run_tool(self, command: Sequence[str], limit_s: float, /) -> str:
        program, card = command[0].rpartition("/")[2], self.card_at(command[-1])
        if card is None or self.is_down(card) or not self.state.loaded:
            raise HostError(f"{program} failed: cannot reach the GPU {command[-1]}")
        self.enter(card)
        if (program, *command[1:-1]) != ("sriov-manage", "-e") or not card.has_functions:
            raise HostError(f"{program} failed: not supported")
        if card.id in self.listeners:
            raise HostError(f"{program} failed: cannot obtain unbindLock for {card.id}")
        self._unbind(card.id)
        self.state.enabled.add(card.id)
        self.changed()
        return ""

    def require_attachable(self, pci: PciDevices, libvirt_version: str = "") -> None:
        for address in pci.addresses:
            card = self.card_at(address)
            if card is None or self.is_down(card):
                raise HostError(f"device not found: could not access PCI device {address}")
            if address in card.group:
                if card.id in self.state.kept:
                    raise HostError(f"unbinding {address} from nvidia would wait for its users")
                if not pci.managed:
                    raise HostError(f"unmanaged PCI device {address} must be bound to vfio-pci")
                if set(card.group) - set(pci.addresses):
                    raise HostError(f"vfio {address}: its IOMMU group is not viable")
            elif pci.managed:
                raise HostError(f"binding {address} to vfio-pci would take it from its driver")
            elif _BEFORE_VFIO_VARIANTS.match(libvirt_version):
                raise HostError(f"unmanaged PCI device {address} must be bound to vfio-pci")
            elif address not in self.state.vgpus:
                raise HostError(f"vfio {address}: error getting device: it has no vGPU type")

    # What happens to a machine from outside.

    def fail(self, card: str, fault: Fault = "errors") -> None:
        """One that vanishes loses what a reboot would take from it."""
        self.state.faults[card] = fault
        if fault == "vanishes":
            self._forget(card)
        self.changed()

    def heal(self, card: str) -> None:
        self.state.faults.pop(card, None)
        self.state.ecc_errors.pop(card, None)
        self.changed()
        blocked, self._blocked = self._blocked, []
        for attempt in blocked:
            attempt()

    def raise_xid(self, card: str, number: int) -> None:
        """Nobody hears it unless the card is watched."""
        self.listeners.get(card, set()).add(number)

    def corrupt_memory(self, card: str) -> None:
        self.state.ecc_errors[card] = self.state.ecc_errors.get(card, 0) + 1
        self.changed()

    def mix_sizes(self, card: str) -> None:
        self.state.mixed.add(card)
        self.changed()

    def bind(self, whole_card: str, driver: Literal["nvidia", "vfio-pci"]) -> None:
        self.state.kept.discard(whole_card)
        if driver == "nvidia":
            self.state.kept.add(whole_card)
        self.changed()

    def shift(self, handle: str, start: int) -> None:
        """In mixed-size mode the driver may change a vGPU's start."""
        vgpu = self.state.vgpus[handle]
        card = self.cards[vgpu.card]
        if start not in free_starts(card.mixed_profiles[vgpu.type_id], self._mix(card, handle)):
            raise ValueError(f"{start} is no free start of {vgpu.profile}")
        self.state.vgpus[handle] = replace(vgpu, start=start)
        self.changed()

    def partition(self, card: str, profiles: Sequence[str]) -> None:
        self.state.partitions[card] = tuple(profiles)
        self.changed()

    def lose(self, *handles: str) -> None:
        """As if someone else had removed these vGPUs."""
        for handle in handles:
            del self.state.vgpus[handle]
        self.changed()

    def load(self) -> None:
        self.state.loaded = True
        self.changed()

    def reboot(self, *, loaded: bool = True, cards: Iterable[SimCard] | None = None) -> None:
        for card in self.cards:
            self._forget(card)
        self._blocked.clear()
        self.boots += 1
        self.state.loaded = loaded
        self._fit(self.cards.values() if cards is None else cards)
        self.changed()

    def changed(self) -> None:
        self.changes += 1
        self._store()

    def _make(self, handle: str, card: SimCard, type_id: str, parent: str) -> None:
        if self.state.faults.get(card.id) == "refuses":
            raise refusal(errno.EIO)
        partition = start = None
        if card.id in self.state.mig:
            partition = min(self._empty_partitions(card, type_id))
        elif card.id in self.state.mixed:
            start = free_starts(card.mixed_profiles[type_id], self._mix(card))[0]
        name = card.types[type_id].name
        self.state.vgpus[handle] = SimVgpu(card.id, name, type_id, parent, partition, start)

    def _fit(self, cards: Iterable[SimCard]) -> None:
        self.cards = {str(card.id): card for card in cards}
        self._by_bus = {bus_of(id): card for id, card in self.cards.items()}
        # The fleet file may have changed since, and a card that was taken out holds nothing.
        self.state.enabled &= {id for id, card in self.cards.items() if card.has_functions}
        self.state.mig &= {id for id, card in self.cards.items() if card.mode == "mig"}
        self.state.mixed &= {id for id, card in self.cards.items() if card.mixed_profiles}
        self.state.made = {
            id: [each for each in made if each.type_id in self.cards[id].mig_profiles]
            for id, made in self.state.made.items()
            if id in self.state.mig
        }
        for handle, vgpu in list(self.state.vgpus.items()):
            card = self.card_at(vgpu.parent)
            profile = card.types.get(vgpu.type_id) if card else None
            fits = card and self.is_parent(card, vgpu.parent) and profile is not None
            if not (fits and profile and profile.name == vgpu.profile):
                del self.state.vgpus[handle]

    def _forget(self, card: str) -> None:
        """MIG's mode lasts through a reboot only on Ampere."""
        self._unbind(card)
        self.listeners.pop(card, None)
        self.state.enabled.discard(card)
        self.state.ecc_errors.pop(card, None)
        if not self.cards[card].model.name.startswith(("A30", "A100")):
            self.state.mig.discard(card)
        if self.cards[card].partitions:
            self.state.partitions[card] = ()

    def _unbind(self, card: str) -> None:
        """An operator's partitions stay, since the script that enables functions makes them."""
        state = self.state
        state.vgpus = {handle: each for handle, each in state.vgpus.items() if each.card != card}
        state.mixed.discard(card)
        state.made.pop(card, None)

    def _empty_partitions(self, card: SimCard, type_id: str) -> list[int]:
        used = {each.partition for each in self.vgpus_on(card).values()}
        made = self.state.made.get(card.id, ())
        return [each.id for each in made if each.type_id == type_id and each.id not in used]

    def _mix(self, card: SimCard, but: str = "") -> list[tuple[Profile, int]]:
        others = (each for handle, each in self.vgpus_on(card).items() if handle != but)
        return [(card.mixed_profiles[each.type_id], each.start or 0) for each in others]

    def _room_by_place(self, card: SimCard, type_id: str) -> int | None:
        """None if the type's place on the card does not matter."""
        if card.id in self.state.mig:
            return len(self._empty_partitions(card, type_id))
        if card.id in self.state.mixed:
            wanted = card.mixed_profiles.get(type_id)
            return room_for(wanted, self._mix(card)) if wanted else 0
        needs_a_mode = card.model.sharing == "positioned" or type_id in card.mig_profiles
        return 0 if needs_a_mode and not card.partitions else None

    def _room(self, card: SimCard, held: list[Profile], wanted: Profile) -> int:
        model = card.model
        if card.partitions:
            return self.hand_made(card).count(wanted.name) - held.count(wanted)
        if model.sharing == "equal-size" and any(each.size != wanted.size for each in held):
            return 0
        count = (model.capacity - sum(each.size for each in held)) // wanted.size
        if wanted.max is not None:
            count = min(count, wanted.max - held.count(wanted))
        if model.max_vgpus is not None:
            count = min(count, model.max_vgpus - len(held))
        return count
