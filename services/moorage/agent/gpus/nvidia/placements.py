"""Where the driver has put each vGPU of a positioned card, as sysfs shows it."""

import contextlib

from msgspec.structs import replace

from moorage.agent.gpus.discovery import Seen
from moorage.agent.gpus.kind import Device, Kind
from moorage.agent.ports import Sysfs
from moorage.domain.positions import MAX_SLOTS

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


def ask_for_start(device: Device, sysfs: Sysfs, kind: Kind) -> None:
    """In mixed-size mode. If the driver keeps the start that it picked, the ledger takes that."""
    path, start = f"{kind.folder_of(device.handle)}/{_START}", device.vgpu.start
    if start not in (None, _number(sysfs, path)):
        with contextlib.suppress(OSError):
            sysfs.write(path, str(start))


def _number(sysfs: Sysfs, path: str) -> int | None:
    """The driver may answer with an error, or with `Not Applicable`."""
    with contextlib.suppress(OSError, ValueError):
        number = int(sysfs.read(path))
        return number if 0 <= number < MAX_SLOTS else None
    return None
