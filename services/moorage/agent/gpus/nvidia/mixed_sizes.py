"""NVIDIA's mixed-size mode, in which each size has fixed starts on the card.

It then takes fewer vGPUs than its types tell: an A10 takes four of 4 GiB, and not six.
"""

from moorage.agent.gpus.discovery import Seen
from moorage.agent.gpus.kind import Offer, Reading
from moorage.agent.gpus.nvidia.nvml import CardFacts
from moorage.agent.gpus.nvidia.types import partition_of, positioned, rank
from moorage.domain.gpus.cards import Profile, without_vendor
from moorage.domain.gpus.catalogue import family_of


def in_any_mix(facts: CardFacts) -> Offer:
    profiles, left_out = [], {}
    for type_id, kind in facts.types.items():
        name = without_vendor(kind.name)
        if kind.run and kind.run.size and kind.run.starts:
            size, starts = kind.run
            profiles.append(Profile(name, size, None, type_id, family_of(name), starts))
        elif kind.partition_profile is None:
            left_out[name] = "it has no start in mixed-size mode"
    return positioned(sorted(profiles, key=lambda each: (rank(each.name), each.size)), left_out)


def unasked_problem(seen: Seen) -> str:
    """Nothing, unless the card is in that mode and is not counted so."""
    offer, card = seen.reading.offer, seen.card.id
    is_time_sliced = offer.model.sharing != "positioned" and all(
        type_id.startswith("nvidia-") and not partition_of(profile.name)
        for type_id, profile in offer.profiles.items()
    )
    is_mixed = seen.facts.is_mixed if seen.facts else _mixes_sizes(seen.reading)
    if not (is_time_sliced and is_mixed):
        return ""
    return (
        "it is in mixed-size mode, where fewer vGPUs fit than Moorage would count; list it under "
        f"gpus.mixed_sizes, or once it is empty, run `nvidia-smi vgpu -i {card} -shm 0`"
    )


def _mixes_sizes(reading: Reading) -> bool:
    """sysfs shows the mode only of a card in use, which still has room for another size."""
    profiles = reading.offer.profiles
    held = profiles.keys() & reading.held.values()
    sizes = {profiles[type_id].size for type_id in held | (profiles.keys() & reading.creatable)}
    return reading.offer.model.sharing == "equal-size" and bool(held) and len(sizes) > 1
