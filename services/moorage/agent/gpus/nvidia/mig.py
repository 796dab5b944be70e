"""Managed MIG: what a card can be cut into, and which partitions may be made or destroyed.

The driver binds a new vGPU to the lowest empty partition of its profile. So a managed card has no
empty partition but the one that is about to get its vGPU.
"""

from moorage.agent.gpus.discovery import Seen
from moorage.agent.gpus.kind import CardNotReady, Offer
from moorage.agent.gpus.memory import GpuMemory, OwnPartition
from moorage.agent.gpus.nvidia.nvml import CardFacts, Partition
from moorage.agent.gpus.nvidia.types import SHARES_ITS_PARTITION, positioned, rank
from moorage.domain.gpus.cards import Profile, without_vendor
from moorage.domain.gpus.catalogue import family_of
from moorage.domain.gpus.positions import side_by_side


def on_demand(facts: CardFacts) -> Offer:
    profiles, left_out, scarce = [], {}, ""
    types = sorted(facts.types.items(), key=lambda pair: (rank(pair[1].name), pair[1].mib))
    for type_id, kind in types:
        name, number = without_vendor(kind.name), kind.partition_profile
        partition = None if number is None else facts.partition_profiles.get(number)
        if not (partition and partition.run.starts):
            continue
        # A card has media engines for one partition, whichever profile asks for them.
        is_scarce = partition.most < side_by_side(0, partition.run)
        if kind.per_partition > 1:
            left_out[name] = SHARES_ITS_PARTITION
        elif is_scarce and scarce:
            left_out[name] = f"it needs what {scarce} does, of which the card has too few for both"
        else:
            scarce = name if is_scarce else scarce
            (size, starts), most = partition.run, partition.most if is_scarce else None
            profiles.append(Profile(name, size, most, type_id, family_of(name), starts))
    return positioned(sorted(profiles, key=lambda each: (each.size, each.name)), left_out)


def empty_partitions(seen: Seen) -> list[Partition]:
    """None is known to be empty while the binding of some vGPU cannot be read."""
    if seen.facts is None or seen.bindings.keys() != seen.devices.keys():
        return []
    return [each for each in seen.facts.partitions if each not in seen.bindings.values()]


def note_of(partition: Partition, seen: Seen, memory: GpuMemory) -> OwnPartition | None:
    """Nothing, unless the agent made the partition."""
    place = seen.card.id, partition.profile, partition.start
    return next((n for n in memory.partitions if (n.card, n.profile, n.start) == place), None)


def stray_problem(seen: Seen) -> str:
    for each in empty_partitions(seen):
        destroy = f"nvidia-smi mig -i {seen.card.id} -gi {each.id}"
        return (
            f"its MIG partition {each.id} has no vGPU, and the agent did not make it or cannot "
            f"destroy it; run `{destroy} -dci`, and then `{destroy} -dgi`"
        )
    return ""


def profile_to_make(seen: Seen, type_id: str, start: int) -> int | None:
    """Of the partition that a new vGPU needs. None if it is there: one that was made by hand,
    which a resize has left empty for a moment."""
    types = seen.facts.types if seen.facts else {}
    number = types[type_id].partition_profile if type_id in types else None
    if number is None:
        raise CardNotReady(f"its driver has no partition for the type {type_id}")
    empty = [each.start for each in empty_partitions(seen) if each.profile == number]
    if empty not in ([], [start]):
        raise CardNotReady(stray_problem(seen))
    return None if empty else number
