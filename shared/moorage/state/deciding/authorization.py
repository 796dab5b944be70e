"""What a caller in the role `member` may ask and see, by the table of operations and the state.

`member` is that caller's name, and None for any other role: NATS confines those by subject alone.
A refusal here reads the same whether or not what was asked for exists.
"""

from typing import Any

from moorage.domain.errors import Forbidden
from moorage.domain.guests.instances import Instance
from moorage.domain.projects import DEFAULT_PROJECT, full_name
from moorage.messages.commands import CreateVolume, InstanceCommand, Request
from moorage.messages.consoles import OpenConsole
from moorage.messages.history import Refusal
from moorage.messages.operations import Ask, Operation
from moorage.messages.queries import ListInProject, ShowInstance
from moorage.state.cell import Cell
from moorage.state.history.concerns import project_asked


def authorize(
    cell: Cell, operation: Operation[Any, Any], request: Request, member: str | None
) -> None:
    if member is None or operation.for_members == "filtered":
        return
    if operation.for_members == "never":
        raise Forbidden(f"member {member} may not use {operation.verb}; ask an operator")
    project = getattr(request, "project", None) or DEFAULT_PROJECT
    if operation.for_members == "instance" and _owns_all(cell, member, project, request):
        return
    require_member(cell, member, project)
    if isinstance(request, CreateVolume) and request.parameters:
        raise Forbidden(f"member {member} may not give a plugin parameters; ask an operator")


def require_member(cell: Cell, member: str | None, project: str) -> None:
    if not sees_project(cell, member, project):
        own = ", ".join(sorted(cell.projects_of[member])) if member else ""
        cure = f"choose among {own} with --project" if own else "an operator can add members"
        raise Forbidden(f"{member} is no member of project {project}; {cure}")


def in_own_project(cell: Cell, request: Ask, member: str) -> Ask:
    """The request, in the member's only project unless it names one."""
    if isinstance(request, ListInProject) and request.is_across_projects:
        return request
    return request.in_project(_only_project(cell, member))


def sees_project(cell: Cell, member: str | None, project: str) -> bool:
    return member is None or project in cell.projects_of[member]


def sees_instance(cell: Cell, member: str | None, instance: Instance) -> bool:
    return sees_project(cell, member, instance.spec.project) or instance.spec.owner == member


def sees_refusal(cell: Cell, member: str | None, refusal: Refusal) -> bool:
    if member is None:
        return True
    project = project_asked(refusal.asked)
    if project is None or not sees_project(cell, member, project):
        return False
    return refusal.saw >= cell.projects[project].created


def project_listed(cell: Cell, query: ListInProject, member: str | None) -> str | None:
    """The project to which a list is narrowed, if any."""
    if query.is_across_projects:
        return None
    if member is None:
        return cell.project(query.project).name
    if query.project is None:
        # One of several projects has no other default, and a list is how they look around.
        return DEFAULT_PROJECT if sees_project(cell, member, DEFAULT_PROJECT) else None
    if query.project not in _projects_owned_in(cell, member):
        require_member(cell, member, query.project)
    return query.project


def _only_project(cell: Cell, member: str) -> str | None:
    """For someone who is a member nowhere, that of the instances that they own."""
    projects = cell.projects_of[member] or _projects_owned_in(cell, member)
    return next(iter(projects)) if len(projects) == 1 else None


def _projects_owned_in(cell: Cell, owner: str) -> set[str]:
    return {cell.instances[id].spec.project for id in cell.instances_owned_by[owner]}


def _owns_all(cell: Cell, member: str, project: str, request: Request) -> bool:
    """Labels name nothing: they would let an owner probe the project's other instances."""
    match request:
        case InstanceCommand(names=names) if names:
            pass
        case ShowInstance(name=name) | OpenConsole(name=name):
            names = (name,)
        case _:
            return False
    owned = cell.instances_owned_by[member]
    return all(
        any(id in owned for id in cell.instances_named[full_name(project, name)]) for name in names
    )
