"""Fitting a running domain's XML to the host that is to receive it. It does no I/O."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring, tostring

from moorage.agent.domains import DiskSource, DomainSpec
from moorage.agent.errors import HostError
from moorage.agent.hypervisor.definition import SEED_SERIAL, Site, bridge_of, nvram_path
from moorage.domain.guests.transfers import TargetPaths


def paths_for(spec: DomainSpec, site: Site) -> TargetPaths:
    disks = {disk.serial: tuple(_paths(disk.source)) for disk in spec.disks}
    if spec.files.seed is not None:
        disks[SEED_SERIAL] = (spec.files.seed,)
    return TargetPaths(
        disks=disks,
        bridges={nic.mac.lower(): bridge_of(nic, site) for nic in spec.nics},
        nvram=nvram_path(spec.files),
        console_log=site.console_log,
    )


def fitted_xml(xml: str, paths: TargetPaths) -> str:
    """Only what lies on the host's side of each device changes."""
    domain = fromstring(xml)
    for disk in domain.findall("devices/disk"):
        if disk.get("device") != "cdrom" or disk.find("source[@file]") is not None:
            _fit_disk(disk, paths)
    for interface in domain.findall("devices/interface"):
        mac = _child(interface, "mac").attrib["address"]
        if mac not in paths.bridges:
            raise HostError(f"the other host has no bridge for the NIC {mac}")
        _child(interface, "source").set("bridge", paths.bridges[mac])
    for nvram in domain.findall("os/nvram"):
        nvram.text = paths.nvram
    # The first serial port is listed again as the console.
    for log in domain.findall("devices/*/log"):
        log.set("file", paths.console_log)
    return tostring(domain, encoding="unicode")


def _fit_disk(disk: Element, paths: TargetPaths) -> None:
    serial = disk.findtext("serial", "")
    sources, chain = disk.findall(".//source[@file]"), paths.disks.get(serial, ())
    if not chain or len(sources) != len(chain):
        name = serial or _child(disk, "target").attrib["dev"]
        raise HostError(f"the other host does not have the disk {name} as the guest has it")
    for source, path in zip(sources, chain, strict=True):
        source.set("file", path)


def _paths(source: DiskSource | None) -> Iterator[str]:
    while source is not None:
        yield source.path
        source = source.backing


def _child(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    if child is None:
        raise HostError(f"the guest's {parent.tag} has no {tag}, so Moorage did not make it")
    return child
