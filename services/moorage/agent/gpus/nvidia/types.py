"""What NVIDIA's types add up to: a time-sliced card, or one that an operator has partitioned."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.gpus.kind import Offer
from moorage.agent.gpus.nvidia.nvml import TypeFacts
from moorage.domain.errors import Invalid
from moorage.domain.gpus.cards import (
    CardModel,
    Profile,
    profile_key,
    require_starts,
    without_vendor,
)
from moorage.domain.gpus.catalogue import family_of, parse_profile

SHARES_ITS_PARTITION = (
    "several of it share a partition, which the driver picks; only the types that take a whole "
    "partition are offered"
)

_SERIES_ORDER = "QCAB"


class VgpuType(Struct, frozen=True):
    id: str
    name: str
    available: int
    """How many can be created now. Types share one pool, so these never add up."""
    description: str = ""
    facts: TypeFacts | None = None

    @property
    def partition(self) -> str | None:
        """The profile of the partition that it needs. Only NVML knows that of every type."""
        if self.facts is None:
            return partition_of(self.name)
        return None if self.facts.partition_profile is None else str(self.facts.partition_profile)


def partition_of(name: str) -> str | None:
    """The MIG partition that a type needs, in nvidia-smi's words: A100-1-5CME needs 1g.5gb+me."""
    named = parse_profile(name)
    if not (named and named.slices and named.gib):
        return None
    extra = f"+{named.extra.lower()}" if named.extra else ""
    return f"{named.slices}g.{named.gib}gb{extra}"


def partition_mib(name: str) -> int:
    named = parse_profile(name)
    return named.gib * 1024 if named and named.slices else 0


def shares_partition(name: str) -> bool:
    """Whether a MIG type is one of those for graphics, which came with Blackwell. Several of them
    share a partition, whose size their names do not tell: DC-1-2Q is on 1g.24gb+gfx."""
    named = parse_profile(name)
    return bool(named and named.slices and named.series in ("Q", "B"))


def proven_partitions(in_sight: Sequence[VgpuType], held: Collection[str]) -> Counter[str]:
    """What sysfs alone proves. Every free function shows the same free partition, and types of
    as many slices may all be offers of that one, so only the largest of them counts."""
    largest: Counter[int] = Counter()
    for each in in_sight:
        if each.available:
            slices = _slices(each.name)
            largest[slices] = max(largest[slices], partition_mib(each.name))
    proven: Counter[str] = Counter()
    for each in in_sight:
        partition = partition_of(each.name) or ""
        free = each.available if partition_mib(each.name) == largest[_slices(each.name)] else 0
        proven[partition] = max(proven[partition], free + list(held).count(each.id))
    return proven


def _slices(name: str) -> int:
    named = parse_profile(name)
    return named.slices if named else 0


def partitioned(types: Sequence[VgpuType], counts: Mapping[str, int]) -> Offer:
    """One card, so that its health covers its partitions. Each type has as many as it has of them.

    `types` are MIG's, by rank. Where several fit one partition only the first is offered, since
    each would count it as its own.
    """
    profiles: dict[str, Profile] = {}
    offered: dict[str, str] = {}
    left_out, board = {}, ""
    for kind in types:
        name = without_vendor(kind.name)
        named, partition = parse_profile(name), kind.partition
        if not (named and partition and counts.get(partition)):
            continue
        board, size = named.board, partition_mib(name)
        if kind.facts and kind.facts.per_partition > 1:
            left_out[name] = SHARES_ITS_PARTITION
        elif partition in offered:
            left_out[name] = f"its partitions are offered as {offered[partition]}"
        else:
            offered[partition] = name
            profiles[kind.id] = Profile(name, size, counts[partition], kind.id, family_of(name))
    if not profiles:
        raise HostError("none of its MIG partitions has a vGPU type")
    by_size = tuple(sorted(profiles.values(), key=lambda each: (each.size, each.name)))
    capacity = sum(each.size * (each.max or 0) for each in by_size)
    return Offer(CardModel(board, "pooled", capacity, by_size), profiles, left_out)


def time_sliced(
    types: Sequence[VgpuType], boards: Collection[CardModel], own: Collection[CardModel]
) -> Offer:
    """A type's size and maximum come from its description, the agent's file, NVML or else the
    catalogue. Its name is not enough: an A40 of 48 GiB takes 32 of 1Q."""
    profiles, left_out, catalogued = {}, {}, []
    is_in_the_file = any(model.profile(kind.name) for model in own for kind in types)
    for kind in types:
        name = without_vendor(kind.name) or kind.id
        size = re.search(r"\bframebuffer=([1-9]\d{0,8})M", kind.description)
        most = re.search(r"\bmax_instance=([1-9]\d{0,8})", kind.description)
        board = next((each for each in boards if each.profile(name)), None)
        told = None if is_in_the_file else kind.facts
        if size and most:
            profiles[kind.id] = Profile(name, int(size[1]), int(most[1]), kind.id, family_of(name))
        elif told and told.mib and told.most:
            profiles[kind.id] = Profile(name, told.mib, told.most, kind.id, family_of(name))
        elif board and (listed := board.profile(name)):
            family = listed.family or family_of(name)
            profiles[kind.id] = replace(listed, name=name, type_id=kind.id, family=family)
            catalogued.append(board)
        else:
            left_out[name] = (
                f"the driver does not tell the framebuffer and max_instance of {name} ({kind.id}), "
                "and the catalogue lacks it; install the driver's NVML, or add it under gpus.models"
            )
    if not profiles:
        raise HostError(next(iter(left_out.values()), "it has no MIG partitions"))
    ordered = tuple(sorted(profiles.values(), key=lambda each: (*rank(each.name), each.size)))
    if len({profile_key(each.name) for each in ordered}) < len(ordered):
        raise HostError("two of its types have the same name")
    if catalogued:
        smallest = min(catalogued, key=lambda board: board.capacity)
        return Offer(replace(smallest, profiles=ordered), profiles, left_out)
    model = CardModel(
        board_of(ordered[0].name),
        "equal-size",
        capacity=max(each.size * (each.max or 0) for each in ordered),
        profiles=ordered,
        max_vgpus=max(each.max or 0 for each in ordered),
    )
    return Offer(model, profiles, left_out)


def positioned(profiles: Iterable[Profile], left_out: dict[str, str]) -> Offer:
    by_type = {each.type_id or each.name: each for each in profiles}
    if not by_type:
        raise HostError("its driver tells the starts of none of its types")
    ordered = tuple(by_type.values())
    capacity = max(each.starts[-1] + each.size for each in ordered)
    model = CardModel(board_of(ordered[0].name), "positioned", capacity, ordered)
    try:
        require_starts(model)
    except Invalid as error:
        raise HostError(error.message) from error
    return Offer(model, by_type, left_out)


def board_of(name: str) -> str:
    named = parse_profile(name)
    return named.board if named else "nvidia"


def rank(name: str) -> tuple[int, str]:
    """The series that can do most comes first."""
    named = parse_profile(name)
    series = named.series + named.extra if named else "?"
    place = _SERIES_ORDER.index(series[0]) if series[0] in _SERIES_ORDER else len(_SERIES_ORDER)
    return place, series
