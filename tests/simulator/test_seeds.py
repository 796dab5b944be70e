"""A few seeds of the simulator. `just soak` runs many."""

import os
import subprocess
import sys

import pytest

from tests.simulator import keepers, partitions, room, teams
from tests.simulator.bugs.guests import AMBUSHES, CALM
from tests.simulator.seed import simulate


@pytest.mark.parametrize(
    "seed",
    [
        *range(24),
        teams.FIRST_SEED + 26,
        *(keepers.FIRST_SEED + n for n in (3, 4, 271, 854)),
        *(room.FIRST_SEED + n for n in (0, 1, 657, 801, 1243, 2257, 2457, 2958)),
        *(partitions.FIRST_SEED + n for n in range(4)),
    ],
)
def test_the_cell_comes_through_a_storm(seed):
    if failure := simulate(seed).failure:
        failure.add_note(f"For the whole story: just soak --trace {seed}")
        raise failure


@pytest.mark.parametrize("ambush", AMBUSHES, ids=lambda ambush: ambush.__name__)
def test_the_cell_comes_through_a_fault_that_no_storm_has(ambush):
    outcome = simulate(0, faults=[ambush], commands=CALM)

    assert (outcome.failure, outcome.counts[ambush.__name__]) == (None, 1)


def test_a_seed_tells_the_same_story_in_any_process(pytestconfig):
    story = []
    outcome = simulate(1, trace=story.append)

    elsewhere = subprocess.run(
        [sys.executable, "-m", "tests.simulator.soak", "--trace", "1"],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
    )

    assert len(story) > 100
    assert elsewhere.stdout.splitlines() == [*story, f"seed 1 passes ({outcome.fingerprint})"]
    assert simulate(1).fingerprint == outcome.fingerprint
