"""What the planner remembers of rooms is what a look at every host would give."""

import contextlib
import random
from functools import partial

import pytest

from moorage.client import NoCapacity
from moorage.messages import events
from moorage.planning.ranking_cache import hosts_by, ranking
from tests.harness import GIB, host, offline, vm


def coarsely(step, room):
    """Many different rooms get one verdict, and the fullest get none."""
    return (room.vcpus // step,) if room.vcpus > 2 else None


to_group_by = partial(coarsely)
"""A judge either ranks or groups."""


def churn(seed, steps):
    """The cell after each change. Its hosts keep coming back to rooms that others have."""
    rng = random.Random(seed)
    planner = offline(
        host("a", count=12, cpus=16), host("b", count=6, cpus=16, memory_mib=50 * GIB)
    )
    cell = planner.cell
    for number in range(steps):
        if len(cell.instances) > rng.randrange(40):
            planner.record(events.InstanceRemoved(rng.choice(list(cell.instances.values())).id))
        else:
            place = rng.choice(list(cell.hosts.values())).name
            with contextlib.suppress(NoCapacity):
                planner.create(vm(f"vm{number}", vcpus=rng.choice([2, 6]), host=place))
        yield cell


@pytest.mark.parametrize("seed", range(5))
def test_hosts_are_ranked_and_grouped_as_their_rooms_are_now(seed):
    for number, cell in enumerate(churn(seed, 200)):
        for step in (step for step in (1, 7, 50) if number % step == 0):
            now = {each.name: coarsely(step, cell.rooms[each.name]) for each in cell.hosts.values()}
            expected = sorted((verdict, name) for name, verdict in now.items() if verdict)

            groups = hosts_by(cell, to_group_by, step)

            assert list(ranking(cell, coarsely, step)) == [name for _, name in expected]
            assert sorted((key, name) for key in groups for name in groups[key]) == expected


def test_a_ranking_does_not_grow_with_the_cells_history():
    for cell in churn(0, 600):
        ranking(cell, coarsely, 1)
        _, kept = cell.rooms.ranking_cache[coarsely, 1]

        assert len(kept._order) <= 2 * len(cell.hosts)
