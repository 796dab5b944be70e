import json

import pytest

PLAN = "plan --fleet fleet.yaml --workload workload.jsonl"


def line(name, **fields):
    gpus = [{"profile": "T4-4Q", "count": 4}]
    return json.dumps({"name": name, "vcpus": 2, "memory_mib": 4096, "gpus": gpus, **fields})


@pytest.fixture
def moorage(offline):
    offline.write("fleet.yaml", "hosts: [{name: gpu, cpus: 8, memory_mib: 32768, gpus: [T4, T4]}]")
    lines = [line("web"), "", "{oops", line("big", count=2), line("db")]
    offline.write("workload.jsonl", "\ufeff" + "\r\n".join(lines))
    return offline


def test_each_request_is_answered_in_order_and_takes_effect(moorage):
    web, junk, big, db = map(json.loads, moorage.text(f"{PLAN} --json").splitlines())

    assert (junk["error"]["code"], junk["error"]["line"]) == ("invalid", 3)
    assert (big["error"]["code"], big["error"]["fits"]) == ("no_capacity", 1)
    assert web["instances"][0]["gpus"][0]["card"] != db["instances"][0]["gpus"][0]["card"]


def test_a_long_workload_loses_no_line(moorage):
    moorage.write("workload.jsonl", "\n".join(line(f"web{each}") for each in range(600)))

    _, _, *refused = map(json.loads, moorage.text(f"{PLAN} --json").splitlines())

    assert [each["error"]["line"] for each in refused] == list(range(3, 601))


def test_people_get_a_line_for_each_request_and_a_summary(moorage):
    requests, summary = moorage.text(PLAN).split("\n\n")

    assert [text[:6] for text in requests.splitlines()] == ["line 1", "line 3", "line 4", "line 5"]
    assert "2 placed, 1 refused, 1 invalid" in summary
    assert "100.0% of 2 cards" in summary
    assert "GPU, for 1 request from line 4" in summary


def test_summary_says_what_was_stranded_and_why(moorage):
    moorage.write("workload.jsonl", f"{line('web', vcpus=7)}\n{line('db')}")

    assert moorage.text(PLAN).splitlines()[-2:] == [
        "stranded   50.0% of the GPU: 50.0% on hosts out of CPUs",
        "ran out    CPUs, for 1 request from line 2",
    ]


def test_policy_is_chosen_by_name(moorage):
    moorage.write("fleet.yaml", "hosts: [{name: gpu, count: 2, cpus: 8, memory_mib: 32768}]")
    moorage.write("workload.jsonl", line("web", count=2, gpus=[]))

    assert "on gpu-1\n" in moorage.text(f"{PLAN} --policy pack")
    assert "on gpu-1, gpu-2\n" in moorage.text(f"{PLAN} --policy spread")
    assert "usable, pack, spread" in moorage.error(f"{PLAN} --policy tight", 2)["message"]


def test_an_unreadable_file_is_invalid(moorage):
    error = moorage.error("plan --fleet fleet.yaml --workload absent", 2)

    assert "absent" in error["message"]


def test_summary_counts_a_partial_batch_and_no_dry_run(moorage):
    lines = [line("try", dry_run=True), line("web", count=5, min_count=1), line("web-1")]
    moorage.write("workload.jsonl", "\n".join(lines))

    said = moorage.text(PLAN)

    for words in ("would place try", "(2 of 5)", "1 placed, 0 refused, 1 invalid", "GPU, for 1"):
        assert words in said


def test_summary_names_gpu_that_only_the_refused_cannot_use(moorage):
    small = line("small", count=2, gpus=[{"profile": "T4-2Q"}])
    moorage.write("workload.jsonl", f"{small}\n{line('web')}")

    assert "87.5% is free, but of no use to the refused" in moorage.text(f"{PLAN} --policy spread")


def test_a_whole_number_may_have_a_point_and_a_time_is_for_simulate(moorage):
    lines = [line("web", count=2.0), line("db", count=1.5), line("later", at_s=5)]
    moorage.write("workload.jsonl", "\n".join(lines))

    web, db, later = moorage.text(PLAN).splitlines()[:3]

    assert web == "line 1: placed web-1 to web-2 on gpu"
    assert "count must be a whole number" in db
    assert "moorage simulate" in later


def test_people_are_told_what_ruled_the_hosts_out(moorage):
    small = "{name: small, count: 3, cpus: 8, memory_mib: 32768, gpus: [T4]}"
    big = "{name: big, cpus: 8, memory_mib: 32768, gpus: [T4, T4]}"
    moorage.write("fleet.yaml", f"hosts: [{small}, {big}]")
    gpus = [{"profile": "T4-16Q", "count": 2}]
    moorage.write("workload.jsonl", line("web", gpus=gpus, disks_mib=[1024]))

    first, *_, last = moorage.text(PLAN).splitlines()

    assert first.endswith("4 hosts: 4 have no storage pool")
    assert last.endswith("(they have no storage pool), for 1 request from line 1")
