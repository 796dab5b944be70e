import json
import subprocess
import sys

import pytest

from moorage.cli.app import dispatch
from moorage.client import Invalid
from tests.simulation.test_simulate import SMALL_HOSTS, job, random_jobs

SIMULATE = "simulate --fleet fleet.json --workload workload.jsonl"


@pytest.fixture
def write(offline, monkeypatch):
    def write(*jobs):
        offline.write("workload.jsonl", "".join(f"{json.dumps(each)}\r\n" for each in jobs))

    offline.write("fleet.json", json.dumps({"hosts": [SMALL_HOSTS]}))
    monkeypatch.chdir(offline.folder)
    return write


def said(capsys, command=SIMULATE):
    dispatch(command.split())
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_people_get_the_events_and_then_waits_use_and_restarts(write, capsys):
    write(job("web", 0, 7200), job("big", 1.5, 1, vcpus=17), [], job("db", 3600, 3600, "T4-8Q"))

    started, refused, invalid, *rest = said(capsys)

    assert started == "0:00:00 started web on gpu-1, 1 x T4-16Q on 0000:3b:00.0"
    assert refused.startswith("0:00:01.500 refused big, line 2: cannot place big")
    assert refused.endswith("4 have too few free CPUs")
    assert invalid.startswith("0:00:01.500 refused line 3: ")
    assert rest[1:] == [
        "2:00:00 ended web",
        "2:00:00 ended db",
        "",
        "time 0:00:00 to 2:00:00",
        "GPUs 15.6% of 8 cards in use on average, 18.8% at most",
        "over time 12% 12% 12% 12% 12% 19% 19% 19% 19% 19%",
        "invalid line 3",
        "",
        "PROJECT STARTED REFUSED MEAN WAIT LONGEST WAIT RESTARTS CARD-HOURS VCPU-HOURS OF THE GPU",
        "default 2 1 0:00:00 0:00:00 0 2.50 6.00 15.6%",
    ]


def test_an_empty_workload_has_no_events(write, capsys):
    write()

    assert said(capsys, f"{SIMULATE} --json") == []
    assert "time nothing ran" in said(capsys)


def test_policy_is_chosen_by_name(write, capsys):
    write(job("web", 0, 1, "T4-4Q", count=2))

    for policy, hosts in (("pack", 1), ("spread", 2)):
        lines = map(json.loads, said(capsys, f"{SIMULATE} --policy {policy} --json")[:2])
        assert len({line["host"] for line in lines}) == hosts


@pytest.mark.parametrize(
    ("files", "words"),
    [("--fleet fleet.json --workload absent", "absent"), ("--fleet - --workload -", "both")],
)
def test_an_unreadable_file_is_invalid(write, capsys, files, words):
    with pytest.raises(Invalid, match=words):
        said(capsys, f"simulate {files}")


def test_a_workload_from_a_pipe_gives_the_same_lines_under_any_hash_seed(write, offline):
    workload = "\n".join(map(json.dumps, random_jobs(4)[:100]))
    command = "-m moorage.cli simulate --fleet fleet.json --workload - --json"

    first, second = (
        subprocess.check_output(
            [sys.executable, *command.split()],
            input=workload.encode(),
            env=offline.env | {"PYTHONHASHSEED": seed},
        )
        for seed in "12"
    )

    assert first.count(b'"ended"') > 50
    assert first == second
