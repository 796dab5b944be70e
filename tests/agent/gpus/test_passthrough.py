"""Whole cards, on trees written here."""

import pytest

from moorage.agent.domains import PciDevices
from moorage.agent.gpus.kind import CardNotReady
from moorage.agent.gpus.memory import BLANK, GpuMemory
from tests.agent.gpus.rig import wanted
from tests.agent.gpus.trees import a10, fits

CARD, AUDIO, BRIDGE, DISK = "0000:41:00.0", "0000:41:00.1", "0000:40:03.1", "0000:42:00.0"


def listed(**fields):
    return {"passthrough": [{"address": CARD} | fields]}


def attached(tree, profile="A40", memory=BLANK, **fields):
    gpus = tree.gpus(**listed(**fields))
    return gpus.create(gpus.choose(wanted(CARD, profile), memory, ()), memory)


def test_a_card_is_offered_whole_only_if_it_is_listed(tree):
    tree.gpu(CARD, driver="vfio-pci")

    assert tree.models() == {}
    assert "list it under gpus.passthrough" in tree.discover().skipped[CARD]
    assert fits(tree.models(**listed())[CARD]) == {"A40": 1}


def test_a_card_that_the_catalogue_lacks_is_named_by_the_file_or_by_its_ids(tree):
    tree.gpu(CARD, "0x740f", vendor="0x1002", class_="0x038000")

    assert fits(tree.models(**listed())[CARD]) == {"1002-740f": 1}
    assert fits(tree.models(**listed(model="MI210"))[CARD]) == {"MI210": 1}


def test_a_guest_takes_every_device_of_the_group_but_its_bridges(tree):
    tree.gpu(CARD, group=[BRIDGE, CARD, AUDIO, DISK])
    tree.device(BRIDGE, class_="0x060400")

    assert f"shares its IOMMU group with {DISK}" in tree.discover(**listed()).skipped[CARD]
    assert attached(tree, companions=[DISK]) == PciDevices((CARD, AUDIO, DISK), managed=True)


def test_the_hosts_display_goes_only_when_the_file_says_so(tree):
    tree.gpu(CARD, boot_vga=1)

    assert "the host's own display" in tree.discover(**listed()).skipped[CARD]
    assert attached(tree, host_display=True).addresses == (CARD,)


def test_a_listed_card_offers_no_vgpus_and_is_refused_while_it_has_any(tree):
    tree.gpu(CARD, "0x2236")
    tree.parent(CARD, a10())
    assert fits(tree.models(**listed())[CARD]) == {"A10": 1}

    tree.mdev(CARD, "nvidia-596")

    assert "it has vGPUs" in tree.discover(**listed()).skipped[CARD]


@pytest.mark.parametrize(
    ("there", "fields", "reason"),
    [
        (None, {}, "no PCI device"),
        ({"group": []}, {}, "no IOMMU group"),
        ({"class_": "0x020000"}, {}, "no GPU or accelerator"),
        ({"sriov_numvfs": 32}, {}, f"sriov-manage -d {CARD}"),
        ({}, {"model": "T4"}, "is A40, not T4"),
        ({}, {"id": "10de:1eb8"}, "is 10de:2235, not 10de:1eb8"),
    ],
)
def test_a_device_that_is_not_fit_is_skipped(tree, there, fields, reason):
    if there is not None:
        tree.gpu(CARD, **there)

    found = tree.discover(**listed(**fields))

    assert found.cards == []
    assert reason in found.skipped[CARD]


def test_another_device_at_a_known_address_is_refused_until_the_file_accepts_it(tree):
    tree.gpu(CARD, "0x9001")
    before = tree.discover(**listed(model="X9"))
    memory = GpuMemory(before.card_sets, before.traits)

    tree.gpu(CARD, "0x9002")

    with pytest.raises(CardNotReady, match="is 10de:9002, not 10de:9001"):
        attached(tree, "X9", memory, model="X9")
    assert attached(tree, "X9", memory, model="X9", id="10de:9002").addresses == (CARD,)
    assert tree.gpus().discover(memory).cards == []


@pytest.mark.parametrize("other", [AUDIO, DISK])
def test_another_device_in_the_group_is_refused_until_the_card_is_forgotten(tree, other):
    tree.gpu(CARD, group=[CARD, AUDIO, DISK])
    tree.device(other, vendor="0x10de", device_="0x1aef")
    before = tree.discover(**listed(companions=[DISK]))
    memory = GpuMemory(before.card_sets, before.traits)

    tree.device(other, vendor="0x144d", device_="0xa808")

    with pytest.raises(CardNotReady, match=f"{other} .* is 144d:a808, not 10de:1aef"):
        attached(tree, memory=memory, companions=[DISK])
    assert tree.gpus(exclude_cards=[CARD], **listed()).discover(memory).traits == {}


def test_a_companion_that_others_may_depend_on_is_refused(tree):
    tree.gpu(CARD, group=[CARD, DISK])
    tree.device(DISK, sriov_numvfs=4)
    assert f"{DISK}, which offers" in tree.discover(**listed(companions=[DISK])).skipped[CARD]

    tree.parent(DISK, a10(), sriov_numvfs=0)
    assert f"{DISK}, which offers" in tree.discover(**listed(companions=[DISK])).skipped[CARD]


def test_addresses_may_be_nvidia_smis_and_a_needless_companion_is_told_of(tree):
    tree.gpu(CARD, group=[CARD, DISK])

    found = tree.discover(
        **listed(address="00000000:41:00.0", companions=["00000000:42:00.0", "0000:AF:00.0"])
    )

    assert list(found.whole) == [CARD, DISK]
    assert list(found.skipped) == [f"{CARD} 0000:af:00.0"]
