"""Noticing NVIDIA's mixed-size mode, in which a card takes fewer vGPUs than its types tell.

Each size then has fixed places on the card: an A10 takes four of 4 GiB, and not six.
"""

import contextlib
import re

from moorage.agent.gpus.kind import Reading
from moorage.agent.gpus.nvidia import NVIDIA_SMI_LIMIT_S, partition_of
from moorage.agent.ports import HostError, RunTool
from moorage.domain.ids import CardId

_ENABLED = re.compile(r"^\s*vGPU Heterogeneous Mode\s*:\s*Enabled\s*$", re.MULTILINE)


def mixed_size_problem(card: CardId, reading: Reading, run: RunTool | None) -> str:
    """Nothing, unless the card is in that mode."""
    is_time_sliced = all(
        type_id.startswith("nvidia-") and not partition_of(profile.name)
        for type_id, profile in reading.offer.profiles.items()
    )
    if not (is_time_sliced and (_mixes_sizes(reading) or _is_said_to(card, run))):
        return ""
    return (
        "it is in mixed-size mode, where fewer vGPUs fit than Moorage would count; "
        f"once it is empty, run `nvidia-smi vgpu -i {card} -shm 0`"
    )


def _mixes_sizes(reading: Reading) -> bool:
    """sysfs shows the mode only of a card in use, which still has room for another size."""
    profiles = reading.offer.profiles
    held = profiles.keys() & reading.held.values()
    sizes = {profiles[type_id].size for type_id in held | (profiles.keys() & reading.creatable)}
    return reading.offer.model.sharing == "equal-size" and bool(held) and len(sizes) > 1


def _is_said_to(card: CardId, run: RunTool | None) -> bool:
    if run:
        with contextlib.suppress(HostError):  # An agent in a container may have no nvidia-smi.
            return bool(_ENABLED.search(run(("nvidia-smi", "-q", "-i", card), NVIDIA_SMI_LIMIT_S)))
    return False
