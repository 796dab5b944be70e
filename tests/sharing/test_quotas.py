"""Shares, limits and leases, on the services' tables with no NATS."""

import pytest

from moorage.client import Conflict, GpuRequest, Invalid, OverQuota
from moorage.messages import commands
from moorage.messages import events as e
from moorage.messages import operations as ops
from tests.harness import GIB, volume
from tests.sharing.fleet import Fleet


def test_vgpus_add_up_exactly_and_a_refusal_has_the_figures():
    fleet = Fleet(4, lab=0.5)
    fleet.run("lab/desk", gpu="T4-1Q", count=8)

    with pytest.raises(OverQuota, match=r"holds 0\.5 x T4.*\n.*--preemptible") as refused:
        fleet.ask("lab/more", gpu="T4-1Q")

    figures = {"project": "lab", "resource": "T4", "held": 0.5, "asked": 1 / 16, "limit": 0.5}
    assert refused.value.detail == figures


def test_projects_with_no_share_have_the_rest_together():
    fleet = Fleet(3, lab=1, other=None)
    fleet.run("a")
    fleet.run("other/b")

    with pytest.raises(OverQuota, match="projects with no share hold 2 x T4"):
        fleet.ask("other/c")
    with pytest.raises(Conflict, match="the fleet has 3, and other projects' shares take 1"):
        fleet.update("other", share={"t4": 2.5})
    with pytest.raises(Invalid, match="no host has a card of the model 'T44'; did you mean T4"):
        fleet.update("other", share={"T44": 1})


def test_every_path_that_takes_capacity_obeys_the_quota():
    fleet = Fleet(4, 4, lab=1)
    fleet.update("lab", limits={"vcpus": 4, "storage_mib": 10 * GIB, "instances": 3})
    fleet.run("lab/old")
    fleet.do("stop", "lab/old", release=True)
    fleet.run("lab/web", disks_mib=(8 * GIB,))
    grow = commands.ResizeVolume(volume="web-disk1", size_mib=11 * GIB, project="lab")

    for resource, attempt in (
        ("T4", lambda: fleet.order("start", "lab/old")),
        ("T4", lambda: fleet.order("resize", "lab/web", gpus=(GpuRequest("T4-16Q", 2),))),
        ("vcpus", lambda: fleet.order("resize", "lab/web", vcpus=5)),
        ("vcpus", lambda: fleet.ask("lab/new", 0, vcpus=3, preemptible=True)),
        ("instances", lambda: fleet.ask("lab/new", 0, vcpus=1, count=2, queue=True)),
        ("storage_mib", lambda: fleet.ask("lab/new", disks_mib=(3 * GIB,), queue=True)),
        ("storage_mib", lambda: fleet.offline.obey(ops.CREATE_VOLUME, volume("v", project="lab"))),
        ("storage_mib", lambda: fleet.offline.obey(ops.RESIZE_VOLUME, grow)),
    ):
        with pytest.raises(OverQuota) as refused:
            attempt()
        assert refused.value.detail["resource"] == resource


def test_min_count_settles_for_what_the_share_allows():
    assert len(Fleet(8, lab=3).run("lab/job", count=6, min_count=2).instances) == 3


def test_a_project_past_its_quota_is_moved_drained_and_evacuated_and_counts_once():
    fleet = Fleet(1, 1, 1, lab=1)
    fleet.run("lab/web", host="gpu-1")
    fleet.update("lab", share={"T4": 0}, limits={"vcpus": 1})

    fleet.order("move", "lab/web", to="gpu-2")
    assert (fleet.project("lab").used["vcpus"], fleet.project("lab").cards[0].held) == (2, 1)
    fleet.settle()
    fleet.offline.obey(ops.DRAIN_HOST, commands.DrainHost(name="gpu-2"))
    fleet.settle()
    fleet.offline.record(e.HostFenced(fenced := fleet["lab/web"].host))
    fleet.settle()

    assert fleet["lab/web"].state == "running"
    assert fleet["lab/web"].host not in ("gpu-2", fenced)


def test_a_share_that_cannot_be_honoured_says_why():
    fleet = Fleet(1, 1)
    fleet.run("old", count=2)
    fleet.offline.obey(ops.CREATE_PROJECT, commands.CreateProject(name="lab", share={"T4": 2}))
    assert "others hold 2 of the fleet's 2" in fleet.project("lab").cards[0].problem

    fleet.offline.record(e.HostFenced("gpu-1"))

    assert "add up to 2, and the fleet has 1" in fleet.project("lab").cards[0].problem


def test_a_lease_counts_from_the_first_start_and_ends_in_a_release():
    fleet = Fleet(1)
    fleet.run("first", lease_s=100)
    fleet.run("second", lease_s=50, queue=True, disks_mib=(GIB,))
    fleet.do("update", "first", add_lease_s=20)

    fleet.wait(119)
    assert fleet.those("running") == {"first"}
    fleet.wait(50)
    assert (fleet["first"].state, fleet["first"].host) == ("stopped", None)
    assert fleet.those("running") == {"second"}
    fleet.wait(1)
    with pytest.raises(Conflict, match="the lease of second ended"):
        fleet.order("start", "second")
    fleet.do("update", "second", lease_s=10)
    fleet.do("start", "second")
    assert (fleet["second"].state, len(fleet["second"].disks)) == ("running", 1)


def test_a_guest_whose_tpm_is_on_its_host_is_never_released():
    fleet = Fleet(1)
    with pytest.raises(Invalid, match="an eviction would lose the TPM's keys"):
        fleet.ask("keys", tpm=True, preemptible=True)
    fleet.run("keys", tpm=True, lease_s=10)

    fleet.wait(10)

    assert (fleet["keys"].state, fleet["keys"].host) == ("stopped", "gpu-1")
