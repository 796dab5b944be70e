"""Choices of the planner that keep a fleet usable."""

import pytest

from moorage.client import Invalid
from moorage.messages.queries import Show
from moorage.planning.scoring import POLICIES
from moorage.scheduler.decisions.hosts import drain
from tests.harness import cards_of, host, offline, vm
from tests.room.fleet import Fleet, t4s


@pytest.mark.parametrize("policy", sorted(POLICIES.keys() - {"spread"}))
@pytest.mark.parametrize("places", [3, 7, 11, 13])
def test_amounts_are_compared_exactly(policy, places):
    card = {"capacity": places, "profiles": {"part": {"size": 1}, "all": {"size": places}}}
    cell = offline(host("gpu", gpus=["X"] * 2), cards={"X": card})
    cell.policy = policy

    parts = [cell.create(vm(f"part{n}", gpu="part")).instances[0] for n in range(places)]

    assert len(set().union(*map(cards_of, parts))) == 1
    cell.create(vm("whole", gpu="all"))


def test_three_thirds_of_an_a10_leave_the_other_one_whole():
    cell = offline(host("gpu", gpus=["A10"] * 2))
    cell.policy = "pack"
    for number in range(3):
        cell.create(vm(f"third{number}", gpu="A10-8Q"))

    assert cell.create(vm("whole", gpu="A10-24Q")).instances[0].host == "gpu"


@pytest.mark.parametrize("cpus", [32, 64])
@pytest.mark.parametrize("asked_for_t4s", [0, 2])
def test_cards_that_nobody_has_asked_for_keep_their_cpus(cpus, asked_for_t4s):
    h100s = [{"model": "H100", "kind": "passthrough"}] * 2
    cell = offline(t4s("t4", cards=2, count=2, cpus=cpus), host("h100", cpus=32, gpus=h100s))
    for number in range(asked_for_t4s):
        cell.create(vm(f"desk{number}", gpu="T4-4Q"))

    for number in range(2):
        cell.create(vm(f"web{number}", vcpus=16))

    cell.create(vm("train", gpu="H100", count=2, vcpus=8))


@pytest.mark.parametrize("verb", ["drain", "move"])
def test_a_move_prefers_a_driver_that_is_no_older_and_says_when_there_is_none(verb):
    fleet = Fleet.of(t4s("source"), t4s("a-older", gpu_driver="535.230.02"), t4s("z-same"))
    fleet.run("desk", gpu="T4-4Q", host="source")

    fleet.on_host("drain", "source") if verb == "drain" else fleet.do("move", "desk")
    assert fleet["desk"].host == "z-same"

    fleet.on_host("cordon", "source")
    (planned,) = drain.preview(fleet.cell, Show(name="z-same"), fleet.offline.context()).instances
    assert (planned.to, "older branch 535" in planned.warning) == ("a-older", True)
    assert fleet.order("move", "desk").warning == planned.warning


def test_a_fleet_file_is_limited_in_all_of_its_cards():
    with pytest.raises(Invalid, match="12,800,000 cards in a fleet is past the limit of 1,000,000"):
        offline(host("gpu", count=100_000, gpus=["T4"] * 128))
