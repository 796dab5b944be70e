from xml.etree.ElementTree import fromstring, tostring

import pytest

from moorage.agent.domains import DiskSource, DomainDisk, DomainNic, GuestFiles
from moorage.agent.hypervisor.definition import Site, disk_target, disk_xml, domain_xml
from moorage.domain.guests.slots import Topology
from tests.agent.hypervisor.specs import EVERY_KIND, domain_spec

SITE = Site(
    domain_type="kvm",
    bridges={"lan": "br0"},
    console_log="/log",
    address_bits=46,
    hyperv=("relaxed", "spinlocks", "vpindex", "evmcs"),
)


def defined(**changes):
    return fromstring(domain_xml(domain_spec(**changes), SITE))


def disk(slot, boot=False, source=None):
    return DomainDisk(source or DiskSource(f"/pool/{slot}", "raw"), slot, f"serial-{slot}", boot)


def buses(domain, device):
    addresses = domain.findall(f"devices/{device}/address")
    return [int(address.get("bus"), 16) for address in addresses]


def test_devices_take_the_ports_of_the_guests_own_topology():
    domain = defined(
        topology=Topology(disks=3, nics=2, gpus=4, spare=1),
        disks=(disk(2), disk(0)),
        nics=(DomainNic("lan", "02:00:00:00:00:01"), DomainNic("lan", "02:00:00:00:00:02")),
        vgpus=("first", "second"),
        files=GuestFiles("/pool/web", seed="/seed.iso"),
    )

    assert buses(domain, "disk") == [3, 1, 10]
    assert buses(domain, "interface") == [4, 5]
    assert buses(domain, "hostdev") == [6, 7]
    vgpus = domain.findall("devices/hostdev/source/address")
    assert [address.get("uuid") for address in vgpus] == ["first", "second"]
    assert domain.find("devices/disk[serial='cidata']/readonly") is not None


@pytest.mark.parametrize(
    ("os", "full_seed", "drive"),
    [
        ("windows", True, ("cdrom", "sata")),
        ("windows", False, ("disk", "virtio")),
        ("linux", True, ("disk", "virtio")),
    ],
)
def test_only_a_new_windows_guest_finds_its_seed_on_a_cdrom(os, full_seed, drive):
    domain = defined(os=os, full_seed=full_seed, files=GuestFiles("/pool/web", seed="/seed.iso"))

    (seed,) = domain.findall("devices/disk")
    assert (seed.get("device"), seed.find("target").get("bus")) == drive
    assert (seed.find("source").get("file"), seed.findtext("serial")) == ("/seed.iso", "cidata")
    assert seed.find("readonly") is not None and seed.find("boot") is None


def test_a_function_is_never_managed_and_a_whole_card_keeps_its_group_on_one_port():
    domain = defined(topology=Topology(disks=1, nics=0, gpus=3, spare=0), vgpus=EVERY_KIND)

    assert [
        (each.get("managed"), *each.find("source/address").attrib.values())
        for each in domain.findall("devices/hostdev[@type='pci']")
    ] == [
        ("no", "0x0000", "0x26", "0x01", "0x4"),
        ("yes", "0x0001", "0xc1", "0x00", "0x0"),
        ("yes", "0x0001", "0xc1", "0x00", "0x1"),
    ]
    assert [
        (each.get("bus"), each.get("function"), each.get("multifunction"))
        for each in domain.findall("devices/hostdev/address")
    ] == [("0x2", "0x0", None), ("0x3", "0x0", None), ("0x4", "0x0", "on"), ("0x4", "0x1", None)]


def test_root_ports_lie_in_the_order_in_which_firmware_numbers_buses():
    ports = defined().findall("devices/controller[@model='pcie-root-port']")

    places = [
        tuple(int(port.find("address").get(part), 16) for part in ("bus", "slot", "function"))
        for port in ports
    ]

    assert [int(port.get("index")) for port in ports] == list(range(1, 41))
    assert places == [(0, slot, function) for slot in range(8, 13) for function in range(8)]


def test_only_the_boot_disk_has_a_boot_order():
    domain = defined(disks=(disk(0), disk(4, boot=True)))

    assert [each.findtext("serial") for each in domain.findall(".//disk[boot]")] == ["serial-4"]


def test_a_plugged_disk_is_the_same_as_a_defined_one():
    in_domain = defined(disks=(disk(7),)).find("devices/disk")

    assert disk_xml(disk(7)) == tostring(in_domain, encoding="unicode")


def test_a_backing_chain_is_spelt_out_to_its_end():
    chain = DiskSource("/dev/vg/top", "qcow2", block=True, backing=DiskSource("/base", "raw"))

    top = fromstring(disk_xml(disk(0, source=chain)))

    assert (top.get("type"), top.find("source").attrib) == ("block", {"dev": "/dev/vg/top"})
    assert (top.find("driver").get("type"), top.find("driver").get("cache")) == ("qcow2", "none")
    assert top.find("backingStore[@type='file']/source").attrib == {"file": "/base"}
    assert top.find("backingStore/format").get("type") == "raw"
    end = top.find("backingStore/backingStore")
    assert (end.attrib, len(end)) == ({}, 0)


def test_text_stays_text():
    text = """a'"/><b>&amp;</b>"""
    plain = defined(firmware="uefi", disks=(disk(0),))

    domain = defined(
        name=text,
        firmware="uefi",
        files=GuestFiles(f"/{text}"),
        disks=(DomainDisk(DiskSource(text, "raw"), 0, text),),
    )

    assert [each.tag for each in domain.iter()] == [each.tag for each in plain.iter()]
    assert domain.findtext("title") == domain.findtext("devices/disk/serial") == text
    assert domain.find("devices/disk/source").get("file") == text
    assert domain.findtext("os/nvram") == f"/{text}/nvram.fd"


@pytest.mark.parametrize(("secure_boot", "word"), [(True, "yes"), (False, "no")])
def test_secure_boot_is_always_stated(secure_boot, word):
    features = defined(firmware="uefi", secure_boot=secure_boot).findall("os/firmware/feature")

    assert {each.get("name"): each.get("enabled") for each in features} == {
        "secure-boot": word,
        "enrolled-keys": word,
    }


def test_windows_gets_hyperv_a_local_clock_and_one_socket():
    windows, linux = defined(os="windows", vcpus=8), defined()

    assert [each.tag for each in windows.find("features/hyperv")] == [
        "relaxed",
        "spinlocks",
        "vpindex",
    ]
    assert windows.find("clock").get("offset") == "localtime"
    assert windows.find("cpu/topology").attrib == {"sockets": "1", "cores": "8", "threads": "1"}
    assert linux.find("features/hyperv") is None
    assert linux.find("clock").get("offset") == "utc"


def test_a_named_cpu_model_is_never_swapped_for_another():
    model = defined(cpu_model="EPYC-Rome").find("cpu[@mode='custom']/model")

    assert (model.text, model.get("fallback")) == ("EPYC-Rome", "forbid")
    assert defined().find("cpu").get("mode") == "host-model"


def test_only_gpus_and_vast_memory_tie_a_guest_to_its_hosts_address_width():
    assert defined().find("cpu/maxphysaddr") is None
    for changes in ({"vgpus": ("first",), "memory_mib": 2048}, {"memory_mib": 2**20}):
        assert defined(**changes).find("cpu/maxphysaddr").get("bits") == "46"


def test_a_small_guest_gets_no_more_address_space_than_its_firmware_can_map():
    assert defined(vgpus=("first",), memory_mib=256).find("cpu/maxphysaddr").get("bits") == "43"


def test_a_guest_with_any_kind_of_gpu_keeps_a_screen_of_its_own():
    domain = defined(vgpus=EVERY_KIND)

    assert domain.find("devices/video/model").attrib == {"type": "vga", "primary": "yes"}
    assert [each.get("type") for each in domain.findall("devices/graphics")] == ["vnc"]
    assert {each.get("display", "off") for each in domain.findall("devices/hostdev")} == {"off"}


def test_disk_targets_go_on_past_the_alphabet():
    assert [disk_target(index) for index in (0, 25, 26, 52)] == ["vda", "vdz", "vdaa", "vdba"]
