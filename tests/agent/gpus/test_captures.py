"""Discovery on what real hosts showed. MOORAGE_TEST_DATA names a folder that has vgpu/."""

import csv
import json
import os
import re
from pathlib import Path
from xml.etree.ElementTree import parse

import pytest
from msgspec.structs import replace

from moorage.agent.gpus.nvidia.types import partition_of
from moorage.domain.gpus.cards import without_vendor
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS, MIG_TYPES
from tests.agent.gpus.trees import Tree, fits


@pytest.fixture
def captures():
    folder = Path(os.environ.get("MOORAGE_TEST_DATA", ""), "vgpu")
    if "MOORAGE_TEST_DATA" not in os.environ or not folder.is_dir():
        pytest.skip("the captures are not ours to ship; set MOORAGE_TEST_DATA to their folder")
    return folder


def unpacked(capture, folder):
    for path, text in json.loads(capture.read_text()).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return Tree(folder / "sys")


def test_an_a2_that_is_locked_to_one_size_is_found_whole(captures, tmp_path):
    found = unpacked(captures / "sysfs_a2_vf_mdev.json", tmp_path).discover()

    ((card, model),) = found.cards
    assert (card.id, card.problem, found.skipped) == ("0000:08:01.7", "", {})
    assert model == BUILT_IN_CARDS["A2"]


def test_an_l40s_without_mdevs_is_found_whole(captures, tmp_path):
    found = unpacked(captures / "sysfs_l40s_vf_vendor_vfio.json", tmp_path).discover()

    ((card, model),) = found.cards
    assert (card.id, card.problem, found.skipped) == ("0000:26:00.4", "", {})
    board = BUILT_IN_CARDS["L40S"]  # That host's driver has no C series.
    assert model == replace(board, profiles=tuple(p for p in board.profiles if p.name[-1] != "C"))
    assert (fits(model)["L40S-1Q"], fits(model)["L40S-12Q"]) == (32, 4)


def test_an_a10_behind_bridges_is_passed_through_alone(captures, tree):
    device = parse(captures / "nodedev_a10_pf.xml").find("capability")
    group = [
        "{:04x}:{:02x}:{:02x}.{:x}".format(*(int(part, 16) for part in address.attrib.values()))
        for address in device.findall("iommuGroup/address")
    ]
    card = "0000:41:00.0"
    tree.gpu(card, device.find("product").get("id"), group=group, class_=device.findtext("class"))
    for bridge in set(group) - {card}:
        tree.device(bridge, class_="0x060400")

    found = tree.discover(passthrough=[{"address": card}])

    assert (found.cards[0][1].name, list(found.whole)) == ("A10", [card])


def test_partitions_are_spelled_as_nvidia_smi_does(captures):
    shapes = re.findall(r"MIG (\dg\S+)", (captures / "h100nvl_mig_lgip.txt").read_text())

    names = ["1-12C", "1-12CME", "1-24C", "2-24C", "3-47C", "4-47C", "7-94C"]
    assert shapes == [partition_of(f"H100L-{name}") for name in names]


def test_the_catalogue_agrees_with_the_table_of_types(captures):
    with (captures / "nvidia_types.csv").open() as table:
        for row in csv.DictReader(table):
            name, type_id = without_vendor(row["name"]), f"nvidia-{row['type_id']}"
            if row["mig_slices"]:
                assert MIG_TYPES[type_id] == name
                continue
            profile = BUILT_IN_CARDS[row["card"]].profile(name)
            assert (profile.type_id, profile.size) == (type_id, int(row["framebuffer_mib"]))
            assert row["max_instances"] in ("", str(profile.max))
