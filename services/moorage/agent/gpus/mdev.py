"""Mediated devices, on a card or on its virtual functions. An mdev's UUID names its owner."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from moorage.agent.domains import Hostdev
from moorage.agent.errors import HostError
from moorage.agent.gpus.kind import NO_ROOM, Device, Reading, Refused, Traits
from moorage.agent.gpus.models import Models
from moorage.agent.gpus.nvidia.nvml import CardFacts
from moorage.agent.gpus.nvidia.types import VgpuType
from moorage.agent.gpus.sysfs import count_in, names_in, target_of, text_of
from moorage.agent.ports import Sysfs
from moorage.domain.ids import CardId, VgpuId

_PARENTS = "class/mdev_bus"
_DEVICES = "bus/mdev/devices"


class Mdevs:
    def __init__(self, sysfs: Sysfs, models: Models) -> None:
        self._sysfs = sysfs
        self._models = models

    def parents(self) -> list[str]:
        return names_in(self._sysfs, _PARENTS)

    def card_of(self, parent: str) -> CardId:
        return CardId(target_of(self._sysfs, f"{_PARENTS}/{parent}/physfn") or parent)

    def read(
        self, card: CardId, parents: Sequence[str], known: Traits | None, facts: CardFacts | None
    ) -> Reading:
        held_by = {parent: self.held_by(parent) for parent in parents}
        held = {id: type_id for each in held_by.values() for id, type_id in each.items()}
        # A function that is in use offers nothing more, whatever room its card has.
        types = self._types(min(parents, key=lambda parent: len(held_by[parent])))
        functions = None if list(parents) == [card] else len(parents)
        return Reading(
            offer=self._models.recognise(card, types, held.values(), functions, facts),
            held=held,
            creatable=frozenset(each.id for each in types if each.available),
            idle=not held and not any(each.available for each in types),
        )

    def held_by(self, parent: str) -> dict[str, str]:
        return {
            device: type_id
            for type_id in names_in(self._sysfs, _types(parent))
            for device in names_in(self._sysfs, f"{_types(parent)}/{type_id}/devices")
        }

    def folder_of(self, handle: str) -> str:
        return f"{_DEVICES}/{handle}"

    def choose(
        self, id: VgpuId, parents: Sequence[str], type_id: str, taken: Collection[str]
    ) -> str:
        return id

    def exists(self, device: Device) -> bool:
        return self._find(device.handle) == (device.vgpu.card, device.type_id)

    def create(self, device: Device, parents: Sequence[str]) -> Hostdev:
        if self._find(device.handle) is None:
            parent = next((each for each in parents if self._available(each, device.type_id)), None)
            if parent is None:
                raise HostError(NO_ROOM)
            with contextlib.suppress(FileExistsError):
                self._sysfs.write(f"{_types(parent)}/{device.type_id}/create", device.handle)
        found = self._find(device.handle)
        if found is None:
            raise Refused("the driver accepted it, but no device appeared")
        if found != (device.vgpu.card, device.type_id):
            raise HostError(f"its id {device.handle} is taken by a {found[1]} on {found[0]}")
        return VgpuId(device.handle)

    def remove(self, device: Device) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._sysfs.write(f"{_DEVICES}/{device.handle}/remove", "1")

    def _find(self, id: str) -> tuple[CardId, str] | None:
        """The card and type id of a device, if it exists."""
        if id not in names_in(self._sysfs, _DEVICES):
            return None
        kind = PurePosixPath(self._sysfs.resolve(f"{_DEVICES}/{id}/mdev_type"))
        return self.card_of(kind.parent.parent.name), kind.name

    def _types(self, parent: str) -> list[VgpuType]:
        type_ids = names_in(self._sysfs, _types(parent))
        if not all(map(str.isprintable, type_ids)):
            raise HostError("the name of one of its types is not text")
        return [
            VgpuType(
                type_id,
                text_of(self._sysfs, f"{_types(parent)}/{type_id}/name"),
                self._available(parent, type_id),
                text_of(self._sysfs, f"{_types(parent)}/{type_id}/description"),
            )
            for type_id in type_ids
        ]

    def _available(self, parent: str, type_id: str) -> int:
        text = self._sysfs.read(f"{_types(parent)}/{type_id}/available_instances")
        return count_in(text, f"available_instances of {type_id}")


def _types(parent: str) -> str:
    return f"{_PARENTS}/{parent}/mdev_supported_types"
