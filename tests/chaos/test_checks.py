"""Each checker fails on the fault that it is there for."""

import json
import uuid
from collections import Counter

import pytest

from tests.chaos import checks
from tests.chaos.cell import CPUS, RACKS
from tests.chaos.load import Guest, Promises

WEB, DISK = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))


def promised():
    guest = Guest("web", {(1, 1024)}, [], {0: DISK}, ever_held={(0, DISK)})
    return Promises(guests={WEB: guest}, acknowledged={"a": 1}, refused={"r"})


def machine(state="running", vcpus=1, slot=0, starts=1, profiles=()):
    domain = {
        "definition": {"name": "web", "vcpus": vcpus, "memory_mib": 1024, "vgpus": []},
        "state": state,
        "starts": starts,
        "live_disks": {slot: {"slot": slot, "serial": "0" * 20}},
    }
    vgpus = {number: {"card": "c", "profile": each} for number, each in enumerate(profiles)}
    return {
        "domains": {"own": {WEB: domain}, "reboots": 0},
        "driver": {"vgpus": vgpus},
        "files": {},
    }


def leave(folder, *machines):
    for rack in RACKS:
        (folder / rack).mkdir()
        (folder / rack / "journal").touch()
    with (folder / "a" / "journal").open("a") as journal:
        for number, state in enumerate(machines):
            journal.write(f"\na-{number} {json.dumps(state)}")
            (folder / "a" / f"a-{number}.json").write_text(json.dumps(state))


@pytest.mark.parametrize(
    ("machines", "words"),
    [
        ([machine(), machine(starts=0)], "runs twice"),
        ([machine(vcpus=CPUS + 1)], "CPUs of a-0 are oversold"),
        ([machine(profiles=["T4-8Q"] * 3)], "card c of a-0 is oversold"),
        ([machine(profiles=["T4-8Q", "T4-4Q"])], "mixes sizes"),
        ([machine(slot=1)], "a disk of web moved"),
        ([machine(starts=2)], "booted 2 times"),
    ],
)
def test_history(tmp_path, machines, words):
    leave(tmp_path, *machines)

    with pytest.raises(AssertionError, match=words):
        checks.check_history(tmp_path, promised(), Counter())


@pytest.mark.parametrize(
    ("ids", "words"), [("b", "is lost"), ("aa", r"is in \[1, 2\]"), ("ar", "refused request")]
)
def test_ledger(ids, words):
    records = [
        {"seq": seq, "id": seq, "previous": seq - 1, "decisions": [{"request_id": id}]}
        for seq, id in enumerate(ids, 1)
    ]

    with pytest.raises(AssertionError, match=words):
        checks.check_ledger(records, promised())


def test_what_is_missing_or_left_over(tmp_path):
    leave(tmp_path, machine("off", profiles=["T4-8Q"]))

    assert checks.differences(tmp_path, promised())[0].startswith(f"missing: {WEB} running")
    assert checks.differences(tmp_path, Promises()) == [
        "surplus: vGPU 0 on a-0",
        f"surplus: {WEB} on a-0",
    ]
