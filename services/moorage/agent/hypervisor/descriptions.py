"""Reads the XML in which libvirt describes a domain or its host. It does no I/O."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Literal
from xml.etree.ElementTree import Element, fromstring

from moorage.agent.domains import Domain
from moorage.agent.hypervisor.definition import (
    DISK_ALIAS_PREFIX,
    DRIVE_ALIAS_PREFIX,
    GUEST_AGENT_CHANNEL,
    PCI_ADDRESS_PARTS,
)
from moorage.domain.ids import VgpuId
from moorage.domain.names import natural_order

ARCH = "x86_64"
DomainState = Literal["running", "paused", "off", "crashed"]

_QEMU_ADDRESS_BITS = 40
# The most that four-level paging maps, and that the IOMMUs of some wider CPUs translate.
_MAX_ADDRESS_BITS = 46


def read_domain(xml: str, state: DomainState) -> Domain:
    domain = fromstring(xml)
    vcpu = domain.find("vcpu")
    assert vcpu is not None, "libvirt always writes it"
    return Domain(
        id=domain.findtext("uuid", ""),
        name=domain.findtext("name", ""),
        state=state,
        vcpus=int(vcpu.get("current") or vcpu.text or 1),
        # Always written in KiB. A balloon may give some back, but the guest can take it again.
        memory_mib=-(-int(domain.findtext("memory", "0")) // 1024),
        disks=_disks(domain),
        media=tuple(_media(domain)),
        vgpus=tuple(
            VgpuId(address.attrib["uuid"].lower())
            for address in domain.findall("devices/hostdev[@type='mdev']/source/address")
        ),
        pci=tuple(map(_pci_address, domain.findall("devices/hostdev[@type='pci']/source/address"))),
    )


def _pci_address(address: Element) -> str:
    domain, bus, slot, function = (int(address.get(part, "0"), 16) for part in PCI_ADDRESS_PARTS)
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"


def _disks(domain: Element) -> dict[int, str]:
    disks = {}
    for disk in domain.findall("devices/disk"):
        for alias in disk.findall("alias"):
            slot = alias.get("name", "").removeprefix(DISK_ALIAS_PREFIX)
            if slot.isdecimal():
                disks[int(slot)] = disk.findtext("serial", "")
    return disks


def _media(domain: Element) -> Iterator[str]:
    for drive in domain.findall("devices/disk[@device='cdrom']"):
        if any(
            each.get("name", "").startswith(DRIVE_ALIAS_PREFIX) for each in drive.findall("alias")
        ):
            source = drive.find("source[@file]")
            yield "" if source is None else PurePath(source.attrib["file"]).name


def has_guest_agent(xml: str) -> bool:
    channel = f"devices/channel/target[@name='{GUEST_AGENT_CHANNEL}'][@state='connected']"
    return fromstring(xml).find(channel) is not None


def read_machines(capabilities: str) -> tuple[str, ...]:
    """The versioned q35 machine types, newest first."""
    machines = fromstring(capabilities).findall(f"guest/arch[@name='{ARCH}']/machine")
    names = {each.text for each in machines if each.text and each.text.startswith("pc-q35-")}
    # Some distributions name machine types for their releases, which do not sort.
    default = next((each.get("canonical") for each in machines if each.text == "q35"), None)
    return tuple(
        sorted(names, key=lambda name: (name == default, natural_order(name)), reverse=True)
    )


def read_cpu_attributes(capabilities: str) -> dict[str, str]:
    host = fromstring(capabilities)
    found = {f"cpu.{tag}": host.findtext(f"host/cpu/{tag}") for tag in ("arch", "model", "vendor")}
    return {name: value for name, value in found.items() if value}


def read_address_bits(capabilities: str) -> int:
    """The width of physical addresses that this host can give a guest."""
    width = fromstring(capabilities).find("host/cpu/maxphysaddr[@bits]")
    if width is None:
        return _QEMU_ADDRESS_BITS
    return min(int(width.attrib["bits"]), _MAX_ADDRESS_BITS)


def read_hyperv(domain_capabilities: str) -> tuple[str, ...]:
    values = fromstring(domain_capabilities).findall("features/hyperv/enum[@name='features']/value")
    return tuple(value.text for value in values if value.text)


def read_features(domain_capabilities: str) -> tuple[str, ...]:
    offered = fromstring(domain_capabilities)

    def has(path: str, enum: str, value: str) -> bool:
        return offered.find(f"{path}/enum[@name='{enum}'][value='{value}']") is not None

    uefi = has("os", "firmware", "efi")
    features = {
        "uefi": uefi,
        # QEMU brings its own BIOS, for which some distributions ship no descriptor.
        "bios": True,
        "secure-boot": uefi and has("os/loader", "secure", "yes"),
        "tpm": has("devices/tpm", "backendModel", "emulator")
        and has("devices/tpm", "backendVersion", "2.0"),
    }
    return tuple(name for name, present in features.items() if present)
