"""sysfs trees with the kernel's own layout and links, and only the files that a test asks for."""

from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.settings import GpuSettings
from moorage.agent.gpus.sysfs import RealSysfs
from moorage.config.documents import convert
from moorage.domain.gpus.card_use import CardUse, vacancies

ID = "0b1c2d3e-0000-4000-8000-000000000001"


class Tree:
    def __init__(self, root):
        self.root = root

    def device(self, name, *, physfn=None, pci=True, **files):
        folder = self.root / "devices" / name
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / file.rstrip("_")).write_text(f"{text}\n")
        if pci:
            self.link(f"bus/pci/devices/{name}", folder)
        if physfn:
            self.link(f"devices/{name}/physfn", self.device(physfn))
        return folder

    def gpu(self, address, device="0x2235", *, group=None, driver=None, **files):
        self.device(
            address, **{"vendor": "0x10de", "device_": device, "class_": "0x030200"} | files
        )
        if driver:
            (self.root / "bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
            self.link(f"devices/{address}/driver", self.root / "bus/pci/drivers" / driver)
        for member in [address] if group is None else group:
            self.link(f"devices/{address}/iommu_group/devices/{member}", self.device(member))

    def parent(self, name, types, *, physfn=None, **files):
        folder = self.device(name, physfn=physfn, pci=":" in name, **files)
        for type_id, attributes in types.items():
            kind = self.type(name, type_id)
            (kind / "devices").mkdir(parents=True, exist_ok=True)
            (kind / "create").touch()
            for file, text in attributes.items():
                (kind / file).write_text(f"{text}\n")
        self.link(f"class/mdev_bus/{name}", folder)

    def type(self, parent, type_id):
        return self.root / "devices" / parent / "mdev_supported_types" / type_id

    def mdev(self, parent, type_id, id=ID):
        device = self.root / "devices" / parent / id
        device.mkdir()
        (device / "remove").touch()
        (device / "mdev_type").symlink_to(f"../mdev_supported_types/{type_id}")
        (self.type(parent, type_id) / "devices" / id).symlink_to(f"../../../{id}")
        self.link(f"bus/mdev/devices/{id}", device)

    def function(self, address, physfn, *, current=0, listed=None):
        """One of the vendor VFIO driver's."""
        folder = self.device(address, physfn=physfn) / "nvidia"
        folder.mkdir(exist_ok=True)
        (folder / "current_vgpu_type").write_text(f"{current}\n")
        if listed is not None:
            rows = "".join(f"{id:<6}: NVIDIA {name}\n" for id, name in listed.items())
            (folder / "creatable_vgpu_types").write_text(f"ID    : vGPU Name\n{rows}")

    def link(self, path, target):
        link = self.root / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)

    def gpus(self, run=None, nvml=None, **settings):
        return Gpus(RealSysfs(self.root), convert(settings, GpuSettings), run, nvml)

    def discover(self, run=None, **settings):
        return self.gpus(run, **settings).discover()

    def models(self, run=None, **settings):
        return {card.id: model for card, model in self.discover(run, **settings).cards}


class Says:
    """An NVML that tells the same of every card, and fails if that is an error."""

    def __init__(self, facts):
        self._facts = facts

    def describe(self, card):
        if isinstance(self._facts, Exception):
            raise self._facts
        return self._facts

    def watch(self, card, is_on):
        return frozenset()

    def loads(self, card):
        return []


def fits(model):
    return {each.name: vacancies(CardUse(model), each.name) for each in model.profiles}


def nvidia(name, mib, most, available):
    return {
        "name": name,
        "description": f"num_heads=4, framebuffer={mib}M, max_instance={most}",
        "available_instances": available,
    }


def a10(available=1):
    return {
        "nvidia-590": nvidia("NVIDIA A10-1Q", 1024, 24, available),
        "nvidia-596": nvidia("NVIDIA A10-12Q", 12288, 2, available),
    }


def counts(**available):
    return {id.replace("_", "-", 1): {"available_instances": n} for id, n in available.items()}
