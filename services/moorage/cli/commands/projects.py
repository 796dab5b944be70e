"""moorage project"""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.flags import WAIT, Change, Timeout
from moorage.cli.invocation import Call, Invocation
from moorage.cli.render.output import note, print_fields, print_json, print_table, say
from moorage.cli.session import asking, changing
from moorage.client import ProjectView
from moorage.messages.event_wording import some

app = App(name="project")

User = Annotated[str, Parameter(help="The name in a member's credentials or token.")]


@app.command
async def create(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Create a project, which owns instances and volumes."""
    async with changing(call, change) as (client, request_id):
        view = await client.create_project(name, request_id=request_id)
    _print_changed(view, call)


@app.command(name="list")
async def list_projects(*, timeout: Timeout = None, call: Call) -> None:
    """List the projects. A member sees only their own."""
    async with asking(call, timeout) as client:
        projects = await client.projects()
    (print_json if call.json else _print_projects)(projects)


@app.command
async def show(name: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show a project, with all of its members."""
    async with asking(call, timeout) as client:
        view = await client.project(name)
    (print_json if call.json else _print_project)(view)


@app.command
async def delete(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Delete a project that has no instances or volumes."""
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
    """Take a user out of a project, and end their streams of its events."""
    async with changing(call, change) as (client, request_id):
        view = await client.remove_member(project, user, request_id=request_id)
        instances = await client.in_project(project).instances()
    _print_changed(view, call)
    if owned := [each.name for each in instances if each.owner == user]:
        note(f"{user} still owns {some(owned)}, and may use what they own")


def _print_changed(view: ProjectView, call: Invocation) -> None:
    if call.json:
        print_json(view)
    else:
        _print_projects([view])


def _print_projects(projects: Sequence[ProjectView]) -> None:
    print_table(
        ("NAME", "INSTANCES", "VOLUMES", "MEMBERS"),
        ((each.name, each.instances, each.volumes, some(each.members)) for each in projects),
        empty="no projects",
    )


def _print_project(view: ProjectView) -> None:
    print_fields(
        {
            "name": view.name,
            "members": ", ".join(view.members),
            "instances": view.instances,
            "volumes": view.volumes,
        }
    )
