import pytest

from moorage.client import Conflict, Constraint, Invalid, NoCapacity, Undecided
from moorage.messages.events import HostCordoned, HostUncordoned
from moorage.planning.gpus import packing
from tests.harness import GIB, cards_of, host, offline, pool, vm


def hosts_of(batch):
    return [member.host for member in batch.instances]


def refusal(planner, request):
    with pytest.raises(NoCapacity) as refused:
        planner.create(request)
    return refused.value


def test_first_vgpu_locks_an_equal_size_card_to_its_size_not_its_type():
    planner = offline(host("gpu-3", gpus=["T4"]))
    planner.create(vm("render-1", gpu="T4-8Q"))

    refused = refusal(planner, vm("web", gpu="T4-4Q"))

    assert "has 8 GiB free, but is locked to 8 GiB vGPUs by render-1" in refused.message
    assert hosts_of(planner.create(vm("compute", gpu="T4-8C"))) == ["gpu-3"]


def test_profiles_maximum_is_not_memory_divided_by_size():
    planner = offline(host("gpu-1", cpus=999, gpus=["A40"]))

    assert refusal(planner, vm("web", count=48, gpu="A40-1Q")).fits == 32


@pytest.mark.parametrize("spelling", ["T4-4Q", "t4-4q", "GRID T4-4Q", "nvidia-232", " T4-4Q "])
def test_profile_is_found_however_it_is_written(spelling):
    batch = offline(host("gpu-1", gpus=["T4"])).create(vm("web", gpu=[spelling, "T4-4Q"]))

    assert [gpu.profile for gpu in batch.instances[0].gpus] == ["T4-4Q", "T4-4Q"]


def test_empty_profile_is_invalid():
    with pytest.raises(Invalid, match="GPU profile ''"):
        offline(host("gpu-1", gpus=["T4"])).create(vm("web", gpu=":1"))


def test_two_sizes_in_one_instance_take_two_equal_size_cards():
    planner = offline(host("gpu-1", gpus=["T4", "T4"]))
    mixed = ["T4-4Q", "T4-8Q"]

    assert "but not as same-card asks" in str(
        refusal(planner, vm("a", gpu=mixed, gpu_policy="same-card"))
    )
    assert len(cards_of(planner.create(vm("b", gpu=mixed)).instances[0])) == 2


def test_batch_fits_where_seating_members_one_by_one_would_strand_the_last():
    planner = offline(host("gpu-1", gpus=["T4"] * 3))

    batch = planner.create(vm("web", count=3, gpu="T4-8Q:2", gpu_policy="distinct-cards"))

    assert [len(cards_of(member)) for member in batch.instances] == [2, 2, 2]


@pytest.mark.parametrize("policy", ["any", "distinct-cards"])
def test_eight_gpus_on_eight_card_hosts_need_no_search(policy, monkeypatch):
    monkeypatch.setattr(packing, "SEARCH_STEPS", 500)
    packing.most_members.cache_clear()
    planner = offline(host("gpu", count=50, gpus=["T4"] * 8))

    assert refusal(planner, vm("web", count=999, gpu="T4-4Q:8", gpu_policy=policy)).fits == 200


def test_many_small_profiles_on_many_cards_are_counted_exactly():
    planner = offline(host("gpu-1", cpus=999, memory_mib=999 * GIB, gpus=["A40"] * 8))

    refused = refusal(planner, vm("web", count=99, gpu=["A40-1Q:2", "A40-2Q", "A40-4Q"]))

    # 36 members take 72 of 96 places on three cards, 36 of 48 on two, and 36 of 36 on three.
    assert refused.fits == 36


def test_reaching_the_search_bound_is_not_a_refusal(monkeypatch):
    monkeypatch.setattr(packing, "SEARCH_STEPS", 3)
    packing.most_members.cache_clear()

    with pytest.raises(Undecided):
        offline(host("gpu-1", gpus=["T4"] * 3)).create(vm("web", count=9, gpu=["T4-4Q", "T4-8Q"]))


def test_cpu_ratio_adds_capacity_but_no_instance_outgrows_the_host():
    planner = offline(host("gpu-1", cpus=11, reserved_cpus=1, cpu_ratio=1.1))

    assert refusal(planner, vm("small", count=12, vcpus=1)).fits == 11
    assert "has 10 vCPUs for one instance, of the 11" in str(refusal(planner, vm("big", vcpus=11)))


def test_memory_of_a_guest_with_a_gpu_is_never_overcommitted():
    planner = offline(host("gpu-1", memory_mib=16 * GIB, memory_ratio=2, gpus=["T4", "T4"]))

    assert refusal(planner, vm("plain", count=9)).fits == 8
    assert refusal(planner, vm("pinned", count=5, gpu="T4-1Q")).fits == 4
    planner.create(vm("pinned", count=3, gpu="T4-1Q"))
    assert refusal(planner, vm("plain", count=9)).fits == 2


def test_each_guest_is_charged_its_overhead():
    planner = offline(
        host("gpu-1", memory_mib=18 * GIB, reserved_memory_mib=2 * GIB, guest_overhead_mib=256)
    )

    assert refusal(planner, vm("web", count=4)).fits == 3


def test_node_pool_and_constraints_choose_hosts():
    planner = offline(
        host("a", meta={"rack": "1"}),
        host("b", meta={"rack": "2"}),
        host("c", meta={"rack": "2"}, node_pool="lab"),
    )
    rack_2 = (Constraint("${meta.rack}", "=", "2"),)

    assert hosts_of(planner.create(vm("x", node_pool="default", constraints=rack_2))) == ["b"]
    assert hosts_of(planner.create(vm("y", node_pool="lab"))) == ["c"]


def test_group_is_spread_across_requests_and_skips_hosts_without_the_key():
    planner = offline(
        host("a", count=2, meta={"rack": "a"}), host("b", meta={"rack": "b"}), host("nowhere")
    )
    planner.create(vm("one", anti_affinity="db", spread_by="meta.rack"))

    assert hosts_of(planner.create(vm("two", anti_affinity="db"))) == ["b"]
    assert refusal(planner, vm("three", anti_affinity="db")).detail["removed"] == {
        "have a member of group db in the same meta.rack": 3,
        "have no meta.rack": 1,
    }
    with pytest.raises(Conflict, match=r"both meta\.rack and meta\.row"):
        planner.create(vm("four", anti_affinity="db", spread_by="meta.row"))


def test_racks_that_share_pools_are_matched_not_taken_in_order():
    nfs = {name: pool(name, 1, shared=True, headroom_percent=0) for name in ("x", "y")}
    planner = offline(
        host("a", meta={"rack": "1"}, storage=[nfs["x"]]),
        host("b", meta={"rack": "1"}, storage=[nfs["y"]]),
        host("c", meta={"rack": "2"}, storage=[nfs["x"]]),
    )

    batch = planner.create(
        vm("db", count=2, disks_mib=(GIB,), anti_affinity="db", spread_by="meta.rack")
    )

    assert sorted(hosts_of(batch)) == ["b", "c"]


def test_instance_without_a_gpu_leaves_the_cpus_that_gpus_need():
    planner = offline(host("a-gpu", cpus=8, gpus=["T4"]), host("z-plain"))

    assert hosts_of(planner.create(vm("web", vcpus=8))) == ["z-plain"]


def test_small_vgpus_share_a_card_and_keep_the_others_whole():
    planner = offline(host("gpu", count=2, gpus=["T4", "T4"]))

    for number in range(4):
        planner.create(vm(f"small-{number}", gpu="T4-4Q"))

    assert len(planner.create(vm("big", count=3, gpu="T4-16Q")).instances) == 3


def test_refusal_counts_the_hosts_that_each_rule_removed():
    planner = offline(
        host("cpu", count=8),
        host("lab", count=2, gpus=["T4"], node_pool="lab"),
        host("small", memory_mib=3 * GIB, gpus=["T4"]),
    )

    refused = refusal(planner, vm("web", gpu="T4-4Q", node_pool="default"))

    assert refused.message.splitlines()[1:] == [
        "  11 hosts: 8 have no card that offers T4-4Q, 2 are not in node pool default, "
        "1 has too little free memory",
        "  nearest: small has 3,072 MiB of memory for one instance, of the 4,096 MiB needed",
    ]


def test_order_of_hosts_makes_no_difference():
    hosts = [host(f"gpu-{n}", cpus=8 + n % 3, gpus=["T4", "A10"][: 1 + n % 2]) for n in range(9)]

    def plans(planner):
        return [
            planner.create(vm(f"vm{n}", count=3, min_count=1, gpu=gpu))
            for n, gpu in enumerate(["T4-4Q", "A10-8Q", "T4-8Q:2", "T4-4Q", ()])
        ]

    assert plans(offline(*hosts)) == plans(offline(*reversed(hosts)))


def test_offline_plan_repeats_its_answer_as_a_cell_would():
    planner = offline(host("gpu-1"))
    first = planner.create(vm("web", request_id="a1"))

    assert planner.create(vm("web", request_id="a1")) == first
    with pytest.raises(Conflict, match="another request"):
        planner.create(vm("other", request_id="a1"))


def test_batch_with_disks_in_a_shared_pool_packs_as_single_creates_do():
    planner = offline(host("h", count=8, cpus=16, storage=[pool("nfs", shared=True)]))

    batch = planner.create(vm("web", count=8, disks_mib=(GIB,)))

    assert {member.host for member in batch.instances} == {"h-1"}


def test_spread_measures_an_overcommitted_host_by_its_capacity():
    planner = offline(host("a", cpus=16, cpu_ratio=4), host("b", cpus=64))
    planner.policy = "spread"

    batch = planner.create(vm("web", count=8, vcpus=4))

    assert [member.host for member in batch.instances].count("a") == 4


def test_changes_of_hosts_crowd_nothing_out_of_the_planners_memory():
    planner = offline(host("h"))
    sizes = []
    for _ in range(3):
        planner.record(HostCordoned("h"), HostUncordoned("h"))
        planner.create(vm("web", dry_run=True))
        sizes.append(len(planner.cell.rooms.ranking_cache))

    assert sizes[0] == sizes[-1]
