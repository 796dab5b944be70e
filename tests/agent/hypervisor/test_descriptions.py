import pytest

from moorage.agent.domains import Domain
from moorage.agent.hypervisor import descriptions


def capabilities(machines="", cpu=""):
    return f"""<capabilities><host><cpu>{cpu}</cpu></host>
      <guest><arch name='i686'><machine>pc-q35-99.0</machine></arch></guest>
      <guest><arch name='x86_64'>{machines}</arch></guest></capabilities>"""


def test_machine_types_are_q35_and_newest_first():
    names = ["pc-q35-9.2", "pc-i440fx-10.0", "pc-q35-10.0", "pc-q35-2.10", "pc-q35-2.9"]
    xml = capabilities("".join(f"<machine>{name}</machine>" for name in names))

    assert descriptions.read_machines(xml) == (
        "pc-q35-10.0",
        "pc-q35-9.2",
        "pc-q35-2.10",
        "pc-q35-2.9",
    )


def test_qemus_own_default_comes_before_a_distributions_release_names():
    xml = capabilities(
        "<machine>pc-q35-zesty</machine><machine>pc-q35-8.2</machine>"
        "<machine canonical='pc-q35-8.2'>q35</machine>"
    )

    assert descriptions.read_machines(xml)[0] == "pc-q35-8.2"


@pytest.mark.parametrize(
    ("cpu", "bits"), [("<maxphysaddr bits='39'/>", 39), ("<maxphysaddr bits='52'/>", 46), ("", 40)]
)
def test_a_guest_gets_no_wider_addresses_than_its_host_can_map(cpu, bits):
    assert descriptions.read_address_bits(capabilities(cpu=cpu)) == bits


def test_a_host_without_ovmf_or_swtpm_offers_only_bios():
    xml = """<domainCapabilities>
      <os><enum name='firmware'/><loader><enum name='secure'><value>no</value></enum></loader></os>
      <devices><tpm><enum name='backendModel'><value>passthrough</value></enum></tpm></devices>
    </domainCapabilities>"""

    assert descriptions.read_features(xml) == ("bios",)


def test_a_foreign_domain_is_counted_by_what_it_may_use():
    xml = """<domain><name>stranger</name><uuid>u</uuid>
      <memory unit='KiB'>1048577</memory><currentMemory unit='KiB'>1024</currentMemory>
      <vcpu current='2'>8</vcpu>
      <devices>
        <disk><serial>theirs</serial><alias name='virtio-disk0'/></disk>
        <hostdev type='mdev'><source><address uuid='AB'/></source></hostdev>
        <hostdev type='pci'><source><address bus='0x3b'/></source></hostdev>
      </devices></domain>"""

    assert descriptions.read_domain(xml, "running") == Domain(
        id="u",
        name="stranger",
        state="running",
        vcpus=2,
        memory_mib=1025,
        vgpus=("ab",),
        pci=("0000:3b:00.0",),
    )
