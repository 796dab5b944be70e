"""The tree of commands. A branch is imported only when it is used."""

import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from moorage.cli.help import page_for
from moorage.cli.invocation import Invocation
from moorage.domain.errors import Invalid, quoted

Work = Coroutine[Any, Any, int | None]
"""It returns its exit status only if it has itself printed why that is not 0."""

_BRANCHES = {
    "Use a cell": (
        ("instance", "instance:app", "Create virtual machines, and start, stop or delete them."),
        ("volume", "volumes:app", "Create volumes, and attach them to instances."),
        ("snapshot", "snapshots:app", "Copy an instance's disks, and put them back."),
        ("image", "images:app", "Add or make the images that guests start from."),
        ("network", "networks:app", "Give networks subnets, so that guests get addresses."),
        ("host", "hosts:app", "See what hosts hold and what fits; drain, maintain or fence them."),
        ("rebalance", "rebalance:rebalance", "Move instances to free whole cards."),
        ("project", "projects:app", "Give teams projects, with members, shares and limits."),
        ("apply", "apply.command:apply", "Bring the cell to what a file says."),
        ("inventory", "inventory:inventory", "Print instances as an inventory for Ansible."),
        ("queue", "queue:queue", "List the instances that wait for room, and why."),
        ("usage", "usage:usage", "Add up card-hours and more, by project, model or label."),
    ),
    "Look back, and back up": (
        ("events", "history:events", "List what happened, or follow it."),
        ("explain", "history:explain", "Say why something is where it is, or was refused."),
        ("replay", "history:replay", "Show the cell as it was, or decide its past again."),
        ("ledger", "ledger:app", "Export, verify and restore the ledger."),
    ),
    "Try things out": (
        ("demo", "demo.command:demo", "Tell and check its stories in a throwaway cell."),
        ("dev", "dev:dev", "Run a cell of simulated hosts on this machine."),
        ("sim", "sim:app", "Look inside a simulated host, or break it."),
        ("plan", "plan:plan", "Place a workload on a fleet, offline."),
        ("simulate", "simulate:simulate", "Run a workload on a fleet over time, offline."),
    ),
    "Run a cell": (
        ("access", "access:app", "Write a cell's certificates; add or revoke hosts and users."),
        ("init", "init:init", "Create a cell's ledger on NATS."),
        ("serve", "serve.command:app", "Run a control service."),
        ("agent", "agent.command:app", "Run this host's agent, or show its cards."),
        ("doctor", "doctor.command:doctor", "Check a cell or a host, and say what to cure."),
        ("completion", "completion:completion", "Print a shell's completion script."),
    ),
}
"""Under each heading: a name, where it is in `moorage.cli.commands`, and what it is for."""

_GLOBAL = Group("For every command", sort_key=len(_BRANCHES))
# The last one counts, so that what is typed overrides what an alias says.
_EVERYWHERE = Parameter(group=_GLOBAL, allow_repeating=True, show_default=False)


def _version() -> str:
    from importlib.metadata import version

    return version("moorage")


app = App(
    name="moorage",
    help="Virtual machines on a fleet of GPU hosts.",
    version=_version,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), json_dict=False, json_list=False),
    exit_on_error=False,
    print_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for rank, (heading, branches) in enumerate(_BRANCHES.items()):
    group = Group(heading, sort_key=rank)
    for place, (name, target, summary) in enumerate(branches):
        app.command(
            f"moorage.cli.commands.{target}", name=name, help=summary, group=group, sort_key=place
        )
for flag in ("--help", "--version"):
    app[flag].group = app.meta[flag].group = (_GLOBAL,)


@app.meta.default
def _launch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    server: Annotated[str | None, _EVERYWHERE, Parameter(metavar="URL")] = None,
    cell: Annotated[str | None, _EVERYWHERE, Parameter(metavar="NAME")] = None,
    credentials: Annotated[str | None, _EVERYWHERE, Parameter(metavar="FILE")] = None,
    project: Annotated[str | None, _EVERYWHERE, Parameter(metavar="NAME")] = None,
    json: Annotated[bool, _EVERYWHERE] = False,
) -> None:
    """Virtual machines on a fleet of GPU hosts.

    Parameters
    ----------
    server
        NATS; by default MOORAGE_SERVER, or loopback.
    cell
        By default MOORAGE_CELL, or 'default'.
    credentials
        For a secured cell; by default MOORAGE_CREDENTIALS.
    project
        By default MOORAGE_PROJECT, a member's only one, or 'default'.
    json
        Print only JSON, errors included.
    """
    call = Invocation(server=server, cell=cell, json=json, credentials=credentials, project=project)
    if work := bind(tokens, call)():
        from moorage.cli.loop import run

        if status := run(work):
            raise SystemExit(status)


def bind(tokens: Sequence[str], call: Invocation) -> Callable[[], Work | None]:
    """The command that `tokens` name, with its arguments."""
    command, bound, unparsed = app.parse_args(tokens)
    if "call" in unparsed:
        return functools.partial(command, *bound.args, **bound.kwargs, call=call)
    if call.json:
        raise Invalid(f"name a command; `{' '.join(['moorage', *tokens])} --help` lists them")
    return functools.partial(print, page_for(tokens))


def dispatch(arguments: Sequence[str]) -> None:
    try:
        app.meta(arguments)
    except UnusedCliTokensError as error:
        extra = ", ".join(map(quoted, error.unused_tokens or ()))
        raise Invalid(f"too many arguments: {extra}; quote a value that has spaces") from error
    except CycloptsError as error:
        raise Invalid(str(error)) from error
