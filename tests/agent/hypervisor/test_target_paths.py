from xml.etree.ElementTree import canonicalize

import pytest
from msgspec.structs import replace

from moorage.agent.domains import DiskSource, DomainDisk, DomainNic, GuestFiles
from moorage.agent.errors import HostError
from moorage.agent.hypervisor.definition import Site, domain_xml
from moorage.agent.hypervisor.target_paths import fitted_xml, paths_for
from tests.agent.hypervisor.specs import domain_spec

WEB = domain_spec(firmware="uefi", tpm=True, nics=(DomainNic("lan", "02:00:00:00:00:0a"),))


def on_host(root):
    overlay = DiskSource(f"{root}/disk.qcow2", "qcow2", backing=DiskSource(f"{root}/base", "raw"))
    disks = DomainDisk(overlay, 0, "boot"), DomainDisk(DiskSource(f"{root}/raw", "raw"), 3, "data")
    site = Site(
        domain_type="kvm",
        bridges={"lan": f"br-{len(root)}"},
        console_log=f"{root}/log",
        address_bits=46,
        hyperv=(),
    )
    return replace(WEB, disks=disks, files=GuestFiles(f"{root}/guest", f"{root}/seed")), site


def test_a_fitted_domain_is_what_the_other_host_would_have_defined():
    here, there = on_host("/a"), on_host("/mnt/<'b'> & c")

    fitted = fitted_xml(domain_xml(*here), paths_for(*there))

    assert canonicalize(fitted) == canonicalize(domain_xml(*there))


@pytest.mark.parametrize(
    ("lack", "fault"),
    [
        ({"disks": {}}, "the disk boot"),
        ({"disks": {"boot": ("/b/disk.qcow2",)}}, "the disk boot"),
        ({"bridges": {}}, "no bridge for the NIC 02:00:00:00:00:0a"),
    ],
)
def test_no_path_of_this_host_is_sent_for_want_of_the_others(lack, fault):
    with pytest.raises(HostError, match=fault):
        fitted_xml(domain_xml(*on_host("/a")), replace(paths_for(*on_host("/b")), **lack))
