"""The simulated driver as sysfs shows it, in the kernel's own layout."""

import errno
from collections.abc import Iterator
from functools import partial

from moorage.simulation.hardware.cards import SimCard
from moorage.simulation.hardware.driver import SimDriver, SimVgpu
from moorage.simulation.hardware.tree import Attribute, Folder, Link, Node, Tree, refusal

_BRIDGE = "devices/pci0000:00"
_TYPES = "mdev_supported_types"


class SimSysfs(Tree):
    """A card whose profiles have NVIDIA's type ids describes itself as NVIDIA's driver does; any
    other tells only its types' names and counts."""

    def __init__(self, driver: SimDriver) -> None:
        root: Node = Folder(("bus", "class", "devices", "module"), self._top)
        super().__init__(root, lambda: driver.changes)
        self._driver = driver

    def has_mdev(self, id: str) -> bool:
        vgpu = self._driver.state.vgpus.get(id)
        return vgpu is not None and vgpu.parent != id

    def inspect(self) -> list[SimVgpu]:
        return sorted(self._driver.state.vgpus.values(), key=lambda each: (each.card, each.profile))

    def _top(self, name: str) -> Node:
        driver = self._driver
        match name:
            case "devices":
                return {"pci0000:00": Folder(_Addresses(driver), self._device)}
            case "class":
                return {"mdev_bus": Folder(_Addresses(driver, mdev_parents=True), _to_device)}
            case "bus":
                return Folder(("mdev", "pci"), self._bus)
        in_use = driver.state.loaded and driver.version
        return {"nvidia": {"version": driver.version}} if in_use else {}

    def _bus(self, name: str) -> Node:
        if name == "pci":
            return {
                "devices": Folder(_Addresses(self._driver), _to_device),
                "drivers": {"nvidia": {}, "vfio-pci": {}},
            }
        vgpus = self._driver.state.vgpus
        mdevs = [id for id, vgpu in vgpus.items() if vgpu.parent != id]
        return {"devices": Folder(mdevs, lambda id: Link(f"{_BRIDGE}/{vgpus[id].parent}/{id}"))}

    def _device(self, address: str) -> Node:
        driver, card = self._driver, self._driver.card_at(address)
        assert card is not None, "its folder lists it"
        vendor, _, device = card.identity.partition(":")
        audio = address in card.group[1:]
        # The kernel caches the ids, so only `config` shows a card that has fallen off the bus.
        answers = address in card.group and not driver.is_down(card)
        folder: dict[str, Node] = {
            "config": int(vendor, 16).to_bytes(2, "little") if answers else b"\xff\xff",
            "vendor": f"0x{vendor}",
            "device": "0x1aef" if audio else f"0x{device}",
            "class": "0x040300" if audio else "0x030200",
            "numa_node": str(-1 if card.numa_node is None else card.numa_node),
            "iommu_group": {
                "devices": Folder(card.group if address in card.group else (address,), _to_device)
            },
        }
        if card.kind == "passthrough" and (audio or card.id not in driver.state.kept):
            folder["driver"] = Link("bus/pci/drivers/vfio-pci")
        elif driver.state.loaded:
            folder["driver"] = Link("bus/pci/drivers/nvidia")
        if driver.state.faults.get(card.id) == "hangs":
            folder["config"] = Attribute(partial(driver.enter, card))
        if address not in card.group:
            folder["physfn"] = _to_device(card.id)
        elif address == card.id and card.advertised_functions:
            folder["sriov_totalvfs"] = str(card.advertised_functions)
            folder["sriov_numvfs"] = str(len(driver.devices(card)) - len(card.group))
        if not driver.is_parent(card, address):
            return folder
        if card.kind == "vendor-vfio":
            return folder | {"nvidia": self._function(card, address)}
        folder[_TYPES] = Folder(card.types, partial(self._type, card, address))
        for id, vgpu in driver.state.vgpus.items():
            if vgpu.parent == address:
                folder[id] = {
                    "mdev_type": Link(f"{_BRIDGE}/{address}/{_TYPES}/{vgpu.type_id}"),
                    "remove": Attribute(store=partial(driver.remove_mdev, card, id)),
                    "nvidia": self._place(card, id),
                }
        return folder

    def _type(self, card: SimCard, parent: str, type_id: str) -> Node:
        driver, profile = self._driver, card.types[type_id]
        folder: dict[str, Node] = {
            "available_instances": Attribute(partial(driver.available, card, parent, type_id)),
            "create": Attribute(store=partial(driver.create_mdev, card, parent, type_id)),
            "device_api": "vfio-pci",
            "devices": {
                id: Link(f"{_BRIDGE}/{parent}/{id}")
                for id, vgpu in driver.state.vgpus.items()
                if vgpu.parent == parent and vgpu.type_id == type_id
            },
            "name": profile.name,
        }
        if type_id.startswith("nvidia-"):
            folder["name"] = f"GRID {profile.name}"
            folder["description"] = (
                f"num_heads=4, frl_config=60, framebuffer={profile.size}M, "
                f"max_resolution=7680x4320, max_instance={profile.max}"
            )
        return folder

    def _function(self, card: SimCard, address: str) -> Node:
        driver = self._driver

        def current() -> str:
            driver.require_well(card)
            vgpu = driver.state.vgpus.get(address)
            return vgpu.type_id.removeprefix("nvidia-") if vgpu else "0"

        def creatable() -> str:
            rows = (
                f"{type_id.removeprefix('nvidia-'):<6}: NVIDIA {profile.name}"
                for type_id, profile in card.types.items()
                if driver.available(card, address, type_id)
            )
            return "\n".join(("ID    : vGPU Name", *rows))

        return {
            "creatable_vgpu_types": Attribute(creatable),
            "current_vgpu_type": Attribute(current, partial(driver.set_type, card, address)),
        } | self._place(card, address)

    def _place(self, card: SimCard, handle: str) -> dict[str, Node]:
        driver = self._driver

        def show(field: str) -> object:
            driver.require_well(card)
            if handle not in driver.state.vgpus:
                raise refusal(errno.ENXIO)
            number = getattr(driver.state.vgpus[handle], field)
            return "Not Applicable" if number is None else number

        return {
            "gpu_instance_id": Attribute(partial(show, "partition")),
            "placement_id": Attribute(partial(show, "start")),
        }


class _Addresses:
    """The PCI devices that are there now. Asking for one does not list them all."""

    def __init__(self, driver: SimDriver, *, mdev_parents: bool = False) -> None:
        self._driver = driver
        self._mdev_parents = mdev_parents

    def __contains__(self, address: object) -> bool:
        card = self._driver.card_at(str(address))
        if card is None or not self._mdev_parents:
            return card is not None
        return card.kind != "vendor-vfio" and self._driver.is_parent(card, str(address))

    def __iter__(self) -> Iterator[str]:
        driver = self._driver
        return (at for card in driver.cards.values() for at in driver.devices(card) if at in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _to_device(address: str) -> Node:
    return Link(f"{_BRIDGE}/{address}")
