"""What this host can offer a guest. Everything here blocks."""

import os
import platform
from collections.abc import Mapping
from pathlib import Path

import libvirt

from moorage.agent.errors import HostError
from moorage.agent.hypervisor import descriptions
from moorage.agent.hypervisor.definition import Site
from moorage.agent.hypervisor.settings import DomainType
from moorage.agent.nameplate import boot_id
from moorage.agent.ports import Capabilities


def read_capabilities(
    connection: libvirt.virConnect, domain_type: DomainType, bridges: Mapping[str, str]
) -> Capabilities:
    host = connection.getCapabilities()
    machines = descriptions.read_machines(host)
    if not machines:
        raise HostError("libvirt knows of no q35 machine type: install qemu-system-x86")
    guest = connection.getDomainCapabilities(None, descriptions.ARCH, machines[0], domain_type)
    _, memory_mib, cpus, *_ = connection.getInfo()
    return Capabilities(
        cpus=cpus,
        memory_mib=memory_mib,
        machines=machines,
        features=descriptions.read_features(guest),
        networks=tuple(sorted(name for name, bridge in bridges.items() if _is_bridge(bridge))),
        attributes={
            "kernel.name": "linux",
            "kernel.version": os.uname().release,
            **descriptions.read_cpu_attributes(host),
            "cpu.numcores": str(cpus),
            **_os_attributes(),
            "libvirt.version": _dotted(connection.getLibVersion()),
            "qemu.version": _dotted(connection.getVersion()),
        },
        boot_id=boot_id(),
    )


def site(
    connection: libvirt.virConnect,
    domain_type: DomainType,
    bridges: Mapping[str, str],
    console_log: Path,
) -> Site:
    guest = connection.getDomainCapabilities(None, descriptions.ARCH, "q35", domain_type)
    return Site(
        domain_type=domain_type,
        bridges=bridges,
        console_log=str(console_log),
        address_bits=descriptions.read_address_bits(connection.getCapabilities()),
        hyperv=descriptions.read_hyperv(guest),
    )


def _os_attributes() -> dict[str, str]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return {}
    found = {"os.name": release.get("ID"), "os.version": release.get("VERSION_ID")}
    return {name: value for name, value in found.items() if value}


def _is_bridge(name: str) -> bool:
    return Path("/sys/class/net", name, "bridge").is_dir()


def _dotted(version: int) -> str:
    return f"{version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}"
