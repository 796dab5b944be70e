"""Each invariant stops a decision that no planner should make, and the draft leaves no trace."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from moorage.domain.errors import Internal
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.storage.volumes import VolumeRules
from moorage.messages import events as e
from moorage.scheduler.decisions.instances.create import create
from moorage.state.deciding.draft import rehearse
from tests.harness import host, offline, pool, vm

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def planner():
    """`old` has half of the first card of gpu-1, most of its CPUs, and a disk."""
    planner = offline(host("gpu", count=3, gpus=["T4", "T4"], storage=[pool()]))
    planner.create(vm("old", vcpus=60, gpu="T4-8Q", anti_affinity="db", disks_mib=(1,)))
    planner.record(e.HostCordoned("gpu-3"))
    return planner


def stopped(planner, *events):
    before = planner.hosts(), list(planner.cell.instances.values())
    with pytest.raises(Internal) as error:
        rehearse(planner.cell, events, planner.context())
    assert (planner.hosts(), list(planner.cell.instances.values())) == before
    return error.value.message


def on(card, profile, gib, count=1):
    return (Vgpu(f"0000:{card}:00.0", profile, gib * 1024),) * count


@pytest.mark.parametrize(
    ("asked", "changes", "words"),
    [
        ({}, {"name": "old"}, "two instances are named old"),
        ({}, {"host": "gpu-3"}, "gpu-3 takes no new claims"),
        ({"vcpus": 5}, {"host": "gpu-1"}, "CPUs or memory of gpu-1 are oversold"),
        ({"anti_affinity": "db"}, {"host": "gpu-1"}, "group db has no host of its own"),
        ({"gpu": "T4-8Q:2"}, {"host": "gpu-1", "gpus": on("3b", "T4-8Q", 8, 2)}, "card 0000:3b"),
        ({"gpu": "T4-4Q"}, {"host": "gpu-1", "gpus": on("3b", "T4-4Q", 4)}, "card 0000:3b"),
        ({"gpu": "T4-4Q"}, {"gpus": on("ff", "T4-4Q", 4)}, "card 0000:ff"),
        ({"gpu": "T4-4Q:2"}, {"gpus": on("3c", "T4-4Q", 4)}, "other vGPUs than it asked for"),
        (
            {"gpu": "T4-4Q:2", "gpu_policy": "distinct-cards"},
            {"gpus": on("3c", "T4-4Q", 4, 2)},
            "break its policy",
        ),
        ({"disks_mib": (1,)}, {"host": "gpu-1", "pool": "gpu-2/local"}, "has no pool"),
    ],
)
def test_batch_that_breaks_a_rule_is_stopped(planner, asked, changes, words):
    (created,) = create(planner.cell, vm("new", **asked), planner.context())
    spoilt = replace(created, members=(replace(created.members[0], **changes),))

    assert words in stopped(planner, spoilt)


def test_second_live_claim_is_stopped(planner):
    claim = e.ClaimPlaced(planner.cell.instance("old").id, 2, "gpu-2", on("3b", "T4-8Q", 8))

    assert "may still be running under an earlier claim" in stopped(planner, claim)


@pytest.mark.parametrize(
    ("name", "where", "slot", "words"),
    [
        ("old-disk1", "gpu-1", 1, "two volumes are named old-disk1"),
        ("data", "gpu-1", 0, "has no slot of its own"),
        ("data", "gpu-1", 16, "has no slot of its own"),
        ("data", "gpu-2", 1, "cannot reach volume data"),
    ],
)
def test_disk_that_breaks_a_rule_is_stopped(planner, name, where, slot, words):
    placed = e.VolumePlaced("v", name, where, f"{where}/local", 1, VolumeRules())
    attached = e.DiskAttached(planner.cell.instance("old").id, "v", slot)

    assert words in stopped(planner, placed, attached)


def test_volume_attached_twice_is_stopped(planner):
    other = planner.create(vm("other", host="gpu-1")).instances[0]
    attached = e.DiskAttached(other.id, planner.cell.volume("old-disk1").id, 0)

    assert "attached twice" in stopped(planner, attached)
