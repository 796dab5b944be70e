"""NVML for one card, through nvidia-ml-py. `processes` runs this module, once for each card."""

import contextlib
import ctypes
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pynvml as nv

from moorage.agent.errors import HostError
from moorage.agent.gpus.nvidia.nvml import (
    CardBroken,
    CardFacts,
    Partition,
    PartitionProfile,
    TypeFacts,
    VgpuLoad,
)
from moorage.domain.gpus.positions import Run

T = TypeVar("T")

Handle = Any
"""The binding has no types."""

_NO_PARTITION_PROFILE = 0xFFFFFFFF
_MOST_LISTED = 64
"""Of the starts of a partition's profile, or the instances of one. No board has more than eight."""
_MOST_EVENTS_AT_ONCE = 1000
_OF_THE_CARD = (nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_RESET_REQUIRED)
# What a board or a driver that is too old answers. An unknown profile is an invalid argument.
_LACKING = (
    nv.NVML_ERROR_NOT_SUPPORTED,
    nv.NVML_ERROR_FUNCTION_NOT_FOUND,
    nv.NVML_ERROR_INVALID_ARGUMENT,
    nv.NVML_ERROR_NOT_FOUND,
)


class Binding:
    """The methods are those of `Nvml`. Only while it is watched is the card held between calls."""

    def __init__(self, card: str) -> None:
        self._card = card
        self._events: Handle = None
        self._watching = contextlib.ExitStack()
        self._xids: set[int] = set()
        self._sampled_at = 0

    def describe(self) -> CardFacts | None:
        try:
            with self._device() as device:
                return _facts(device)
        except HostError as error:
            if isinstance(error.__cause__, nv.NVMLError_LibraryNotFound):
                return None
            raise

    def enable_mig(self) -> None:
        with self._device() as device:
            # The call succeeds even if the mode is only pending, and returns why it is.
            if status := nv.nvmlDeviceSetMigMode(device, nv.NVML_DEVICE_MIG_ENABLE):
                raise nv.NVMLError(status)

    def mix_sizes(self) -> None:
        with self._device() as device:
            nv.nvmlDeviceSetVgpuHeterogeneousMode(device, nv.NVML_FEATURE_ENABLED)

    def create_partition(self, profile: int, start: int) -> None:
        with self._device() as device:
            run = _run_of_partition(device, profile)
            place = ctypes.byref(nv.c_nvmlGpuInstancePlacement_t(start, run.size))
            partition = nv.nvmlDeviceCreateGpuInstanceWithPlacement(device, profile, place)
            whole = max(_compute_profiles(partition), key=lambda p: p.sliceCount, default=None)
            if whole:
                nv.nvmlGpuInstanceCreateComputeInstance(partition, whole.id)

    def destroy_partition(self, id: int) -> None:
        with self._device() as device:
            partition = nv.nvmlDeviceGetGpuInstanceById(device, id)
            listing, kind = nv.nvmlGpuInstanceGetComputeInstances, nv.c_nvmlComputeInstance_t
            for profile in _compute_profiles(partition):
                for instance in _listed(listing, partition, profile.id, kind):
                    nv.nvmlComputeInstanceDestroy(instance)
            nv.nvmlGpuInstanceDestroy(partition)

    def watch(self, is_on: bool) -> frozenset[int]:
        if is_on and self._events is None:
            with contextlib.ExitStack() as held:
                device = held.enter_context(self._device())
                events = nv.nvmlEventSetCreate()
                held.callback(nv.nvmlEventSetFree, events)
                nv.nvmlDeviceRegisterEvents(device, nv.nvmlEventTypeXidCriticalError, events)
                self._events, self._watching = events, held.pop_all()
        if self._events is not None and not (self._hear() and is_on):
            self._events = None
            self._watching.close()
        return frozenset(self._xids)

    def loads(self) -> list[VgpuLoad]:
        with self._device() as device:
            samples = _asked(nv.nvmlDeviceGetVgpuUtilization, device, self._sampled_at) or []
            samples.sort(key=lambda each: each.timeStamp)
            percents = {each.vgpuInstance: each.smUtil.uiVal for each in samples}
            self._sampled_at = samples[-1].timeStamp if samples else self._sampled_at
            return [
                VgpuLoad(
                    vm[0].decode(errors="replace").lower(),
                    _type_id(nv.nvmlVgpuInstanceGetType(vgpu)),
                    percents.get(vgpu),
                    _asked(_used_mib, vgpu),
                )
                for vgpu in sorted(_asked(nv.nvmlDeviceGetActiveVgpus, device) or ())
                if (vm := _asked(nv.nvmlVgpuInstanceGetVmID, vgpu))
            ]

    def _hear(self) -> bool:
        """Take in the events so far, and say whether more can follow."""
        try:
            for _ in range(_MOST_EVENTS_AT_ONCE):
                self._xids.add(nv.nvmlEventSetWait_v2(self._events, 0).eventData)
        except nv.NVMLError as error:
            return isinstance(error, nv.NVMLError_Timeout)
        return True

    @contextlib.contextmanager
    def _device(self) -> Iterator[Handle]:
        """The library opens a card when its handle is asked for, and counts its own users."""
        try:
            nv.nvmlInit()
            try:
                yield nv.nvmlDeviceGetHandleByPciBusId(self._card)
            finally:
                nv.nvmlShutdown()
        except nv.NVMLError as error:
            kind = CardBroken if error.value in _OF_THE_CARD else HostError
            raise kind(f"NVML says: {error}") from error


def _facts(device: Handle) -> CardFacts:
    mig, _ = _asked(nv.nvmlDeviceGetMigMode, device) or (None, None)
    is_mig = mig == nv.NVML_DEVICE_MIG_ENABLE
    is_mixed = not is_mig and bool(_asked(nv.nvmlDeviceGetVgpuHeterogeneousMode, device))
    # This call takes a number from a list of the header's, and all others the profile's id.
    numbers = range(nv.NVML_GPU_INSTANCE_PROFILE_COUNT if is_mig else 0)
    profiles = filter(
        None, (_asked(nv.nvmlDeviceGetGpuInstanceProfileInfo, device, n) for n in numbers)
    )
    by_id = {
        each.id: PartitionProfile(
            each.name.removeprefix("MIG "), _run_of_partition(device, each.id), each.instanceCount
        )
        for each in profiles
    }
    partitions = (
        nv.nvmlGpuInstanceGetInfo(each)
        for id in by_id
        for each in _listed(nv.nvmlDeviceGetGpuInstances, device, id, nv.c_nvmlGpuInstance_t)
    )
    uncorrected = nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nv.NVML_VOLATILE_ECC
    return CardFacts(
        types={
            _type_id(number): _type_facts(device, number, is_mixed=is_mixed)
            for number in _asked(nv.nvmlDeviceGetSupportedVgpus, device) or ()
        },
        is_mig=is_mig,
        is_mixed=is_mixed,
        partition_profiles=by_id,
        partitions=tuple(Partition(p.id, p.profileId, p.placement.start) for p in partitions),
        ecc_errors=_asked(nv.nvmlDeviceGetTotalEccErrors, device, *uncorrected) or 0,
    )


def _type_facts(device: Handle, number: int, *, is_mixed: bool) -> TypeFacts:
    profile = _asked(nv.nvmlVgpuTypeGetGpuInstanceProfileId, number)
    profile = None if profile == _NO_PARTITION_PROFILE else profile
    per_partition, run = None, None
    if profile is not None:
        per_partition = _asked(nv.nvmlVgpuTypeGetMaxInstancesPerGpuInstance, number)
    elif is_mixed and (
        places := _asked(nv.nvmlDeviceGetVgpuTypeSupportedPlacements, device, number)
    ):
        run = Run(places.placementSize, tuple(sorted(places.placementIds[: places.count])))
    return TypeFacts(
        nv.nvmlVgpuTypeGetName(number),
        nv.nvmlVgpuTypeGetFramebufferSize(number) >> 20,
        _asked(nv.nvmlVgpuTypeGetMaxInstances, device, number) or 0,
        profile,
        per_partition or 1,
        run,
    )


def _run_of_partition(device: Handle, profile: int) -> Run:
    listing, kind = nv.nvmlDeviceGetGpuInstancePossiblePlacements, nv.c_nvmlGpuInstancePlacement_t
    places = _listed(listing, device, profile, kind)
    size = max((each.size for each in places), default=0)
    return Run(size, tuple(sorted(each.start for each in places)))


def _compute_profiles(partition: Handle) -> list[Any]:
    ask, shared = (
        nv.nvmlGpuInstanceGetComputeInstanceProfileInfo,
        nv.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED,
    )
    numbers = range(nv.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
    return [info for number in numbers if (info := _asked(ask, partition, number, shared))]


def _used_mib(vgpu: int) -> int:
    """The binding's own function reads these bytes into 32 bits, and so wraps at 4 GiB."""
    used, call = ctypes.c_ulonglong(), nv._nvmlGetFunctionPointer("nvmlVgpuInstanceGetFbUsage")
    nv._nvmlCheckReturn(call(vgpu, ctypes.byref(used)))
    return used.value >> 20


def _listed(listing: Callable[..., object], owner: Handle, profile: int, kind: Any) -> list[Any]:
    items, count = (kind * _MOST_LISTED)(), ctypes.c_uint(_MOST_LISTED)
    listing(owner, profile, items, ctypes.byref(count))
    return list(items[: count.value])


def _asked(call: Callable[..., T], *arguments: object) -> T | None:
    try:
        return call(*arguments)
    except nv.NVMLError as error:
        if error.value in _LACKING:
            return None
        raise


def _type_id(number: int) -> str:
    return f"nvidia-{number}"


def _serve(binding: Binding) -> None:
    """Until the agent has gone. What the library prints must not get among the answers."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with contextlib.suppress(EOFError, BrokenPipeError), answers:
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                pickle.dump(getattr(binding, method)(*arguments), answers)
            except HostError as error:
                pickle.dump(error, answers)
            answers.flush()


if __name__ == "__main__":
    _serve(Binding(sys.argv[1]))
