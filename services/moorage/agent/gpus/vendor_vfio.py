"""NVIDIA's own VFIO driver, in which a virtual function becomes a vGPU by being given a type.

Nothing on the host says who gave it one, and a function lists only the types that still fit.
"""

import re
from collections.abc import Collection, Sequence

from moorage.agent.domains import Hostdev, PciDevices
from moorage.agent.errors import HostError
from moorage.agent.gpus.kind import NO_ROOM, Device, Reading, Refused, Traits
from moorage.agent.gpus.models import Models
from moorage.agent.gpus.nvidia.nvml import CardFacts
from moorage.agent.gpus.nvidia.types import VgpuType
from moorage.agent.gpus.pci import DEVICES, Pci
from moorage.agent.gpus.sysfs import count_in, names_in, text_of
from moorage.agent.ports import Sysfs
from moorage.domain.ids import CardId, VgpuId

_CURRENT, _CREATABLE = "current_vgpu_type", "creatable_vgpu_types"
_LISTED = re.compile(r"^[ \t]*([1-9]\d{0,8})[ \t]*:[ \t]*(\S.*?)\s*$", re.MULTILINE | re.ASCII)
# The numbers are those of the same types as mdevs, so a profile has one type id in a cell.
_PREFIX = "nvidia-"
# Earlier ones take an unmanaged device only from vfio-pci itself, and from no variant of it.
_FIRST_LIBVIRT = (9, 7)


class VendorVfio:
    def __init__(self, sysfs: Sysfs, models: Models) -> None:
        self._sysfs = sysfs
        self._pci = Pci(sysfs)
        self._models = models
        self.libvirt_version = ""

    def parents(self) -> list[str]:
        return [address for address in self._pci.addresses() if self._is_function(address)]

    def card_of(self, parent: str) -> CardId:
        return CardId(self._pci.physical(parent) or parent)

    def read(
        self, card: CardId, parents: Sequence[str], known: Traits | None, facts: CardFacts | None
    ) -> Reading:
        release = tuple(map(int, re.findall(r"\d+", self.libvirt_version)))
        if release and release < _FIRST_LIBVIRT:
            raise HostError(
                f"libvirt {self.libvirt_version} cannot attach the vGPUs of NVIDIA's vendor VFIO "
                "driver; upgrade libvirt to 9.7 or later"
            )
        held = {parent: type_id for parent in parents if (type_id := self._current(parent))}
        listed: dict[str, str] = {}
        for parent in parents:
            listed |= {} if parent in held else self._creatable(parent)
        functions = None if list(parents) == [card] else len(parents)
        if facts and facts.types:
            names = {id: each.name for id, each in facts.types.items()} | listed
        elif listed and functions and not held:
            names = listed  # Only an empty card lists all that its driver has.
        elif known and known.types:
            names = known.types | listed
        else:
            names = self._models.all_types(listed, held.values())
        types = [VgpuType(id, name, int(id in listed)) for id, name in sorted(names.items())]
        return Reading(
            offer=self._models.recognise(card, types, held.values(), functions, facts),
            held=held,
            creatable=frozenset(listed),
            idle=not held and not listed,
            types=names,
        )

    def folder_of(self, handle: str) -> str:
        return f"{DEVICES}/{handle}"

    def choose(
        self, id: VgpuId, parents: Sequence[str], type_id: str, taken: Collection[str]
    ) -> str:
        for parent in parents:
            free = parent not in taken and not self._current(parent)
            if free and type_id in self._creatable(parent):
                return parent
        raise HostError(NO_ROOM)

    def exists(self, device: Device) -> bool:
        try:
            same_type = self._current(device.handle) == device.type_id
        except FileNotFoundError:
            return False
        return same_type and self.card_of(device.handle) == device.vgpu.card

    def create(self, device: Device, parents: Sequence[str]) -> Hostdev:
        if not self._current(device.handle):
            self._give_type(device.handle, device.type_id)
        if not self.exists(device):
            raise HostError(f"the function {device.handle} did not take that type")
        # libvirt would bind a managed function to vfio-pci, taking it from the vGPU's driver.
        return PciDevices((device.handle,), managed=False)

    def remove(self, device: Device) -> None:
        self._sysfs.write(_file(device.handle, _CURRENT), "0")

    def _give_type(self, function: str, type_id: str) -> None:
        try:
            self._sysfs.write(_file(function, _CURRENT), type_id.removeprefix(_PREFIX))
        except OSError as error:
            # The errno does not tell that someone else has just taken the room.
            if type_id not in self._creatable(function):
                raise HostError(NO_ROOM) from error
            raise
        if not self._current(function):
            raise Refused(f"the function {function} did not take that type")

    def _is_function(self, address: str) -> bool:
        try:
            return not {_CURRENT, _CREATABLE}.isdisjoint(names_in(self._sysfs, _file(address)))
        except NotADirectoryError:
            return False
        except OSError:
            return True  # It may hold a vGPU, so its card must be seen to have a problem.

    def _current(self, function: str) -> str | None:
        text = self._sysfs.read(_file(function, _CURRENT))
        number = count_in(text, f"{_CURRENT} of {function}")
        return f"{_PREFIX}{number}" if number else None

    def _creatable(self, function: str) -> dict[str, str]:
        text = text_of(self._sysfs, _file(function, _CREATABLE))
        return {f"{_PREFIX}{number}": name for number, name in _LISTED.findall(text)}


def _file(function: str, *name: str) -> str:
    return "/".join((DEVICES, function, "nvidia", *name))
