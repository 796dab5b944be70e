"""Discovery of NVIDIA's own VFIO driver, on trees written here."""

import re
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.agent.gpus.memory import GpuMemory
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS
from tests.agent.gpus.rig import wanted
from tests.agent.gpus.trees import a10, fits

CARD, FIRST, SECOND = "0000:26:00.0", "0000:26:00.4", "0000:26:00.5"
BOARD = BUILT_IN_CARDS["L40S"]
L40S = replace(BOARD, profiles=tuple(each for each in BOARD.profiles if each.type_id))
"""As a driver without the C series has it."""
EVERY_TYPE = {each.type_id.removeprefix("nvidia-"): each.name for each in L40S.profiles}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"listed": EVERY_TYPE}, {"listed": EVERY_TYPE}),
        ({"current": 1155, "listed": {}}, {"listed": {1155: "L40S-24Q", 1165: "L40S-24A"}}),
        ({"current": 1155, "listed": {}}, {"current": 1165}),
    ],
    ids=["empty", "partly used", "full"],
)
def test_a_card_is_the_same_however_short_its_lists(tree, first, second):
    tree.function(FIRST, CARD, **first)
    tree.function(SECOND, CARD, **second)

    assert tree.models() == {CARD: replace(L40S, max_vgpus=2)}


def test_each_device_is_detected_by_itself(tree):
    tree.function(FIRST, CARD, listed=EVERY_TYPE)
    tree.parent("0000:41:00.4", a10(), physfn="0000:41:00.0")

    kinds = {card: traits.kind for card, traits in tree.discover().traits.items()}

    assert kinds == {CARD: "vendor-vfio", "0000:41:00.0": "mdev"}


def test_what_the_empty_card_listed_is_remembered_and_beats_the_catalogue(tree):
    for function in (FIRST, SECOND):
        tree.function(function, CARD, listed={7: "L40S-24Q", 8: "L40S-48Q"})
    empty = tree.discover()
    tree.function(FIRST, CARD, current=8, listed={})
    tree.function(SECOND, CARD, listed={})

    full = tree.gpus().discover(GpuMemory(empty.card_sets, empty.traits))

    assert full.cards == empty.cards
    assert fits(full.cards[0][1]) == {"L40S-24Q": 2, "L40S-48Q": 1}
    assert full.vgpus == {FIRST: Vgpu(CARD, "L40S-48Q", 49152)}


def test_an_unknown_board_is_skipped_until_the_file_describes_it(tree):
    for function in (FIRST, SECOND):
        tree.function(function, CARD, listed={7: "X9-12Q", 8: "X9-24Q"})
    x9 = {"capacity": 24576, "profiles": {"X9-12Q": {"size": 12288}}}

    unknown, described = tree.discover(), tree.discover(models={"X9": x9})

    assert (unknown.cards, "add it under gpus.models" in unknown.skipped[CARD]) == ([], True)
    assert fits(described.cards[0][1]) == {"X9-12Q": 2}
    assert described.cards[0][1].profiles[0].family == "X9 Q"
    assert list(described.skipped) == [f"{CARD} X9-24Q"]


def test_the_file_adds_a_profile_to_a_built_in_board(tree):
    tree.function(FIRST, CARD, listed={1156: "L40S-48Q", 9: "L40S-48C"})

    model = tree.models(models={"L40S": {"profiles": {"L40S-48C": {"size": 49152}}}})[CARD]

    assert fits(model) == {"L40S-48Q": 1, "L40S-48C": 1}


def test_a_vgpu_of_unknown_size_is_taken_to_fill_its_card(tree):
    tree.function(FIRST, CARD, current=9)
    tree.function(SECOND, CARD, listed={1150: "L40S-4Q"})

    assert tree.discover().vgpus == {FIRST: Vgpu(CARD, "nvidia-9", L40S.capacity)}


def test_an_odd_function_costs_only_its_card(tree):
    tree.function(FIRST, CARD, listed=EVERY_TYPE)
    tree.function(SECOND, CARD, current="busy")
    tree.function("0000:81:00.4", "0000:81:00.0", listed=EVERY_TYPE)

    assert list(tree.models()) == ["0000:81:00.0"]
    assert "'busy', not a count" in tree.discover().skipped[CARD]


def test_a_type_is_read_back_before_the_function_is_attached(tree):
    tree.function(FIRST, CARD, listed=EVERY_TYPE)
    gpus, memory = tree.gpus(), GpuMemory()
    device = gpus.choose(wanted(CARD, "L40S-4Q"), memory, ())
    tree.function(FIRST, CARD, current=1152)

    with pytest.raises(HostError, match="did not take that type"):
        gpus.create(device, memory)
    gpus.remove(device, memory, ())

    assert tree.discover().vgpus[FIRST].profile == "L40S-8Q"


def test_the_documented_model_is_the_same_empty_used_and_full(tree):
    page = (Path(__file__).parents[3] / "docs/gpus.md").read_text()
    models = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["gpus"]["models"]
    found = []
    for current, listed in ((0, {908: "L4-4Q", 912: "L4-24Q"}), (908, {908: "L4-4Q"}), (912, {})):
        tree.function(FIRST, CARD, current=current, listed={} if current else listed)
        tree.function(SECOND, CARD, listed=listed)
        found.append(tree.models(models=models)[CARD])

    assert found == [found[0]] * 3
    assert fits(found[0]) == {"L4-4Q": 2, "L4-24Q": 1}
    assert "`type_id: nvidia-912` under gpus.models" in tree.discover().skipped[CARD]
