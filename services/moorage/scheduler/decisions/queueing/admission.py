"""Whether a new batch is placed at once, goes to the queue, or is refused."""

import bisect
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from moorage.domain.projects import Limit
from moorage.messages.commands import CreateInstances
from moorage.messages.events import Event, InstancesCreated
from moorage.planning.batch import plan
from moorage.planning.empty_fleet import empty_fleet
from moorage.planning.fits import Fit, NoFit
from moorage.planning.trial import Need, Placement
from moorage.scheduler.decisions.moving.advice import Refusal, advised
from moorage.scheduler.decisions.placing.released import require_fit_when_empty
from moorage.scheduler.decisions.placing.steering import within_share_first
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.sharing.quotas import Ask, Excess, excess_of, has_quota, require_quota, to_run
from moorage.state.sharing.shares import Account


class Verdict(NamedTuple):
    fit: Fit
    """Unless it is placed, this is on an empty fleet, and only chooses the existing volumes."""
    is_placed: bool
    refusal: Refusal | None = None
    """For a batch that is not to wait, unless it can make room or take cards back."""


def admit(cell: Cell, command: CreateInstances, need: Need, context: Context) -> Verdict:
    count = command.members
    least = command.min_count or count
    place = partial(plan, policy=context.policy, name=command.name, min_count=least)
    if has_quota(cell, need.spec.project):
        count = _count_within_quota(cell, command, need, least)
    refusal = None
    if count:
        now = partial(place, cell, count=count, earlier=_placements_in(context.lost_attempt))
        answer = within_share_first(cell, need, count, now)
        if isinstance(answer, Fit):
            return Verdict(answer, is_placed=True)
        refusal = None if command.queue else answer.refusal()
    if refusal and not (command.make_room or (cell.projects_with_shares and need.spec.shape.gpus)):
        raise advised(cell, refusal, need, least, context, name=command.name, has_asked=False)
    at_best = place(empty_fleet(cell), need, count=least)
    if refusal and isinstance(at_best, NoFit):
        raise refusal
    return Verdict(require_fit_when_empty(at_best), is_placed=False, refusal=refusal)


def _count_within_quota(cell: Cell, command: CreateInstances, need: Need, least: int) -> int:
    """How many members may run now: `least` or more, or else none, if the batch is to wait."""
    project, shape = need.spec.project, need.spec.shape

    def to_exist(count: int) -> Ask:
        amounts: dict[Limit, int] = {"instances": count, "storage_mib": count * need.new_disks_mib}
        return Ask(project, amounts, {}, is_firm=True)

    def excess(count: int) -> Excess | None:
        running = to_run(cell, project, [shape] * count, is_firm=not command.preemptible)
        return excess_of(cell, running._replace(amounts=running.amounts | to_exist(count).amounts))

    if (past := excess(least)) is None:
        more = range(least + 1, command.members + 1)
        return least + bisect.bisect_left(more, True, key=lambda count: bool(excess(count)))
    require_quota(cell, to_exist(least))
    if command.queue:
        return 0
    to_borrow = ["--preemptible to borrow idle cards"] * isinstance(past.of, Account)
    raise past.refusal(cell, *to_borrow, "--queue to wait")


def _placements_in(events: Sequence[Event]) -> list[Placement]:
    return [
        Placement(member.host, member.gpus, member.pool, member.existing_volumes)
        for created in events
        if isinstance(created, InstancesCreated)
        for member in created.members
        if member.host
    ]
