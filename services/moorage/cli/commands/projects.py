"""moorage project"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import App, Parameter

from moorage.cli.flags import (
    WAIT,
    Change,
    Duration,
    Repeated,
    Timeout,
    parse_duration,
    parse_pairs,
    parse_whole,
)
from moorage.cli.invocation import Call, Invocation
from moorage.cli.render.output import (
    note,
    print_fields,
    print_json,
    print_section,
    print_table,
    say,
)
from moorage.cli.session import asking, changing
from moorage.client import ProjectView
from moorage.domain.errors import Invalid, quoted
from moorage.domain.projects import Limit
from moorage.domain.sizes import parse_mib, show_mib
from moorage.messages.commands import CreateProject, UpdateProject
from moorage.messages.event_wording import some

app = App(name="project")

User = Annotated[str, Parameter(help="The name in a member's credentials or token.")]


_LIMITS: dict[str, Limit] = {
    "vcpus": "vcpus",
    "memory": "memory_mib",
    "storage": "storage_mib",
    "instances": "instances",
}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Quota:
    share: Annotated[Repeated, Parameter(metavar="MODEL=CARDS")] = ()
    """As in T4=2 or A10=0.5; T4=none takes it away. Repeatable."""
    limit: Annotated[Repeated, Parameter(metavar="WHAT=AMOUNT")] = ()
    """On vcpus, memory, storage or instances, as in memory=1TiB or vcpus=none. Repeatable."""
    min_run: Duration | None = None
    """How long its instances run before they may be evicted. By default as in `default`: 10m."""

    def fields(self) -> dict[str, Any]:
        shares, limits = parse_pairs(self.share, "--share"), parse_pairs(self.limit, "--limit")
        fields: dict[str, Any] = {
            "share": {model: _parse_cards(text) for model, text in shares.items()},
            "limits": dict(_parse_limit(*each) for each in limits.items()),
        }
        if self.min_run is not None:
            fields["min_run_s"] = parse_duration(self.min_run, "--min-run", or_zero=True)
        return fields


_NO_QUOTA = Quota()


@app.command
async def create(
    name: str, /, *, quota: Quota = _NO_QUOTA, change: Change = WAIT, call: Call
) -> None:
    """Create a project, which owns instances and volumes.

    A share bounds the cards of instances that are not preemptible. Limits on vcpus and memory count
    what instances hold on hosts, stopped or not. The limit on storage counts volumes, snapshots,
    captured images and the disks that queued instances will get. The limit on instances counts them
    in any state.
    """
    fields = quota.fields()
    CreateProject(name=name, **fields)  # So that a mistake is `invalid` with no cell in reach.
    async with changing(call, change) as (client, request_id):
        view = await client.create_project(name, **fields, request_id=request_id)
    _print_changed(view, call)


@app.command
async def update(
    name: str, /, *, quota: Quota = _NO_QUOTA, change: Change = WAIT, call: Call
) -> None:
    """Change a project's shares and limits. What is left out stays as it is."""
    fields = quota.fields()
    UpdateProject(name=name, **fields)
    async with changing(call, change) as (client, request_id):
        view = await client.update_project(name, **fields, request_id=request_id)
    (print_json if call.json else _print_project)(view)


@app.command(name="list")
async def list_projects(*, timeout: Timeout = None, call: Call) -> None:
    """List the projects. A member sees only their own."""
    async with asking(call, timeout) as client:
        projects = await client.projects()
    (print_json if call.json else _print_projects)(projects)


@app.command
async def show(name: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show a project, with its members, and what it holds of its shares and limits."""
    async with asking(call, timeout) as client:
        view = await client.project(name)
    (print_json if call.json else _print_project)(view)


@app.command
async def delete(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Delete a project that has no instances or volumes.

    With --json it prints {"name", "state"}.
    """
    async with changing(call, change) as (client, request_id):
        await client.delete_project(name, request_id=request_id)
    if call.json:
        print_json({"name": name, "state": "deleted"})
    else:
        say(f"project {name} is deleted")


@app.command
async def add_member(project: str, user: User, /, *, change: Change = WAIT, call: Call) -> None:
    """Let a user do everything with a project's instances and volumes."""
    async with changing(call, change) as (client, request_id):
        view = await client.add_member(project, user, request_id=request_id)
    _print_changed(view, call)


@app.command
async def remove_member(project: str, user: User, /, *, change: Change = WAIT, call: Call) -> None:
    """Take a user out of a project, and end their streams of its events.

    Commands that are already on their way are refused too, and consoles end. The user can still use
    the instances that they own, which this command names.
    """
    async with changing(call, change) as (client, request_id):
        view = await client.remove_member(project, user, request_id=request_id)
        instances = await client.in_project(project).instances()
    _print_changed(view, call)
    if owned := [each.name for each in instances if each.owner == user]:
        note(f"{user} still owns {some(owned)}, and may use what they own")


def _parse_cards(text: str) -> float | None:
    if text.strip().lower() == "none":
        return None
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,9})?", text.strip()):
        raise Invalid(f"--share takes a number of cards, as in T4=2 or T4=0.5, not {quoted(text)}")
    return float(text) if "." in text else int(text)


def _parse_limit(what: str, text: str) -> tuple[Limit, int | None]:
    if (limit := _LIMITS.get(what)) is None:
        raise Invalid(f"--limit is on {', '.join(_LIMITS)}, and not on {quoted(what)}")
    if (text := text.strip()).lower() == "none":
        return limit, None
    parse = parse_mib if limit.endswith("_mib") and text != "0" else parse_whole
    return limit, parse(text, f"--limit {what}")


def _print_changed(view: ProjectView, call: Invocation) -> None:
    if call.json:
        print_json(view)
    else:
        _print_projects([view])


def _print_projects(projects: Sequence[ProjectView]) -> None:
    print_table(
        ("NAME", "INSTANCES", "QUEUED", "VOLUMES", "SHARE", "MEMBERS"),
        (
            (
                each.name,
                each.instances,
                each.queued,
                each.volumes,
                ", ".join(f"{cards:g} x {model}" for model, cards in each.share.items()),
                some(each.members),
            )
            for each in projects
        ),
        empty="no projects",
    )


def _print_project(view: ProjectView) -> None:
    print_fields(
        {
            "name": view.name,
            "members": ", ".join(view.members),
            "queued": view.queued,
            "volumes": view.volumes,
            **{what: _use(view, limit) for what, limit in _LIMITS.items()},
            "minimum run": f"{view.min_run_s:g} s",
        }
    )
    print_section(
        ("MODEL", "SHARE", "HELD", "BORROWED", "DETAIL"),
        (
            (
                each.model,
                f"{each.share:g}",
                f"{each.held:g}",
                f"{each.borrowed:g}",
                each.problem if each.has_own_share else "with all projects that have no share",
            )
            for each in view.cards
        ),
    )


def _use(view: ProjectView, limit: Limit) -> str:
    show = show_mib if limit.endswith("_mib") else str
    most = f" of at most {show(view.limits[limit])}" if limit in view.limits else ""
    return show(view.used[limit]) + most
