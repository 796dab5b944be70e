"""The XML that defines a domain. It does no I/O, and every value goes in as text.

Existing guests are defined again at each start, so a change here reaches them. Nothing that a
guest can see may move: above all, no device on the root bus may be a bridge, since the firmware
numbers buses in the order in which it meets them.
"""

from collections.abc import Mapping
from itertools import starmap
from pathlib import PurePath
from xml.etree.ElementTree import Element, SubElement, tostring

from msgspec import Struct

from moorage.agent.domains import (
    DiskSource,
    DomainDisk,
    DomainNic,
    DomainSpec,
    GuestFiles,
    PciDevices,
)
from moorage.agent.errors import HostError
from moorage.agent.hypervisor.settings import DomainType
from moorage.domain.guests.slots import Topology
from moorage.domain.guests.specs import Platform

DISK_ALIAS_PREFIX = "ua-disk-"
"""With a slot's number, the name of its disk. libvirt keeps aliases that start with ua-."""
SEED_SERIAL = "cidata"
DRIVE_ALIAS_PREFIX = "ua-cdrom-"
GUEST_AGENT_CHANNEL = "org.qemu.guest_agent.0"

PCI_ADDRESS_PARTS = ("domain", "bus", "slot", "function")

# Slots of the root bus. The root ports come last, eight to a slot.
_VIDEO_SLOT, _USB_SLOT, _RNG_SLOT, _CHANNEL_SLOT, _FIRST_PORT_SLOT = 1, 2, 3, 4, 8

_MAX_XAPIC_VCPUS = 255
_DEFAULT_ADDRESS_SPACE_MIB = 2**40 // 2**20
_HYPERV_FEATURES = (
    "relaxed",
    "vapic",
    "spinlocks",
    "vpindex",
    "runtime",
    "synic",
    "stimer",
    "frequencies",
    "tlbflush",
    "ipi",
)


class Site(Struct, frozen=True, kw_only=True):
    """What a definition takes from the host that it is for."""

    domain_type: DomainType
    bridges: Mapping[str, str]
    console_log: str
    address_bits: int
    """The width of physical addresses that a guest may be given."""
    hyperv: tuple[str, ...]
    """The Hyper-V features that its KVM offers. QEMU refuses to start with any other."""


def domain_name(spec: DomainSpec, *, whole_id: bool = False) -> str:
    """The id tells it from an instance of the same name in another cell, or one being deleted."""
    return f"moorage-{spec.name}-{spec.id if whole_id else spec.id[:8]}"


def domain_xml(spec: DomainSpec, site: Site, name: str | None = None) -> str:
    domain = Element("domain", type=site.domain_type)
    _add(domain, "name", name or domain_name(spec))
    _add(domain, "uuid", spec.id)
    _add(domain, "title", spec.name)
    _add(domain, "memory", spec.memory_mib, unit="MiB")
    _add(domain, "vcpu", spec.vcpus)
    _add_firmware(domain, spec)
    _add_features(domain, spec, site)
    _add_cpu(domain, spec, site)
    _add_clock(domain, spec, site)
    # A guest that slept would hold its resources, and ignore the power button.
    power = _add(domain, "pm")
    _add(power, "suspend-to-mem", enabled="no")
    _add(power, "suspend-to-disk", enabled="no")

    devices = _add(domain, "devices")
    _add_root_ports(devices, spec.platform.topology)
    _add_disks(devices, spec)
    _add_nics(devices, spec, site)
    _add_vgpus(devices, spec)
    _add_consoles(devices, site)
    _add_platform_devices(devices, spec)
    return tostring(domain, encoding="unicode")


def disk_xml(disk: DomainDisk) -> str:
    """A disk on its own, to plug into a running domain."""
    return tostring(_slot_disk(disk), encoding="unicode")


def drive_xml(drive: int, path: str | None) -> str:
    """A CD-ROM drive on its own, to change the medium of a running domain."""
    return tostring(_cdrom_drive(drive, path), encoding="unicode")


def disk_target(index: int) -> str:
    """libvirt's name for a disk: vda to vdz, then vdaa. The guest chooses its own names."""
    rest, letter = divmod(index, 26)
    return (disk_target(rest - 1) if rest else "vd") + chr(ord("a") + letter)


def nvram_path(files: GuestFiles) -> str:
    return str(PurePath(files.folder, "nvram.fd"))


def bridge_of(nic: DomainNic, site: Site) -> str:
    if nic.network not in site.bridges:
        raise HostError(f"this host has no network {nic.network}")
    return site.bridges[nic.network]


def _add_firmware(domain: Element, spec: DomainSpec) -> None:
    platform = spec.platform
    os = _add(domain, "os")
    _add(os, "type", "hvm", arch="x86_64", machine=spec.machine)
    if platform.firmware == "uefi":
        os.set("firmware", "efi")
        # Left unsaid, Secure Boot follows the order of the distribution's firmware descriptors.
        choice = "yes" if platform.secure_boot else "no"
        firmware = _add(os, "firmware")
        _add(firmware, "feature", name="secure-boot", enabled=choice)
        _add(firmware, "feature", name="enrolled-keys", enabled=choice)
        _add(os, "nvram", nvram_path(spec.files))


def _add_features(domain: Element, spec: DomainSpec, site: Site) -> None:
    features = _add(domain, "features")
    _add(features, "acpi")
    _add(features, "apic")
    if spec.platform.secure_boot:
        _add(features, "smm", state="on")
    if spec.vcpus > _MAX_XAPIC_VCPUS:
        _add(features, "ioapic", driver="qemu")
    if names := _hyperv_features(spec, site):
        hyperv = _add(features, "hyperv")
        for name in names:
            feature = _add(hyperv, name, state="on")
            if name == "spinlocks":
                feature.set("retries", "8191")


def _hyperv_features(spec: DomainSpec, site: Site) -> list[str]:
    # A kernel built without Hyper-V still lists the few features that are plain numbers.
    if spec.platform.os != "windows" or "vpindex" not in site.hyperv:
        return []
    return [name for name in _HYPERV_FEATURES if name in site.hyperv]


def _add_cpu(domain: Element, spec: DomainSpec, site: Site) -> None:
    model = spec.platform.cpu_model
    if model in ("host-model", "host-passthrough"):
        cpu = _add(domain, "cpu", mode=model)
    else:
        cpu = _add(domain, "cpu", mode="custom", match="exact")
        _add(cpu, "model", model, fallback="forbid")
    # Desktop editions of Windows use two sockets at most.
    _add(cpu, "topology", sockets=1, cores=spec.vcpus, threads=1)
    # OVMF makes its 64-bit MMIO window an eighth of the address space once it is told how wide
    # that is. Its default of 32 GiB does not hold one datacentre GPU.
    if spec.vgpus or spec.memory_mib > _DEFAULT_ADDRESS_SPACE_MIB // 2:
        bits = min(site.address_bits, _affordable_address_bits(spec.memory_mib))
        _add(cpu, "maxphysaddr", mode="emulate", bits=bits)


def _affordable_address_bits(memory_mib: int) -> int:
    """Some builds of OVMF map the whole address space in 2 MiB pages, and hang if the tables do
    not fit. They may take an eighth of the memory: 43 bits for 256 MiB, 46 from 2 GiB."""
    page_bytes, entry_bytes = 2**21, 8
    entries = memory_mib * 2**20 // 8 // entry_bytes
    return (entries * page_bytes).bit_length() - 1


def _add_clock(domain: Element, spec: DomainSpec, site: Site) -> None:
    windows = spec.platform.os == "windows"
    clock = _add(domain, "clock", offset="localtime" if windows else "utc")
    _add(clock, "timer", name="rtc", tickpolicy="catchup")
    _add(clock, "timer", name="pit", tickpolicy="delay")
    _add(clock, "timer", name="hpet", present="no")
    if _hyperv_features(spec, site):
        _add(clock, "timer", name="hypervclock", present="yes")


def _add_root_ports(devices: Element, topology: Topology) -> None:
    _add(devices, "controller", type="pci", index=0, model="pcie-root")
    for index in range(topology.ports):
        port = _add(devices, "controller", type="pci", index=index + 1, model="pcie-root-port")
        slot, function = divmod(index, 8)
        address = _add_address(port, bus=0, slot=_FIRST_PORT_SLOT + slot, function=function)
        if function == 0:
            address.set("multifunction", "on")


def _add_disks(devices: Element, spec: DomainSpec) -> None:
    topology = spec.platform.topology
    for disk in spec.disks:
        if not 0 <= disk.slot < topology.disks:
            raise HostError(f"{spec.name} has no slot {disk.slot}")
        devices.append(_slot_disk(disk))
    # Once one device has a place in the boot order, the firmware tries no device that has none.
    if spec.media and spec.disks and not any(disk.boot for disk in spec.disks):
        _add(devices.findall("disk")[0], "boot", order=1)
    devices.extend(starmap(_cdrom_drive, enumerate(spec.media)))
    if spec.files.seed is not None:
        devices.append(_seed_drive(DiskSource(spec.files.seed, "raw"), spec.platform))


def _cdrom_drive(index: int, path: str | None) -> Element:
    """It boots after the disk, so an installer starts only for as long as the disk is blank."""
    drive = Element("disk", type="file", device="cdrom")
    _add(drive, "driver", name="qemu", type="raw")
    if path is not None:
        _add(drive, "source", file=path)
    _add(drive, "target", dev=f"sd{chr(ord('b') + index)}", bus="sata")
    _add(drive, "readonly")
    _add(drive, "boot", order=2 + index)
    _add(drive, "alias", name=f"{DRIVE_ALIAS_PREFIX}{index}")
    return drive


def _seed_drive(source: DiskSource, platform: Platform) -> Element:
    """Windows mounts an ISO only from a CD-ROM. Linux's cloud kernels may have no SATA driver."""
    if platform.full_seed and platform.os == "windows":
        drive = Element("disk", device="cdrom")
        _add(drive, "driver", name="qemu", type=source.format, cache="none")
        _add_chain(drive, source)
        # The controller is part of every q35 machine, so it takes no port.
        _add(drive, "target", dev="sda", bus="sata")
        _add(drive, "serial", SEED_SERIAL)
    else:
        topology = platform.topology
        drive = _disk(source, SEED_SERIAL, disk_target(topology.disks), topology.spare_bus(0))
    _add(drive, "readonly")
    return drive


def _slot_disk(disk: DomainDisk) -> Element:
    # Disks take the first ports of every topology, so a hot-plug need not know the guest's.
    bus = Topology(disks=disk.slot + 1, nics=0, gpus=0, spare=0).disk_bus(disk.slot)
    element = _disk(disk.source, disk.serial, disk_target(disk.slot), bus)
    _add(element, "alias", name=f"{DISK_ALIAS_PREFIX}{disk.slot}")
    if disk.boot:
        _add(element, "boot", order=1)
    return element


def _disk(source: DiskSource, serial: str, target: str, bus: int) -> Element:
    disk = Element("disk", device="disk")
    _add(disk, "driver", name="qemu", type=source.format, cache="none", discard="unmap")
    _add_chain(disk, source)
    _add(disk, "target", dev=target, bus="virtio")
    _add(disk, "serial", serial)
    _add_address(disk, bus=bus)
    return disk


def _add_chain(layer: Element, source: DiskSource) -> None:
    layer.set("type", "block" if source.block else "file")
    _add(layer, "source", **{"dev" if source.block else "file": source.path})
    # An empty backingStore ends the chain, so that no path in an image's header is followed.
    below = _add(layer, "backingStore")
    if source.backing is not None:
        _add(below, "format", type=source.backing.format)
        _add_chain(below, source.backing)


def _add_nics(devices: Element, spec: DomainSpec, site: Site) -> None:
    topology = spec.platform.topology
    if len(spec.nics) > topology.nics:
        raise HostError(f"{spec.name} has ports for only {topology.nics} NICs")
    for index, nic in enumerate(spec.nics):
        interface = _add(devices, "interface", type="bridge")
        _add(interface, "mac", address=nic.mac)
        _add(interface, "source", bridge=bridge_of(nic, site))
        _add(interface, "model", type="virtio")
        # Nothing boots from the network, and the ROM's size differs between distributions.
        _add(interface, "rom", enabled="no")
        _add_address(interface, bus=topology.nic_bus(index))


def _add_vgpus(devices: Element, spec: DomainSpec) -> None:
    topology = spec.platform.topology
    if len(spec.vgpus) > topology.gpus:
        raise HostError(f"{spec.name} has ports for only {topology.gpus} vGPUs")
    for index, vgpu in enumerate(spec.vgpus):
        if isinstance(vgpu, PciDevices):
            _add_pci_devices(devices, vgpu, topology.gpu_bus(index))
            continue
        hostdev = _add(
            devices, "hostdev", mode="subsystem", type="mdev", model="vfio-pci", display="off"
        )
        _add(_add(hostdev, "source"), "address", uuid=vgpu)
        _add_address(hostdev, bus=topology.gpu_bus(index))


def _add_pci_devices(devices: Element, pci: PciDevices, bus: int) -> None:
    managed = "yes" if pci.managed else "no"
    for function, address in enumerate(pci.addresses):
        hostdev = _add(devices, "hostdev", mode="subsystem", type="pci", managed=managed)
        _add(hostdev, "driver", name="vfio")
        parts = zip(PCI_ADDRESS_PARTS, address.replace(".", ":").split(":"), strict=True)
        _add(_add(hostdev, "source"), "address", **{name: f"0x{part}" for name, part in parts})
        place = _add_address(hostdev, bus=bus, function=function)
        if function == 0 and len(pci.addresses) > 1:
            place.set("multifunction", "on")


def _add_consoles(devices: Element, site: Site) -> None:
    serial = _add(devices, "serial", type="pty")
    _add(serial, "log", file=site.console_log, append="on")
    # With no path, libvirt puts the socket in the domain's private folder.
    _add(_add(devices, "graphics", type="vnc"), "listen", type="socket")
    video = _add(devices, "video")
    _add(video, "model", type="vga", primary="yes")
    _add_address(video, bus=0, slot=_VIDEO_SLOT)
    # A tablet keeps the guest's pointer under the viewer's.
    usb = _add(devices, "controller", type="usb", index=0, model="qemu-xhci")
    _add_address(usb, bus=0, slot=_USB_SLOT)
    _add(devices, "input", type="tablet", bus="usb")


def _add_platform_devices(devices: Element, spec: DomainSpec) -> None:
    # Unless told otherwise libvirt adds a balloon, in the first free disk slot.
    _add(devices, "memballoon", model="none")
    rng = _add(devices, "rng", model="virtio")
    _add(rng, "backend", "/dev/urandom", model="random")
    _add_address(rng, bus=0, slot=_RNG_SLOT)
    # Left to itself, libvirt would put this controller in the first free disk slot too.
    serial = _add(devices, "controller", type="virtio-serial", index=0)
    _add_address(serial, bus=0, slot=_CHANNEL_SLOT)
    _add(_add(devices, "channel", type="unix"), "target", type="virtio", name=GUEST_AGENT_CHANNEL)
    if spec.platform.tpm:
        tpm = _add(devices, "tpm", model="tpm-crb")
        _add(tpm, "backend", type="emulator", version="2.0", persistent_state="yes")
    if spec.vcpus > _MAX_XAPIC_VCPUS:
        # Interrupts reach the further CPUs only through an IOMMU that remaps them.
        iommu = _add(devices, "iommu", model="intel")
        _add(iommu, "driver", intremap="on", eim="on", caching_mode="on")


def _add_address(device: Element, *, bus: int, slot: int = 0, function: int = 0) -> Element:
    return _add(device, "address", type="pci", bus=hex(bus), slot=hex(slot), function=hex(function))


def _add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    child = SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
    if text is not None:
        child.text = str(text)
    return child
