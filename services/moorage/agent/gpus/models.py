"""What model of card a driver's types add up to.

sysfs says only what can be created at this moment, so each driver has its own way to the whole.
A card that fits none of them is refused, since any guess might oversell it.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.gpus.kind import Offer
from moorage.agent.gpus.nvidia import mig, mixed_sizes
from moorage.agent.gpus.nvidia import types as nvidia
from moorage.agent.gpus.nvidia.nvml import CardFacts
from moorage.agent.gpus.nvidia.types import VgpuType
from moorage.agent.gpus.settings import GpuSettings
from moorage.domain.gpus.cards import CardModel, Profile, profile_key
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS, MIG_TYPES
from moorage.domain.ids import CardId

# The kernel's sample drivers: what each type takes from its parent's one pool.
_SAMPLES = {
    "mtty": {"mtty-1": 1, "mtty-2": 2},
    "mbochs": {"mbochs-small": 4, "mbochs-medium": 16, "mbochs-large": 64},
    "mdpy": {"mdpy-vga": 1, "mdpy-xga": 1, "mdpy-hd": 1},
}

# A GVT-g type's weight is 16 divided by the number that ends its name.
_GVT = re.compile(r"i915-GVTg_V\d_([1248])")
# Each takes four fence registers, of the 28 that the host can spare.
_MOST_GVT_VGPUS = 7


class Models:
    def __init__(self, settings: GpuSettings) -> None:
        self._settings = settings
        self._own = {name: entry.model(name) for name, entry in settings.models.items()}
        self._declared = {card: self._own[name] for card, name in settings.cards.items()}
        self._boards: dict[str, CardModel] = {}
        for name, model in self._own.items():
            if model.sharing != "positioned":
                stated = settings.models[name].capacity
                self._boards[name] = _extended(BUILT_IN_CARDS.get(name), model, stated)
        self._boards |= {n: m for n, m in BUILT_IN_CARDS.items() if n not in self._boards}

    def recognise(
        self,
        card: CardId,
        types: Sequence[VgpuType],
        held: Collection[str],
        functions: int | None,
        facts: CardFacts | None,
    ) -> Offer:
        """`held` has the type id of each device on the card; `functions` is None without SR-IOV."""
        if held and not types:
            raise HostError(
                f"it is too full to list its types, and holds {min(held)}, which is not known; "
                f"give that profile `type_id: {min(held)}` under gpus.models"
            )
        if not types:
            raise HostError("its driver offers no types that tell what it is")
        offer = self._offer(card, types, held, facts)
        if functions is None:
            return offer
        most = min(offer.model.max_vgpus or functions, functions)
        return replace(offer, model=replace(offer.model, max_vgpus=most))

    def all_types(self, listed: Mapping[str, str], held: Collection[str]) -> dict[str, str]:
        """The names by type id of an NVIDIA card that is in use, and lists some types or none."""
        names = {id: name for id in held if (name := self._name_of(id))} | dict(listed)
        for board in self._boards.values():
            if any(map(board.profile, names.values())):
                keys = set(map(profile_key, names.values()))
                others = (each for each in board.profiles if profile_key(each.name) not in keys)
                return {each.type_id: each.name for each in others if each.type_id} | names
        return names

    def _offer(
        self,
        card: CardId,
        types: Sequence[VgpuType],
        held: Collection[str],
        facts: CardFacts | None,
    ) -> Offer:
        if card in self._declared:
            return _confirmed(self._declared[card], types)
        if facts and facts.is_mig and card in self._settings.managed_mig:
            return mig.on_demand(facts)
        if facts and facts.is_mixed and card in self._settings.mixed_sizes:
            return mixed_sizes.in_any_mix(facts)
        if all(kind.id.startswith("nvidia-") for kind in types):
            return self._nvidia(card, types, held, facts)
        if all(_GVT.fullmatch(kind.id) for kind in types):
            return _gvt(types, held)
        for driver, sizes in _SAMPLES.items():
            if types[0].id in sizes:
                return _pool(driver, sizes, types, held)
        for model in self._own.values():
            is_offered = all(_type_of(profile, types) for profile in model.profiles)
            if is_offered and model.sharing != "positioned":
                return _confirmed(model, types)
        raise HostError(
            f"it is not known how its types, such as {types[0].id}, share the card; "
            "describe it under gpus.models"
        )

    def _nvidia(
        self,
        card: CardId,
        types: Sequence[VgpuType],
        held: Collection[str],
        facts: CardFacts | None,
    ) -> Offer:
        told = facts.types if facts else {}
        types = [
            replace(each, name=each.name or self._name_of(each.id), facts=told.get(each.id))
            for each in types
        ]
        # A board that can be partitioned lists its MIG types whether or not it is.
        backed = sorted((t for t in types if t.partition), key=lambda each: nvidia.rank(each.name))
        in_sight = [each for each in backed if each.available or each.id in held]
        if not in_sight:
            shares = [each for each in types if not each.partition]
            return nvidia.time_sliced(shares, self._boards.values(), self._own.values())
        if facts and told:
            return nvidia.partitioned(backed, Counter(str(p.profile) for p in facts.partitions))
        if any(nvidia.shares_partition(each.name) for each in backed):
            raise HostError(
                "several vGPUs share each of its MIG partitions, which only NVML can count; "
                f"to offer it time-sliced, turn MIG off with `nvidia-smi -i {card} -mig 0`"
            )
        offer = nvidia.partitioned(backed, nvidia.proven_partitions(in_sight, held))
        cause = "only the partitions that sysfs proves are offered, since NVML does not count them"
        return replace(offer, left_out=offer.left_out | {"MIG": cause})

    def _name_of(self, type_id: str) -> str:
        profiles = (each for board in self._boards.values() for each in board.profiles)
        named = (each.name for each in profiles if each.type_id == type_id)
        return next(named, MIG_TYPES.get(type_id, ""))


def _extended(built_in: CardModel | None, own: CardModel, capacity: int | None) -> CardModel:
    """An entry with another capacity or other sizes is of another board, or in another unit."""
    if built_in is None or capacity not in (None, built_in.capacity):
        return own
    if any((built_in.profile(each.name) or each).size != each.size for each in own.profiles):
        return own
    kept = (each for each in built_in.profiles if own.profile(each.name) is None)
    return replace(built_in, profiles=(*kept, *own.profiles))


def _confirmed(model: CardModel, types: Sequence[VgpuType]) -> Offer:
    """Take someone's word for the model, provided that the driver offers all of its profiles."""
    profiles = {}
    for profile in model.profiles:
        kind = _type_of(profile, types)
        if kind is None:
            raise HostError(f"it is said to be a {model.name}, but offers no {profile.name}")
        profiles[kind.id] = profile
    return Offer(model, profiles)


def _type_of(profile: Profile, types: Sequence[VgpuType]) -> VgpuType | None:
    key = profile_key(profile.name)
    by_name = (kind for kind in types if profile_key(kind.name) == key)
    by_id = (kind for kind in types if kind.id == profile.type_id or kind.id.casefold() == key)
    return next(by_name, None) or next(by_id, None)


def _gvt(types: Sequence[VgpuType], held: Collection[str]) -> Offer:
    sizes = {kind.id: 16 // int(kind.id[-1]) for kind in types}
    measured = _pool("GVT-g", sizes, types, held).model
    most = _MOST_GVT_VGPUS * min(sizes.values())
    profiles = {
        id: Profile(id.removeprefix("i915-"), min(size, most), type_id=id)
        for id, size in sizes.items()
    }
    capacity = min(measured.capacity, most)
    return Offer(replace(measured, capacity=capacity, profiles=tuple(profiles.values())), profiles)


def _pool(
    name: str, sizes: Mapping[str, int], types: Sequence[VgpuType], held: Collection[str]
) -> Offer:
    if unknown := {*held, *(kind.id for kind in types)} - sizes.keys():
        raise HostError(f"it is not known how much of the card {min(unknown)} takes")
    # Firmware or a module parameter sets the pool's size, so it is measured, in the finest unit.
    finest = min(types, key=lambda kind: sizes[kind.id])
    capacity = finest.available * sizes[finest.id] + sum(sizes[type_id] for type_id in held)
    if not capacity:
        raise HostError("it holds nothing, and yet has room for nothing")
    offered = {kind.id for kind in types}
    profiles = {id: Profile(id, size, type_id=id) for id, size in sizes.items() if id in offered}
    return Offer(CardModel(name, "pooled", capacity, tuple(profiles.values())), profiles)
