"""libnvidia-ml.so.1 for a simulated machine: C functions, with the layouts and codes of nvml.h.

It uses nothing of nvidia-ml-py, which calls it as it would the real library.
"""

import ctypes
import struct
from collections import Counter
from itertools import count

from moorage.agent.errors import HostError

UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 1, 2, 3, 6
INSUFFICIENT_SIZE, TIMEOUT, GPU_IS_LOST, IN_USE = 7, 10, 15, 19
INSUFFICIENT_RESOURCES, VERSION_MISMATCH, UNKNOWN = 23, 25, 999
XID_EVENTS = 8

_CODES = {
    "Invalid Argument": INVALID_ARGUMENT,
    "Not Supported": NOT_SUPPORTED,
    "Not Found": NOT_FOUND,
    "GPU is lost": GPU_IS_LOST,
    "In use by another client": IN_USE,
    "Insufficient Resources": INSUFFICIENT_RESOURCES,
    "Unknown Error": UNKNOWN,
}
_C_TYPES = {"p": ctypes.c_void_p, "u": ctypes.c_uint, "q": ctypes.c_ulonglong, "s": ctypes.c_char_p}
_COMPUTE_SLICES = {0: 1, 1: 2}
"""By the id of a compute instance's profile."""


class Refusal(Exception):
    pass


def takes(signature):
    """A letter for each parameter: a pointer, an unsigned int, one of 64 bits, or a string."""

    def mark(method):
        method.signature = signature
        return method

    return mark


def put(address, layout, *values):
    data = struct.pack(layout, *values)
    ctypes.memmove(address, data, len(data))


def get(address, layout):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def require(holds, code):
    if not holds:
        raise Refusal(code)


def require_version(address, version, size):
    require(get(address, "I") == (size | version << 24,), VERSION_MISMATCH)


class Library:
    def __init__(self, sim, lacks=()):
        self.users = 0
        self.calls = Counter()
        self.compute_instances = {}
        """The profile of each, by its partition's card and id."""
        self.bugs = []
        self.pending_mig = False
        self._sim, self._nvml, self._lacks = sim, sim.nvml, lacks
        self._handles, self._numbers = {}, count(0x7F00_0000_1000, 16)
        self._watched = {}
        self._functions = {}

    def __getattr__(self, name):
        method = getattr(type(self), name.removeprefix("nvml"), None)
        if name in self._lacks or not hasattr(method, "signature"):
            raise AttributeError(name)

        def call(*arguments):
            self.calls[name] += 1
            try:
                require(self.users or name == "nvmlInitWithFlags", UNINITIALIZED)
                method(self, *arguments)
            except Refusal as refusal:
                return refusal.args[0]
            except HostError as error:
                return _CODES[str(error).removeprefix("NVML says: ")]
            except Exception as error:  # ctypes would only print it.
                self.bugs.append(error)
                return UNKNOWN
            return 0

        kind = ctypes.CFUNCTYPE(ctypes.c_int, *map(_C_TYPES.get, method.signature))
        return self._functions.setdefault(name, kind(call))

    def _handle(self, *thing):
        self._handles[number := next(self._numbers)] = thing
        return number

    def _card(self, device):
        require(device in self._handles, INVALID_ARGUMENT)
        return self._handles[device][0]

    def _facts(self, device):
        return self._nvml.describe(self._card(device))

    def _type(self, number):
        return self._types[f"nvidia-{number}"]

    def _profile(self, device, id):
        require(id in (profiles := self._facts(device).partition_profiles), INVALID_ARGUMENT)
        return profiles[id]

    def _partition(self, handle):
        found = (p for p in self._facts(handle).partitions if p.id == self._handles[handle][1])
        require(partition := next(found, None), INVALID_ARGUMENT)
        return partition

    def _loads(self):
        cards = self._sim.driver.cards
        loads = [(card, load) for card in cards for load in self._nvml.loads(card)]
        return dict(enumerate(loads, 3_251_634_000))

    def _list(self, items, size, array, layout):
        """For the calls that say how large a buffer they need."""
        (room,) = get(size, "I")
        put(size, "I", len(items))
        require(room >= len(items), INSUFFICIENT_SIZE)
        self._fill(items, array, layout)

    def _fill(self, items, array, layout):
        for index, item in enumerate(items):
            put(array + index * struct.calcsize(layout), layout, *item)

    @takes("u")
    def InitWithFlags(self, flags):
        self.users += 1

    @takes("")
    def Shutdown(self):
        self.users -= 1
        if not self.users:
            self._handles.clear()

    @takes("sp")
    def DeviceGetHandleByPciBusId_v2(self, address, device):
        self._types = self._nvml.describe(address.decode()).types
        put(device, "P", self._handle(address.decode()))

    @takes("ppp")
    def DeviceGetMigMode(self, device, current, pending):
        require(self._sim.driver.cards[self._card(device)].mig_profiles, NOT_SUPPORTED)
        put(current, "I", self._facts(device).is_mig)
        put(pending, "I", self._facts(device).is_mig or self.pending_mig)

    @takes("pup")
    def DeviceSetMigMode(self, device, mode, status):
        require(mode == 1, INVALID_ARGUMENT)
        if not self.pending_mig:
            self._nvml.enable_mig(self._card(device))
        put(status, "I", IN_USE * self.pending_mig)

    @takes("pp")
    def DeviceGetVgpuHeterogeneousMode(self, device, mode):
        require_version(mode, 1, 8)
        require(self._sim.driver.cards[self._card(device)].mixed_profiles, NOT_SUPPORTED)
        put(mode + 4, "I", self._facts(device).is_mixed)

    @takes("pp")
    def DeviceSetVgpuHeterogeneousMode(self, device, mode):
        require_version(mode, 1, 8)
        require(get(mode + 4, "I") == (1,), INVALID_ARGUMENT)
        self._nvml.mix_sizes(self._card(device))

    @takes("ppp")
    def DeviceGetSupportedVgpus(self, device, size, array):
        numbers = [(int(id.removeprefix("nvidia-")),) for id in self._facts(device).types]
        self._list(numbers, size, array, "I")

    @takes("upp")
    def VgpuTypeGetName(self, number, name, size):
        put(name, f"{get(size, 'I')[0]}s", self._type(number).name.encode())

    @takes("up")
    def VgpuTypeGetFramebufferSize(self, number, size):
        put(size, "Q", self._type(number).mib << 20)

    @takes("pup")
    def VgpuTypeGetMaxInstances(self, device, number, most):
        put(most, "I", self._type(number).most)

    @takes("up")
    def VgpuTypeGetGpuInstanceProfileId(self, number, id):
        profile = self._type(number).partition_profile
        put(id, "I", 0xFFFFFFFF if profile is None else profile)

    @takes("p")
    def VgpuTypeGetMaxInstancesPerGpuInstance(self, query):
        require_version(query, 1, 12)
        put(query + 8, "I", self._type(*get(query + 4, "I")).per_partition)

    @takes("pup")
    def DeviceGetVgpuTypeSupportedPlacements(self, device, number, places):
        require_version(places, 1, 24)
        require(run := self._type(number).run, NOT_SUPPORTED)
        put(places + 4, "II", run.size, len(run.starts))
        put(*get(places + 16, "P"), f"{len(run.starts)}I", *run.starts)

    @takes("pup")
    def DeviceGetGpuInstanceProfileInfoV(self, device, number, info):
        """It takes a number from the header's list, which has gaps on every board."""
        require_version(info, 2, 152)
        profiles = dict(zip(count(0, 2), self._facts(device).partition_profiles.items()))
        require(number in profiles, NOT_SUPPORTED if number < 14 else INVALID_ARGUMENT)
        id, profile = profiles[number]
        put(info + 4, "4I", id, 0, profile.run.size, profile.most)
        put(info + 56, "96s", f"MIG {profile.name}".encode())

    @takes("pupp")
    def DeviceGetGpuInstancePossiblePlacements_v2(self, device, id, array, size):
        run = self._profile(device, id).run
        put(size, "I", len(run.starts))
        self._fill([(start, run.size) for start in reversed(run.starts)], array, "II")

    @takes("pupp")
    def DeviceGetGpuInstances(self, device, id, array, size):
        card, partitions = self._card(device), self._facts(device).partitions
        handles = [(self._handle(card, each.id),) for each in partitions if each.profile == id]
        put(size, "I", len(handles))
        self._fill(handles, array, "P")

    @takes("pup")
    def DeviceGetGpuInstanceById(self, device, id, handle):
        require(any(each.id == id for each in self._facts(device).partitions), NOT_FOUND)
        put(handle, "P", self._handle(self._card(device), id))

    @takes("pp")
    def GpuInstanceGetInfo(self, handle, info):
        partition = self._partition(handle)
        size = self._profile(handle, partition.profile).run.size
        put(info, "P4I", 0, partition.id, partition.profile, partition.start, size)

    @takes("pupp")
    def DeviceCreateGpuInstanceWithPlacement(self, device, id, place, handle):
        card, (start, size) = self._card(device), get(place, "II")
        require(size == self._profile(device, id).run.size, INVALID_ARGUMENT)
        self._nvml.create_partition(card, id, start)
        made = card, self._facts(device).partitions[-1].id
        self.compute_instances.pop(made, None)  # A reboot has taken any earlier one of that id.
        put(handle, "P", self._handle(*made))

    @takes("p")
    def GpuInstanceDestroy(self, handle):
        require(self._handles[handle] not in self.compute_instances, IN_USE)
        self._nvml.destroy_partition(*self._handles[handle])

    @takes("puup")
    def GpuInstanceGetComputeInstanceProfileInfoV(self, handle, number, engines, info):
        require_version(info, 2, 136)
        require(engines == 0, INVALID_ARGUMENT)
        size = self._profile(handle, self._partition(handle).profile).run.size
        require(_COMPUTE_SLICES.get(number, size + 1) <= size, NOT_SUPPORTED)
        put(info + 4, "II", number, _COMPUTE_SLICES[number])

    @takes("pup")
    def GpuInstanceCreateComputeInstance(self, handle, id, instance):
        self.compute_instances[self._handles[handle]] = id
        put(instance, "P", self._handle(*self._handles[handle]))

    @takes("pupp")
    def GpuInstanceGetComputeInstances(self, handle, id, array, size):
        is_there = self.compute_instances.get(self._handles[handle]) == id
        put(size, "I", is_there)
        self._fill([(self._handle(*self._handles[handle]),)] * is_there, array, "P")

    @takes("p")
    def ComputeInstanceDestroy(self, instance):
        del self.compute_instances[self._handles[instance]]

    @takes("puup")
    def DeviceGetTotalEccErrors(self, device, kind, counter, errors):
        """Every card has corrected errors, and some from before its last reboot."""
        is_asked = (kind, counter) == (1, 0)
        put(errors, "Q", self._facts(device).ecc_errors if is_asked else 5)

    @takes("p")
    def EventSetCreate(self, events):
        put(events, "P", self._handle("events"))

    @takes("pqp")
    def DeviceRegisterEvents(self, device, kinds, events):
        require(kinds == XID_EVENTS, NOT_SUPPORTED)
        self._watched[events] = card = self._card(device)
        self._sim.driver.listeners[card] = set()

    @takes("ppu")
    def EventSetWait_v2(self, events, data, timeout_ms):
        waiting = self._sim.driver.listeners.get(self._watched[events])
        require(waiting is not None, GPU_IS_LOST)
        require(waiting, TIMEOUT)
        put(data, "PQQ", 0, XID_EVENTS, waiting.pop())

    @takes("p")
    def EventSetFree(self, events):
        self._sim.driver.listeners.pop(self._watched.pop(events, None), None)

    @takes("ppp")
    def DeviceGetActiveVgpus(self, device, size, array):
        active = [(id,) for id, (card, _) in self._loads().items() if card == self._card(device)]
        self._list(active, size, array, "I")

    @takes("pqppp")
    def DeviceGetVgpuUtilization(self, device, since, kind, size, array):
        require(not self._facts(device).is_mig, NOT_SUPPORTED)
        samples = [
            (id, since + 1, load.percent, 0, 0, 0)
            for id, (card, load) in self._loads().items()
            if card == self._card(device)
        ]
        put(kind, "I", 1)
        self._list(samples, size, array, "I5Q")

    @takes("upup")
    def VgpuInstanceGetVmID(self, id, text, size, kind):
        put(text, "80s", self._loads()[id][1].domain.upper().encode())
        put(kind, "I", 1)

    @takes("up")
    def VgpuInstanceGetType(self, id, number):
        put(number, "I", int(self._loads()[id][1].type_id.removeprefix("nvidia-")))

    @takes("up")
    def VgpuInstanceGetFbUsage(self, id, used):
        put(used, "Q", self._loads()[id][1].memory_mib << 20)
