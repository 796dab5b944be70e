"""moorage apply"""

from collections.abc import Sequence

from moorage.cli.commands.apply.file import read_cell_file
from moorage.cli.commands.apply.plan import Plan
from moorage.cli.commands.apply.steps import Change
from moorage.cli.flags import File, Switch, Timeout
from moorage.cli.invocation import Call
from moorage.cli.render.output import note, print_json, print_table, say
from moorage.cli.session import asking
from moorage.cli.settings import project_named
from moorage.domain.projects import full_name
from moorage.messages.event_wording import some


async def apply(
    *,
    file: File,
    dry_run: Switch = False,
    prune: Switch = False,
    restart: Switch = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Bring projects, networks, images, volumes and instances to what a file says.

    It is safe to repeat and to interrupt, and refuses a change that would erase a disk.

    It acts in your name, and neither starts nor stops an instance that exists. Whether something
    fits is found out at its step, not by --dry-run. With --json it prints {"changes": [{"action",
    "kind", "name", "project", "detail", "restarts", "erases"}]}; an action is create, update or
    delete.

    Parameters
    ----------
    file
        YAML or JSON, with the lists projects, networks, images, volumes and instances.
    dry_run
        Show the plan, and change nothing.
    prune
        Delete what this file made and no longer has.
    restart
        Allow changes that restart a guest.
    """
    wanted = read_cell_file(file)
    async with asking(call, timeout) as client:
        plan = await Plan.make(client, wanted, project_named(call), prune=prune)
        if not (dry_run or restart):
            plan.require_no_restart()
        if not call.json:
            _print_changes(plan.changes)
        if not dry_run:
            await plan.carry_out()
    if call.json:
        print_json({"changes": plan.changes})
    elif not plan.changes:
        say("the cell has what the file says")
    else:
        say("nothing was changed, since this is a dry run" if dry_run else "done")
    if left := [f"{each.kind} {_name(each)}" for each in plan.unpruned if each.action == "delete"]:
        note(f"--prune would delete what this file made and no longer has: {some(left)}")


def _print_changes(changes: Sequence[Change]) -> None:
    print_table(
        ("ACTION", "KIND", "NAME", "DETAIL"),
        ((each.action, each.kind, _name(each), _detail(each)) for each in changes),
    )


def _name(change: Change) -> str:
    return full_name(change.project, change.name)


def _detail(change: Change) -> str:
    erases = change.erases and f"ERASES {', '.join(change.erases)}"
    return "; ".join(filter(None, [change.detail, "RESTARTS it" * change.restarts, erases or ""]))
