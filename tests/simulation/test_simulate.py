import json
import random
from collections import Counter
from datetime import timedelta

import pytest

from moorage.control.tables import RECONCILERS
from moorage.messages import commands
from moorage.messages.codec import encode
from moorage.scheduler.decisions.instances import power
from moorage.scheduler.decisions.moving import moves
from moorage.simulation.inputs import read_inputs
from moorage.simulation.offline import START
from moorage.simulation.simulate import Simulation
from moorage.state.deciding.tables import Reconciler
from tests.harness import host, offline, pool

ONE_CARD = host("gpu", gpus=["T4"], storage=[pool(size_gib=100)])


def job(name, at_s, runs_s, gpu="T4-16Q", **fields):
    request = {"name": name, "vcpus": 2, "memory_mib": 4096, "gpus": [{"profile": gpu}]}
    return {"at_s": at_s, "runs_s": runs_s} | request | fields


def run(simulation, jobs):
    workload = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in jobs)
    return [json.loads(encode(line)) for line in simulation.run(workload)]


def simulate(*jobs, hosts=(ONE_CARD,)):
    return run(Simulation(offline(*hosts)), jobs)


def story(lines):
    return [f"{line['at_s']} {line['event']} {line['instance']}" for line in lines]


def test_a_job_starts_as_it_arrives_and_ends_once_it_has_run():
    gpus = [{"card": "0000:3b:00.0", "profile": "T4-16Q"}]

    assert simulate(job("web", 5, 60)) == [
        {"at_s": 5, "event": "started", "instance": "web", "host": "gpu", "gpus": gpus},
        {"at_s": 65, "event": "ended", "instance": "web"},
    ]


def test_each_member_of_a_batch_that_does_not_fit_is_refused():
    first, second = simulate("", job("web", 5, 60, count=2))

    assert story([first, second]) == ["5 refused web-1", "5 refused web-2"]
    assert first["error"] == second["error"]
    expected = {"code": "no_capacity", "retryable": False, "fits": 1, "line": 2}
    assert expected.items() <= first["error"].items()


def test_at_one_time_ends_come_first_and_then_arrivals_in_order():
    lines = simulate(job("old", 0, 10), job("z", 10, 5), job("a", 10, 5))

    assert story(lines[1:]) == ["10 ended old", "10 started z", "10 refused a", "15 ended z"]


def test_a_job_of_no_length_has_gone_before_the_next_arrives():
    lines = simulate(job("a", 3, 0), job("b", 3, 0))

    assert story(lines) == ["3 started a", "3 ended a", "3 started b", "3 ended b"]


def test_fractions_of_a_second_add_up_exactly():
    lines = simulate(job("a", 0.1, 0.2), job("b", 0.3, 1e-7))

    assert story(lines) == ["0.1 started a", "0.3 ended a", "0.3 started b", "0.3000001 ended b"]


def test_an_end_frees_the_name_and_the_disks():
    cell = offline(ONE_CARD)
    jobs = [job("db", at_s, 10, gpus=[], disks_mib=[40_000] * 2) for at_s in (0, 5, 10)]
    jobs.insert(2, job("other", 6, 1, gpus=[], disks_mib=[40_000]))

    lines = run(Simulation(cell), jobs)

    assert story(lines) == [
        *("0 started db", "5 refused db", "6 refused other"),
        *("10 ended db", "10 started db", "20 ended db"),
    ]
    assert [line["error"]["code"] for line in lines[1:3]] == ["conflict", "no_capacity"]
    assert (len(cell.cell.instances), len(cell.cell.volumes)) == (0, 0)
    assert not any(cell.cell.claimed_mib.values())


def test_the_members_past_min_count_that_do_not_fit_are_refused():
    lines = simulate(job("web", 0, 9, "T4-8Q", count=4, min_count=1, first=0))

    assert story(lines) == [
        *("0 started web-0", "0 started web-1", "0 refused web-2", "0 refused web-3"),
        *("9 ended web-0", "9 ended web-1"),
    ]
    assert lines[2]["error"]["code"] == "no_capacity"


def test_more_members_may_end_at_once_than_one_request_can_name():
    small = {"gpus": [], "vcpus": 1, "memory_mib": 1, "count": 501}
    jobs = [job(name, 0, 1, **small) for name in "ab"]

    lines = simulate(*jobs, hosts=[host("cpu", count=40)])

    assert Counter(line["event"] for line in lines) == {"started": 1002, "ended": 1002}


def test_dry_runs_and_repeats_start_nothing():
    simulation = Simulation(offline(ONE_CARD))
    jobs = [
        job("try", 0, 50, dry_run=True),
        job("web", 1, 10, request_id="once"),
        job("web", 2, 50, request_id="once"),
        job("try", 3, 50, dry_run=True),
        job("db", 20, 50, request_id="once"),
    ]

    lines = run(simulation, jobs)

    assert story(lines) == ["1 started web", "3 refused try", "11 ended web", "20 refused db"]
    assert lines[-1]["error"]["code"] == "conflict"
    assert simulation.idle_lines == [1, 3]


def test_an_image_is_refused_with_the_cure():
    (line,) = simulate(job("web", 0, 1, image="ubuntu"))

    assert line["error"]["code"] == "not_found"
    assert "disks_mib" in line["error"]["message"]


@pytest.mark.parametrize(
    ("bad", "told", "words"),
    [
        ("{oops", ["10 refused None"], "not valid JSON"),
        ("[]", ["10 refused None"], "must be an object"),
        (job("b", float("nan"), 1), ["10 refused None"], "not valid JSON"),
        ({"name": "b"}, ["10 refused b"], "at_s is missing"),
        ({"name": "b", "at_s": 12}, ["12 refused b"], "runs_s is missing"),
        (job("b", -1, 1), ["10 refused b"], "at_s must be from 0 to"),
        (job("b", "nan", 1), ["10 refused b"], "at_s must be from 0 to"),
        (job("b", 1e300, 1), ["10 refused b"], "at_s must be from 0 to"),
        (job("b", True, 1), ["10 refused b"], "at_s must be a number"),
        (job("b", 12, -1), ["12 refused b"], "runs_s must be from 0 to"),
        (job("b", 12, 10**11), ["12 refused b"], "runs_s must be from 0 to"),
        (job("b", 9.5, 1), ["10 refused b"], "at_s 9.5 is before the 10 of line 1"),
        (job("b", 12, 1, count=2.5), ["12 refused b"], "count must be a whole number"),
        (job("b", 12, 1, count=2, vcpus=0), ["12 refused b-1", "12 refused b-2"], "vcpus must"),
    ],
)
def test_a_bad_line_is_refused_by_its_number_and_the_rest_goes_on(bad, told, words):
    lines = simulate(job("a", 10, 5), bad, job("c", 15, 5))

    assert story(lines) == ["10 started a", *told, "15 ended a", "15 started c", "20 ended c"]
    error = lines[1]["error"]
    assert (error["code"], error["line"]) == ("invalid", 2)
    assert error["message"].startswith("line 2: ")
    assert words in error["message"]


def test_the_longest_times_and_a_whole_count_with_a_point_are_taken():
    lines = simulate(job("web", 1e10, 1e10, count=1.0))

    assert story(lines) == ["10000000000 started web-1", "20000000000 ended web-1"]


def test_use_counts_a_vgpu_as_its_part_of_the_card():
    simulation = Simulation(offline(host("gpu", gpus=["T4", "T4"])))
    hours = [("a", 1, 10, "T4-16Q"), ("b", 2, 4, "T4-4Q"), ("c", 3, 1, "T4-8Q"), ("d", 6, 1)]
    run(simulation, [job(name, at * 3600, runs * 3600, *gpu) for name, at, runs, *gpu in hours])

    usage = simulation.usage()

    assert usage.projects["default"]._asdict() == pytest.approx(
        {"started": 3, "refused": 1, "mean_wait_s": 0, "longest_wait_s": 0, "restarts": 0}
        | {"card_hours": 12, "vcpu_hours": 30, "gpu_share": 0.6}
    )
    assert (usage.from_s, usage.until_s, usage.peak_gpu_share) == (3600, 11 * 3600, 1)
    assert usage.gpu_shares == [0.5, *[0.625] * 4, 1, *[0.5] * 4]


def order_at(monkeypatch, at_s, decider, command):
    """Add a reconciler that decides one thing, at a time at which nothing arrives or ends."""
    pending = ["once"]

    def decide(cell, key, context):
        if context.now >= due(cell, key):
            pending.clear()
            yield from decider(cell, command, context)

    def due(cell, key):
        return START + timedelta(seconds=at_s)

    reconciler = Reconciler(
        f"at-{at_s}", lambda cell: pending, decide, lambda *_: None, due=lambda *at: [due(*at)]
    )
    monkeypatch.setitem(RECONCILERS, reconciler.name, reconciler)


@pytest.mark.parametrize("shared", [False, True])
def test_a_reconcilers_move_is_told_and_frees_the_source(monkeypatch, shared):
    order_at(monkeypatch, 30, moves.move, commands.MoveInstance(name="db"))
    simulation = Simulation(
        offline(host("gpu", count=2, gpus=["T4"], storage=[pool(shared=shared)]))
    )

    lines = run(simulation, [job("db", 0, 100, disks_mib=[1024]), job("web", 30, 1)])

    assert story(lines) == [
        *("0 started db", "30 moved db", "30 started web", "31 ended web", "100 ended db")
    ]
    assert [line["host"] for line in lines[:3]] == ["gpu-1", "gpu-2", "gpu-1"]
    assert simulation.usage().projects["default"].restarts == 1


def test_only_the_time_that_a_member_runs_counts(monkeypatch):
    order_at(monkeypatch, 30, power.stop, commands.StopInstances(names=("db",), release=True))
    order_at(monkeypatch, 150, power.start, commands.StartInstances(names=("db",)))

    assert story(simulate(job("db", 0, 100))) == ["0 started db", "150 started db", "220 ended db"]


SMALL_HOSTS = host(
    "gpu", count=4, cpus=16, memory_mib=32768, gpus=["T4"] * 2, storage=[pool(size_gib=100)]
)
LIMITS = {"vcpus": 16, "memory_mib": 32768, "disk_mib": 95 * 1024}


def random_jobs(seed):
    rng, at_s = random.Random(seed), 0
    return [
        job(
            f"j{number}",
            at_s := at_s + rng.randrange(4),
            rng.randrange(40),
            f"T4-{rng.choice([2, 4, 8, 16])}Q",
            count=rng.randint(1, 3),
            min_count=1,
            vcpus=rng.choice([1, 2, 8]),
            memory_mib=rng.choice([1024, 4096, 16384]),
            disks_mib=[rng.choice([1024, 40960])],
        )
        for number in range(300)
    ]


def fits(request, on_host, card):
    """Whether a host that holds these (request, card) pairs can take the request on this card."""
    requests = [request, *(each for each, _ in on_host)]
    taken = sum((Counter(amounts(each)) for each in requests), Counter())
    profile = request["gpus"][0]["profile"]
    on_card = [each["gpus"][0]["profile"] for each, where in on_host if where == card]
    has_place = set(on_card) <= {profile} and len(on_card) < 16 // int(profile[3:-1])
    return has_place and taken <= Counter(LIMITS)


def amounts(request):
    return {key: request[key] for key in ("vcpus", "memory_mib")} | {
        "disk_mib": sum(request["disks_mib"])
    }


@pytest.mark.parametrize("seed", [1, 2])
def test_a_random_workload_oversells_nothing_and_keeps_its_times(seed):
    jobs = random_jobs(seed)
    asked = {f"{each['name']}-{n + 1}": each for each in jobs for n in range(each["count"])}
    held = {f"gpu-{n + 1}": {} for n in range(4)}
    cards = ("0000:3b:00.0", "0000:3c:00.0")

    lines = simulate(*jobs, hosts=[SMALL_HOSTS])

    for line in lines:
        name, request = line["instance"], asked[line["instance"]]
        if line["event"] == "ended":
            assert line["at_s"] == request["at_s"] + request["runs_s"]
            (on_host,) = (each for each in held.values() if name in each)
            del on_host[name]
            continue
        assert line["at_s"] == request["at_s"]
        others = (other for each in held.values() for other, _ in each.values())
        assert all(o is request or o["at_s"] + o["runs_s"] > line["at_s"] for o in others)
        if line["event"] == "started":
            (gpu,) = line["gpus"]
            assert gpu["card"] in cards
            assert fits(request, held[line["host"]].values(), gpu["card"])
            held[line["host"]][name] = request, gpu["card"]
        else:
            assert not any(fits(request, each.values(), c) for each in held.values() for c in cards)
    assert [line["instance"] for line in lines if line["event"] != "ended"] == list(asked)
    assert [line["at_s"] for line in lines] == sorted(line["at_s"] for line in lines)
    assert not any(held.values())
    assert min(Counter(line["event"] for line in lines)[e] for e in ("started", "refused")) > 100


def test_the_past_does_not_depend_on_the_future():
    jobs, cut_s = random_jobs(3), 200
    other_future = [
        each | {"runs_s": 10**6} if each["at_s"] + each["runs_s"] >= cut_s else each
        for each in jobs
        if each["at_s"] < cut_s
    ]

    first, second = (
        [line for line in simulate(*some, hosts=[SMALL_HOSTS]) if line["at_s"] < cut_s]
        for some in (jobs, other_future)
    )

    assert len(first) > 200
    assert first == second


def test_a_borrower_is_evicted_after_its_minimum_run_and_keeps_its_progress(tmp_path):
    fleet = {
        "hosts": [ONE_CARD],
        "min_run_s": 60,
        "projects": [{"name": "lab", "share": {"T4": 1}}],
    }
    (tmp_path / "fleet").write_text(json.dumps(fleet))
    (tmp_path / "jobs").write_text("")
    cell, _ = read_inputs(tmp_path / "fleet", tmp_path / "jobs", "usable")
    jobs = [job("loan", 0, 100, preemptible=True), job("own", 10, 5, project="lab", queue=True)]

    lines = run(Simulation(cell), jobs)

    assert story(lines) == [
        *("0 started loan", "10 queued own", "60 evicted loan", "60 started own"),
        *("65 ended own", "65 started loan", "105 ended loan"),
    ]
    assert (lines[2]["for"], lines[2]["for_project"]) == ("own", "lab")
