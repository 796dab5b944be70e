"""The PCI layout that an instance keeps for life, and the disks in its slots."""

from msgspec import Struct

from moorage.domain.ids import VolumeId
from moorage.domain.limits import MAX_DISKS, MAX_GPUS, MAX_NICS


class Topology(Struct, frozen=True):
    """How many PCIe root ports a guest has for each kind of device, in this order from bus 1.

    Every port exists from the start, so adding a device never renumbers another.
    """

    disks: int
    nics: int
    gpus: int
    spare: int

    @property
    def ports(self) -> int:
        return self.disks + self.nics + self.gpus + self.spare

    def disk_bus(self, slot: int) -> int:
        return 1 + slot

    def nic_bus(self, index: int) -> int:
        return 1 + self.disks + index

    def gpu_bus(self, index: int) -> int:
        return 1 + self.disks + self.nics + index

    def spare_bus(self, index: int) -> int:
        return 1 + self.disks + self.nics + self.gpus + index


NEW_TOPOLOGY = Topology(disks=MAX_DISKS, nics=MAX_NICS, gpus=MAX_GPUS, spare=4)


def pci_address(bus: int) -> str:
    return f"0000:{bus:02x}:00.0"


class Disk(Struct, frozen=True):
    """A volume in one of an instance's slots."""

    volume: VolumeId
    slot: int
    boot: bool = False
    owned: bool = False
    """It was made with the instance, and goes with it."""
    detaching: bool = False
    former_boot: bool = False
    """The guest's UEFI variables and TPM state may still lie beside it."""
