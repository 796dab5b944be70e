"""The simulator can fail, and for the right reason."""

import pytest

from tests.simulator.bugs import BUGS
from tests.simulator.seed import simulate


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.plant.__name__)
def test_a_planted_bug_is_caught(bug):
    seeds = range(bug.first_seed, bug.first_seed + 60)
    failures = (simulate(n, faults=bug.faults, commands=bug.commands).failure for n in seeds)

    with bug.plant():
        assert bug.rule in (getattr(failure, "rule", None) for failure in failures)
