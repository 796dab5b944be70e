"""Where each vGPU of a positioned card is, as sysfs shows it, and where a new one is to go."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.gpus.discovery import Seen
from moorage.agent.gpus.kind import NO_ROOM, Kind
from moorage.agent.ports import Sysfs
from moorage.domain.gpus.card_use import card_use, held_on, open_starts
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.gpus.positions import MAX_SLOTS, Run, side_by_side, slots
from moorage.messages.reports import DesiredVgpu

_PARTITION, _START = "nvidia/gpu_instance_id", "nvidia/placement_id"


def with_starts(seen: Seen, sysfs: Sysfs, kind: Kind) -> Seen:
    facts, devices, bindings = seen.facts, {}, {}
    for handle, device in seen.devices.items():
        vgpu, folder = device.vgpu, kind.folder_of(handle)
        if facts and facts.is_mig:
            id = _number(sysfs, f"{folder}/{_PARTITION}")
            if partition := next((each for each in facts.partitions if each.id == id), None):
                size = facts.partition_profiles[partition.profile].run.size
                vgpu, bindings[handle] = replace(vgpu, size=size, start=partition.start), partition
        elif facts and facts.is_mixed:
            vgpu = replace(vgpu, start=_number(sysfs, f"{folder}/{_START}"))
        devices[handle] = replace(device, vgpu=vgpu)
    return replace(seen, devices=devices, bindings=bindings)


def start_for(seen: Seen, vgpu: DesiredVgpu, waiting: Iterable[DesiredVgpu]) -> int:
    """Its claim's. One from before the card was handed over has none, and the driver may have put
    another vGPU there. It then gets the best that leaves room for the `waiting` claims."""
    model = seen.reading.offer.model

    def open_beside(others: Iterable[DesiredVgpu]) -> tuple[int, ...]:
        there = [each.vgpu for each in seen.devices.values()]
        there += (Vgpu(each.card, each.profile, each.size, each.start) for each in others)
        held = tuple(sorted(held_on(model, each) for each in there))
        return open_starts(card_use(model, None, True, held), vgpu.profile)

    if vgpu.start is not None and vgpu.start in open_beside(()):
        return vgpu.start
    if starts := open_beside(waiting):
        return starts[0]
    raise HostError(NO_ROOM)


def free_below(seen: Seen, vgpu: DesiredVgpu, start: int) -> int:
    """How many vGPUs of its profile the driver would put before that start, in mixed-size mode."""
    profile, taken = seen.reading.offer.model.profile(vgpu.profile), 0
    assert profile, "a start was found for it"
    for each in (device.vgpu for device in seen.devices.values()):
        taken |= 0 if each.start is None else slots(each.start, each.size)
    below = tuple(each for each in profile.starts if each + profile.size <= start)
    return side_by_side(taken, Run(profile.size, below))


def _number(sysfs: Sysfs, path: str) -> int | None:
    """The driver may answer with an error, or with `Not Applicable`."""
    with contextlib.suppress(OSError, ValueError):
        number = int(sysfs.read(path))
        return number if 0 <= number < MAX_SLOTS else None
    return None
