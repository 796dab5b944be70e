"""The tree of commands. A branch is imported only when it is used."""

import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from moorage.cli.invocation import Invocation
from moorage.cli.overview import BRANCHES, EVERYWHERE, PURPOSE
from moorage.domain.errors import Invalid, quoted

Work = Coroutine[Any, Any, int | None]
"""It returns its exit status only if it has itself printed why that is not 0."""

_GLOBAL = Group(EVERYWHERE, sort_key=len(BRANCHES))
# The last one counts, so that what is typed overrides what an alias says.
_EVERYWHERE = Parameter(group=_GLOBAL, allow_repeating=True, show_default=False)


def _version() -> str:
    from importlib.metadata import version

    return version("moorage")


app = App(
    name="moorage",
    help=PURPOSE,
    version=_version,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), json_dict=False, json_list=False),
    exit_on_error=False,
    print_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for rank, (heading, branches) in enumerate(BRANCHES.items()):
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
    return functools.partial(command, *bound.args, **bound.kwargs)


def dispatch(arguments: Sequence[str]) -> None:
    try:
        app.meta(arguments)
    except UnusedCliTokensError as error:
        extra = ", ".join(map(quoted, error.unused_tokens or ()))
        raise Invalid(f"too many arguments: {extra}; quote a value that has spaces") from error
    except CycloptsError as error:
        raise Invalid(str(error)) from error
