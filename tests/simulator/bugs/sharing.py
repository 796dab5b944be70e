"""Mistakes in lending cards and taking them back."""

from datetime import timedelta
from functools import partial
from unittest.mock import patch

from msgspec.structs import replace

from moorage.domain.guests.instances import Instance
from moorage.messages import events
from moorage.scheduler.decisions.instances import leases
from moorage.scheduler.decisions.queueing import queue, reserving
from moorage.state.cell import Cell
from moorage.state.sharing import quotas
from tests.simulator import teams
from tests.simulator.bugs import planting
from tests.simulator.bugs.planting import changing
from tests.simulator.faults import devices

caught_as = partial(
    planting.caught_as,
    faults=[devices.guest_ends],
    commands=[teams.take_a_share],
    first_seed=teams.FIRST_SEED,
)


@caught_as("over quota")
def counting_nothing_against_a_share():
    def standing(cell, project, real=quotas._standing):
        return ((of, 0, most) for of, _, most in real(cell, project))

    return patch.object(quotas, "_standing", standing)


@caught_as("evicted unfairly", first_seed=teams.FIRST_SEED + 7)
def evicting_what_never_agreed():
    return patch.object(Instance, "is_evictable", True)


@caught_as("evicted unfairly", first_seed=teams.FIRST_SEED + 2)
def evicting_within_the_minimum_run():
    return patch.object(reserving, "safe_until", lambda cell, instance: instance.created_at)


@caught_as("evicted for nothing", first_seed=teams.FIRST_SEED + 2)
def evicting_every_borrower_on_the_host():
    def in_the_way(cell, need, count, policy, candidates, may_go, *, name):
        candidates = list(candidates)
        going = real(cell, need, count, policy, candidates, may_go, name=name)
        hosts = {each.claim.host for each in going or ()}
        more = [each for each in candidates if each.claim.host in hosts]
        return more if going and may_go(more) else going

    real = reserving.in_the_way
    return patch.object(reserving, "in_the_way", in_the_way)


@caught_as("counted twice", first_seed=teams.FIRST_SEED + 1)
def promising_reserved_room_again():
    return patch.object(Cell, "reserved_on", lambda cell, host: [])


@caught_as("evicts without end")
def letting_the_victim_back_ahead_of_the_taker():
    def next_step(cell, gang, context, real=queue.next_step):
        step = real(cell, gang, context)
        is_start = any(isinstance(each, events.ClaimPlaced) for each in step)
        return queue.unreserve([gang]) if is_start and gang.ground == "clearing" else step

    def in_turn(*args, real=queue.in_turn):
        return real(*args)[::-1]

    return patch.multiple(queue, next_step=next_step, in_turn=in_turn)


@caught_as("never rests", first_seed=teams.FIRST_SEED + 1)
def reserving_the_same_room_anew():
    def next_step(cell, gang, context, real=queue.next_step):
        return real(cell, gang, context) or [*queue.unreserve([gang]), *queue._as_reserved(gang)]

    return patch.object(queue, "next_step", next_step)


@caught_as("does not converge", first_seed=teams.FIRST_SEED + 4)
def never_taking_a_card_back():
    return patch.object(queue, "may_reclaim", lambda cell, gang: False)


@caught_as("queue broken", first_seed=teams.FIRST_SEED + 1)
def starting_half_a_batch():
    def started(cell, gang, placed):
        first = gang.members[0]
        yield from (each for each in placed if each.instance == first.id)
        yield events.PowerOrdered(first.id, first.name, "start")

    return patch.object(queue, "_started", started)


@caught_as("lease broken", first_seed=teams.FIRST_SEED + 3)
def ending_a_lease_early():
    def expire(cell, id, context):
        return leases.expire(cell, id, replace(context, now=context.now + timedelta(seconds=9)))

    return changing(leases.LEASES, decide=expire)
