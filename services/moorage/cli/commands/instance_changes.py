"""Changing the instances that a command chooses, and saying where they stand then."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import (
    Change,
    Pairs,
    Switch,
    parse_pairs,
)
from moorage.cli.invocation import Invocation
from moorage.cli.render.instances import (
    Reached,
    print_reached,
)
from moorage.cli.render.output import note
from moorage.cli.session import changing
from moorage.client import (
    Client,
    InstancesChanged,
    InstanceView,
    NotFound,
)
from moorage.messages.commands import InstanceCommand

Name = Annotated[str, Parameter(name="NAME", help="One or more; or choose them by --label.")]
Labels = Annotated[Pairs, Parameter(help="All instances that carry this label. Repeatable.")]
DryRun = Annotated[Switch, Parameter(help="Show what it would act on, and change nothing.")]


async def change_instances(
    action: Callable[..., Awaitable[InstancesChanged]],
    names: Sequence[str],
    label: Sequence[str],
    change: Change,
    call: Invocation,
    *,
    dry_run: bool = False,
) -> None:
    # Made only to check it, so that a wrong choice is `invalid` even with no cell in reach.
    choice = InstanceCommand(names=tuple(names), labels=parse_pairs(label, "--label"))
    async with changing(call, change) as (client, request_id):
        changed = await action(
            client,
            *names,
            labels=choice.labels,
            dry_run=dry_run,
            wait=not change.no_wait,
            request_id=request_id,
        )
        views = {view.id: view for view in await _look_up(client, changed)}
    for each in views.values():
        if each.detail and (
            each.waits_for or each.paused_by or each.cdroms or each.power_cut_after_s is not None
        ):
            note(f"{each.name}: {each.detail}")
    reached = [
        Reached(each.id, each.name, view.state, view.host)
        if (view := views.get(each.id))
        else Reached(each.id, each.name, "deleted")
        for each in changed.instances
    ]
    print_reached(changed, reached, as_json=call.json, dry_run=dry_run)


async def report_instance(client: Client, changed: InstancesChanged, call: Invocation) -> None:
    (asked,) = changed.instances
    reached = Reached(asked.id, asked.name, "deleted")
    with contextlib.suppress(NotFound):
        view = await client.instance(asked.name)
        reached = Reached(view.id, view.name, view.state, view.host)
        if view.detail and view.state != "moving":
            note(f"{view.name}: {view.detail}")
    print_reached(changed, [reached], as_json=call.json)


async def _look_up(client: Client, changed: InstancesChanged) -> list[InstanceView]:
    """By id, since the change may have been of the very labels that chose them."""
    return await client.instances(ids=[each.id for each in changed.instances])
