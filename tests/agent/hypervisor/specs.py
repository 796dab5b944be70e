"""Domains for tests to define."""

import uuid

from msgspec.structs import replace

from moorage.agent.domains import DomainSpec, GuestFiles, PciDevices
from moorage.domain.guests.slots import NEW_TOPOLOGY
from moorage.domain.guests.specs import Platform

LINUX = Platform(
    os="linux",
    firmware="bios",
    secure_boot=False,
    tpm=False,
    cpu_model="host-model",
    topology=NEW_TOPOLOGY,
)

EVERY_KIND = (
    "0b1c2d3e-0000-4000-8000-000000000001",
    PciDevices(("0000:26:01.4",), managed=False),
    PciDevices(("0001:c1:00.0", "0001:c1:00.1"), managed=True),
)
"""An mdev, a virtual function and a whole card."""


def domain_spec(name="web", **changes):
    """`changes` are fields of the spec, or of its platform."""
    platform = {field: changes.pop(field) for field in LINUX.__struct_fields__ if field in changes}
    plain = DomainSpec(
        id=str(uuid.uuid4()),
        name=name,
        vcpus=1,
        memory_mib=256,
        machine="pc-q35-7.2",
        platform=replace(LINUX, **platform),
        files=GuestFiles(f"/pool/{name}"),
    )
    return replace(plain, **changes)
