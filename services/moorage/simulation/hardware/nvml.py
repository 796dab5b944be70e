"""The simulated driver as NVML shows it, to one process."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count

from moorage.agent.errors import HostError
from moorage.agent.gpus.nvidia.nvml import (
    CardBroken,
    CardFacts,
    Partition,
    PartitionProfile,
    TypeFacts,
    VgpuLoad,
)
from moorage.domain.ids import CardId
from moorage.simulation.hardware.cards import SimCard
from moorage.simulation.hardware.driver import SimDriver
from moorage.simulation.hardware.slots import SimPartition, free_starts, room_for

_FIRST_PROFILE_ID = 40
_IN_USE = "NVML says: In use by another client"


class SimNvml:
    def __init__(self, driver: SimDriver, users: Callable[[], Mapping[str, str]]) -> None:
        """`users` gives the id of the running domain that has each device."""
        self.work: dict[str, tuple[int, int]] = {}
        """By a domain's id, the load in percent and the MiB that it uses on each of its vGPUs."""
        self._driver = driver
        self._users = users
        self._heard: defaultdict[tuple[int, str], set[int]] = defaultdict(set)

    def describe(self, id: CardId) -> CardFacts:
        card, state = self._card(id), self._driver.state
        is_mig, is_mixed = id in state.mig or bool(card.partitions), id in state.mixed
        numbers = _profile_ids(card)
        types = {
            type_id: TypeFacts(
                f"NVIDIA {each.name}",
                each.size,
                each.max or card.model.capacity // each.size,
                numbers.get(type_id),
                run=card.mixed_profiles[type_id].run if is_mixed else None,
            )
            for type_id, each in card.types.items()
            if type_id.startswith("nvidia-")
        }
        profiles = {
            numbers[type_id]: PartitionProfile(each.name, each.run, each.max or room_for(each, []))
            for type_id, each in card.mig_profiles.items()
            if is_mig
        }
        partitions = (Partition(p.id, numbers[p.type_id], p.start) for p in self._partitions(card))
        errors = state.ecc_errors.get(id, 0)
        return CardFacts(types, is_mig, is_mixed, profiles, tuple(partitions), errors)

    def enable_mig(self, id: CardId) -> None:
        card, driver = self._card(id), self._driver
        if card.mode != "mig":
            raise HostError("NVML says: Not Supported")
        if id in driver.state.enabled or id in driver.listeners or driver.vgpus_on(card):
            raise HostError(_IN_USE)
        driver.state.mig.add(id)
        driver.changed()

    def mix_sizes(self, id: CardId) -> None:
        card, driver = self._card(id), self._driver
        if not card.mixed_profiles or id in driver.state.mig:
            raise HostError("NVML says: Not Supported")
        if driver.vgpus_on(card):
            raise HostError(_IN_USE)
        driver.mix_sizes(id)

    def create_partition(self, id: CardId, profile: int, start: int) -> None:
        card, state = self._card(id), self._driver.state
        type_id = next((t for t, number in _profile_ids(card).items() if number == profile), None)
        if id not in state.mig or type_id is None or start not in card.mig_profiles[type_id].starts:
            raise HostError("NVML says: Invalid Argument")
        if state.faults.get(id) == "refuses":
            raise HostError("NVML says: Unknown Error")
        made, wanted = state.made.setdefault(id, []), card.mig_profiles[type_id]
        there = [(card.mig_profiles[each.type_id], each.start) for each in made]
        is_at_its_limit = sum(each.type_id == type_id for each in made) == wanted.max
        if is_at_its_limit or start not in free_starts(wanted, there):
            raise HostError("NVML says: Insufficient Resources")
        number = next(n for n in count(1) if all(each.id != n for each in made))
        made.append(SimPartition(number, type_id, start))
        self._driver.changed()

    def destroy_partition(self, id: CardId, number: int) -> None:
        card, driver = self._card(id), self._driver
        made = driver.state.made.get(id, [])
        if all(each.id != number for each in made):
            raise HostError("NVML says: Not Found")
        if any(each.partition == number for each in driver.vgpus_on(card).values()):
            raise HostError(_IN_USE)
        made[:] = [each for each in made if each.id != number]
        driver.changed()

    def watch(self, id: CardId, is_on: bool) -> frozenset[int]:
        heard = self._heard[self._driver.boots, id]
        if is_on:
            self._driver.listeners[self._card(id).id] = heard
        else:
            self._driver.listeners.pop(id, None)
        return frozenset(heard)

    def loads(self, id: CardId) -> list[VgpuLoad]:
        """A vGPU on a partition has no figure of load."""
        card, users, loads = self._card(id), self._users(), []
        for handle, vgpu in self._driver.vgpus_on(card).items():
            if domain := users.get(handle):
                percent, mib = self.work.get(domain, (0, 0))
                is_backed = vgpu.type_id in card.mig_profiles
                loads.append(VgpuLoad(domain, vgpu.type_id, None if is_backed else percent, mib))
        return loads

    def _card(self, id: str) -> SimCard:
        driver, card = self._driver, self._driver.card_at(id)
        if card is None or card.id != id or not driver.state.loaded:
            raise HostError("NVML says: Not Found")
        driver.enter(card)
        if driver.is_down(card):
            raise CardBroken("NVML says: GPU is lost")
        return card

    def _partitions(self, card: SimCard) -> list[SimPartition]:
        types = {each.name: type_id for type_id, each in card.types.items()}
        by_hand = enumerate(self._driver.hand_made(card))
        made = self._driver.state.made.get(card.id, [])
        return made or [SimPartition(at + 1, types[name], at) for at, name in by_hand]


def _profile_ids(card: SimCard) -> dict[str, int]:
    return {type_id: n for n, type_id in enumerate(card.mig_profiles, _FIRST_PROFILE_ID)}
