"""A guest as the hypervisor knows it: what it is defined with, and what is seen of it."""

from typing import Literal

from msgspec import Struct

from moorage.domain.guests.pauses import PauseCause
from moorage.domain.guests.specs import Platform
from moorage.domain.ids import InstanceId, VgpuId
from moorage.domain.storage.images import DiskFormat
from moorage.messages.reports import DesiredNic


class DiskSource(Struct, frozen=True):
    """Where a volume's bytes are on this host. No format is ever probed."""

    path: str
    format: DiskFormat
    block: bool = False
    backing: "DiskSource | None" = None


class DomainDisk(Struct, frozen=True):
    source: DiskSource
    slot: int
    serial: str
    boot: bool = False


class DomainNic(Struct, frozen=True):
    network: str
    mac: str


class PciDevices(Struct, frozen=True):
    """Devices of the host that share one port of a guest, as its functions in this order."""

    addresses: tuple[str, ...]
    managed: bool
    """libvirt binds them to vfio-pci for as long as the guest runs."""


Hostdev = VgpuId | PciDevices
"""A GPU as a domain is given it: an mdev by its UUID, a virtual function, or a whole card."""


class GuestFiles(Struct, frozen=True):
    """What a guest keeps on its host beside its disks."""

    folder: str
    """Holds its UEFI variables and TPM state. It exists, and outlives the domain."""
    seed: str | None = None
    """The NoCloud image."""


class SeedFacts(Struct, frozen=True):
    """What a seed says beside the user data and keys."""

    id: str = ""
    """For cloud-init, in place of the instance's."""
    nics: tuple[DesiredNic, ...] = ()
    """Those with no address ask for one by DHCP."""
    is_clone: bool = False
    """Its boot disk starts as another guest's, whose identity it must shed."""


NO_FACTS = SeedFacts()


class DomainSpec(Struct, frozen=True, kw_only=True):
    """A domain, whole. NICs and vGPUs take their ports in the order given."""

    id: InstanceId
    name: str
    """The instance's name."""
    vcpus: int
    memory_mib: int
    machine: str
    platform: Platform
    files: GuestFiles
    disks: tuple[DomainDisk, ...] = ()
    nics: tuple[DomainNic, ...] = ()
    vgpus: tuple[Hostdev, ...] = ()
    media: tuple[str | None, ...] = ()
    """The path of the medium in each CD-ROM drive."""


class Domain(Struct, frozen=True, kw_only=True):
    """A domain as it is now: the live one if it is active, otherwise its definition."""

    id: str
    name: str
    state: Literal["running", "paused", "off", "crashed"]
    """`off` if the guest shut down, never started, or nobody saw how it ended. `crashed` if it
    is known to have ended in any other way, such as a killed QEMU or its power being cut."""
    migrated: bool = False
    """It is off because it has left by a live move."""
    vcpus: int
    memory_mib: int
    disks: dict[int, str] = {}
    """The serial in each disk slot. Meaningful only for the agent's own domains."""
    vgpus: tuple[VgpuId, ...] = ()
    """Its mdevs."""
    pci: tuple[str, ...] = ()
    """The addresses of the host's PCI devices that it has."""
    media: tuple[str, ...] = ()
    """For each CD-ROM drive, the name of the file in it, or nothing."""
    pause: PauseCause | None = None
    """None also in the moments for which libvirt pauses a domain that starts or shuts down."""

    @property
    def active(self) -> bool:
        return self.state in ("running", "paused")
