"""The cards of a simulated machine, as they leave the factory."""

import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.gpus.nvidia import types as nvidia
from moorage.domain.gpus.cards import CardModel, Profile
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS, MIG_TYPES, MIXED_SIZE_CARDS, PCI_MODELS
from moorage.domain.ids import CardId

CardKind = Literal["mdev", "sriov-mdev", "vendor-vfio", "passthrough"]
Mode = Literal["mig", "mixed"]

_IDENTITIES = {name: identity for identity, name in PCI_MODELS.items()}
_IDLE_FUNCTIONS = {"T4": 16}
_FIRST_FUNCTION = 4
_MOST_FUNCTIONS = 32
MOST_PARTITIONS = 7
_FIRST_OWN_TYPE = 9001


class SimCard(Struct, frozen=True, dict=True):
    id: CardId
    model: CardModel
    """With MIG, the types that the board has; otherwise all of its rules."""
    kind: CardKind = "mdev"
    numa_node: int | None = None
    partitions: tuple[str, ...] = ()
    """The profile that fits each MIG partition, when the machine is first switched on."""
    mode: Mode | None = None
    """What its agent's file hands it over for."""
    layout: CardModel | None = None
    """Its slots in that mode. Each of its profiles is one of the model's types, by name."""

    @property
    def has_functions(self) -> bool:
        return self.kind in ("sriov-mdev", "vendor-vfio")

    @cached_property
    def identity(self) -> str:
        made_up = f"10de:f{zlib.crc32(self.model.name.encode()) % 0x1000:03x}"
        if self.has_functions and self.model.name in _IDLE_FUNCTIONS:
            return made_up  # No real one works that way, and the agent knows it by its id.
        return _IDENTITIES.get(self.model.name, made_up)

    @cached_property
    def functions(self) -> tuple[str, ...]:
        """A power of two, and so often more than it can use: an A10 has 32 for 24 vGPUs."""
        smallest = min(profile.size for profile in self.model.profiles)
        most = MOST_PARTITIONS if self.partitions else self.model.capacity // smallest
        count = min(1 << (most - 1).bit_length(), _MOST_FUNCTIONS)
        places = (divmod(_FIRST_FUNCTION + number, 8) for number in range(count))
        return tuple(f"{bus_of(self.id)}:{slot:02x}.{function}" for slot, function in places)

    @property
    def advertised_functions(self) -> int:
        """A T4 has SR-IOV, although its driver makes mdevs on the card itself."""
        if self.has_functions:
            return len(self.functions)
        return _IDLE_FUNCTIONS.get(self.model.name, 0)

    @property
    def group(self) -> tuple[str, ...]:
        """A card that is passed through has a second function, as one with audio has."""
        return (self.id, f"{bus_of(self.id)}:00.1") if self.kind == "passthrough" else (self.id,)

    @cached_property
    def types(self) -> dict[str, Profile]:
        types = {}
        for number, profile in enumerate(self.model.profiles):
            type_id = profile.type_id or f"sim-{number + 1}"
            is_nvidias = self.kind == "vendor-vfio" or self.mode
            if is_nvidias and not type_id.removeprefix("nvidia-").isdecimal():
                type_id = f"nvidia-{_FIRST_OWN_TYPE + number}"
            types[type_id] = profile
        return types

    @cached_property
    def mig_profiles(self) -> dict[str, Profile]:
        """By type, what its partition takes. Those made by hand are counted, and have no place."""
        if self.partitions:
            anywhere = tuple(range(MOST_PARTITIONS))
            backed = (pair for pair in self.types.items() if nvidia.partition_of(pair[1].name))
            return {id: Profile(each.name, 1, starts=anywhere) for id, each in backed}
        return self._laid_out(self.layout) if self.mode == "mig" else {}

    @cached_property
    def mixed_profiles(self) -> dict[str, Profile]:
        """By type, what it takes in mixed-size mode, which an operator may turn on too."""
        if self.mode == "mixed":
            return self._laid_out(self.layout)
        return self._laid_out(MIXED_SIZE_CARDS.get(self.model.name))

    def _laid_out(self, layout: CardModel | None) -> dict[str, Profile]:
        found = {id: layout and layout.profile(each.name) for id, each in self.types.items()}
        return {id: profile for id, profile in found.items() if profile}

    @property
    def offered(self) -> CardModel:
        """The model that an agent finds."""
        model = self.layout or self.model
        if self.partitions:
            types = [nvidia.VgpuType(id, each.name, 0) for id, each in self.types.items()]
            counts = Counter(nvidia.partition_of(name) or "" for name in self.partitions)
            model = nvidia.partitioned(types, counts).model
        if self.has_functions:
            functions = len(self.functions)
            return replace(model, max_vgpus=min(model.max_vgpus or functions, functions))
        return model


def bus_of(address: str) -> str:
    return address.rpartition(":")[0]


@cache
def numbered(model: CardModel) -> CardModel:
    """A built-in board, with made-up ids for the types whose real ones are not known."""
    profiles = (
        replace(p, type_id=p.type_id or f"nvidia-{10_000 + zlib.crc32(p.name.encode()) % 10**8}")
        for p in model.profiles
    )
    return replace(model, profiles=tuple(profiles))


def with_mig_types(plain: CardModel, layout: CardModel) -> CardModel:
    backed = (
        Profile(each.name, nvidia.partition_mib(each.name), len(each.starts), each.type_id)
        for each in layout.profiles
    )
    return replace(plain, profiles=(*plain.profiles, *backed))


def partitionable(board: str, partitions: Sequence[str]) -> CardModel:
    """A board with MIG, whose driver lists its time-sliced types too."""
    ids = {name: id for id, name in MIG_TYPES.items() if name.startswith(f"{board}-")}
    for number, name in enumerate(sorted(set(partitions)), _FIRST_OWN_TYPE):
        ids.setdefault(name, f"nvidia-{number}")
    plain = numbered(BUILT_IN_CARDS.get(board, CardModel(board, "equal-size", 1, ())))
    mig = (
        Profile(name, nvidia.partition_mib(name), MOST_PARTITIONS, id) for name, id in ids.items()
    )
    return replace(plain, profiles=(*plain.profiles, *mig))
