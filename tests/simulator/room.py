"""What users do where room is made: requests that ask for it, rebalances and maintenance."""

from functools import partial

from moorage import client
from tests.simulator import teams, workload
from tests.simulator.world import GIB

FIRST_SEED = 3_000_000
"""From this seed on they do so, beside all that they do in the seeds before."""

CARDS = (["E"], ["P"], ["E", "E"], ["E", "E"], ["P", "P"], ["E", "P"])
"""What a host may have. With two of a kind, an instance can move within it."""


def _create(users, size, vgpus, **fields):
    dice = users.dice
    model = dice.choice([card for host in users.world.fitted.values() for card in host["gpus"]])
    usual = {
        "gpus": (client.GpuRequest(f"{model}-{size}", vgpus),),
        "memory_mib": 2 * GIB,
        "count": 1,
        "min_count": None,
        "project": dice.choice(["default", *teams.PROJECTS]),
        "preemptible": users.maybe(0.3, True, False),
    }
    return partial(workload.create_instances(users), **usual | fields)


def scatter(users):
    """A small one on a host of its own choosing, which leaves the cards in pieces."""
    host = users.dice.choice(list(users.world.fitted.values()))
    gpus = (client.GpuRequest(f"{users.dice.choice(host['gpus'])}-2"),)
    agrees = users.maybe(0.8, True, False)
    return _create(users, 2, 1, vcpus=1, host=host["name"], gpus=gpus, restartable=agrees)


def ask_for_room(users):
    dice = users.dice
    return _create(
        users,
        4,
        dice.choice([1, 2, 2, 2, 3]),
        vcpus=dice.choice([1, 1, 2, 10]),
        count=dice.choice([1, 1, 1, 2]),
        make_room=True,
        queue=users.maybe(0.4, True, False),
    )


def start_with_room(users):
    view = users.pick(users.instances, lambda each: not each.host)
    return partial(users.of(view).start_instances, view.name, make_room=True, wait=False)


def clear_away(users):
    """So that a large one has to make its room afresh."""
    view = users.pick(users.instances, lambda each: each.make_room)
    return partial(users.of(view).delete_instances, view.name, wait=False)


def rebalance(users):
    gpus = users.maybe(
        0.4, [client.GpuRequest(f"{users.dice.choice(users.world.models)}-4", 2)], []
    )
    return partial(users.client.rebalance, *gpus, wait=False)


def maintain(users):
    return partial(users.client.maintain_host, users.pick(users.hosts).name, wait=False)


def end_maintenance(users):
    host = users.pick(users.hosts, lambda each: each.maintenance)
    return partial(users.client.maintain_host, host.name, done=True, wait=False)


def cordon_card(users):
    host = users.pick(users.hosts)
    card = users.pick(host.cards)
    change = users.client.uncordon_host if card.cordoned else users.client.cordon_host
    return partial(change, host.name, card=card.id)


COMMANDS = {
    scatter: 14,
    ask_for_room: 22,
    start_with_room: 3,
    clear_away: 8,
    rebalance: 6,
    maintain: 4,
    end_maintenance: 7,
    cordon_card: 2,
}
