"""Changing the instances that a command chooses, and saying where they stand then."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import Change, Pairs, Switch, parse_pairs
from moorage.cli.invocation import Invocation
from moorage.cli.render.instances import Reached, print_reached
from moorage.cli.render.output import note
from moorage.cli.session import changing
from moorage.client import Client, InstancesChanged, InstanceView, Relocation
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
        await report(client, changed, call, dry_run=dry_run)


async def report(
    client: Client, changed: InstancesChanged, call: Invocation, *, dry_run: bool = False
) -> None:
    # By id, since the change may have been of the very labels that chose them.
    views = {v.id: v for v in await client.instances(ids=[each.id for each in changed.instances])}
    for each in views.values():
        if _is_notable(each, changed):
            note(f"{each.name}: {each.detail}")
    if isinstance(changed, Relocation) and changed.warning:
        note(changed.warning)
    reached = [
        Reached(each.id, each.name, view.state, view.host)
        if (view := views.get(each.id))
        else Reached(each.id, each.name, "deleted")
        for each in changed.instances
    ]
    print_reached(changed, reached, as_json=call.json, dry_run=dry_run)


def _is_notable(view: InstanceView, changed: InstancesChanged) -> bool:
    if isinstance(changed, Relocation):
        return bool(view.detail) and view.state != "moving"
    is_cut = view.power_cut_after_s is not None
    return bool(view.detail and (view.waits_for or view.paused_by or view.cdroms or is_cut))
