"""What users do in a cell that projects share, beside all that they do in any other."""

from functools import partial

from moorage import client
from tests.simulator import workload
from tests.simulator.world import GIB, PROFILE_SIZES

FIRST_SEED = 1_000_000
"""From this seed on the cell is shared. Lower seeds tell the stories of a cell with no projects."""

PROJECTS = ("red", "blue", "default")
MIN_RUN_S = 4

_LIMITS = {
    "vcpus": (4, 12),
    "memory_mib": (12 * GIB, 24 * GIB),
    "storage_mib": (30 * GIB, 60 * GIB),
    "instances": (4, 8),
}


async def found_projects(world, operator):
    """Between them they have most of the cards, or all."""
    dice, cards = world.dice, [card for host in world.fitted.values() for card in host["gpus"]]
    await operator.update_project("default", min_run_s=dice.choice([0, MIN_RUN_S]))
    left = {model: cards.count(model) for model in sorted(set(cards))}
    for name in PROJECTS[:2]:
        share = {model: n * dice.choice([0.25, 0.5, 0.5, 1]) for model, n in left.items()}
        left = {model: n - share[model] for model, n in left.items()}
        await operator.create_project(name, share=share, limits=_limits(dice))


def _limits(dice):
    return {name: dice.choice([*amounts, *[None] * 8]) for name, amounts in _LIMITS.items()}


def _create(users, **fields):
    dice = users.dice
    offered = [card for host in users.world.fitted.values() for card in host["gpus"]]
    model = dice.choice(offered)
    profile = dice.choice([name for name in (*PROFILE_SIZES, "E-4", "P-4") if name[0] == model])
    usual = {
        "gpus": (client.GpuRequest(profile, dice.choice([1, 1, 2])),),
        "vcpus": dice.choice([1, 1, 2, 3]),
        "memory_mib": dice.choice([2, 2, 4]) * GIB,
        "priority": dice.choice([0, 0, 1]),
        "lease_s": users.maybe(0.15, dice.choice([5, 20])),
    }
    return partial(workload.create_instances(users), **usual | fields)


def borrow(users):
    project = users.dice.choice(["default", *PROJECTS])
    return _create(users, project=project, preemptible=True, queue=users.maybe(0.9, True, False))


def take_a_share(users):
    project, count = users.dice.choice([*PROJECTS, *PROJECTS[:2]]), users.dice.choice([1, 1, 1, 2])
    return _create(users, project=project, count=count, queue=users.maybe(0.7, True, False))


def create_volume(users):
    return partial(workload.create_volume(users), project=users.dice.choice(PROJECTS))


def change_lease(users):
    changes = [{"lease_s": 10}, {"lease_s": 25}, {"add_lease_s": 10}, {"no_lease": True}]
    view = users.pick(users.instances, lambda each: each.lease_s or each.moving_to)
    update = users.of(view).update_instances

    async def call(name, **fields):
        return await update(client.UpdateInstances(names=(name,), **fields))

    return partial(call, view.name, **users.dice.choice(changes))


def change_quota(users):
    dice = users.dice
    return partial(
        users.client.update_project,
        dice.choice(PROJECTS),
        share={dice.choice("EEP"): dice.choice([None, 0, 0.5, 1, 1, 2])},
        limits=users.maybe(0.3, _limits(dice)),
        min_run_s=users.maybe(0.3, dice.choice([0, MIN_RUN_S, 15])),
    )


def delete_project(users):
    return partial(users.client.delete_project, users.dice.choice(PROJECTS[:2]))


def create_project(users):
    """Again, after a deletion or the loss of its record."""
    return partial(users.client.create_project, users.dice.choice(PROJECTS[:2]), share={"E": 1})


COMMANDS = {
    borrow: 8,
    take_a_share: 12,
    create_volume: 2,
    change_lease: 3,
    change_quota: 3,
    delete_project: 0.2,
    create_project: 0.5,
}
