"""Discovery of mdev parents, and what the agent's file changes, on trees written here."""

import os
import uuid

import pytest

from moorage.agent.errors import HostError
from moorage.agent.gpus.kind import CardNotReady
from moorage.agent.gpus.memory import BLANK, GpuMemory
from moorage.agent.gpus.nvidia.nvml import CardFacts, Partition, TypeFacts
from moorage.agent.gpus.nvidia.types import partition_of
from moorage.domain.errors import Invalid
from moorage.domain.gpus.cards import CardModel, Profile, Vgpu
from moorage.messages.reports import DesiredVgpu
from tests.agent.gpus.trees import ID, Says, a10, counts, fits, nvidia

CARD = "0000:41:00.0"
VGPU = DesiredVgpu(ID, CARD, "A10-12Q")


def test_a_host_without_gpus_has_no_cards(tree):
    found = tree.discover()

    assert (found.card_sets, found.vgpus, found.skipped, found.attributes) == ((), {}, {}, {})


def test_an_nvidia_card_is_read_from_its_descriptions(tree):
    types = {
        "nvidia-557": nvidia("NVIDIA A40-1Q", 1024, 32, 0),
        "nvidia-565": nvidia("GRID A40-24Q", 24576, 2, 1),
    }
    tree.parent(CARD, types, numa_node=1)
    tree.mdev(CARD, "nvidia-565")
    (tree.root / "module/nvidia").mkdir(parents=True)
    (tree.root / "module/nvidia/version").write_text("550.90.05\n")

    found = tree.discover()

    profiles = (
        Profile("A40-1Q", 1024, 32, "nvidia-557", "A40 Q"),
        Profile("A40-24Q", 24576, 2, "nvidia-565", "A40 Q"),
    )
    ((card, model),) = found.cards
    assert (card.numa_node, model) == (1, CardModel("A40", "equal-size", 49152, profiles, 32))
    assert found.vgpus == {ID: Vgpu(CARD, "A40-24Q", 24576)}
    assert found.attributes == {"gpu.models": "A40", "gpu.driver.version": "550.90.05"}


def test_the_catalogue_stands_in_for_names_and_descriptions(tree):
    tree.parent(CARD, counts(nvidia_232=4, nvidia_233=2, nvidia_99999=8), numa_node=-1)

    found = tree.discover()

    ((card, model),) = found.cards
    assert (card.numa_node, model.name, fits(model)) == (None, "T4", {"T4-4Q": 4, "T4-8Q": 2})
    assert "the catalogue lacks it" in found.skipped[f"{CARD} nvidia-99999"]


def test_the_kernels_samples_share_one_pool(tree):
    tree.parent("mtty", counts(mtty_1=22, mtty_2=11))
    tree.mdev("mtty", "mtty-2")
    tree.parent("mbochs", counts(mbochs_small=64, mbochs_medium=16, mbochs_large=4))
    tree.parent("mdpy", counts(mdpy_vga=4, mdpy_xga=4, mdpy_hd=4))

    models = tree.models()

    assert {model.sharing for model in models.values()} == {"pooled"}
    assert {card: list(fits(model).values()) for card, model in models.items()} == {
        "mtty": [24, 12],
        "mbochs": [64, 16, 4],
        "mdpy": [4, 4, 4],
    }


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        # By the number that ends a type's name: what is held, and what is available then.
        ([([], {4: 1, 8: 2}), ([8], {4: 0, 8: 1}), ([4], {4: 0, 8: 0})], {4: 1, 8: 2}),
        (
            [
                ([], {1: 1, 2: 2, 4: 5, 8: 7}),
                ([4, 4], {1: 0, 2: 1, 4: 3, 8: 4}),
                ([1], {1: 0, 2: 0, 4: 1, 8: 1}),
            ],
            {1: 1, 2: 1, 4: 3, 8: 7},
        ),
    ],
    ids=["256 MiB aperture", "1 GiB aperture"],
)
def test_gvt_g_is_one_pool_however_full(tree, states, expected):
    for index, (held, available) in enumerate(states):
        tree.parent(f"igd{index}", counts(**{f"i915_GVTg_V5_{n}": available[n] for n in available}))
        for number in held:
            tree.mdev(f"igd{index}", f"i915-GVTg_V5_{number}", str(uuid.uuid4()))

    (model,) = set(tree.models().values())

    assert fits(model) == {f"GVTg_V5_{number}": most for number, most in expected.items()}


def test_virtual_functions_are_handles_and_not_capacity(tree):
    for function in range(32):
        tree.parent(f"0000:41:{function:02x}.4", a10(), physfn=CARD)
    tree.parent("0000:81:00.4", a10(), physfn="0000:81:00.0")
    tree.mdev("0000:41:07.4", "nvidia-596")

    twelves = {card: fits(model)["A10-12Q"] for card, model in tree.models().items()}

    assert twelves == {CARD: 2, "0000:81:00.0": 1}
    assert tree.discover().vgpus[ID].card == CARD


def test_a_vgpu_goes_to_a_free_function_and_is_looked_for_afterwards(tree):
    tree.parent("0000:41:00.4", a10(available=0), physfn=CARD)
    tree.mdev("0000:41:00.4", "nvidia-596", str(uuid.uuid4()))
    tree.parent("0000:41:00.5", a10(available=1), physfn=CARD)
    gpus = tree.gpus()

    with pytest.raises(HostError, match="no device appeared"):
        gpus.create(gpus.choose(VGPU, BLANK, ()), BLANK)

    assert (tree.type("0000:41:00.5", "nvidia-596") / "create").read_text() == ID
    assert (tree.type("0000:41:00.4", "nvidia-596") / "create").read_text() == ""


def test_a_vgpu_waits_for_functions_that_the_driver_has_yet_to_take_up(tree):
    tree.gpu(CARD, sriov_numvfs=32)
    tree.parent("0000:41:00.4", a10(available=0), physfn=CARD)
    tree.mdev("0000:41:00.4", "nvidia-596", str(uuid.uuid4()))
    gpus = tree.gpus()

    with pytest.raises(CardNotReady, match="only 1 of 32 functions"):
        gpus.create(gpus.choose(VGPU, BLANK, ()), BLANK)


def test_a_removal_is_not_believed_while_the_device_is_there(tree):
    tree.parent("0000:41:00.4", a10(available=0), physfn=CARD)
    tree.mdev("0000:41:00.4", "nvidia-596")
    gpus = tree.gpus()

    with pytest.raises(HostError, match="still there"):
        gpus.remove(gpus.find(VGPU, BLANK), BLANK, ())


def a100(*available):
    types = {
        "nvidia-473": ("GRID A100-40C", 40960, 1),
        "nvidia-474": ("GRID A100-1-5C", 5120, 7),
        "nvidia-476": ("GRID A100-3-20C", 20480, 2),
        "nvidia-706": ("GRID A100-1-5CME", 5120, 1),
        "nvidia-707": ("GRID A100-3-20A", 20480, 2),
    }
    return {id: nvidia(*each, int(each[0][5:] in available)) for id, each in types.items()}


def test_a_board_that_could_be_partitioned_offers_its_other_profiles(tree):
    tree.parent("card", a100("A100-40C"))

    assert fits(tree.models()["card"]) == {"A100-40C": 1}


def test_each_mig_partition_is_offered_once_however_many_functions_show_it(tree):
    for function in range(16):
        free = ["A100-1-5C", "A100-1-5CME"] if function else []
        tree.parent(f"0000:41:{function:02x}.4", a100(*free), physfn=CARD)
    tree.mdev("0000:41:00.4", "nvidia-476")

    tree.gpu(CARD, driver="nvidia")
    ids = {"1g.5gb": 19, "1g.5gb+me": 20, "3g.20gb": 9}
    types = {
        type_id: TypeFacts(each["name"], 0, 0, ids.get(shape, 0) if shape else None)
        for type_id, each in a100().items()
        for shape in [partition_of(each["name"])]
    }
    made = tuple(Partition(n, profile, n) for n, profile in enumerate((19, 19, 20, 9)))
    nvml = Says(CardFacts(types, is_mig=True, partitions=made))

    counted, uncounted = tree.discover(nvml=nvml), tree.discover()

    assert fits(counted.cards[0][1]) == {"A100-1-5C": 2, "A100-1-5CME": 1, "A100-3-20C": 1}
    assert (counted.cards[0][1].sharing, counted.cards[0][1].capacity) == ("pooled", 35 * 1024)
    assert counted.skipped == {f"{CARD} A100-3-20A": "its partitions are offered as A100-3-20C"}
    assert fits(uncounted.cards[0][1]) == {"A100-1-5C": 1, "A100-1-5CME": 1, "A100-3-20C": 1}
    assert "NVML" in uncounted.skipped[f"{CARD} MIG"]


@pytest.mark.parametrize(
    ("types", "reason"),
    [
        (counts(acme_4=2), "not known how its types"),
        (counts(mtty_1=24, mtty_9=2), "not known how much of the card mtty-9 takes"),
        (counts(mtty_1=0), "room for nothing"),
        (counts(nvidia_1=2), "does not tell the framebuffer"),
        ({"nvidia-1": nvidia("GRID X-1Q", 0, 4, 4)}, "does not tell the framebuffer"),
        ({"nvidia-1": nvidia("GRID X-1Q", 1024, 4, "many")}, "'many', not a count"),
        ({"nvidia-1": {"name": "GRID X-1Q"}}, "available_instances"),
        (a10() | {"nvidia-1": nvidia("GRID A10-1Q", 1024, 4, 4)}, "the same name"),
        ({os.fsdecode(b"nvidia-\xff"): nvidia("", 1024, 4, 4)}, "not text"),
        ({}, "no types"),
    ],
)
def test_an_odd_parent_costs_only_itself(tree, types, reason):
    tree.parent("odd", types)
    tree.parent("sound", a10())

    assert list(tree.models()) == ["sound"]
    assert reason in tree.discover().skipped["odd"]


def test_entries_that_are_no_devices_cost_only_themselves(tree):
    tree.parent("sound", a10())
    tree.parent(os.fsdecode(b"\xff"), a10())
    tree.link("class/mdev_bus/dangling", "nowhere")
    tree.link("class/mdev_bus/loop", "loop")
    (tree.root / "class/mdev_bus/file").touch()

    found = tree.discover()

    assert [card.id for card, _ in found.cards] == ["sound"]
    assert found.skipped.keys() == {"\\udcff", "dangling", "loop", "file"}


def test_an_nvidia_card_that_offers_nothing_is_told_of(tree):
    tree.gpu("0000:01:00.0", driver="nouveau")
    tree.gpu("0000:02:00.0", driver="nvidia", sriov_totalvfs=32, sriov_numvfs=0)
    tree.gpu("0000:03:00.0", driver="nvidia")
    tree.device("0000:04:00.0", vendor="0x8086", device_="0x1572", class_="0x020000")

    found = tree.discover()

    assert found.to_set_up == ("0000:02:00.0",)
    assert [reason.split(";")[0].split(":")[0] for reason in found.skipped.values()] == [
        "its driver is nouveau",
        "its virtual functions are not enabled",
        "its driver offers no vGPUs",
    ]


def test_the_file_describes_a_card_whose_driver_does_not(tree):
    tree.parent("card", counts(acme_1=4))
    models = {
        name: {"sharing": "pooled", "capacity": 4, "profiles": {profile: {"size": 1}}}
        for name, profile in (("other", "acme-2"), ("acme", "acme-1"))
    }

    assert fits(tree.models(models=models)["card"]) == {"acme-1": 4}
    assert "no acme-2" in tree.discover(models=models, cards={"card": "other"}).skipped["card"]


def test_the_file_excludes_cards_and_profiles(tree):
    tree.parent("0000:41:00.4", a10(), physfn=CARD)
    tree.parent("kept", counts(nvidia_230=0, nvidia_232=3, nvidia_227=3, nvidia_228=0))
    tree.mdev("kept", "nvidia-227")

    found = tree.discover(
        exclude_cards=[CARD], exclude_profiles=["*a", "nvidia-230"], max_per_instance=2
    )

    assert [(card.id, fits(model)) for card, model in found.cards] == [("kept", {"T4-4Q": 4})]
    assert found.skipped == {CARD: "the agent's file excludes it"}
    assert (found.vgpus[ID].size, found.max_gpus_per_instance) == (4096, 2)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"passthrough": [{"address": "3b:00.0"}]}, "not a PCI address"),
        ({"passthrough": [{"address": CARD, "id": "A40"}]}, "like 10de:2235"),
        ({"passthrough": [{"address": CARD, "model": "A:40"}]}, "no colon"),
        ({"passthrough": [{"address": CARD}, {"address": CARD}]}, "twice"),
        ({"cards": {CARD: "L4"}}, "not one of the models"),
        ({"max_per_instance": 0}, "from 1 to 16"),
    ],
)
def test_a_mistake_in_the_file_is_explained(tree, settings, complaint):
    with pytest.raises(Invalid, match=complaint):
        tree.gpus(**settings)


def test_the_file_may_spell_addresses_as_nvidia_smi_and_is_told_of_those_that_miss(tree):
    tree.parent("0000:af:00.0", a10())
    tree.parent("0000:3b:00.0", counts(acme_1=4))

    found = tree.discover(
        exclude_cards=["00000000:AF:00.0", "Typo"],
        models={"acme": {"profiles": {"acme-1": {"size": 1}}}},
        cards={"00000000:3B:00.0": "acme", CARD: "acme"},
    )

    assert [card.id for card, _ in found.cards] == ["0000:3b:00.0"]
    assert found.skipped == {
        "0000:af:00.0": "the agent's file excludes it",
        "Typo": "gpus.exclude_cards names it, but this host has no such card",
        CARD: "gpus.cards names it, but this host has no such card",
    }


def test_a_t4_never_has_its_functions_enabled(tree):
    tree.gpu(CARD, "0x1eb8", driver="nvidia", sriov_totalvfs=16, sriov_numvfs=0)

    assert tree.discover().to_set_up == ()


def test_nor_has_a_card_that_worked_without_them_until_it_is_replaced(tree):
    tree.gpu(CARD, driver="nvidia", sriov_totalvfs=16, sriov_numvfs=0)
    tree.parent(CARD, a10())
    before = tree.discover()
    memory = GpuMemory(before.card_sets, before.traits)
    (tree.root / "class/mdev_bus" / CARD).unlink()

    assert tree.gpus().discover(memory).to_set_up == ()
    tree.gpu(CARD, "0x26b9")
    assert tree.gpus().discover(memory).to_set_up == (CARD,)


def test_the_links_of_a_copied_tree_stay_inside_it(tree):
    tree.parent("copied", a10())
    tree.link("class/mdev_bus/copied", "/sys/devices/copied")
    tree.link("class/mdev_bus/absolute", tree.root.parent)
    tree.link("class/mdev_bus/relative", "../../..")

    found = tree.discover()

    assert [card.id for card, _ in found.cards] == ["copied"]
    assert found.skipped.keys() == {"absolute", "relative"}
